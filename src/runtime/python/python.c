#include "runtime/python/python.h"

#include <stdio.h>

#include "base/text.h"
#include "runtime/python/interpreter.h"

#define EVALUATOR "_PyEval_EvalFrameDefault"
enum { MAX_INTERPRETERS = 16, MAX_THREADS = 1024, COPIED_TEXT = 64 };
enum { NOTED_TOP }; /* the thread's innermost frame, or cframe */
enum { FIRST_NATIVE_OWNER = 3, RELEASE_CANDIDATE = 0xc };

/* PY_VERSION_HEX, of which older versions tell only the minor, by the functions that it brought. */
static uint64_t version_of(const struct vp_binary *binary)
{
    static const char *const firsts[] = {"PyCode_NewWithPosOnlyArgs", "PyModule_AddType", "PyIter_Send"};
    uint64_t version = 0, address = vp_binary_symbol(binary, "Py_Version");
    if (address)
        return vp_binary_read(binary, address, &version, 4) ? version : 0;
    for (size_t i = 0; i < VP_COUNT(firsts); i++)
        if (vp_binary_symbol(binary, firsts[i]))
            version = 0x030000f0 | (8 + i) << 16;
    return version;
}

static bool read_debug_offsets(struct vp_python_interpreter *python, const struct vp_binary *binary)
{
    enum { FREE_THREADED = 16 };
    uint8_t table[2048];
    uint16_t offsets[sizeof python->layout.at / sizeof(uint16_t)];
    if (!vp_binary_read(binary, python->runtime, table, sizeof table) || memcmp(table, "xdebugpy", 8) != 0)
        return false;
    python->free_threaded = table[FREE_THREADED];
    memcpy(offsets, &python->layout.at, sizeof offsets);
    for (size_t i = 0; i < VP_COUNT(offsets); i++) {
        uint64_t offset = offsets[i] ? vp_load(table + offsets[i], 8) : 0;
        if (offset > UINT16_MAX)
            return false;
        offsets[i] = (uint16_t)offset;
    }
    memcpy(&python->layout.at, offsets, sizeof offsets);
    return true;
}

static bool measure_headers(struct vp_python_interpreter *python)
{
    const struct vp_python_offsets *at = &python->layout.at;
    const uint16_t of_frame[] = {at->frame_previous, at->frame_code,    at->frame_instruction,
                                 at->frame_entry,    at->frame_globals, at->frame_copy};
    const uint16_t of_code[] = {at->object_type, at->code_file,       at->code_name,
                                at->code_lines,  at->code_first_line, at->code_copies};
    python->frame_start = VP_MIN(at->frame_previous, at->frame_code);
    for (size_t i = 0; i < VP_COUNT(of_frame); i++)
        python->frame_end = VP_MAX(python->frame_end, of_frame[i] / 8 * 8 + 8u);
    for (size_t i = 0; i < VP_COUNT(of_code); i++)
        python->code_end = VP_MAX(python->code_end, of_code[i] + 8u);
    python->text_end =
        python->layout.minor < 12 ? at->text_ascii + python->layout.text_extra + COPIED_TEXT : 0;
    return at->code_first_line < at->code_lines && python->frame_end + 8 <= VP_PYTHON_MAX_HEADER &&
           python->code_end >= 24 && python->code_end <= VP_PYTHON_MAX_HEADER;
}

static const struct vp_python_cpu *cpu_of(uint32_t abi)
{
    static const struct vp_python_cpu *const cpus[VP_ABI_COUNT] = {
        [VP_ABI_X86_64] = &vp_python_x86_64, [VP_ABI_ARM64] = &vp_python_arm64};
    return abi < VP_ABI_COUNT ? cpus[abi] : NULL;
}

