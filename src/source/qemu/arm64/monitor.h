/* monitor.h: an arm64 CPU, as QEMU's monitor and its dumps show it. Neither has the system registers, so
 * these states have no page tables. The functions are those of vp_qemu_cpu_ops. */
#pragma once

#include "source/qemu/cpu.h"

bool vp_qemu_arm64_parse(const char *text, struct vp_vcpu_state *out);
bool vp_qemu_arm64_parse_note(const struct vp_dump_note *note, struct vp_vcpu_state *out);
bool vp_qemu_arm64_find_tables(const struct vp_guest_memory *memory, const struct vp_ram_map *ram,
                               uint64_t deadline, struct vp_kernel_tables *out);

/* Was this CPU never started, or has its kernel turned it off? It then waits as a halted one does. */
bool vp_qemu_arm64_is_off(const struct vp_vcpu_state *state);
