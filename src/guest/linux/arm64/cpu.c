#include "guest/linux/cpu.h"

#include "base/text.h"
#include "guest/arm64/paging.h"
#include "guest/linux/arm64/boot_image.h"
#include "guest/linux/arm64/derive.h"
#include "guest/linux/arm64/mentions.h"
#include "guest/linux/arm64/stack.h"
#include "guest/linux/task.h"
#include "guest/linux/user_stacks.h"
#include "unwind/arm64/instruction.h"
#include "unwind/arm64/registers.h"

#define KERNEL_HALF (UINT64_C(1) << 63)

/* Since Linux 5.4 the map of RAM takes up the first part of the kernel's half, and all else lies within what
 * 48 bits can reach. See Documentation/arch/arm64/memory.rst. */
static void image_range(const struct vp_space *space, uint64_t *start, uint64_t *end)
{
    *start = UINT64_MAX << (VP_MIN(vp_arm64_bits(space->paging), 48u) - 1);
    *end = -(uint64_t)vp_paging_format(space->paging)->page_size;
}

/* With KPTI, programs run under tables that map just a trampoline. The kernel's own follow them, in newer
 * releases after an empty table. */
static size_t kernel_roots(const struct vp_space *space, uint64_t out[VP_MAX_KERNEL_ROOTS])
{
    uint64_t page = vp_paging_format(space->paging)->page_size;
    out[0] = space->root;
    out[1] = space->root + 2 * page;
    out[2] = space->root + page;
    return 3;
}

/* The size of struct pt_regs and the place of its frame record differ between releases. The entry code has
 * both, as `sub sp, sp, #size` and `add x29, sp, #place`. 0 if no such instruction is near. */
static uint32_t first_operand(const struct vp_kernel *kernel, uint64_t address, uint32_t instruction)
{
    enum { WORDS = 64, OPERAND = 0xfff << 10 };
    uint8_t code[WORDS * VP_A64_SIZE];
    if (!address || !vp_space_read(&kernel->space, address, code, sizeof code))
        return 0;
    for (size_t i = 0; i < WORDS; i++)
        if ((vp_a64_at(code, i) & ~(uint32_t)OPERAND) == instruction)
            return vp_a64_field(vp_a64_at(code, i), 10, 12);
    return 0;
}

static void measure_saved_registers(struct vp_kernel *kernel, const struct vp_kernel_names *names)
{
    kernel->saved_registers_size = first_operand(kernel, vp_kernel_symbol(names, "vectors"), 0xd10003ff);
    kernel->frame_record_at =
        first_operand(kernel, vp_kernel_symbol(names, "el1h_64_irq el1_irq"), 0x910003fd);
    kernel->user_registers_at = kernel->stack_size - kernel->saved_registers_size;
    kernel->user_sp_at = kernel->user_registers_at + 8 * VP_ARM64_SP;
    kernel->call_number_at = kernel->user_registers_at + VP_ARM64_SAVED_CALL_NUMBER;
}

static bool learn(struct vp_kernel *kernel, const struct vp_kernel_names *names)
{
    struct vp_kernel_addresses *at = &kernel->at;
    at->root_table = vp_kernel_symbol(names, "swapper_pg_dir");
    at->current_task = vp_kernel_symbol(names, "__entry_task");
    at->vdso = vp_kernel_symbol(names, "vdso_start");
    at->vdso_end = vp_kernel_symbol(names, "vdso_end");
    kernel->frames_are_physical = kernel->maps_entry_twice = true;
    kernel->stack_size = (uint32_t)VP_MAX(kernel->stack_size, vp_page_size(kernel));
    measure_saved_registers(kernel, names);
    uint64_t sections = vp_kernel_symbol(names, "mem_section");
    return !sections || vp_arm64_learn_memory_map(kernel, sections);
}

/* The hint is the CPU's per-CPU offset. */
static uint64_t task_pointer(const struct vp_kernel *kernel, const struct vp_vcpu_state *state, bool *settled)
{
    *settled = state->cpu_hint != 0;
    return *settled ? state->cpu_hint + kernel->at.current_task
                    : vp_per_cpu(kernel, state->vcpu, kernel->at.current_task);
}