static void *open_build(const struct vp_binary *binary, char text[static VP_VERSION_TEXT])
{
    uint64_t version = version_of(binary);
    unsigned minor = version >> 16 & 255;
    if (version)
        snprintf(text, VP_VERSION_TEXT, "%u.%u", (unsigned)(version >> 24), minor);
    const struct vp_python_layout *layout = vp_python_layouts;
    while (layout->minor && layout->minor != minor)
        layout++;
    struct vp_python_interpreter python = {*layout,
                                           cpu_of(binary->abi),
                                           .runtime = vp_binary_symbol(binary, "_PyRuntime"),
                                           vp_binary_symbol(binary, "PyCode_Type"),
                                           vp_binary_symbol(binary, "PyUnicode_Type"),
                                           vp_binary_symbol(binary, "PyBytes_Type"),
                                           vp_binary_symbol(binary, "PyFunction_Type"),
                                           vp_binary_symbol(binary, "PyCell_Type")};
    /* Layouts change until the first release candidate. */
    if (!python.cpu || version >> 24 != 3 || !layout->minor || (version >> 4 & 15) < RELEASE_CANDIDATE ||
        (minor >= 13 && !read_debug_offsets(&python, binary)) || !measure_headers(&python))
        return NULL;
    return memcpy(vp_new(struct vp_python_interpreter), &python, sizeof python);
}

static void *attach(const void *build, uint64_t bias)
{
    struct vp_python_interpreter *python =
        memcpy(vp_new(struct vp_python_interpreter), build, sizeof *python);
    uint64_t *addresses[] = {&python->runtime,    &python->code_type,     &python->text_type,
                             &python->bytes_type, &python->function_type, &python->cell_type};
    for (size_t i = 0; i < VP_COUNT(addresses); i++)
        *addresses[i] += bias;
    return python;
}

/* Sets `found` to the sampled thread's state. Most often that is the one with the GIL. */
static void write_thread_search(const struct vp_python_interpreter *python, struct vp_builder *b,
                                struct vp_operand found)
{
    const struct vp_python_offsets *at = &python->layout.at;
    unsigned search = vp_this_block(b);
    struct vp_operand runtime = vp_constant(python->runtime);
    struct vp_operand interpreter = vp_step_pointer(b, runtime, at->interpreters);
    vp_step_only_if(b, vp_nonzero(interpreter));
    VP_BLOCK (b) {
        struct vp_operand holder = at->holder ? vp_step_pointer(b, runtime, at->holder)
                                              : vp_step_pointer(b, interpreter, at->interpreter_holder);
        vp_step_only_if(b, vp_nonzero(holder));
        vp_step_only_if(b, vp_nonzero(vp_input(VP_IN_THREAD)));
        vp_step_only_if_sampled_thread(b, vp_step_pointer(b, holder, at->thread_id));
        /* A thread that has ended may have been the holder, and its successor may have its id. */
        vp_step_only_if(b, vp_nonzero(vp_step_pointer(b, holder, at->thread_frame)));
        vp_step_set(b, found, holder);
        vp_step_leave(b, search);
    }
    VP_REPEAT (b, MAX_INTERPRETERS) {
        struct vp_operand thread = vp_step_pointer(b, interpreter, at->interpreter_threads);
        VP_REPEAT (b, MAX_THREADS) {
            vp_step_only_if(b, vp_nonzero(thread));
            /* The main thread is the oldest, and so the last. */
            VP_IF (b, vp_zero(vp_input(VP_IN_THREAD)))
                vp_step_set(b, found, thread);
            VP_BLOCK (b) {
                vp_step_only_if_sampled_thread(b, vp_step_pointer(b, thread, at->thread_id));
                vp_step_only_if(b, vp_nonzero(vp_step_pointer(b, thread, at->thread_frame)));
                vp_step_set(b, found, thread);
                vp_step_leave(b, search);
            }
            vp_step_set(b, thread, vp_step_pointer(b, thread, at->thread_next));
        }
        vp_step_set(b, interpreter, vp_step_pointer(b, interpreter, at->interpreter_next));
        vp_step_only_if(b, vp_nonzero(interpreter));
    }
}

