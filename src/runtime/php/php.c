#include "runtime/php/php.h"

#include <stdio.h>

#include "base/text.h"
#include "runtime/php/interpreter.h"

enum {
    MAX_FRAMES = 500,
    SURELY_COPIED = 150, /* so many frames fit in the steps that a capture program may run */
    MAX_STACK = 64 << 20,
};

static const struct vp_php_cpu *cpu_of(uint32_t abi)
{
    static const struct vp_php_cpu *const cpus[VP_ABI_COUNT] = {
        [VP_ABI_X86_64] = &vp_php_x86_64, [VP_ABI_ARM64] = &vp_php_arm64};
    return abi < VP_ABI_COUNT ? cpus[abi] : NULL;
}

/* Before 8.3 the version shows only in the functions that it brought. */
static unsigned version_of(const struct vp_php_cpu *cpu, const struct vp_binary *binary)
{
    static const struct {
        const char *symbol;
        unsigned version;
    } firsts[] = {{"zend_ini_parse_quantity", 802},
                  {"zend_fiber_switch_context", 801},
                  {"zend_get_attribute", 800},
                  {"zend_weakrefs_notify", 704}};
    uint64_t function = vp_binary_symbol(binary, "php_version_id");
    if (function)
        return cpu->returned_number(binary, function) / 100;
    for (size_t i = 0; i < VP_COUNT(firsts); i++)
        if (vp_binary_symbol(binary, firsts[i].symbol))
            return firsts[i].version;
    return 0;
}

static void *open_build(const struct vp_binary *binary, char text[static VP_VERSION_TEXT])
{
    const struct vp_php_cpu *cpu = cpu_of(binary->abi);
    if (!cpu)
        return NULL;
    unsigned version = version_of(cpu, binary);
    uint64_t evaluator = vp_binary_symbol(binary, VP_PHP_EVALUATOR);
    const struct vp_php_layout *layout = vp_php_layouts;
    while (layout->version && layout->version != version)
        layout++;
    struct vp_php_interpreter php = {*layout, cpu, cpu->measure_evaluator(binary, evaluator),
                                     .globals = vp_binary_symbol(binary, "executor_globals")};
    if (version)
        snprintf(text, VP_VERSION_TEXT, "%u.%u%s", version / 100, version % 100, php.globals ? "" : " (ZTS)");
    if (!layout->version || !php.globals)
        return NULL;
    VP_EACH (segment, &binary->exports.segments) {
        if (segment->type == PT_LOAD && evaluator - segment->address < segment->file_size) {
            php.code = segment->address;
            php.code_size = segment->file_size;
        }
    }
    return memcpy(vp_new(struct vp_php_interpreter), &php, sizeof php);
}

static void *attach(const void *build, uint64_t bias)
{
    struct vp_php_interpreter *php = memcpy(vp_new(struct vp_php_interpreter), build, sizeof *php);
    php->globals += bias;
    php->code += bias;
    return php;
}

static void write_capture(const void *state, struct vp_builder *b)
{
    const struct vp_php_interpreter *php = state;
    struct vp_operand space = vp_input(VP_IN_SPACE), globals = vp_constant(php->globals);
    struct vp_operand zero = vp_constant(0), frame = vp_step_variable(b, zero);
    /* Where a fatal error would jump to is on the stack of the one thread that runs scripts. */
    VP_IF (b, vp_within(b, vp_step_pointer(b, globals, php->layout.bailout), vp_input(VP_IN_SP),
                        vp_constant(MAX_STACK)))
        vp_step_set(b, frame, vp_step_pointer(b, globals, php->layout.current_frame));
    vp_step_note(b, VP_PHP_NOTED_TOP, frame);
    struct vp_operand callee = vp_step_variable(b, zero), files[2];
    for (size_t i = 0; i < VP_COUNT(files); i++)
        files[i] = vp_step_variable(b, zero);
    VP_REPEAT (b, MAX_FRAMES) {
        vp_step_only_if(b, vp_nonzero(frame));
        vp_step_copy(b, space, frame, vp_constant(VP_PHP_FRAME_SIZE));
        struct vp_operand function = vp_step_pointer(b, frame, VP_PHP_FRAME_FUNCTION);
        struct vp_operand instruction = vp_step_pointer(b, frame, VP_PHP_FRAME_INSTRUCTION);
        vp_step_set(b, frame, vp_step_pointer(b, frame, VP_PHP_FRAME_PREVIOUS));
        vp_step_copy(b, space, vp_plus(instruction, VP_PHP_INSTRUCTION_LINE), vp_constant(4));
        VP_IF (b, vp_differ(function, callee)) {
            vp_step_set(b, callee, function);
            vp_php_capture_function(&php->layout, b, function, files);
        }
    }
}

