#include "guest/linux/capture.h"

#include "guest/linux/cpu.h"
#include "guest/linux/user_stacks.h"

/* Those that vp_task_read takes from the snapshot, and one that the program loads just afterwards. */
static const enum vp_field copied_fields[] = {
    VP_F_TASK_STACK,       VP_F_TASK_FLAGS,
    VP_F_TASK_MM,          VP_F_TASK_TID,
    VP_F_TASK_PID,         VP_F_TASK_NAME,
    VP_F_TASK_LEADER,      VP_F_TASK_START,
    VP_F_TASK_EXECS,       VP_F_TASK_IN_EXEC,
    VP_F_TASK_CGROUPS,     VP_F_TASK_YIELDS,
    VP_F_TASK_PREEMPTIONS, VP_F_TASK_SIGNAL_STACK_SIZE,
};

/* A task is large, so the widest gap between those members is left out. */
static void write_task(struct vp_builder *b, const struct vp_thread_steps *thread)
{
    const struct vp_place *of = thread->layout->of;
    uint32_t gap_start = 0, gap_end = 0, end = 0;
    for (size_t i = 0; i < VP_COUNT(copied_fields); i++) {
        uint32_t before = 0, offset = of[copied_fields[i]].offset;
        for (size_t j = 0; j < VP_COUNT(copied_fields); j++) {
            const struct vp_place *other = &of[copied_fields[j]];
            before = other->offset < offset ? VP_MAX(before, other->offset + other->size) : before;
        }
        if (before < offset && offset - before > gap_end - gap_start) {
            gap_start = before;
            gap_end = offset;
        }
        end = VP_MAX(end, offset + of[copied_fields[i]].size);
    }
    vp_step_copy(b, thread->kernel, vp_input(VP_IN_TASK), vp_constant(gap_start));
    vp_step_copy(b, thread->kernel, vp_plus(vp_input(VP_IN_TASK), gap_end), vp_constant(end - gap_end));
}

/* Leaves the user's stack pointer in `sp`. */
static void write_kernel_stacks(struct vp_builder *b, const struct vp_thread_steps *thread,
                                const struct vp_kernel *kernel, struct vp_operand sp)
{
    struct vp_stack_limits limits = {kernel->stack_size, kernel->stack_size, thread->limits.below};
    struct vp_operand base = vp_write_member(b, thread, vp_input(VP_IN_TASK), VP_F_TASK_STACK);
    VP_BLOCK (b) {
        unsigned copied = vp_this_block(b);
        VP_IF (b, vp_within(b, sp, base, vp_constant(kernel->stack_size + 1))) {
            /* The user's registers are wanted even after they have been popped. */
            VP_IF (b, vp_below(vp_plus(base, kernel->user_registers_at), sp))
                vp_step_set(b, sp, vp_plus(base, kernel->user_registers_at));
            vp_write_stack(b, &limits, thread->kernel, sp, vp_plus(base, kernel->stack_size));
            vp_step_leave(b, copied);
        }
        /* The CPU is on an interrupt's stack. How much of the task's is in use shows only when it is unwound.
         */
        vp_write_endless_stack(b, &limits, thread->kernel, sp);
        vp_step_copy(b, thread->kernel, base, vp_constant(kernel->stack_size));
    }
    struct vp_operand saved_sp = vp_plus(base, kernel->user_sp_at);
    vp_step_set(b, sp, vp_step_load(b, thread->kernel, saved_sp, kernel->word));
    vp_step_set(
        b, vp_input(VP_IN_FP),
        vp_step_load(b, thread->kernel, vp_plus(saved_sp, kernel->cpu->saved_fp_offset), kernel->word));
    VP_IF (b, vp_below(base, sp))
        vp_step_set(b, sp, vp_constant(0));
}

/* A program can only subtract to get a physical address, which does not do for a paravirtualized kernel. */
bool vp_captures_through_own_root(const struct vp_kernel *kernel)
{
    struct vp_translation page;
    uint64_t table = vp_space_table(&kernel->space);
    return kernel->word == 8 && vp_has(kernel, VP_F_MM_ROOT) &&
           vp_space_translate(&kernel->space, vp_direct_map(kernel) + table, &page) && page.physical == table;
}

/* Leaves the block if the task has no page tables. */
static void write_own_root(struct vp_builder *b, const struct vp_thread_steps *thread,
                           const struct vp_kernel *kernel)
{
    struct vp_operand mm = vp_write_member(b, thread, vp_input(VP_IN_TASK), VP_F_TASK_MM);
    vp_step_only_if(b, vp_nonzero(mm));
    struct vp_operand tables = vp_write_member(b, thread, mm, VP_F_MM_ROOT);
    vp_step_only_if(b, vp_nonzero(tables));
    uint64_t difference = vp_guest_space(0, kernel->space.paging) - vp_direct_map(kernel);
    vp_step_set(b, thread->user, vp_plus(tables, (int64_t)difference));
}

