/* cpu.h: how to get the state of one kind of CPU from QEMU. See unwind/arch.h for how to add one. */
#pragma once

#include <sys/types.h>

#include "base/cursor.h"
#include "relay/hypervisor.h"

enum { VP_MAX_CPU_PARTS = 16 };

/* Addresses in QEMU. `registers` is the lowest, and 0 until they are found. */
struct vp_emulated_cpu {
    uint64_t registers, pc, mode, segments, control;
    unsigned word;                      /* the bytes in a register, which depend on how QEMU was built */
    uint16_t offsets[VP_MAX_CPU_PARTS]; /* of further parts, from `registers` */
};

struct vp_emulator_access {
    pid_t pid;
    struct vp_guest_memory process; /* by QEMU's virtual addresses */
    const struct vp_ram_map *ram;   /* not searched */
    /* What "info registers" shows for this CPU now, for the caller to free; or NULL. */
    char *(*show_registers)(void *context);
    void *context;
    struct vp_guest_memory memory;         /* the guest's */
    const struct vp_emulated_cpu *sibling; /* another CPU that has been found; or NULL */
};

struct vp_dump_note {
    unsigned machine; /* of the dump's ELF header */
    const char *name;
    uint32_t type;
    struct vp_cursor body;
};

/* A kernel's own page tables. */
struct vp_kernel_tables {
    uint64_t root; /* 0 if they are not known */
    uint32_t paging;
};

/* They stand in for those of a vCPU that does not show its own. */
static inline void vp_lend_tables(const struct vp_kernel_tables *tables, struct vp_vcpu_state *state)
{
    state->page_root = state->kernel_root = tables->root;
    state->paging = tables->paging;
    state->flags |= VP_VCPU_OLD_ROOT;
}

struct vp_qemu_cpu_ops {
    /* Reads the text of "info registers". False if that is of another kind of CPU. */
    bool (*parse)(const char *text, struct vp_vcpu_state *out);
    /* Finds an emulated CPU's state in QEMU's memory, by matching what the monitor shows: nothing is assumed
     * from QEMU's version. Fails while the CPU is still in its reset state, which matches too much. */
    bool (*find)(const struct vp_emulator_access *access, struct vp_emulated_cpu *out);
    bool (*read)(const struct vp_guest_memory *process, const struct vp_emulated_cpu *where,
                 struct vp_vcpu_state *out);
    /* False unless the note is that of such a CPU. */
    bool (*parse_note)(const struct vp_dump_note *note, struct vp_vcpu_state *out);
    /* Where `parse` and `parse_note` give no page tables, this searches the guest's memory for its kernel's,
     * until the deadline. Otherwise it is NULL. */
    bool (*find_tables)(const struct vp_guest_memory *memory, const struct vp_ram_map *ram, uint64_t deadline,
                        struct vp_kernel_tables *out);
};

extern const struct vp_qemu_cpu_ops vp_qemu_x86, vp_qemu_arm64;
/* It ends with NULL. */
extern const struct vp_qemu_cpu_ops *const vp_qemu_cpus[];
