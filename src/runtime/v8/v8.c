/* V8 keeps its frames on the native stack, linked by frame pointers. Nothing is copied for them but that
 * stack: a function is known by its code or its bytecode, which are seldom moved, and not by its closure. */
#include "runtime/v8/v8.h"

#include "runtime/v8/builtins.h"
#include "runtime/v8/function.h"
#include "runtime/v8/optimized.h"

enum { LINK_SIZE = 2 * VP_V8_WORD, LARGEST_FRAME = 8 << 20 };

struct build {
    struct vp_v8_layout layout;
    struct vp_v8_builtins builtins;
    uint64_t start, end; /* of the file, as linked */
};

struct process {
    const struct build *build;
    uint64_t bias;
};

struct walk {
    const struct process *process;
    struct vp_runtime_sample *sample;
    struct vp_v8_heap heap;
};

/* What is at an address: a builtin, or else generated code. */
struct site {
    const struct vp_v8_builtin *builtin;
    struct vp_v8_code code; /* a builtin has only the start and the size */
};

static void close_build(void *opened)
{
    struct build *build = opened;
    vp_v8_free_builtins(&build->builtins);
    free(build);
}

static void *open_build(const struct vp_binary *binary, char version[static VP_VERSION_TEXT])
{
    struct build *build = vp_new(struct build);
    build->start = UINT64_MAX;
    VP_EACH (segment, &binary->exports.segments) {
        if (segment->type == PT_LOAD) {
            build->start = VP_MIN(build->start, segment->address);
            build->end = VP_MAX(build->end, segment->address + segment->memory_size);
        }
    }
    if (vp_v8_read_layout(&build->layout, binary, version) &&
        vp_v8_read_builtins(&build->builtins, &build->layout, binary))
        return build;
    close_build(build);
    return NULL;
}

static void *attach(const void *build, uint64_t bias)
{
    struct process *process = vp_new(struct process);
    *process = (struct process){build, bias};
    return process;
}

static struct walk walk_of(const struct process *process, struct vp_runtime_sample *sample)
{
    return (struct walk){process, sample, {&process->build->layout, &sample->memory, sample->functions}};
}

static bool find_builtin(const struct walk *walk, uint64_t address, bool in_file, struct site *site)
{
    const struct build *build = walk->process->build;
    uint64_t linked = address - walk->process->bias;
    uint64_t offset = linked >= build->start && linked < build->end
                          ? linked - build->builtins.start
                          : vp_v8_offset_in_copy(&build->builtins, walk->heap.memory, address, in_file);
    site->builtin = vp_v8_builtin_at(&build->builtins, offset);
    /* The deoptimizer makes frames that return to the very start of a builtin, which padding comes before. */
    if (!site->builtin && offset != UINT64_MAX)
        site->builtin = vp_v8_builtin_at(&build->builtins, offset + 1);
    site->code = (struct vp_v8_code){0};
    if (site->builtin)
        site->code =
            (struct vp_v8_code){.start = address - offset + site->builtin->offset, site->builtin->size};
    return site->builtin != NULL;
}

static uint64_t frame_pointer(const struct vp_registers *registers)
{
    return vp_register_or_zero(registers, vp_arch_of(registers->abi)->fp);
}

static uint64_t frame_slot(const struct walk *walk, uint64_t fp, int offset)
{
    return vp_copied_word(walk->heap.memory, fp + (uint64_t)(int64_t)offset);
}

static bool find_site(const struct walk *walk, uint64_t address, bool in_file, uint64_t fp, struct site *site)
{
    site->builtin = NULL;
    if (in_file)
        return find_builtin(walk, address, true, site);
    /* WebAssembly's code has no headers to search for. */
    return vp_v8_recall_code(&walk->heap, address, &site->code) || find_builtin(walk, address, false, site) ||
           (frame_slot(walk, fp, VP_V8_FRAME_MARKER) != UINT64_C(2) * walk->heap.layout->wasm_frame &&
            vp_v8_search_code(&walk->heap, address, &site->code));
}

static bool is_v8_code(const void *context, uint64_t address)
{
    const struct walk *walk = context;
    const struct build *build = walk->process->build;
    uint64_t linked = address - walk->process->bias;
    return find_site(walk, address, linked >= build->start && linked < build->end, 0, &(struct site){0});
}

