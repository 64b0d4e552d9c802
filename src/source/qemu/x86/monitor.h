/* monitor.h: an x86 CPU, as QEMU's monitor shows it. */
#pragma once

#include "source/qemu/cpu.h"
#include "source/qemu/monitor.h"

struct vp_x86_segment {
    uint64_t base;
    uint32_t limit;
};

struct vp_qemu_x86_cpu {
    uint64_t general[16], ip; /* in the CPU's own order: ax, cx, dx, bx, sp, bp, si, di, r8... */
    struct vp_x86_segment code, task, gdt, idt;
    uint64_t cr0, cr3, cr4;
    unsigned privilege;
    bool long_mode, code_64, halted, nested;
};

/* "info registers". False if it is not an x86 CPU's. */
bool vp_monitor_parse_registers(const char *text, struct vp_qemu_x86_cpu *out);
void vp_qemu_x86_state(const struct vp_qemu_x86_cpu *cpu, struct vp_vcpu_state *out);
/* As vp_qemu_cpu_ops has it. */
bool vp_qemu_x86_parse_note(const struct vp_dump_note *given, struct vp_vcpu_state *out);
