#include "base/text.h"
#include "runtime/jvm/hotspot.h"

enum {
    MAX_HEADER = 1024,
    MAX_HOPS = 4096,
    MAX_KNOWN_BLOBS = 16384,
    MAX_FRAME_WORDS = 1 << 17,
    FREE_SEGMENT = 0xff,
};

static bool read_heap(struct vp_jvm_process *jvm, struct vp_memory *memory, uint64_t heap)
{
    uint64_t space = heap + jvm->layout.value[VP_JVM_HEAP_MEMORY];
    struct vp_jvm_heap read = {
        vp_jvm_read(jvm, memory, space, VP_JVM_SPACE_START),
        vp_jvm_read(jvm, memory, space, VP_JVM_SPACE_END),
        vp_jvm_read(jvm, memory, heap + jvm->layout.value[VP_JVM_HEAP_MAP], VP_JVM_SPACE_START),
        (unsigned)vp_jvm_read(jvm, memory, heap, VP_JVM_HEAP_SHIFT)};
    jvm->heaps[jvm->heap_count++] = read;
    return read.start && read.start < read.end && read.map && read.shift > 0 && read.shift < 32;
}

bool vp_jvm_read_heaps(struct vp_jvm_process *jvm, struct vp_memory *memory)
{
    jvm->heap_count = 0;
    if (vp_jvm_has(&jvm->layout, VP_JVM_ONLY_HEAP))
        return read_heap(jvm, memory, vp_jvm_read(jvm, memory, 0, VP_JVM_ONLY_HEAP));
    uint64_t array = vp_jvm_read(jvm, memory, 0, VP_JVM_HEAPS);
    uint64_t count = vp_jvm_read(jvm, memory, array, VP_JVM_ARRAY_LENGTH);
    uint64_t items = vp_jvm_read(jvm, memory, array, VP_JVM_ARRAY_ITEMS);
    bool whole = count > 0 && count <= VP_JVM_MAX_HEAPS;
    for (uint64_t i = 0; whole && i < count; i++)
        whole = read_heap(jvm, memory, vp_live_word(memory, items + i * sizeof(uint64_t)));
    return whole;
}

const struct vp_jvm_heap *vp_jvm_heap_at(const struct vp_jvm_process *jvm, uint64_t address)
{
    for (const struct vp_jvm_heap *heap = jvm->heaps; heap < jvm->heaps + jvm->heap_count; heap++)
        if (address >= heap->start && address < heap->end)
            return heap;
    return NULL;
}

/* A heap's map has a byte for each segment: how far to go back towards the first one of its block. */
static uint64_t find_start(const struct vp_jvm_process *jvm, struct vp_memory *memory, uint64_t address)
{
    const struct vp_jvm_heap *heap = vp_jvm_heap_at(jvm, address);
    uint64_t segment = heap ? (address - heap->start) >> heap->shift : 0;
    uint8_t back;
    for (unsigned hops = 0; heap && hops < MAX_HOPS; hops++, segment -= back) {
        if (!vp_read_live(memory, heap->map + segment, &back, 1) || back == FREE_SEGMENT || back > segment)
            break;
        if (back == 0)
            return heap->start + (segment << heap->shift) + jvm->layout.value[VP_JVM_BLOCK_BYTES];
    }
    return 0;
}

static bool is_nmethod(enum vp_jvm_blob_kind kind)
{
    return kind == VP_JVM_COMPILED || kind == VP_JVM_WRAPPER;
}

struct header {
    uint8_t bytes[MAX_HEADER];
    struct vp_cursor fields;
};

