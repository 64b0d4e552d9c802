#include "guest/linux/cpu.h"

#include "base/text.h"
#include "guest/linux/task.h"
#include "guest/linux/user_stacks.h"
#include "guest/linux/x86/boot_image.h"
#include "guest/linux/x86/derive.h"
#include "guest/linux/x86/mentions.h"
#include "guest/linux/x86/stack.h"
#include "unwind/x86/orc.h"
#include "unwind/x86/registers.h"

#define KERNEL_MAP_64 UINT64_C(0xffffffff80000000)
#define FIXED_PAGE_ARRAY UINT64_C(0xffffea0000000000) /* see Documentation/arch/x86/x86_64/mm.rst */
#define FIXED_DIRECT_MAP UINT64_C(0xffff888000000000)
enum {
    GIB = 1 << 30,
    GDT_CPU_NUMBER_64 = 15, /* its limit is the CPU's number, for getcpu */
    GDT_PER_CPU_32 = 27,    /* its base is the per-CPU offset */
};

/* A 32-bit kernel lies somewhere in the map of low memory, which starts at 1 GiB or above, where the
 * user's pages end. */
static uint64_t first_kernel_page_32(const struct vp_space *space)
{
    struct vp_translation page;
    uint64_t address = GIB;
    for (; address <= UINT32_MAX && space->ram->allowance > 0; address += page.span)
        if (vp_space_translate(space, address, &page) && !page.user)
            break;
    return address;
}

static void image_range(const struct vp_space *space, uint64_t *start, uint64_t *end)
{
    bool wide = vp_paging_word(space->paging) == 8;
    *start = wide ? KERNEL_MAP_64 : first_kernel_page_32(space);
    *end = wide ? *start + GIB : UINT64_C(1) << 32;
}

/* A bit of the root marks the user's tables. Without isolation it is part of the address. */
static size_t kernel_roots(const struct vp_space *space, uint64_t out[VP_MAX_KERNEL_ROOTS])
{
    out[0] = space->root & ~vp_paging_format(space->paging)->user_root_bit;
    out[1] = space->root;
    return 1 + (out[0] != out[1]);
}

static bool learn(struct vp_kernel *kernel, const struct vp_kernel_names *names)
{
    struct vp_kernel_addresses *at = &kernel->at;
    bool wide = kernel->word == 8;
    at->root_table = vp_kernel_symbol(names, wide ? "init_top_pgt init_level4_pgt" : "swapper_pg_dir");
    at->current_task = vp_kernel_symbol(names, "current_task pcpu_hot"); /* whose first member it is */
    at->hardware_id = vp_kernel_symbol(names, "x86_cpu_to_apicid");
    at->call_entry = vp_kernel_symbol(names, "entry_SYSCALL_64");
    at->call_entry_end = at->call_entry ? vp_kernel_symbol(names, "entry_SYSCALL_64_after_hwframe") : 0;
    at->compat_entry = vp_kernel_symbol(names, "entry_SYSCALL_compat");
    at->compat_entry_end =
        at->compat_entry ? vp_kernel_symbol(names, "entry_SYSCALL_compat_after_hwframe") : 0;
    at->task_segment = vp_kernel_symbol(names, "cpu_tss_rw");
    kernel->fixed_page_array = FIXED_PAGE_ARRAY;
    kernel->fixed_direct_map = FIXED_DIRECT_MAP;
    kernel->frames_are_physical = !wide; /* high memory has no lasting virtual address */
    /* TOP_OF_KERNEL_STACK_PADDING is a macro, but what it depends on leaves a trace among the symbols. Under
     * the padding lie the user's registers, which end in the stack pointer and its selector. */
    uint32_t padding = vp_kernel_symbol(names, wide ? "asm_fred_entrypoint_user" : "save_v86_state") ? 16
                       : wide                                                                        ? 0
                                                                                                     : 8;
    kernel->user_sp_at = kernel->stack_size - padding - 2 * kernel->word;
    kernel->call_number_at = kernel->user_sp_at - 4 * kernel->word;
    kernel->user_registers_at = kernel->user_sp_at - (wide ? 19 : 15) * kernel->word;
    return true;
}

/* The per-CPU offset of the CPU that has this APIC id; 0 if there is none yet. A kernel that has found no
 * APIC notes no ids, and runs on one CPU. */
static uint64_t offset_by_apic_id(const struct vp_kernel *kernel, uint32_t wanted)
{
    uint64_t count = 0, id;
    vp_space_number(&kernel->space, kernel->at.cpu_count, 4, &count);
    for (uint64_t cpu = 0; cpu < VP_MIN(count, (uint64_t)VP_MAX_VCPUS); cpu++) {
        uint64_t offset = vp_peek_word(kernel, kernel->at.per_cpu_offsets + cpu * kernel->word);
        uint64_t address = offset + kernel->at.hardware_id;
        if (count == 1 ||
            (vp_space_number(&kernel->space, kernel->word == 8 ? address : (uint32_t)address, 2, &id) &&
             id == wanted))
            return offset;
    }
    return 0;
}

