/* Linked with virtprof's own commands, this makes a virtprof that saves one sample of a runtime to descriptor
 * 9, as saved_runtime.h describes: the first with a whole stack that has a function whose name ends in
 * `thirty`. */
#include "base/file.h"
#include "base/text.h"
#include "tools/saved_runtime.h"

enum { SAVED_FD = 9 };

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
extern const struct vp_runtime *const __real_vp_runtimes[];
const struct vp_runtime *__wrap_vp_runtimes[2];
// NOLINTEND(bugprone-reserved-identifier)

static struct vp_runtime wrapped;
static const struct vp_runtime *runtime;
static struct vp_binary binary;
static struct vp_memory memory;
static uint64_t bias;
static struct vp_buffer saved;
static struct vp_map places[SAVED_LIVE + 1]; /* of lines in `saved` */

static void put(enum saved_kind kind, uint64_t address, const void *bytes, size_t length)
{
    vp_buffer_put(&saved, &(struct saved_header){address, kind, (uint32_t)length},
                  sizeof(struct saved_header));
    vp_buffer_put(&saved, bytes, length);
}

/* The rest of each line stays zero. */
static bool keep(enum saved_kind kind, uint64_t address, const uint8_t *bytes, size_t count)
{
    for (uint64_t at = address; at < address + count; at++) {
        uint64_t line = at - at % SAVED_LINE;
        if (!vp_map_get(&places[kind], line)) {
            put(kind, line, (uint8_t[SAVED_LINE]){0}, SAVED_LINE);
            vp_map_put(&places[kind], line, saved.count - SAVED_LINE);
        }
        saved.at[vp_map_get(&places[kind], line) + at % SAVED_LINE] = bytes[at - address];
    }
    return true;
}

static bool read_file(void *context, uint64_t offset, void *out, size_t count)
{
    (void)context;
    return vp_bytes_read(&binary.file, offset, out, count) && keep(SAVED_FILE, offset, out, count);
}

static bool read_live(void *context, uint64_t address, void *out, size_t count, bool anew)
{
    return memory.read(context, address, out, count, anew) && keep(SAVED_LIVE, address, out, count);
}

static void put_exports(void)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer bytes = {0};
    vp_buffer_uleb(&bytes, binary.exports.segments.count);
    VP_EACH (segment, &binary.exports.segments) {
        const uint64_t fields[] = {segment->type,    segment->flags,     segment->offset,
                                   segment->address, segment->file_size, segment->memory_size};
        for (size_t i = 0; i < VP_COUNT(fields); i++)
            vp_buffer_uleb(&bytes, fields[i]);
    }
    for (uint32_t i = 0; i < binary.exports.symbols.count; i++) {
        vp_buffer_string(&bytes, vp_intern_at(&binary.exports.names, i));
        vp_buffer_uleb(&bytes, binary.exports.symbols.at[i].address);
        vp_buffer_uleb(&bytes, binary.exports.symbols.at[i].size);
    }
    put(SAVED_EXPORTS, binary.abi, bytes.at, bytes.count);
}

static void save(struct vp_runtime_sample sample)
{
    put(SAVED_TITLE, bias, runtime->title, strlen(runtime->title) + 1);
    put_exports();
    put(SAVED_WHOLE, 0, NULL, 0);
    for (const struct vp_stack_window *window = sample.memory.copied; window; window = window->next)
        put(SAVED_COPIED, window->address, window->bytes, window->length);
    for (const struct vp_native_frame *native = sample.native; native < sample.native + sample.depth;
         native++) {
        VP_SCOPED(vp_buffer_free) struct vp_buffer bytes = {0};
        struct saved_frame frame = {*native->registers, native->own, native->frame.image != NULL};
        vp_buffer_put(&bytes, &frame, sizeof frame);
        vp_buffer_string(&bytes, native->frame.symbol ? native->frame.symbol : "");
        put(SAVED_FRAME, native->address, bytes.at, bytes.count);
    }
    struct vp_binary watched = binary;
    watched.file.read = read_file;
    memory = sample.memory;
    sample.memory.read = read_live;
    run_runtime(stderr, runtime, &watched, bias, sample);
    (void)!vp_write_all(SAVED_FD, saved.at, saved.count);
}

static void *open_build(const struct vp_binary *opened, char version[static VP_VERSION_TEXT])
{
    binary = *opened;
    return runtime->open(opened, version);
}

static void *attach(const void *build, uint64_t at)
{
    return runtime->attach(build, bias = at);
}

static enum vp_stack_end name(void *state, struct vp_runtime_sample *sample)
{
    static unsigned seen;
    enum { WARM = 150 }; /* by then a JIT has done its work */
    struct vp_runtime_sample before = *sample;
    VP_FREED struct vp_native_frame *untouched = vp_alloc(sample->depth, sizeof *untouched);
    before.native = memcpy(untouched, sample->native, sample->depth * sizeof *untouched);
    enum vp_stack_end end = runtime->name(state, sample);
    VP_EACH (added, &sample->added)
        if (end == VP_END_COMPLETE && sample->whole && added->frame.symbol &&
            vp_ends_with(added->frame.symbol, "thirty") && ++seen == WARM)
            save(before);
    return end;
}

/* Only the runtime whose title is in the environment is followed. */
__attribute__((constructor)) static void wrap_runtime(void)
{
    const char *title = getenv("SAVED_RUNTIME");
    for (const struct vp_runtime *const *each = __real_vp_runtimes; title && *each; each++)
        runtime = strcmp((*each)->title, title) == 0 ? *each : runtime;
    if (!runtime)
        return;
    wrapped = *runtime;
    wrapped.open = open_build;
    wrapped.attach = attach;
    wrapped.name = name;
    __wrap_vp_runtimes[0] = &wrapped;
}
