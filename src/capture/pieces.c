#include "capture/pieces.h"

#include "capture/snapshot.h"

enum { USUAL_KERNEL_STACK = 16 * 1024 };

void vp_write_stack(struct vp_builder *b, const struct vp_stack_limits *limits, struct vp_operand space,
                    struct vp_operand sp, struct vp_operand end)
{
    VP_BLOCK (b) {
        struct vp_operand length = vp_step_subtract(b, end, sp);
        VP_IF (b, vp_below(vp_constant(limits->most), length))
            vp_step_set(b, length, vp_constant(limits->most));
        vp_step_copy_sparse(b, space, vp_plus(sp, -(int64_t)limits->below), vp_plus(length, limits->below));
    }
}

void vp_write_endless_stack(struct vp_builder *b, const struct vp_stack_limits *limits,
                            struct vp_operand space, struct vp_operand sp)
{
    VP_BLOCK (b) {
        if (limits->below)
            vp_step_only_if(b, vp_zero(vp_step_copy(b, space, vp_plus(sp, -(int64_t)limits->below),
                                                    vp_constant(limits->guess + limits->below))));
        vp_step_copy(b, space, sp, vp_constant(limits->guess));
    }
}

void vp_write_mode_by_address(struct vp_builder *b)
{
    struct vp_operand flags = vp_input(VP_IN_FLAGS);
    VP_BLOCK (b) {
        vp_step_set(b, flags, vp_step_mask(b, flags, ~(uint64_t)VP_VCPU_USER));
        vp_step_only_if(b, vp_below(vp_input(VP_IN_PC), vp_constant(UINT64_C(1) << 63)));
        vp_step_set(b, flags, vp_plus(flags, VP_VCPU_USER));
    }
}

void vp_write_only_if_held(struct vp_builder *b)
{
    vp_step_only_if(
        b, vp_flags_are(b, VP_VCPU_HELD | VP_VCPU_HALTED | VP_VCPU_NESTED | VP_VCPU_ENCRYPTED, VP_VCPU_HELD));
}

void vp_write_current_stack(struct vp_builder *b, const struct vp_stack_limits *limits)
{
    struct vp_stack_limits own = *limits;
    own.guess = own.guess > USUAL_KERNEL_STACK ? own.guess : USUAL_KERNEL_STACK;
    if (limits->most == 0)
        return;
    VP_IF (b, vp_flags_are(b, VP_VCPU_NO_STACKS, 0)) {
        vp_write_only_if_held(b);
        vp_step_only_if(b, vp_nonzero(vp_input(VP_IN_SP)));
        struct vp_operand space = vp_step_variable(b, vp_input(VP_IN_SPACE));
        VP_IF (b, vp_below(vp_constant(INT64_MAX), vp_input(VP_IN_SP)))
            vp_step_set(b, space, vp_input(VP_IN_UPPER_SPACE));
        vp_write_endless_stack(b, &own, space, vp_input(VP_IN_SP));
    }
}