/* struct cpu_context holds x19 to x29, the stack pointer and the pc. */
static bool saved_registers(const struct vp_kernel *kernel, const struct vp_guest_task *task,
                            struct vp_registers *out)
{
    uint64_t at = task->identity.address + vp_offset(kernel, VP_F_TASK_SAVED_SP);
    uint64_t sp = vp_peek_word(kernel, at), pc = vp_peek_word(kernel, at + 8);
    const struct vp_symbol *function = vp_symbols_find(&kernel->functions, pc);
    bool is_new = function && vp_starts_with(function->name, "ret_from_fork");
    *out = (struct vp_registers){.abi = VP_ABI_ARM64};
    vp_register_set(out, VP_X29, vp_peek_word(kernel, at - 8));
    vp_register_set(out, VP_ARM64_SP, sp);
    vp_register_set(out, VP_ARM64_PC, pc - !is_new);
    return sp - task->stack < kernel->stack_size &&
           (is_new || (function && vp_starts_with(function->name, "__switch_to")));
}

/* The CPU's pointer moves on a while before its stack does. SP_EL0 holds the task of that stack. */
static struct vp_operand write_switching_task(struct vp_builder *b, const struct vp_thread_steps *thread,
                                              const struct vp_kernel *kernel, uint64_t task_pointer)
{
    (void)b;
    (void)thread;
    (void)kernel;
    (void)task_pointer;
    return vp_input(VP_IN_PARKED_SP);
}

/* stack.c has the same cases. */
static void write_unsaved(struct vp_builder *b, const struct vp_thread_steps *thread,
                          const struct vp_kernel *kernel, struct vp_operand user_sp)
{
    const struct vp_kernel_addresses *at = &kernel->at;
    struct vp_operand saved =
        vp_plus(vp_write_member(b, thread, vp_input(VP_IN_TASK), VP_F_TASK_STACK), kernel->user_registers_at);
    VP_BLOCK (b) {
        unsigned done = vp_this_block(b);
        VP_IF (b, vp_within(b, vp_input(VP_IN_PARKED_SP), vp_constant(1), vp_constant(KERNEL_HALF))) {
            vp_step_set(b, user_sp, vp_input(VP_IN_PARKED_SP));
            VP_IF (b, vp_nonzero(vp_input(VP_IN_CPU + VP_X29)))
                vp_step_set(b, vp_input(VP_IN_FP), vp_input(VP_IN_CPU + VP_X29));
            vp_step_leave(b, done);
        }
        vp_step_set(b, vp_input(VP_IN_CPU + VP_X28),
                    vp_step_load(b, thread->kernel, vp_plus(saved, 8 * VP_X28), 8));
        vp_step_only_if(b, vp_within(b, vp_input(VP_IN_PC), vp_constant(at->entry_code),
                                     vp_constant(at->entry_code_end - at->entry_code)));
        vp_step_only_if(b, vp_equal(vp_input(VP_IN_SP), saved));
        vp_step_only_if(b, vp_below(vp_input(VP_IN_CPU + VP_X30), vp_constant(KERNEL_HALF)));
        vp_step_only_if(b,
                        vp_within(b, vp_input(VP_IN_CPU + VP_X21), vp_constant(1), vp_constant(KERNEL_HALF)));
        vp_step_set(b, user_sp, vp_input(VP_IN_CPU + VP_X21));
    }
}

/* A program sets TPIDR_EL0 by itself, and the kernel notes that at a context switch. Until then a main
 * thread has none here. */
static struct vp_operand write_thread_pointer(struct vp_builder *b, const struct vp_thread_steps *thread)
{
    return vp_write_member(b, thread, vp_input(VP_IN_TASK), VP_F_TASK_THREAD_POINTER);
}