static enum vp_stack_end follow_frame_pointer(struct vp_memory *memory, const struct vp_registers *frame,
                                              uint64_t saved_above, struct vp_registers *caller)
{
    const struct vp_arch *arch = vp_arch_of(frame->abi);
    uint64_t fp = frame_pointer(frame), link[2];
    if (fp % VP_V8_WORD != 0 || fp - frame->value[arch->sp] > LARGEST_FRAME)
        return VP_END_RUNTIME_BAD_FRAME;
    if (!vp_read_copied(memory, fp, link, sizeof link))
        return VP_END_COPY_TOO_SHORT;
    *caller = (struct vp_registers){.abi = frame->abi};
    vp_register_set(caller, arch->fp, link[0]);
    vp_register_set(caller, arch->pc, link[1]);
    vp_register_set(caller, arch->sp, fp + LINK_SIZE + saved_above);
    return link[1] ? VP_END_COMPLETE : VP_END_RUNTIME_BAD_FRAME;
}

static bool step(void *state, struct vp_runtime_sample *sample, const struct vp_registers *frame,
                 bool interrupted, struct vp_registers *caller, enum vp_stack_end *end)
{
    struct walk walk = walk_of(state, sample);
    struct site site;
    if (!find_site(&walk, frame->value[vp_arch_of(frame->abi)->pc] - !interrupted, sample->in_own_file,
                   frame_pointer(frame), &site))
        return false;
    const struct vp_v8_cpu *cpu = walk.heap.layout->cpu;
    struct vp_v8_leaf leaf = {sample,
                              frame,
                              site.code.start,
                              site.code.size,
                              site.code.kind == VP_V8_CODE_BASELINE,
                              site.code.kind == VP_V8_CODE_REGEXP,
                              is_v8_code,
                              &walk};
    enum vp_v8_leaf_state found = interrupted                           ? cpu->examine_leaf(&leaf, caller)
                                  : site.builtin && cpu->examine_caller ? cpu->examine_caller(&leaf, caller)
                                                                        : VP_V8_FRAMED;
    uint64_t saved = site.builtin && site.builtin->is_entry ? cpu->saved_by_entry
                     : leaf.is_regexp                       ? cpu->saved_by_regexp
                                                            : 0;
    *end = found == VP_V8_FRAMED ? follow_frame_pointer(&sample->memory, frame, saved, caller)
           : found == VP_V8_LOST ? VP_END_RUNTIME_BAD_FRAME
                                 : VP_END_COMPLETE;
    return true;
}

/* A slot of the native frame of that number; 0 if its code has made no frame, or not that much of it. */
static uint64_t own_slot(const struct walk *walk, size_t number, int offset)
{
    const struct vp_native_frame *native = &walk->sample->native[number];
    uint64_t fp = frame_pointer(native->registers);
    bool framed = number + 1 < walk->sample->depth ? vp_native_sp(native + 1) == fp + LINK_SIZE : number > 0;
    return framed && fp + (uint64_t)(int64_t)offset >= vp_native_sp(native) ? frame_slot(walk, fp, offset)
                                                                            : 0;
}

/* Where a bytecode's handler is in that bytecode, as a frame would have it; 0 if it runs another. */
static uint64_t handler_offset(const struct walk *walk, uint64_t bytecode)
{
    const struct vp_registers *registers = walk->sample->native[0].registers;
    const struct vp_v8_cpu *cpu = walk->heap.layout->cpu;
    return vp_register_or_zero(registers, cpu->bytecode) == bytecode
               ? vp_register_or_zero(registers, cpu->offset)
               : 0;
}

static void add_interpreted(const struct walk *walk, size_t number)
{
    struct vp_runtime_sample *sample = walk->sample;
    uint64_t bytecode = own_slot(walk, number, VP_V8_FRAME_BYTECODE);
    uint64_t marker = own_slot(walk, number, VP_V8_FRAME_MARKER);
    /* Before the function's frame is made, there may be one for a call of the compiler. */
    if ((!bytecode && number == 0) || (marker && !vp_v8_is_object(marker)))
        return;
    const struct vp_function *function =
        vp_v8_function_of_bytecode(&walk->heap, bytecode, own_slot(walk, number, VP_V8_FRAME_FUNCTION));
    /* The offset is from the bytecode's tagged address. A handler puts it in the frame only before a call. */
    uint64_t first = walk->heap.layout->bytecode_header - UINT64_C(1);
    uint64_t offset = number <= 1 ? handler_offset(walk, bytecode) - first : 0;
    if (number > 1 || offset >= vp_v8_length(&walk->heap, bytecode))
        offset = (uint64_t)vp_v8_integer(own_slot(walk, number, VP_V8_FRAME_OFFSET)) - first;
    vp_add_function(sample, number, function,
                    offset + 1 <= INT32_MAX ? vp_v8_bytecode_line(function, offset) : 0, false);
}