/* Returns the blob's identity, or 0 if its block is free. No two nmethods have the same number. */
static uint64_t read_header(const struct vp_jvm_process *jvm, struct vp_memory *memory,
                            const struct vp_jvm_blob *blob, bool anew, struct header *out)
{
    uint64_t before = jvm->layout.value[VP_JVM_BLOCK_BYTES];
    uint64_t size = jvm->layout.value[is_nmethod(blob->kind) ? VP_JVM_NMETHOD_BYTES : VP_JVM_BLOB_BYTES];
    if (before > MAX_HEADER || size > MAX_HEADER - before ||
        !(anew ? vp_read_anew : vp_read_live)(memory, blob->start - before, out->bytes,
                                              (size_t)(before + size)) ||
        !vp_jvm_field(jvm, vp_cursor_on(out->bytes, (size_t)before), VP_JVM_BLOCK_USED))
        return 0;
    out->fields = vp_cursor_on(out->bytes + before, (size_t)size);
    uint64_t identity = vp_hash_mix(blob->start, vp_jvm_field(jvm, out->fields, VP_JVM_BLOB_NAME));
    identity = vp_hash_mix(identity, vp_jvm_field(jvm, out->fields, VP_JVM_BLOB_SIZE));
    if (is_nmethod(blob->kind))
        identity = vp_hash_mix(identity, vp_jvm_field(jvm, out->fields, VP_JVM_NMETHOD_ID));
    return identity | 1;
}

bool vp_jvm_blob_remains(const struct vp_jvm_process *jvm, struct vp_memory *memory,
                         const struct vp_jvm_blob *blob)
{
    struct header header;
    return read_header(jvm, memory, blob, true, &header) == blob->identity;
}

static enum vp_jvm_blob_kind kind_of(const char *name)
{
    static const struct {
        const char *start;
        enum vp_jvm_blob_kind kind;
    } kinds[] = {
        {"nmethod", VP_JVM_COMPILED},
        {"native nmethod", VP_JVM_WRAPPER},
        {"Interpreter", VP_JVM_CODELETS},
        {"I2C/C2I adapters", VP_JVM_ADAPTER},
        {"MethodHandles adapters", VP_JVM_ADAPTER},
        {"DeoptimizationBlob", VP_JVM_DEOPTIMIZER},
        {"UncommonTrapBlob", VP_JVM_DEOPTIMIZER},
        {"upcall_stub", VP_JVM_UPCALL},
    };
    for (size_t i = 0; i < VP_COUNT(kinds); i++)
        if (kinds[i].kind == VP_JVM_UPCALL ? vp_starts_with(name, kinds[i].start)
                                           : !strcmp(name, kinds[i].start))
            return kinds[i].kind;
    return strcasestr(name, "exception") ? VP_JVM_THROWER : VP_JVM_STUB;
}

/* From one version to the next, a place is a pointer or an offset. */
static uint64_t place(const struct vp_jvm_process *jvm, struct vp_cursor fields, enum vp_jvm_fact field,
                      uint64_t base)
{
    return vp_jvm_field(jvm, fields, field) + (jvm->layout.width[field] == sizeof(uint64_t) ? 0 : base);
}

static void describe_nmethod(const struct vp_jvm_process *jvm, struct vp_cursor fields,
                             struct vp_jvm_blob *blob)
{
    bool is_split = vp_jvm_has(&jvm->layout, VP_JVM_NMETHOD_IMMUTABLE);
    uint64_t tables = is_split ? vp_jvm_field(jvm, fields, VP_JVM_NMETHOD_IMMUTABLE) : blob->start;
    blob->method = vp_jvm_field(jvm, fields, VP_JVM_NMETHOD_METHOD);
    blob->stubs = place(jvm, fields, VP_JVM_NMETHOD_STUBS, blob->start);
    blob->deopt_handlers[0] = place(jvm, fields, VP_JVM_NMETHOD_DEOPT, blob->start);
    blob->deopt_handlers[1] = place(jvm, fields, VP_JVM_NMETHOD_HANDLE_DEOPT, blob->start);
    blob->original_pc = (uint32_t)vp_jvm_field(jvm, fields, VP_JVM_NMETHOD_ORIGINAL_PC);
    blob->points = place(jvm, fields, VP_JVM_NMETHOD_POINTS, tables);
    blob->scopes = place(jvm, fields, VP_JVM_NMETHOD_SCOPES, tables);
    blob->points_end = is_split ? blob->scopes : place(jvm, fields, VP_JVM_NMETHOD_DEPENDENCIES, tables);
    if (vp_jvm_has(&jvm->layout, VP_JVM_BLOB_MUTABLE))
        blob->metadata =
            place(jvm, fields, VP_JVM_BLOB_RELOCATIONS, vp_jvm_field(jvm, fields, VP_JVM_BLOB_MUTABLE));
    else
        blob->metadata = place(jvm, fields, VP_JVM_NMETHOD_METADATA,
                               is_split ? place(jvm, fields, VP_JVM_BLOB_DATA, blob->start) : blob->start);
}

