/* Puts Ruby's frames among the native ones. The evaluator and compiled code keep their innermost control
 * frame in a register, which ties the two stacks together without any symbol. */
#include "runtime/ruby/interpreter.h"

#define NONE SIZE_MAX

/* It is not exported. But few other functions are as large, and those have no control frame to show. */
bool vp_ruby_is_evaluator(const struct vp_native_frame *native)
{
    enum { SMALLEST = 12 << 10 };
    return native->own && native->frame.symbol_size >= SMALLEST;
}

static bool is_compiled(const struct vp_native_frame *native)
{
    return !native->own && native->fate != VP_KEPT;
}

/* The number of the innermost control frame that a native frame runs. */
static size_t frame_run_by(const struct vp_ruby_interpreter *ruby, const struct vp_ruby_stack *stack,
                           const struct vp_native_frame *native)
{
    if (!is_compiled(native) && !vp_ruby_is_evaluator(native))
        return NONE;
    uint64_t size = ruby->layout.frame_size;
    unsigned number = is_compiled(native) ? ruby->cpu->compiled_frame : ruby->cpu->evaluators_frame;
    if (!vp_register_known(native->registers, number))
        return NONE;
    uint64_t offset = native->registers->value[number] - stack->top;
    /* The register and the context are not changed at the same moment. */
    return offset + size == 0 ? 0 : offset % size == 0 && offset / size < stack->count ? offset / size : NONE;
}

/* The outermost native frame from `inner` up to `outer` in which an extension's function runs. */
static size_t frame_of_function(const struct vp_runtime_sample *sample, size_t inner, size_t outer,
                                uint64_t function)
{
    for (size_t i = outer; i-- > inner;) {
        const struct vp_native_frame *native = &sample->native[i];
        if (!native->own && native->address - native->frame.symbol_offset == function)
            return i;
    }
    return NONE;
}

/* The evaluator is being entered or left, or it was not built by GCC and so has no fixed register. */
static size_t place_without_runner(const struct vp_runtime_sample *sample, const struct vp_ruby_stack *stack,
                                   size_t number)
{
    bool called_from_c = number == 0 && stack->count > 1 && stack->frames[1].kind != VP_RUBY_IN_SCRIPT;
    for (size_t i = 0; called_from_c && i < stack->tagged; i++)
        if (sample->native[i].own)
            return i;
    return stack->tagged;
}

/* A function in C between the two means that another native frame runs the outer one. */
static bool is_run_with(const struct vp_ruby_stack *stack, size_t inner, size_t outer)
{
    for (size_t i = inner + 1; i < outer; i++)
        if (stack->frames[i].kind == VP_RUBY_IN_C)
            return false;
    return true;
}

void vp_ruby_place(const struct vp_ruby_interpreter *ruby, struct vp_runtime_sample *sample,
                   const struct vp_ruby_stack *stack)
{
    for (size_t i = 0; i < sample->depth; i++) {
        struct vp_native_frame *native = &sample->native[i];
        if (!native->frame.image && ruby->cpu->leave_compiled(ruby->code, &sample->memory, stack->context,
                                                              native->registers, &(struct vp_registers){0}))
            native->fate = VP_HIDDEN;
    }
    /* From the root inwards. `runner` is one more than the next native frame that runs a script, or 0. */
    size_t places[VP_RUBY_MAX_FRAMES], at = sample->depth, runner = sample->depth;
    for (size_t i = stack->count; i-- > 0;) {
        const struct vp_ruby_frame *frame = &stack->frames[i];
        while (runner > 0 && frame_run_by(ruby, stack, &sample->native[runner - 1]) > i)
            runner--;
        size_t inner = runner > 0 ? frame_run_by(ruby, stack, &sample->native[runner - 1]) : 0;
        bool is_cut_off = !sample->whole && !is_run_with(stack, inner, i);
        if (frame->kind == VP_RUBY_IN_SCRIPT && !is_cut_off)
            at = VP_MIN(at, runner > 0 ? runner - 1 : place_without_runner(sample, stack, i));
        size_t own =
            frame->kind == VP_RUBY_IN_C ? frame_of_function(sample, runner, at, frame->c_function) : NONE;
        places[i] = own == NONE ? at : own + 1;
        /* What an extension's function calls comes after its native frames. */
        for (at = VP_MIN(at, own); own != NONE && at > runner && !sample->native[at].own;)
            at--;
    }
    for (size_t i = 0; i < stack->count; i++) {
        const struct vp_ruby_frame *frame = &stack->frames[i];
        if (frame->kind == VP_RUBY_UNSEEN)
            continue;
        bool compiled = frame->kind == VP_RUBY_IN_SCRIPT && places[i] < sample->depth &&
                        is_compiled(&sample->native[places[i]]);
        if (compiled)
            sample->native[places[i]].fate = VP_REPLACED;
        /* Compiled code stores its place only before a call. */
        vp_add_function(sample, places[i], frame->function,
                        compiled && i == 0 && places[i] == 0 ? 0 : frame->line, compiled);
    }
}
