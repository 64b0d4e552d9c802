/* monitor.h: reads the text of QEMU's human monitor, which alone shows an x86 CPU and the memory map. */
#pragma once

#include "relay/hypervisor.h"

struct vp_x86_segment {
    uint64_t base;
    uint32_t limit;
};

struct vp_qemu_cpu {
    uint64_t general[16], ip; /* in the CPU's own order: ax, cx, dx, bx, sp, bp, si, di, r8... */
    struct vp_x86_segment code, task, gdt, idt;
    uint64_t cr0, cr3, cr4;
    unsigned privilege;
    bool long_mode, code_64, halted, nested;
};

/* "info registers". False if it is not an x86 CPU's. */
bool vp_monitor_parse_registers(const char *text, struct vp_qemu_cpu *out);
/* "info mtree -f": the RAM and ROM of the system's address space, sorted, without host addresses. */
void vp_monitor_parse_ram(char *text, struct vp_ram_map *out);
/* "gpa2hva"; 0 on failure. */
uint64_t vp_monitor_parse_host_address(const char *text);
/* "xp /Ngx". False unless it shows exactly `count` words. */
bool vp_monitor_parse_words(const char *text, uint64_t *words, size_t count);

void vp_qemu_cpu_to_state(const struct vp_qemu_cpu *cpu, struct vp_vcpu_state *out);