/* From 3.14 a frame's pointer to its code has a tag. */
#define WITHOUT_TAG (~UINT64_C(3))

/* As many as a snapshot has ranges for. */
static unsigned most_frames(const struct vp_python_interpreter *python)
{
    return python->text_end ? 600 : 1000;
}

static void write_texts(const struct vp_python_interpreter *python, struct vp_builder *b,
                        struct vp_operand code, struct vp_operand last_file)
{
    struct vp_operand space = vp_input(VP_IN_SPACE), length = vp_constant(python->text_end);
    struct vp_operand file = vp_step_pointer(b, code, python->layout.at.code_file);
    vp_step_copy(b, space, vp_step_pointer(b, code, python->layout.at.code_name), length);
    VP_IF (b, vp_differ(file, last_file)) {
        vp_step_copy(b, space, file, length);
        vp_step_set(b, last_file, file);
    }
}

static void write_capture(const void *state, struct vp_builder *b)
{
    const struct vp_python_interpreter *python = state;
    const struct vp_python_offsets *at = &python->layout.at;
    struct vp_operand space = vp_input(VP_IN_SPACE), frame = vp_step_variable(b, vp_constant(0));
    VP_BLOCK (b)
        write_thread_search(python, b, frame);
    VP_IF (b, vp_nonzero(frame))
        vp_step_set(b, frame, vp_step_pointer(b, frame, at->thread_frame));
    vp_step_note(b, NOTED_TOP, frame);
    vp_step_only_if(b, vp_nonzero(frame));
    if (at->cframe_previous) {
        vp_step_copy(b, space, frame, vp_constant(at->cframe_previous + 8));
        vp_step_set(b, frame, vp_step_pointer(b, frame, at->cframe_frame));
    }
    struct vp_operand last_file = vp_step_variable(b, vp_constant(0));
    VP_REPEAT (b, most_frames(python)) {
        vp_step_only_if(b, vp_nonzero(frame));
        vp_step_copy(b, space, vp_plus(frame, python->frame_start),
                     vp_constant(python->frame_end - python->frame_start));
        struct vp_operand code = vp_step_mask(b, vp_step_pointer(b, frame, at->frame_code), WITHOUT_TAG);
        vp_step_set(b, frame, vp_step_pointer(b, frame, at->frame_previous));
        vp_step_copy(b, space, code, vp_constant(python->code_end));
        if (python->text_end)
            write_texts(python, b, code, last_file);
    }
}

static uint32_t line_of(const struct vp_python_interpreter *python, struct vp_memory *memory,
                        const struct vp_function *function, const uint8_t *frame, const uint8_t *header)
{
    const struct vp_python_offsets *at = &python->layout.at;
    unsigned minor = python->layout.minor;
    int64_t offset;
    if (minor < 11) {
        offset = (int32_t)vp_load(frame + at->frame_instruction, 4) * INT64_C(1) * (minor == 10 ? 2 : 1);
    } else {
        uint64_t start = (vp_load(frame + at->frame_code, 8) & WITHOUT_TAG) + at->code_instructions;
        uint64_t copy = at->code_copies ? vp_load(frame + at->frame_copy, 4) : 0;
        if (copy)
            start = vp_live_word(memory, vp_load(header + at->code_copies, 8) + 8 * (1 + copy));
        offset = (int64_t)(vp_load(frame + at->frame_instruction, 8) - start);
    }
    /* A frame that has not started is one instruction before its first. */
    return offset < -2 || offset > INT32_MAX ? 0
           : offset < 0                      ? function->first_line
                                             : vp_function_line(function, (uint64_t)offset);
}

