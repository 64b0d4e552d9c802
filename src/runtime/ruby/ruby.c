#include "runtime/ruby/ruby.h"

#include <stdio.h>

#include "base/text.h"
#include "runtime/ruby/interpreter.h"

enum {
    MAX_RACTORS = 128,
    MAX_THREADS = 512,
    SURELY_COPIED = 100, /* so many frames fit in the steps that a capture program may run */
    MAX_FRAME_SIZE = 64,
    OWN_STACK = 32 << 10, /* no other thread's frames come this close to a stack pointer */
    MAX_TAG_DISTANCE = 8 << 20,
    MAX_UNPROVED_DISTANCE = 256 << 10,
};
enum { NOTED_CONTEXT }; /* 0 if no thread of Ruby's was found */

static const struct vp_ruby_cpu *cpu_of(uint32_t abi)
{
    static const struct vp_ruby_cpu *const cpus[VP_ABI_COUNT] = {
        [VP_ABI_X86_64] = &vp_ruby_x86_64, [VP_ABI_ARM64] = &vp_ruby_arm64};
    return abi < VP_ABI_COUNT ? cpus[abi] : NULL;
}

static void *open_build(const struct vp_binary *binary, char text[static VP_VERSION_TEXT])
{
    uint32_t version[2] = {0};
    int32_t patch_level = -1;
    uint64_t function = vp_binary_symbol(binary, "ruby_vm_at_exit");
    if (!vp_binary_read(binary, vp_binary_symbol(binary, "ruby_api_version"), version, sizeof version) ||
        !vp_binary_read(binary, vp_binary_symbol(binary, "ruby_patchlevel"), &patch_level, 4))
        return NULL;
    snprintf(text, VP_VERSION_TEXT, "%u.%u%s", version[0], version[1], patch_level < 0 ? " (preview)" : "");
    const struct vp_ruby_layout *layout = vp_ruby_layouts;
    while (layout->version && (layout->version / 100 != version[0] || layout->version % 100 != version[1]))
        layout++;
    struct vp_ruby_interpreter ruby = {*layout, cpu_of(binary->abi),
                                       .machine = vp_binary_symbol(binary, "ruby_current_vm_ptr")};
    /* From 3.3 that variable is not exported. */
    if (!ruby.machine && ruby.cpu)
        ruby.machine = ruby.cpu->first_variable(binary, function);
    if (!ruby.cpu || !layout->version || patch_level < 0 || !ruby.machine)
        return NULL;
    ruby.layout.shapes += layout->shapes ? 2 * ruby.cpu->larger_mutex : 0;
    VP_EACH (segment, &binary->exports.segments)
        if (segment->type == PT_LOAD && function - segment->address < segment->file_size)
            ruby.code = (struct vp_ruby_code){segment->address, segment->file_size};
    vp_ruby_find_candidates(&ruby, binary);
    return memcpy(vp_new(struct vp_ruby_interpreter), &ruby, sizeof ruby);
}

static void *attach(const void *build, uint64_t bias)
{
    struct vp_ruby_interpreter *ruby = memcpy(vp_new(struct vp_ruby_interpreter), build, sizeof *ruby);
    ruby->machine += bias;
    ruby->code.start += bias;
    for (size_t i = 0; i < VP_RUBY_MAX_CANDIDATES && ruby->candidates[i]; i++)
        ruby->candidates[i] += bias;
    return ruby;
}

/* A context's tag is where an exception would jump to, on the native stack of its thread or fiber. The
 * sampled one has the nearest. That also holds while Ruby's threads share a native one. */
