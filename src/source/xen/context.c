#include "source/xen/context.h"

#include "unwind/x86/registers.h"

enum {
    CR4_PAE = 1 << 5,
    CR4_FIVE_LEVELS = 1 << 12,
    EFER_LONG_MODE = 1 << 10,
    RIGHTS_LEVEL_SHIFT = 5,
    RIGHTS_64_BIT = 1 << 9,
    LINUX_USER_CS_32 = 0x23,
    XEN_USER_CS_32 = 0xe023,
};
#define CR0_PAGING (UINT64_C(1) << 31)

/* In DWARF's order. */
#define REGISTERS_64(c)                                                                                      \
    ((struct vp_registers){{(c)->ax, (c)->dx, (c)->cx, (c)->bx, (c)->si, (c)->di, (c)->bp, (c)->sp, (c)->r8, \
                            (c)->r9, (c)->r10, (c)->r11, (c)->r12, (c)->r13, (c)->r14, (c)->r15, (c)->ip},   \
                           (2u << VP_RIP) - 1,                                                               \
                           VP_ABI_X86_64})
#define REGISTERS_32(c)                                                                                      \
    ((struct vp_registers){{(uint32_t)(c)->ax, (uint32_t)(c)->cx, (uint32_t)(c)->dx, (uint32_t)(c)->bx,      \
                            (uint32_t)(c)->sp, (uint32_t)(c)->bp, (uint32_t)(c)->si, (uint32_t)(c)->di,      \
                            (uint32_t)(c)->ip},                                                              \
                           (2u << VP_EIP) - 1,                                                               \
                           VP_ABI_I386})

void vp_xen_pv64_state(const struct vp_xen_pv64_context *context, struct vp_vcpu_state *out)
{
    bool user = !(context->flags & VP_XEN_IN_KERNEL);
    uint16_t cs = (uint16_t)context->cs;
    bool narrow = user && (cs == LINUX_USER_CS_32 || cs == XEN_USER_CS_32);
    /* The user's tables, in cr[1], lack the kernel; the kernel's map both. */
    *out = (struct vp_vcpu_state){.registers = narrow ? REGISTERS_32(context) : REGISTERS_64(context),
                                  .page_root = context->cr[3],
                                  .paging = VP_PAGING_4_LEVEL,
                                  .flags = user ? VP_VCPU_USER : 0};
}

void vp_xen_pv32_state(const struct vp_xen_pv32_context *context, struct vp_vcpu_state *out)
{
    /* The frame number is rotated, so that it can lie above 4 GiB. */
    uint32_t frame = context->cr[3] >> 12 | context->cr[3] << 20;
    *out = (struct vp_vcpu_state){.registers = REGISTERS_32(context),
                                  .page_root = (uint64_t)frame << 12,
                                  .paging = VP_PAGING_PAE,
                                  .flags = context->flags & VP_XEN_IN_KERNEL ? 0 : VP_VCPU_USER};
}

static enum vp_paging hvm_paging(const struct vp_xen_hvm_context *context)
{
    if (!(context->cr0 & CR0_PAGING))
        return VP_PAGING_OFF;
    if (context->efer & EFER_LONG_MODE)
        return context->cr4 & CR4_FIVE_LEVELS ? VP_PAGING_5_LEVEL : VP_PAGING_4_LEVEL;
    return context->cr4 & CR4_PAE ? VP_PAGING_PAE : VP_PAGING_32;
}

void vp_xen_hvm_state(const struct vp_xen_hvm_context *context, struct vp_vcpu_state *out)
{
    bool wide = (context->efer & EFER_LONG_MODE) && (context->cs_rights & RIGHTS_64_BIT);
    *out = (struct vp_vcpu_state){.registers = wide ? REGISTERS_64(context) : REGISTERS_32(context),
                                  .page_root = context->cr3,
                                  .cpu_hint = context->gdt_base,
                                  .paging = hvm_paging(context),
                                  .flags =
                                      (context->ss_rights >> RIGHTS_LEVEL_SHIFT & 3) == 3 ? VP_VCPU_USER : 0};
    if (!wide)
        out->registers.value[VP_EIP] = (uint32_t)(context->ip + context->cs_base);
}