static void add_baseline(const struct walk *walk, size_t number, const struct vp_v8_code *code)
{
    const struct vp_native_frame *native = &walk->sample->native[number];
    uint64_t bytecode = vp_v8_baseline_bytecode(&walk->heap, code);
    uint64_t in_frame = own_slot(walk, number, VP_V8_FRAME_BYTECODE);
    uint64_t closure = in_frame ? own_slot(walk, number, VP_V8_FRAME_FUNCTION)
                                : vp_register_or_zero(native->registers, walk->heap.layout->cpu->closure);
    const struct vp_function *function =
        !in_frame || in_frame == bytecode ? vp_v8_function_of_bytecode(&walk->heap, bytecode, closure) : NULL;
    vp_add_function(walk->sample, number, function,
                    vp_v8_baseline_line(&walk->heap, code, function, native->address), true);
}

/* Other code may have taken the place of the sampled code. The frame's closure shows that, unless it is
 * young, and so has most likely been replaced itself. With a lagging pc, the frame may also be the caller's.
 */
static bool is_other_function(const struct walk *walk, size_t number, const struct vp_v8_code *code)
{
    const struct vp_v8_heap *heap = &walk->heap;
    uint64_t closure = own_slot(walk, number, VP_V8_FRAME_FUNCTION);
    uint64_t shared = vp_v8_field(heap, closure, heap->layout->function_shared);
    return shared && shared != vp_v8_optimized_function(heap, code) &&
           vp_v8_type(heap, shared) == heap->layout->type.shared &&
           ((number == 0 && walk->sample->pc_lags) || !vp_v8_is_young(heap, closure));
}

static void name_builtin(struct vp_native_frame *native, const struct site *site)
{
    uint64_t start = VP_MIN(site->code.start, native->address);
    if (native->frame.image) {
        native->frame.symbol = site->builtin->name;
        native->frame.symbol_offset = (uint32_t)(native->address - start);
        native->frame.symbol_size = (uint32_t)site->builtin->size;
        native->frame.unnamed = VP_NAMED;
        native->frame.flags &= (uint8_t)~VP_FRAME_HAS_START;
    } else {
        vp_name_stub(native, site->builtin->name, start);
    }
    native->fate = site->builtin->dispatches ? VP_HIDDEN : VP_KEPT;
}

static void name_frame(const struct walk *walk, size_t number, const struct site *site)
{
    struct vp_native_frame *native = &walk->sample->native[number];
    if (site->builtin) {
        name_builtin(native, site);
        if (site->builtin->interprets)
            add_interpreted(walk, number);
        return;
    }
    switch (site->code.kind) {
    case VP_V8_CODE_TRAMPOLINE:
        vp_name_stub(native, "Builtins_InterpreterEntryTrampoline", site->code.start);
        native->fate = VP_HIDDEN;
        add_interpreted(walk, number);
        break;
    case VP_V8_CODE_REGEXP:
        vp_name_stub(native, "(regular expression)", site->code.start);
        break;
    case VP_V8_CODE_BASELINE:
        native->fate = VP_REPLACED;
        add_baseline(walk, number, &site->code);
        break;
    case VP_V8_CODE_OPTIMIZED:
        native->fate = VP_REPLACED;
        if (is_other_function(walk, number, &site->code))
            vp_add_function(walk->sample, number, NULL, 0, true);
        else
            vp_v8_add_optimized(&walk->heap, &site->code, walk->sample, number);
        break;
    default:
        break;
    }
}

static enum vp_stack_end name(void *state, struct vp_runtime_sample *sample)
{
    struct walk walk = walk_of(state, sample);
    for (size_t i = 0; i < sample->depth; i++) {
        const struct vp_native_frame *native = &sample->native[i];
        struct site site;
        if ((native->own || !native->frame.image) &&
            find_site(&walk, native->address, native->own, frame_pointer(native->registers), &site))
            name_frame(&walk, i, &site);
    }
    return VP_END_COMPLETE;
}

const struct vp_runtime vp_v8 = {
    .title = "V8",
    .marker = "v8dbg_SmiTagMask",
    .symbols = "v8dbg_ Builtins_ v8_Default_embedded_blob_code_ _ZN2v88internal7Version6m "
               "_ZN2v88internal23DefaultEmbeddedBlob _ZN2v88internal27DefaultEmbeddedBlob "
               "_ZN2v88internal8Builtins4nameE _ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE",
    .open = open_build,
    .close = close_build,
    .attach = attach,
    .detach = free,
    .name = name,
    .step = step,
};
