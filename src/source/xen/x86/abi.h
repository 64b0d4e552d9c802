/* abi.h: as source/xen/abi.h, for the contexts of x86 vCPUs. */
#pragma once

#include <stdint.h>

/* A vCPU's context has its domain's width, not ours. These are the leading parts. */
enum { VP_XEN_IN_KERNEL = 4 };

struct vp_xen_pv64_context {
    uint8_t fpu[512];
    uint64_t flags;
    uint64_t r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, cause;
    uint64_t ip, cs, eflags, sp, segments[5];
    uint64_t traps[256][2], tables_and_stack[21], cr[8];
};

struct vp_xen_pv32_context {
    uint8_t fpu[512];
    uint32_t flags;
    uint32_t bx, cx, dx, si, di, bp, ax, cause;
    uint32_t ip, cs, eflags, sp, segments[5];
    uint32_t traps[256][2], tables_and_stack[21], cr[8];
};

struct vp_xen_hvm_context {
    uint8_t fpu[512];
    uint64_t ax, bx, cx, dx, bp, si, di, sp, r8, r9, r10, r11, r12, r13, r14, r15, ip, eflags;
    uint64_t cr0, cr2, cr3, cr4, debug[6];
    uint32_t selectors[8], limits[10];
    uint64_t cs_base, other_bases[8], gdt_base;
    uint32_t cs_rights, data_rights[4], ss_rights, system_rights[2];
    uint64_t system_call_state[9], efer;
};