static void write_context_search(const struct vp_ruby_interpreter *ruby, struct vp_builder *b,
                                 struct vp_operand found)
{
    unsigned search = vp_this_block(b);
    struct vp_operand machine = vp_step_pointer(b, vp_constant(ruby->machine), 0);
    vp_step_only_if(b, vp_nonzero(machine));
    /* Both lists are rings. The main thread is the first of the first ractor, which shows how far the head of
     * a ractor's threads is from its own link. That distance differs between builds. */
    struct vp_operand ractor = vp_step_pointer(b, machine, VP_RUBY_RACTORS);
    struct vp_operand to_threads = vp_step_subtract(
        b, vp_step_pointer(b, vp_step_pointer(b, machine, VP_RUBY_MAIN_THREAD), VP_RUBY_LINK_PREVIOUS),
        ractor);
    struct vp_operand nearest = vp_step_variable(b, vp_constant(MAX_TAG_DISTANCE));
    VP_REPEAT (b, MAX_RACTORS) {
        struct vp_operand head = vp_step_add(b, ractor, to_threads), thread = vp_step_variable(b, head);
        VP_REPEAT (b, MAX_THREADS) {
            vp_step_set(b, thread, vp_step_pointer(b, thread, VP_RUBY_LINK_NEXT));
            vp_step_only_if(b, vp_differ(thread, head));
            struct vp_operand context = vp_step_pointer(b, thread, ruby->layout.thread_context);
            struct vp_operand distance =
                vp_step_subtract(b, vp_step_pointer(b, context, VP_RUBY_CONTEXT_TAG), vp_input(VP_IN_SP));
            VP_IF (b, vp_below(distance, nearest)) {
                vp_step_set(b, found, context);
                vp_step_set(b, nearest, distance);
                vp_step_only_if(b, vp_below(distance, vp_constant(OWN_STACK)));
                vp_step_leave(b, search);
            }
            vp_step_only_if(b, vp_nonzero(thread));
        }
        vp_step_set(b, ractor, vp_step_pointer(b, ractor, VP_RUBY_LINK_NEXT));
        vp_step_only_if(b, vp_differ(ractor, vp_plus(machine, VP_RUBY_RACTORS)));
        vp_step_only_if(b, vp_nonzero(ractor));
    }
}

static void write_capture(const void *state, struct vp_builder *b)
{
    const struct vp_ruby_interpreter *ruby = state;
    struct vp_operand space = vp_input(VP_IN_SPACE), context = vp_step_variable(b, vp_constant(0));
    VP_BLOCK (b)
        write_context_search(ruby, b, context);
    vp_step_note(b, NOTED_CONTEXT, context);
    vp_step_only_if(b, vp_nonzero(context));
    vp_step_copy(b, space, context, vp_constant(VP_RUBY_CONTEXT_TAG + 8));
    /* Control frames grow down from the end of the stack, whose size is in words. */
    struct vp_operand size = vp_step_pointer(b, context, VP_RUBY_CONTEXT_STACK_SIZE);
    for (int i = 0; i < 3; i++)
        size = vp_step_add(b, size, size);
    struct vp_operand end = vp_step_add(b, vp_step_pointer(b, context, VP_RUBY_CONTEXT_STACK), size);
    struct vp_operand frame = vp_step_pointer(b, context, VP_RUBY_CONTEXT_FRAME);
    struct vp_operand length = vp_step_subtract(b, end, frame);
    struct vp_operand most = vp_constant((uint64_t)VP_RUBY_MAX_FRAMES * ruby->layout.frame_size);
    VP_IF (b, vp_below(most, length))
        vp_step_set(b, length, most);
    vp_step_copy(b, space, frame, length);
    VP_REPEAT (b, VP_RUBY_MAX_FRAMES) {
        vp_step_only_if(b, vp_below(frame, end));
        vp_ruby_capture_frame(b, frame);
        vp_step_set(b, frame, vp_plus(frame, ruby->layout.frame_size));
    }
}