static uint64_t task_pointer(const struct vp_kernel *kernel, const struct vp_vcpu_state *state, bool *settled)
{
    *settled = true;
    if (!kernel->at.per_cpu_offsets) /* built for one CPU */
        return kernel->at.current_task;

    uint64_t descriptor = 0, offset = 0, entry = kernel->word == 8 ? GDT_CPU_NUMBER_64 : GDT_PER_CPU_32;
    if (!state->cpu_hint && state->hardware_id_plus_one && kernel->at.hardware_id && kernel->at.cpu_count) {
        offset = offset_by_apic_id(kernel, state->hardware_id_plus_one - 1);
        if (!(*settled = offset != 0))
            return 0;
    } else if (!state->cpu_hint) {
        *settled = false;
        offset = vp_peek_word(kernel, kernel->at.per_cpu_offsets + (uint64_t)state->vcpu * kernel->word);
    } else if (!vp_space_number(&kernel->space, state->cpu_hint + 8 * entry, 8, &descriptor) ||
               !(descriptor >> 47 & 1)) {
        *settled = false;
        return 0;
    } else if (kernel->word == 8) {
        offset = vp_peek_word(kernel, kernel->at.per_cpu_offsets + (descriptor & 0xfff) * 8);
    } else {
        offset = (descriptor >> 16 & 0xffffff) | (descriptor >> 56) << 24;
    }
    uint64_t address = offset + kernel->at.current_task;
    return kernel->word == 8 ? address : (uint32_t)address;
}

/* __switch_to_asm pushes the registers that a callee saves, and in some releases the flags after them. */
static bool saved_registers(const struct vp_kernel *kernel, const struct vp_guest_task *task,
                            struct vp_registers *out)
{
    static const uint8_t pushed_64[] = {VP_RBP, VP_RBX, VP_R12, VP_R13, VP_R14, VP_R15};
    static const uint8_t pushed_32[] = {VP_EBP, VP_EBX, VP_EDI, VP_ESI};
    const uint8_t *pushed = kernel->word == 8 ? pushed_64 : pushed_32;
    uint64_t count = kernel->word == 8 ? sizeof pushed_64 : sizeof pushed_32, word = kernel->word;
    uint64_t sp = vp_peek(kernel, task->identity.address, VP_F_TASK_SAVED_SP);
    *out = (struct vp_registers){.abi = vp_paging_format(kernel->space.paging)->abi};
    if (sp - task->stack >= kernel->stack_size)
        return false;
    for (uint64_t slot = sp + count * word; slot <= sp + (count + 1) * word; slot += word) {
        uint64_t pc = vp_peek_word(kernel, slot);
        const struct vp_symbol *function = vp_symbols_find(&kernel->functions, pc);
        bool is_new = function && vp_starts_with(function->name, "ret_from_fork");
        if (!is_new && !(function && vp_starts_with(function->name, "__schedule")))
            continue;
        for (uint64_t i = 0; i < count; i++)
            vp_register_set(out, pushed[i], vp_peek_word(kernel, slot - (i + 1) * word));
        vp_register_set(out, vp_arch_of(out->abi)->sp, slot + word);
        vp_register_set(out, vp_arch_of(out->abi)->pc, pc - !is_new);
        return true;
    }
    return false;
}

/* The CPU moves to the next task's stack before that is its current task. */
static struct vp_operand write_switching_task(struct vp_builder *b, const struct vp_thread_steps *thread,
                                              const struct vp_kernel *kernel, uint64_t task_pointer)
{
    uint64_t queue = task_pointer - kernel->at.current_task + kernel->at.run_queues;
    return kernel->at.run_queues && vp_has(kernel, VP_F_QUEUE_TASK)
               ? vp_write_member(b, thread, vp_constant(queue), VP_F_QUEUE_TASK)
               : vp_input(VP_IN_TASK);
}

/* The syscall instruction leaves the stack pointer alone. The entry code then parks it in memory, or in r8
 * for a 32-bit program, and uses the register to change page tables. */
static void write_entry(struct vp_builder *b, const struct vp_thread_steps *thread,
                        const struct vp_kernel *kernel, uint64_t task_pointer, struct vp_operand user_sp,
                        unsigned found)
{
    const struct vp_kernel_addresses *at = &kernel->at;
    uint64_t parked = vp_x86_parked_sp(kernel, task_pointer);
    for (int compat = parked ? 0 : 1; compat <= 1; compat++) {
        uint64_t start = compat ? at->compat_entry : at->call_entry,
                 end = compat ? at->compat_entry_end : at->call_entry_end;
        if (end <= start)
            continue;
        VP_IF (b, vp_within(b, vp_input(VP_IN_PC), vp_constant(start), vp_constant(end - start))) {
            VP_IF (b, vp_below(user_sp, vp_constant(UINT64_C(1) << 63))) {
                vp_step_only_if(b, vp_nonzero(vp_step_copy(b, thread->user, user_sp, vp_constant(8))));
                vp_step_leave(b, found);
            }
            if (!compat)
                vp_step_copy(b, thread->kernel, vp_constant(parked), vp_constant(8));
            vp_step_set(b, user_sp,
                        compat ? vp_input(VP_IN_CPU + VP_R8)
                               : vp_step_load(b, thread->kernel, vp_constant(parked), 8));
            vp_step_leave(b, found);
        }
    }
}