/* Go keeps g in x28. With cgo, where other code may use that register, it is the first thread-local too. */
static struct vp_operand write_goroutine(struct vp_builder *b, const struct vp_thread_steps *thread)
{
    enum { FIRST_THREAD_LOCAL = 16, G_M = 48 };
    struct vp_operand g = vp_step_variable(b, vp_input(VP_IN_CPU + VP_X28));
    VP_IF (b, vp_nonzero(vp_input(VP_IN_THREAD))) {
        struct vp_operand own =
            vp_step_load(b, thread->user, vp_plus(vp_input(VP_IN_THREAD), FIRST_THREAD_LOCAL), 8);
        vp_step_only_if(b, vp_differ(own, g));
        vp_step_only_if(b, vp_nonzero(own));
        struct vp_operand m = vp_step_load(b, thread->user, vp_plus(own, G_M), 8);
        vp_step_only_if(b, vp_nonzero(m));
        struct vp_operand thread_g = vp_step_load(b, thread->user, m, 8);
        vp_step_only_if(b, vp_equal(vp_step_load(b, thread->user, vp_plus(thread_g, G_M), 8), m));
        vp_step_set(b, g, own);
    }
    return g;
}

/* A record of the interrupted x29 and x30 lies at the top. Under it is struct rt_sigframe, which has them
 * too, and grows with the vector registers. */
static struct vp_operand write_interrupted_sp(struct vp_builder *b, const struct vp_thread_steps *thread,
                                              struct vp_operand end)
{
    enum { ALIGNMENT = 16, LEAST_FRAME = 4688, REGISTERS = 128 + 176 + 8, PLACES = 512 };
    struct vp_operand sp = vp_step_variable(b, vp_constant(0));
    struct vp_operand record = vp_step_mask(b, vp_plus(end, -16), -(uint64_t)ALIGNMENT);
    struct vp_operand fp = vp_step_load(b, thread->user, record, 8);
    struct vp_operand link = vp_step_load(b, thread->user, vp_plus(record, 8), 8);
    struct vp_operand saved = vp_step_variable(b, vp_plus(record, REGISTERS - LEAST_FRAME));
    VP_REPEAT (b, PLACES) {
        unsigned search = vp_this_block(b);
        VP_IF (b, vp_equal(vp_step_load(b, thread->user, vp_plus(saved, 8 * VP_X30), 8), link)) {
            vp_step_only_if(b, vp_equal(vp_step_load(b, thread->user, vp_plus(saved, 8 * VP_X29), 8), fp));
            vp_step_set(b, sp, vp_step_load(b, thread->user, vp_plus(saved, 8 * VP_ARM64_SP), 8));
            vp_step_leave(b, search);
        }
        vp_step_set(b, saved, vp_plus(saved, -ALIGNMENT));
    }
    return sp;
}

const struct vp_linux_cpu vp_linux_arm64 = {
    .image_range = image_range,
    .kernel_roots = kernel_roots,
    .learn = learn,
    .task_pointer = task_pointer,
    .unwind = vp_arm64_kernel_unwind,
    .saved_registers = saved_registers,
    .find_payload = vp_arm64_find_payload,
    .code_offset = vp_arm64_code_offset,
    .mentions = vp_arm64_mentions,
    .derive_root_table = vp_arm64_derive_root_table,
    .derive_current_task = vp_arm64_derive_current_task,
    .derive_cpus = vp_arm64_derive_cpu_count,
    .derive_others = vp_arm64_derive_memory_map,
    .derive_thread_pointer = vp_arm64_derive_thread_pointer,
    .is_process_root = vp_arm64_is_process_root,
    .write_switching_task = write_switching_task,
    .write_unsaved = write_unsaved,
    .write_thread_pointer = write_thread_pointer,
    .write_goroutine = write_goroutine,
    .write_interrupted_sp = write_interrupted_sp,
    .saved_fp_offset = (VP_X29 - VP_ARM64_SP) * 8,
    .saved_goroutine_offset = (VP_X28 - VP_ARM64_SP) * 8,
    .goroutine_input = VP_IN_CPU + VP_X28,
    .has_one_vdso = true,
};