/* Adds the frame's function, for now with no native frame. False if it has no code object. */
static bool add_frame(const struct vp_python_interpreter *python, struct vp_runtime_sample *sample,
                      const uint8_t *frame)
{
    const struct vp_python_offsets *at = &python->layout.at;
    uint8_t header[VP_PYTHON_MAX_HEADER];
    uint64_t code = vp_load(frame + at->frame_code, 8) & WITHOUT_TAG;
    if (!vp_read_copied(&sample->memory, code, header, python->code_end) ||
        vp_load(header + at->object_type, 8) != python->code_type)
        return false;
    /* The interpreter's own frame that checks what __init__ returns has that name as its file, too. */
    if (python->layout.minor >= 13 &&
        vp_load(header + at->code_file, 8) == vp_load(header + at->code_name, 8))
        return true;
    const struct vp_function *function = vp_python_function(
        python, sample, code, header, at->frame_globals ? vp_load(frame + at->frame_globals, 8) : 0);
    vp_add_function(sample, sample->depth, function,
                    function ? line_of(python, &sample->memory, function, frame, header) : 0, false);
    return true;
}

static bool is_evaluator(const struct vp_native_frame *native)
{
    return native->own && native->frame.symbol && vp_starts_with(native->frame.symbol, EVALUATOR);
}

static uint64_t frame_size(const struct vp_runtime_sample *sample, size_t number)
{
    const struct vp_native_frame *native = &sample->native[number];
    return number + 1 < sample->depth ? vp_native_sp(native + 1) - vp_native_sp(native) : 0;
}

/* Before 3.11 each function has a call of the evaluator to itself. In a stripped file the evaluator's cold
 * part has no name, but its frame has the same size. */
static bool place_by_count(struct vp_runtime_sample *sample)
{
    uint64_t size = 0;
    VP_FREED VP_VEC(size_t) calls = {0};
    for (size_t i = 1; i < sample->depth; i++)
        size = is_evaluator(&sample->native[i]) ? frame_size(sample, i) : size;
    for (int with_cold = 0; with_cold <= (size > 0) && (!with_cold || calls.count < sample->added.count);
         with_cold++) {
        calls.count = 0;
        for (size_t i = 0; i < sample->depth; i++) {
            const struct vp_native_frame *native = &sample->native[i];
            if (is_evaluator(native) ||
                (with_cold && native->own && !native->frame.symbol && frame_size(sample, i) == size))
                vp_vec_push(&calls, i);
        }
    }
    /* The innermost call may not have linked its frame yet, or may be in the cold part. */
    size_t count = sample->added.count;
    if (sample->whole && (calls.count > count + 1 || calls.count + 1 < count))
        return false;
    for (size_t i = 0; i < count; i++) {
        size_t call = sample->whole ? i + calls.count - count : i;
        sample->added.at[i].native = call < calls.count ? calls.at[call] : sample->whole ? 0 : sample->depth;
    }
    return true;
}

struct chain {
    size_t placed, native; /* how many functions have their native frame, and the first that may be next */
    uint64_t cframe;
};

/* From 3.11 each call of the evaluator has something on the native stack, at `mark`, that the chain leads to.
 */
static bool place_by_mark(struct vp_runtime_sample *sample, struct chain *chain, uint64_t mark)
{
    if (chain->placed == sample->added.count)
        return true;
    size_t native =
        chain->native < sample->depth ? vp_native_frame_at(sample, chain->native, mark) : sample->depth;
    if (native == SIZE_MAX || (native < sample->depth && !sample->native[native].own))
        return false;
    for (; chain->placed < sample->added.count; chain->placed++)
        sample->added.at[chain->placed].native = native;
    chain->native = native + 1;
    return true;
}