/* Only a 64-bit program has a base for FS. */
static struct vp_operand write_fs_base(struct vp_builder *b, const struct vp_thread_steps *thread)
{
    return vp_write_member(b, thread, vp_input(VP_IN_TASK), VP_F_TASK_THREAD_POINTER);
}

/* A 32-bit program has a segment descriptor instead, in which the base is split in two. */
static struct vp_operand write_thread_pointer(struct vp_builder *b, const struct vp_thread_steps *thread)
{
    const struct vp_place *descriptors = &thread->layout->of[VP_F_TASK_THREAD_POINTER_32];
    struct vp_operand descriptor = vp_plus(vp_input(VP_IN_TASK), descriptors->offset);
    struct vp_operand pointer = write_fs_base(b, thread);
    if (!descriptors->present)
        return pointer;
    VP_IF (b, vp_zero(pointer)) {
        struct vp_operand low = vp_step_load(b, thread->kernel, vp_plus(descriptor, 2), 3);
        struct vp_operand high = vp_step_load(b, thread->kernel, vp_plus(descriptor, 4), 4);
        vp_step_set(b, pointer, vp_step_add(b, low, vp_step_mask(b, high, 0xff000000)));
    }
    return pointer;
}

static struct vp_operand write_goroutine(struct vp_builder *b, const struct vp_thread_steps *thread)
{
    struct vp_operand base = write_fs_base(b, thread);
    vp_step_only_if(b, vp_nonzero(base));
    return vp_step_load(b, thread->user, vp_plus(base, -8), 8);
}

/* The FPU's state lies at the top of a signal's frame. Its size depends on the CPU, but it is aligned to 64
 * bytes, and the saved registers under it point to it. These offsets are from that aligned address. */
static const struct signal_frame {
    unsigned word;
    int pointer_at, points_to, sp_at;
} signal_frames[] = {
    {8, -224, 0, -288},
    {4, -148, -112, -196}, /* with SA_SIGINFO */
    {4, -768, -112, -816}, /* and without */
};

static void write_signal_frame_search(struct vp_builder *b, struct vp_operand space, unsigned word,
                                      struct vp_operand end, struct vp_operand sp)
{
    enum { ALIGNMENT = 64, LEAST_STATE = 512, PLACES = 256 };
    struct vp_operand state = vp_step_mask(b, vp_plus(end, -LEAST_STATE), -(uint64_t)ALIGNMENT);
    VP_REPEAT (b, PLACES) {
        unsigned search = vp_this_block(b);
        for (size_t i = 0; i < VP_COUNT(signal_frames); i++) {
            const struct signal_frame *frame = &signal_frames[i];
            if (frame->word != word)
                continue;
            struct vp_operand pointer = vp_step_load(b, space, vp_plus(state, frame->pointer_at), word);
            VP_IF (b, vp_equal(pointer, vp_plus(state, frame->points_to))) {
                vp_step_set(b, sp, vp_step_load(b, space, vp_plus(state, frame->sp_at), word));
                vp_step_leave(b, search);
            }
        }
        vp_step_set(b, state, vp_plus(state, -ALIGNMENT));
    }
}

static struct vp_operand write_interrupted_sp(struct vp_builder *b, const struct vp_thread_steps *thread,
                                              struct vp_operand end)
{
    struct vp_operand sp = vp_step_variable(b, vp_constant(0)), fs_base = write_fs_base(b, thread);
    VP_IF (b, vp_nonzero(fs_base))
        write_signal_frame_search(b, thread->user, 8, end, sp);
    VP_IF (b, vp_zero(fs_base))
        write_signal_frame_search(b, thread->user, 4, end, sp);
    return sp;
}

const struct vp_linux_cpu vp_linux_x86 = {
    .image_range = image_range,
    .kernel_roots = kernel_roots,
    .learn = learn,
    .task_pointer = task_pointer,
    .orc_encoding = vp_orc_encoding_of,
    .unwind = vp_x86_kernel_unwind,
    .saved_registers = saved_registers,
    .find_payload = vp_x86_find_payload,
    .mentions = vp_x86_mentions,
    .derive_root_table = vp_x86_derive_root_table,
    .derive_current_task = vp_x86_derive_current_task,
    .derive_cpus = vp_x86_derive_hardware_ids,
    .derive_others = vp_x86_derive_entry,
    .derive_thread_pointer = vp_x86_derive_thread_pointer,
    .is_process_root = vp_x86_is_process_root,
    .write_switching_task = write_switching_task,
    .write_entry = write_entry,
    .write_thread_pointer = write_thread_pointer,
    .write_goroutine = write_goroutine,
    .write_interrupted_sp = write_interrupted_sp,
    .saved_fp_offset = -15 * 8,
};