/* In a context switch, the task is the one whose stack the CPU is on. */
static void write_task_of_stack(struct vp_builder *b, const struct vp_thread_steps *thread,
                                const struct vp_kernel *kernel, uint64_t task_pointer)
{
    VP_IF (b, vp_flags_are(b, VP_VCPU_USER, 0)) {
        struct vp_operand other = kernel->cpu->write_switching_task(b, thread, kernel, task_pointer);
        vp_step_only_if(b, vp_differ(other, vp_input(VP_IN_TASK)));
        struct vp_operand base = vp_write_member(b, thread, other, VP_F_TASK_STACK);
        vp_step_only_if(b, vp_nonzero(base));
        vp_step_only_if(b, vp_within(b, vp_input(VP_IN_SP), base, vp_constant(kernel->stack_size)));
        vp_step_set(b, vp_input(VP_IN_TASK), other);
    }
}

static void write_stacks(struct vp_builder *b, const struct vp_thread_steps *thread,
                         const struct vp_kernel *kernel, uint64_t task_pointer)
{
    struct vp_operand sp = vp_step_variable(b, vp_input(VP_IN_SP));
    VP_IF (b, vp_flags_are(b, VP_VCPU_USER, 0)) {
        vp_step_only_if(b, vp_nonzero(sp));
        if (kernel->cpu->write_entry)
            kernel->cpu->write_entry(b, thread, kernel, task_pointer, sp, vp_this_block(b));
        write_kernel_stacks(b, thread, kernel, sp);
        if (kernel->cpu->write_unsaved)
            kernel->cpu->write_unsaved(b, thread, kernel, sp);
        if (vp_captures_through_own_root(kernel))
            write_own_root(b, thread, kernel);
    }
    /* A back end may know neither the stack pointer nor the page tables of the moment. The stack above the
     * frame pointer then serves for code whose unwind rules go by that. */
    if (kernel->word == 8) {
        VP_IF (b, vp_flags_are(b, VP_VCPU_USER, VP_VCPU_USER)) {
            VP_IF (b, vp_flags_are(b, VP_VCPU_OLD_ROOT, VP_VCPU_OLD_ROOT))
                write_own_root(b, thread, kernel);
            vp_step_only_if(b, vp_zero(sp));
            write_own_root(b, thread, kernel);
            vp_step_set(b, sp, vp_input(VP_IN_FP));
        }
    }
    VP_IF (b, vp_nonzero(sp)) {
        vp_step_set(b, vp_input(VP_IN_SP), sp);
        vp_step_set(b, vp_input(VP_IN_PROCESS),
                    vp_write_member(b, thread, vp_input(VP_IN_TASK), VP_F_TASK_MM));
        vp_write_user_stacks(b, thread, sp);
    }
}

static struct vp_thread_steps steps_for(struct vp_builder *b, const struct vp_kernel *kernel,
                                        const struct vp_stack_limits *limits)
{
    struct vp_operand own_space = vp_step_variable(b, vp_constant(b->program->kernel_space));
    return (struct vp_thread_steps){kernel->cpu, &kernel->layout, kernel->word,
                                    *limits,     own_space,       vp_input(VP_IN_SPACE)};
}

/* Leaves the block if the task cannot be read. */
static void write_task_and_stacks(struct vp_builder *b, const struct vp_kernel *kernel, uint64_t task_pointer,
                                  const struct vp_stack_limits *limits)
{
    struct vp_operand task = vp_input(VP_IN_TASK), space = vp_input(VP_IN_SPACE);
    uint64_t paging = vp_guest_space(0, kernel->space.paging);
    vp_step_only_if(b, vp_equal(vp_step_mask(b, space, ~VP_SPACE_ROOT_MASK), vp_constant(paging)));
    /* An emulator changes the privilege level and the pc one after the other, and may be caught between. */
    if (kernel->word == 8)
        VP_IF (b, vp_flags_are(b, VP_VCPU_PC_LAGS | VP_VCPU_NESTED, VP_VCPU_PC_LAGS))
            vp_write_mode_by_address(b);
    vp_write_only_if_held(b);
    struct vp_thread_steps thread = steps_for(b, kernel, limits);
    vp_step_set(b, task, vp_step_load(b, thread.kernel, vp_constant(task_pointer), kernel->word));
    vp_step_only_if(b, vp_nonzero(task));
    write_task_of_stack(b, &thread, kernel, task_pointer);
    write_task(b, &thread);
    if (limits->most)
        VP_IF (b, vp_flags_are(b, VP_VCPU_NO_STACKS, 0))
            write_stacks(b, &thread, kernel, task_pointer);
}

void vp_write_linux_capture(struct vp_builder *b, const struct vp_kernel *kernel, uint64_t task_pointer,
                            const struct vp_stack_limits *limits)
{
    if (kernel->root_is_own)
        b->program->kernel_space = vp_guest_space(kernel->space.root, kernel->space.paging);
    if (kernel->root_is_own && task_pointer)
        VP_BLOCK (b)
            write_task_and_stacks(b, kernel, task_pointer, limits);
    VP_IF (b, vp_zero(vp_input(VP_IN_TASK)))
        vp_write_current_stack(b, limits);
}

void vp_write_sleeper_capture(struct vp_builder *b, const struct vp_kernel *kernel, uint64_t task,
                              const struct vp_stack_limits *limits)
{
    b->program->kernel_space = vp_guest_space(kernel->space.root, kernel->space.paging);
    VP_BLOCK (b) {
        struct vp_thread_steps thread = steps_for(b, kernel, limits);
        vp_step_set(b, vp_input(VP_IN_TASK), vp_constant(task));
        write_stacks(b, &thread, kernel, 0);
    }
}