struct frame {
    const struct vp_function *function;
    uint32_t line;
    bool internal, called_from_c;
    size_t native;
};

struct chain {
    struct frame frames[MAX_FRAMES]; /* leaf first */
    size_t count;
    size_t on_this_stack; /* the rest resumed the running fiber, from other native stacks */
    size_t entries;       /* how many of those on this stack had the evaluator called for them */
};

static bool is_named(const struct vp_native_frame *native, const char *symbol)
{
    return native->own && native->frame.symbol && vp_starts_with(native->frame.symbol, symbol);
}

static bool is_compiled(const struct vp_php_interpreter *php, struct vp_runtime_sample *sample, size_t number)
{
    const struct vp_native_frame *native = &sample->native[number];
    return !native->frame.image &&
           vp_php_leave_compiled(php, &sample->memory, native->registers, &(struct vp_registers){0});
}

/* Where the innermost function is, if it is a script's. Compiled code keeps no account between its calls. */
static uint64_t innermost_instruction(const struct vp_php_interpreter *php, struct vp_runtime_sample *sample,
                                      uint64_t frame, uint64_t stored)
{
    for (size_t i = 0; i < sample->depth; i++) {
        if (is_compiled(php, sample, i))
            return i == 0 ? 0 : stored;
        if (is_named(&sample->native[i], VP_PHP_EVALUATOR)) {
            uint64_t running = vp_php_running_instruction(php, sample->native[i].registers, frame);
            return running ? running : stored;
        }
    }
    return stored;
}

static enum vp_stack_end read_chain(const struct vp_php_interpreter *php, struct vp_runtime_sample *sample,
                                    uint64_t address, struct chain *chain)
{
    struct vp_memory *memory = &sample->memory;
    bool on_this_stack = true;
    for (unsigned number = 0; address; number++) {
        uint8_t bytes[VP_PHP_FRAME_SIZE];
        struct vp_php_header header;
        enum vp_stack_end missing = number < SURELY_COPIED ? VP_END_RUNTIME_UNREADABLE : VP_END_TOO_DEEP;
        if (number == MAX_FRAMES || !vp_read_copied(memory, address, bytes, sizeof bytes))
            return missing;
        uint64_t function = vp_load(bytes + VP_PHP_FRAME_FUNCTION, 8);
        uint64_t instruction = vp_load(bytes + VP_PHP_FRAME_INSTRUCTION, 8);
        if (number == 0)
            instruction = innermost_instruction(php, sample, address, instruction);
        address = vp_load(bytes + VP_PHP_FRAME_PREVIOUS, 8);
        if (!function) /* a placeholder */
            continue;
        if (!vp_php_read_header(&php->layout, memory, function, &header))
            return missing;
        struct frame frame = {.internal = vp_php_is_internal(&header),
                              .called_from_c = vp_load(bytes + VP_PHP_FRAME_FLAGS, 4) & VP_PHP_CALLED_FROM_C,
                              .native = sample->depth};
        /* A fiber's first frame has a function without a name. So has a `new` without a constructor, but
         * that calls nothing. */
        if (frame.internal && !vp_load(header.bytes + VP_PHP_FUNCTION_NAME, 8)) {
            on_this_stack &= number == 0;
            continue;
        }
        frame.function = vp_php_function(&php->layout, sample, &header);
        if (frame.function && !frame.internal)
            frame.line = vp_php_line(&php->layout, memory, &header, instruction);
        chain->frames[chain->count++] = frame;
        chain->on_this_stack += on_this_stack;
        chain->entries += on_this_stack && frame.called_from_c && !frame.internal;
    }
    return VP_END_COMPLETE;
}

typedef VP_VEC(size_t) numbers;

/* In a stripped file the evaluator's cold part has no name, but its frame has the same size. */
static void list_evaluators(const struct vp_php_interpreter *php, struct vp_runtime_sample *sample,
                            bool with_cold, numbers *out)
{
    out->count = 0;
    for (size_t i = 0; i < sample->depth; i++) {
        const struct vp_native_frame *native = &sample->native[i];
        if (is_named(native, VP_PHP_EVALUATOR) || is_compiled(php, sample, i) ||
            (with_cold && native->own && !native->frame.symbol && i + 1 < sample->depth &&
             vp_native_sp(native + 1) - vp_native_sp(native) == php->evaluator.size))
            vp_vec_push(out, i);
    }
}