static enum vp_stack_end follow_chain(const struct vp_python_interpreter *python,
                                      struct vp_runtime_sample *sample, uint64_t top)
{
    const struct vp_python_offsets *at = &python->layout.at;
    unsigned minor = python->layout.minor;
    struct vp_memory *memory = &sample->memory;
    struct chain chain = {.cframe = top};
    uint64_t address = at->cframe_previous ? vp_copied_word(memory, top + at->cframe_frame) : top;
    uint64_t passed = 0; /* the frame at the last power of two, to which a circle leads back */
    for (unsigned count = 0; address; count++) {
        if (address == passed)
            return VP_END_RUNTIME_UNREADABLE;
        passed = (count & (count - 1)) == 0 ? address : passed;
        uint8_t frame[VP_PYTHON_MAX_HEADER] = {0};
        if (count == most_frames(python)) {
            sample->whole = false;
            return minor >= 11 || place_by_count(sample) ? VP_END_TOO_DEEP : VP_END_RUNTIME_UNREADABLE;
        }
        if (!vp_read_copied(memory, address + python->frame_start, frame + python->frame_start,
                            python->frame_end - python->frame_start))
            return VP_END_RUNTIME_UNREADABLE;
        bool is_mark = minor >= 12 && frame[at->frame_entry] >= FIRST_NATIVE_OWNER;
        if (is_mark ? !place_by_mark(sample, &chain, address) : !add_frame(python, sample, frame))
            return VP_END_RUNTIME_UNREADABLE;
        if (minor == 11 && frame[at->frame_entry]) {
            if (!place_by_mark(sample, &chain, chain.cframe ? chain.cframe : UINT64_MAX))
                return VP_END_RUNTIME_UNREADABLE;
            chain.cframe = vp_copied_word(memory, chain.cframe + at->cframe_previous);
        }
        address = vp_load(frame + at->frame_previous, 8);
    }
    bool fits = minor < 11 ? place_by_count(sample) : chain.placed == sample->added.count;
    /* Only the innermost call of the evaluator may be without a frame. */
    size_t unplaced = 0;
    for (size_t i = chain.native; minor >= 11 && i < sample->depth; i++)
        unplaced += is_evaluator(&sample->native[i]);
    return fits && unplaced <= (chain.placed == 0) ? VP_END_COMPLETE : VP_END_RUNTIME_UNREADABLE;
}

/* What scripts call by name, and the collector. */
static bool is_worth_showing(const char *symbol)
{
    return vp_starts_with(symbol, "builtin_") || vp_starts_with(symbol, "gc_collect") ||
           (*symbol != '_' && vp_ends_with(symbol, "_impl"));
}

static enum vp_stack_end name(void *state, struct vp_runtime_sample *sample)
{
    const struct vp_python_interpreter *python = state;
    uint64_t top;
    if (!vp_read_note(&sample->memory, NOTED_TOP, &top)) {
        for (size_t i = 0; i < sample->depth; i++)
            if (is_evaluator(&sample->native[i]))
                return VP_END_RUNTIME_NOT_COPIED;
        return VP_END_COMPLETE;
    }
    enum vp_stack_end end = follow_chain(python, sample, top);
    vp_hide_own_frames(sample, is_worth_showing);
    for (size_t i = 0; i < sample->depth && python->layout.minor >= 12; i++) {
        struct vp_native_frame *native = &sample->native[i];
        if (!native->frame.image &&
            ((i > 0 && is_evaluator(native - 1)) ||
             python->cpu->leave_trampoline(sample, native->registers, &(struct vp_registers){0})))
            native->fate = VP_HIDDEN;
    }
    return end;
}

static bool step(void *state, struct vp_runtime_sample *sample, const struct vp_registers *frame,
                 bool interrupted, struct vp_registers *caller, enum vp_stack_end *end)
{
    const struct vp_python_interpreter *python = state;
    (void)interrupted;
    *end = VP_END_COMPLETE;
    return python->layout.minor >= 12 && !sample->in_own_file &&
           python->cpu->leave_trampoline(sample, frame, caller);
}

const struct vp_runtime vp_python = {
    .title = "Python",
    .marker = EVALUATOR,
    .symbols = "_PyRuntime Py_Version PyCode_ PyUnicode_Type PyBytes_Type PyFunction_Type PyCell_Type "
               "PyModule_AddType PyIter_Send",
    .open = open_build,
    .close = free,
    .attach = attach,
    .detach = free,
    .name = name,
    .write_capture = write_capture,
    .step = step,
};