static bool read_blob(const struct vp_jvm_process *jvm, struct vp_memory *memory, uint64_t address,
                      struct vp_jvm_blob *blob)
{
    char name[VP_MAX_NAME];
    struct header header;
    *blob = (struct vp_jvm_blob){.start = find_start(jvm, memory, address)};
    blob->name = blob->start ? vp_jvm_read(jvm, memory, blob->start, VP_JVM_BLOB_NAME) : 0;
    if (!vp_live_string(memory, blob->name, name, sizeof name))
        return false;
    blob->kind = kind_of(name);
    blob->identity = read_header(jvm, memory, blob, false, &header);
    if (!blob->identity || vp_jvm_field(jvm, header.fields, VP_JVM_BLOB_NAME) != blob->name)
        return false;
    uint64_t words = vp_jvm_field(jvm, header.fields, VP_JVM_BLOB_FRAME_WORDS);
    int64_t complete = vp_sign_extend(vp_jvm_field(jvm, header.fields, VP_JVM_BLOB_FRAME_COMPLETE),
                                      8u * jvm->layout.width[VP_JVM_BLOB_FRAME_COMPLETE]);
    blob->end = place(jvm, header.fields, VP_JVM_BLOB_SIZE, blob->start);
    blob->code = place(jvm, header.fields, VP_JVM_BLOB_CODE, blob->start);
    blob->frame_bytes = words <= MAX_FRAME_WORDS ? (uint32_t)(words * sizeof(uint64_t)) : 0;
    blob->frame_complete = blob->code + (uint64_t)VP_MAX(complete, 0);
    if (is_nmethod(blob->kind))
        describe_nmethod(jvm, header.fields, blob);
    return blob->start < blob->code && blob->code <= address && address < blob->end;
}

void vp_jvm_forget_blobs(struct vp_jvm_process *jvm)
{
    VP_EACH (known, &jvm->blobs)
        free(known->blob);
    vp_vec_free(&jvm->blobs);
}

/* Puts it in the place of those that it overlaps. */
static void remember(struct vp_jvm_process *jvm, const struct vp_runtime_sample *sample,
                     struct vp_jvm_blob *blob)
{
    if (jvm->blobs.count >= MAX_KNOWN_BLOBS)
        vp_jvm_forget_blobs(jvm);
    vp_vec_reserve(&jvm->blobs, jvm->blobs.count + 1);
    struct vp_jvm_known_blob *known = jvm->blobs.at;
    size_t after = vp_vec_upper_bound(&jvm->blobs, blob->end - 1), first = after;
    blob->tenure.seen = sample->read_time;
    for (; first > 0 && known[first - 1].blob->end > blob->start; first--) {
        VP_FREED struct vp_jvm_blob *old = known[first - 1].blob;
        uint64_t since =
            old->identity == blob->identity ? old->tenure.since : vp_jvm_sure_since(old->tenure, sample);
        blob->tenure.since = VP_MAX(blob->tenure.since, since);
    }
    memmove(known + first + 1, known + after, (jvm->blobs.count - after) * sizeof *known);
    jvm->blobs.count = jvm->blobs.count - (after - first) + 1;
    known[first] = (struct vp_jvm_known_blob){blob->start, vp_new(struct vp_jvm_blob)};
    *known[first].blob = *blob;
}

bool vp_jvm_blob_at(struct vp_jvm_process *jvm, struct vp_runtime_sample *sample, uint64_t address,
                    struct vp_jvm_blob *out)
{
    size_t after = vp_vec_upper_bound(&jvm->blobs, address);
    struct vp_jvm_blob *known = after > 0 ? jvm->blobs.at[after - 1].blob : NULL;
    if (known && address >= known->code && address < known->end) {
        struct header header;
        bool is_fresh = known->kind == VP_JVM_CODELETS || vp_jvm_is_fresh(known->tenure, sample);
        if (is_fresh || read_header(jvm, &sample->memory, known, false, &header) == known->identity) {
            known->tenure.seen = is_fresh ? known->tenure.seen : sample->read_time;
            *out = *known;
            return true;
        }
    }
    if (!read_blob(jvm, &sample->memory, address, out))
        return false;
    remember(jvm, sample, out);
    return true;
}
