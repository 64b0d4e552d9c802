#include "source/xen/context.h"

#include "guest/x86/paging.h"
#include "source/xen/x86/abi.h"
#include "unwind/x86/registers.h"

enum {
    RIGHTS_LEVEL_SHIFT = 5,
    RIGHTS_64_BIT = 1 << 9,
    LINUX_USER_CS_32 = 0x23,
    XEN_USER_CS_32 = 0xe023,
};

/* In DWARF's order. */
#define REGISTERS_64(c)                                                                                      \
    ((struct vp_registers){{(c)->ax, (c)->dx, (c)->cx, (c)->bx, (c)->si, (c)->di, (c)->bp, (c)->sp, (c)->r8, \
                            (c)->r9, (c)->r10, (c)->r11, (c)->r12, (c)->r13, (c)->r14, (c)->r15, (c)->ip},   \
                           (2u << VP_RIP) - 1,                                                               \
                           .abi = VP_ABI_X86_64})
#define REGISTERS_32(c)                                                                                      \
    ((struct vp_registers){{(uint32_t)(c)->ax, (uint32_t)(c)->cx, (uint32_t)(c)->dx, (uint32_t)(c)->bx,      \
                            (uint32_t)(c)->sp, (uint32_t)(c)->bp, (uint32_t)(c)->si, (uint32_t)(c)->di,      \
                            (uint32_t)(c)->ip},                                                              \
                           (2u << VP_EIP) - 1,                                                               \
                           .abi = VP_ABI_I386})

static void pv64_state(const struct vp_xen_pv64_context *context, struct vp_vcpu_state *out)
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

static void pv32_state(const struct vp_xen_pv32_context *context, struct vp_vcpu_state *out)
{
    /* The frame number is rotated, so that it can lie above 4 GiB. */
    uint32_t frame = context->cr[3] >> 12 | context->cr[3] << 20;
    *out = (struct vp_vcpu_state){.registers = REGISTERS_32(context),
                                  .page_root = (uint64_t)frame << 12,
                                  .paging = VP_PAGING_PAE,
                                  .flags = context->flags & VP_XEN_IN_KERNEL ? 0 : VP_VCPU_USER};
}

static void hvm_state(const struct vp_xen_hvm_context *context, struct vp_vcpu_state *out)
{
    bool wide = (context->efer & VP_X86_EFER_LONG_MODE) && (context->cs_rights & RIGHTS_64_BIT);
    *out = (struct vp_vcpu_state){
        .registers = wide ? REGISTERS_64(context) : REGISTERS_32(context),
        .page_root = context->cr3,
        .cpu_hint = context->gdt_base,
        .paging = vp_x86_paging(context->cr0, context->cr4, context->efer & VP_X86_EFER_LONG_MODE),
        .flags = (context->ss_rights >> RIGHTS_LEVEL_SHIFT & 3) == 3 ? VP_VCPU_USER : 0};
    if (!wide)
        out->registers.value[VP_EIP] = (uint32_t)(context->ip + context->cs_base);
}

void vp_xen_vcpu_state(enum vp_xen_domain_type type, const void *context, struct vp_vcpu_state *out)
{
    if (type == VP_XEN_TYPE_HVM)
        hvm_state(context, out);
    else if (type == VP_XEN_TYPE_PV_32)
        pv32_state(context, out);
    else
        pv64_state(context, out);
}