static enum vp_stack_end read_frames(struct vp_ruby_interpreter *ruby, struct vp_runtime_sample *sample,
                                     struct vp_ruby_stack *stack)
{
    struct vp_memory *memory = &sample->memory;
    uint8_t bytes[VP_RUBY_MAX_FRAMES * MAX_FRAME_SIZE];
    size_t size = ruby->layout.frame_size;
    stack->top = vp_copied_word(memory, stack->context + VP_RUBY_CONTEXT_FRAME);
    uint64_t length = vp_copied_word(memory, stack->context + VP_RUBY_CONTEXT_STACK) +
                      8 * vp_copied_word(memory, stack->context + VP_RUBY_CONTEXT_STACK_SIZE) - stack->top;
    size_t count = (size_t)VP_MIN(length / size, (uint64_t)VP_RUBY_MAX_FRAMES);
    if (length % size != 0 || size > MAX_FRAME_SIZE ||
        !vp_read_copied(memory, stack->top, bytes, count * size))
        return VP_END_RUNTIME_UNREADABLE;
    /* The innermost frame may be half made. */
    for (stack->count = 0; stack->count < count; stack->count++)
        if (!vp_ruby_read_frame(ruby, sample, bytes + stack->count * size, &stack->frames[stack->count]) &&
            stack->count > 0)
            return stack->count < SURELY_COPIED ? VP_END_RUNTIME_UNREADABLE : VP_END_TOO_DEEP;
    return count < length / size ? VP_END_TOO_DEEP : VP_END_COMPLETE;
}

/* The native frame that has the context's tag. SIZE_MAX if it is another thread's. */
static size_t tagged_frame(struct vp_runtime_sample *sample, uint64_t context)
{
    uint64_t tag = vp_copied_word(&sample->memory, context + VP_RUBY_CONTEXT_TAG);
    size_t number = tag && sample->depth > 0 ? vp_native_frame_at(sample, 0, tag) : SIZE_MAX;
    return number == sample->depth && tag - vp_native_sp(sample->native) > MAX_UNPROVED_DISTANCE ? SIZE_MAX
                                                                                                 : number;
}

static bool runs_script(const struct vp_runtime_sample *sample)
{
    for (size_t i = 0; i < sample->depth; i++)
        if (vp_ruby_is_evaluator(&sample->native[i]) || !sample->native[i].frame.image)
            return true;
    return false;
}

static bool is_worth_showing(const char *symbol)
{
    return vp_starts_with(symbol, "gc_start") || vp_starts_with(symbol, "gc_marks") ||
           vp_starts_with(symbol, "gc_sweep");
}

static enum vp_stack_end name(void *state, struct vp_runtime_sample *sample)
{
    struct vp_ruby_interpreter *ruby = state;
    struct vp_ruby_stack stack;
    if (!vp_read_note(&sample->memory, NOTED_CONTEXT, &stack.context))
        return runs_script(sample) ? VP_END_RUNTIME_NOT_COPIED : VP_END_COMPLETE;
    stack.tagged = tagged_frame(sample, stack.context);
    if (stack.tagged == SIZE_MAX)
        return runs_script(sample) ? VP_END_RUNTIME_UNREADABLE : VP_END_COMPLETE;
    enum vp_stack_end end = read_frames(ruby, sample, &stack);
    if (end == VP_END_RUNTIME_UNREADABLE)
        return end;
    vp_ruby_place(ruby, sample, &stack);
    vp_hide_own_frames(sample, is_worth_showing);
    return end;
}

static bool step(void *state, struct vp_runtime_sample *sample, const struct vp_registers *frame,
                 bool interrupted, struct vp_registers *caller, enum vp_stack_end *end)
{
    const struct vp_ruby_interpreter *ruby = state;
    uint64_t context;
    (void)interrupted;
    *end = VP_END_COMPLETE;
    return !sample->in_own_file && vp_read_note(&sample->memory, NOTED_CONTEXT, &context) &&
           ruby->cpu->leave_compiled(ruby->code, &sample->memory, context, frame, caller);
}

const struct vp_runtime vp_ruby = {
    .title = "Ruby",
    .marker = "ruby_api_version",
    .symbols = "ruby_api_version ruby_patchlevel ruby_current_vm_ptr ruby_vm_at_exit",
    .open = open_build,
    .close = free,
    .attach = attach,
    .detach = free,
    .name = name,
    .write_capture = write_capture,
    .step = step,
};
