#include "base/text.h"
#include "runtime/jvm/frames.h"

enum { MAX_CODELETS = 1024, MAX_ENTRY_BYTES = 1024, MAX_STUBS = 2048, MAX_STUB_NAME = 256 };

static bool read_codelet(const struct vp_jvm_process *jvm, struct vp_memory *memory, uint64_t start,
                         struct vp_jvm_codelet *out)
{
    char name[MAX_STUB_NAME];
    uint8_t code[MAX_ENTRY_BYTES];
    uint64_t size = vp_jvm_read(jvm, memory, start, VP_JVM_CODELET_SIZE);
    *out = (struct vp_jvm_codelet){start, .end = start + size};
    if (size == 0 ||
        !vp_live_string(memory, vp_jvm_read(jvm, memory, start, VP_JVM_CODELET_NAME), name, sizeof name))
        return false;
    if (strstr(name, "invoke") || vp_starts_with(name, "return entry"))
        out->kind = VP_JVM_CALL;
    if (!vp_starts_with(name, "method entry"))
        return true;
    size_t count = (size_t)VP_MIN(size, (uint64_t)sizeof code);
    if (!vp_read_live(memory, start, code, count))
        return false;
    size_t offset = jvm->cpu->frame_set_at(code, count);
    out->kind = VP_JVM_ENTRY;
    out->has_frame = offset ? start + offset : 0;
    return true;
}

const struct vp_jvm_codelet *vp_jvm_codelet_at(struct vp_jvm_process *jvm, struct vp_memory *memory,
                                               uint64_t address)
{
    /* They lie one after the other, and are read as far as they are needed. */
    uint64_t next = jvm->codelets.count > 0 ? jvm->codelets.at[jvm->codelets.count - 1].end : 0;
    if (address >= next) {
        uint64_t queue = vp_jvm_read(jvm, memory, 0, VP_JVM_INTERPRETER);
        uint64_t first = vp_jvm_read(jvm, memory, queue, VP_JVM_QUEUE_BUFFER);
        if (address - first >= vp_jvm_read(jvm, memory, queue, VP_JVM_QUEUE_END))
            return NULL;
        struct vp_jvm_codelet codelet;
        for (next = next ? next : first; next <= address; next = codelet.end) {
            if (jvm->codelets.count == MAX_CODELETS || !read_codelet(jvm, memory, next, &codelet))
                return NULL;
            vp_vec_push(&jvm->codelets, codelet);
        }
    }
    size_t after = vp_vec_upper_bound(&jvm->codelets, address);
    return after > 0 ? &jvm->codelets.at[after - 1] : NULL;
}

/* Those in one blob. The first is the blob as a whole. */
struct routines {
    size_t count;
    struct routine {
        uint64_t start, end;
        const char *name;
    } at[];
};

static const char *keep_name(struct vp_runtime_sample *sample, uint64_t address)
{
    char name[MAX_STUB_NAME];
    return vp_live_string(&sample->memory, address, name, sizeof name) && *name
               ? vp_arena_string(&sample->functions->arena, name)
               : NULL;
}

/* A few large blobs hold many routines, which a list names. The tables do not describe its nodes, so one
 * counts only if it has a range within the blob. */
static void list_routines(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                          const struct vp_jvm_blob *blob, struct routines *out)
{
    enum { NEXT, GROUP, NAME, RANGE, WORDS = RANGE + 3 };
    uint64_t list = vp_binary_symbol(jvm->binary, VP_JVM_STUB_LIST), node[WORDS];
    const uint64_t *range =
        node + RANGE + vp_jvm_has(&jvm->layout, VP_JVM_ONLY_HEAP); /* 8 has a number first */
    node[NEXT] = list ? vp_live_word(&sample->memory, list + jvm->bias) : 0;
    for (size_t i = 1; i < MAX_STUBS && vp_read_live(&sample->memory, node[NEXT], node, sizeof node); i++) {
        bool is_within = blob->code <= range[0] && range[0] < range[1] && range[1] <= blob->end;
        const char *name = is_within ? keep_name(sample, node[NAME]) : NULL;
        if (name)
            out->at[out->count++] = (struct routine){range[0], range[1], name};
    }
}

static const struct routines *routines_of(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                                          const struct vp_jvm_blob *blob)
{
    uint64_t key = vp_hash_mix(blob->identity, (uint64_t)VP_JVM_KEY_STUB << 32);
    const struct routines *known = vp_functions_find(sample->functions, key);
    const char *name = known ? NULL : keep_name(sample, blob->name);
    if (!name)
        return known;
    size_t most = vp_starts_with(name, "StubRoutines") ? MAX_STUBS : 1;
    VP_FREED struct routines *routines = vp_alloc(1, sizeof *routines + most * sizeof(struct routine));
    routines->at[routines->count++] = (struct routine){blob->code, blob->end, name};
    if (most > 1)
        list_routines(jvm, sample, blob, routines);
    return vp_functions_keep(sample->functions, key, routines,
                             sizeof *routines + routines->count * sizeof(struct routine));
}

void vp_jvm_name_stub(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                      struct vp_native_frame *native, const struct vp_jvm_blob *blob)
{
    if (blob->kind == VP_JVM_COMPILED) {
        vp_name_stub(native, "static call stub", blob->stubs);
        return;
    }
    const struct routines *routines = routines_of(jvm, sample, blob);
    for (size_t i = routines ? routines->count : 0; i-- > 0;) {
        const struct routine *routine = &routines->at[i];
        if (native->address >= routine->start && native->address < routine->end) {
            vp_name_stub(native, routine->name, routine->start);
            return;
        }
    }
}
