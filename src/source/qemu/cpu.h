/* cpu.h: how to get the state of one kind of CPU from QEMU. See unwind/arch.h for how to add one. */
#pragma once

#include <sys/types.h>

#include "base/cursor.h"
#include "relay/hypervisor.h"

/* Addresses in QEMU. `registers` is the lowest, and 0 until they are found. */
struct vp_emulated_cpu {
    uint64_t registers, pc, mode, segments, control;
    unsigned word; /* the bytes in a register, which depend on how QEMU was built */
};

struct vp_emulator_access {
    pid_t pid;
    struct vp_guest_memory process; /* by QEMU's virtual addresses */
    const struct vp_ram_map *ram;   /* not searched */
    /* What "info registers" shows for this CPU now, for the caller to free; or NULL. */
    char *(*show_registers)(void *context);
    void *context;
};

struct vp_qemu_cpu_ops {
    /* Reads the text of "info registers". False if that is of another kind of CPU. */
    bool (*parse)(const char *text, struct vp_vcpu_state *out);
    /* Finds an emulated CPU's state in QEMU's memory, by matching what the monitor shows: nothing is assumed
     * from QEMU's version. Fails while the CPU is still in its reset state, which matches too much. */
    bool (*find)(const struct vp_emulator_access *access, struct vp_emulated_cpu *out);
    bool (*read)(const struct vp_guest_memory *process, const struct vp_emulated_cpu *where,
                 struct vp_vcpu_state *out);
    /* Reads a CPU's note in a dump whose ELF header has that machine. False if it is of another kind. */
    bool (*parse_note)(unsigned machine, struct vp_cursor note, struct vp_vcpu_state *out);
};

extern const struct vp_qemu_cpu_ops vp_qemu_x86;
/* It ends with NULL. */
extern const struct vp_qemu_cpu_ops *const vp_qemu_cpus[];
