/* emulator.h: an emulated CPU's state, read straight from QEMU's memory.
 * Nothing is assumed from QEMU's version: the state is found by matching what the monitor shows, and a
 * layout that does not bear that out is not used. */
#pragma once

#include <sys/types.h>

#include "source/qemu/monitor.h"

struct vp_emulated_cpu {
    uint64_t registers, segments; /* addresses in QEMU; 0 until found */
    unsigned word;                /* 4 in qemu-system-i386 */
};

struct vp_emulator_access {
    pid_t pid;
    struct vp_guest_memory process; /* by QEMU's virtual addresses */
    const struct vp_ram_map *ram;   /* not searched */
    /* What the monitor shows for this CPU now. */
    bool (*ask)(void *context, struct vp_qemu_cpu *out);
    void *context;
};

/* Fails while the CPU is still in its reset state, which matches too much. */
bool vp_emulator_find(const struct vp_emulator_access *access, struct vp_emulated_cpu *out);
bool vp_emulator_read(const struct vp_guest_memory *process, const struct vp_emulated_cpu *where,
                      struct vp_qemu_cpu *out);