/* The nearest native frame with that name, from `outer` inwards, and above `inner`; else `outer`. */
static size_t next_named(const struct vp_runtime_sample *sample, size_t outer, size_t inner, const char *name)
{
    for (size_t i = outer; i-- > inner;)
        if (is_named(&sample->native[i], name))
            return i;
    return outer;
}

/* Each call of the evaluator runs one function that C called, and those that scripts call from there. */
static bool place(const struct vp_php_interpreter *php, struct vp_runtime_sample *sample, struct chain *chain,
                  bool whole)
{
    VP_FREED numbers calls = {0};
    list_evaluators(php, sample, false, &calls);
    if (whole && calls.count < chain->entries) {
        list_evaluators(php, sample, true, &calls);
        if (calls.count > chain->entries)
            list_evaluators(php, sample, false, &calls);
    }
    /* The innermost frame is linked before the evaluator is called, and unlinked before that returns. */
    if (whole && (calls.count > chain->entries + 1 || calls.count + 1 < chain->entries))
        return false;
    size_t left = whole ? calls.count : chain->entries, native = sample->depth;
    if (left < calls.count)
        native = calls.at[left];
    for (size_t i = chain->on_this_stack; i-- > 0;) {
        struct frame *frame = &chain->frames[i];
        if (frame->called_from_c && !frame->internal && left > 0) {
            native = --left < calls.count ? calls.at[left] : native;
        } else if (frame->called_from_c && left <= calls.count) {
            native = next_named(sample, native, left > 0 ? calls.at[left - 1] : 0, "zend_call_function");
            /* With no evaluator yet, it belongs to the innermost frame of PHP's that calls it. */
            for (size_t j = 0; !frame->internal && j < native; j++)
                native = sample->native[j].own ? j : native;
        }
        frame->native = native;
    }
    return true;
}

static bool is_worth_showing(const char *symbol)
{
    return strcmp(symbol, "zend_gc_collect_cycles") == 0 || strcmp(symbol, "compile_file") == 0;
}

static enum vp_stack_end name(void *state, struct vp_runtime_sample *sample)
{
    const struct vp_php_interpreter *php = state;
    uint64_t top;
    if (!vp_read_note(&sample->memory, VP_PHP_NOTED_TOP, &top))
        return next_named(sample, sample->depth, 0, VP_PHP_EVALUATOR) < sample->depth ||
                       (sample->depth > 0 && !sample->native->frame.image)
                   ? VP_END_RUNTIME_NOT_COPIED
                   : VP_END_COMPLETE;
    struct chain chain;
    chain.count = chain.on_this_stack = chain.entries = 0;
    enum vp_stack_end end = read_chain(php, sample, top, &chain);
    if (end == VP_END_RUNTIME_UNREADABLE ||
        !place(php, sample, &chain, sample->whole && end == VP_END_COMPLETE))
        return VP_END_RUNTIME_UNREADABLE;
    for (size_t i = 0; i < sample->depth; i++)
        if (is_compiled(php, sample, i))
            sample->native[i].fate = VP_HIDDEN;
    for (const struct frame *frame = chain.frames; frame < chain.frames + chain.count; frame++) {
        /* Of the functions in one native frame, only the innermost is known to run as that code does. */
        struct vp_native_frame *native =
            frame->native < sample->depth ? &sample->native[frame->native] : NULL;
        bool compiled = !frame->internal && native && native->fate == VP_HIDDEN;
        if (compiled)
            native->fate = VP_REPLACED;
        vp_add_function(sample, frame->native, frame->function, frame->line, compiled);
    }
    vp_hide_own_frames(sample, is_worth_showing);
    return end;
}

static bool step(void *state, struct vp_runtime_sample *sample, const struct vp_registers *frame,
                 bool interrupted, struct vp_registers *caller, enum vp_stack_end *end)
{
    (void)interrupted;
    *end = VP_END_COMPLETE;
    return !sample->in_own_file && vp_php_leave_compiled(state, &sample->memory, frame, caller);
}

const struct vp_runtime vp_php = {
    .title = "PHP",
    .marker = "zend_execute_ex",
    .symbols = VP_PHP_EVALUATOR " executor_globals php_version_id zend_ini_parse_quantity "
                                "zend_fiber_switch_context zend_get_attribute zend_weakrefs_notify",
    .open = open_build,
    .close = free,
    .attach = attach,
    .detach = free,
    .name = name,
    .write_capture = write_capture,
    .step = step,
};
