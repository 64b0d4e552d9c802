#include "runtime/jvm/hotspot.h"

enum { MAX_POINT_BYTES = 2 << 20, MAX_INLINED = 256, SCOPE_BYTES = 15 };

/* An nmethod's, by offset in its code. */
struct points {
    size_t count;
    struct point {
        uint32_t offset, scope;
    } at[];
};

/* The innermost first. */
struct inlined {
    size_t count;
    struct position {
        const struct vp_function *function;
        uint32_t line;
    } at[MAX_INLINED];
};

static uint64_t key_of(const struct vp_jvm_blob *nmethod, enum vp_jvm_key kind, uint32_t number)
{
    return vp_hash_mix(nmethod->identity, (uint64_t)kind << 32 | number);
}

/* The table is sorted, from a mark before the code to one beyond it. That tells it from one that is freed or
 * not yet filled. */
static const struct points *points_of(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                                      const struct vp_jvm_blob *nmethod)
{
    uint64_t key = key_of(nmethod, VP_JVM_KEY_POINTS, 0);
    const struct points *known = vp_functions_find(sample->functions, key);
    uint64_t size = nmethod->points_end - nmethod->points, stride = jvm->layout.value[VP_JVM_POINT_BYTES];
    if (known || nmethod->kind != VP_JVM_COMPILED || stride < sizeof(struct point))
        return known;
    VP_FREED uint8_t *table = vp_live_bytes(&sample->memory, nmethod->points, size, MAX_POINT_BYTES);
    if (!table)
        return NULL;
    VP_FREED struct points *points =
        vp_alloc(1, sizeof *points + (size_t)(size / stride) * sizeof(struct point));
    int64_t last = INT64_MIN;
    for (size_t i = 0; i < size / stride; i++) {
        struct vp_cursor entry = vp_cursor_on(table + i * stride, (size_t)stride);
        int64_t offset = vp_sign_extend(vp_jvm_field(jvm, entry, VP_JVM_POINT_PC), 32);
        uint32_t scope = (uint32_t)vp_jvm_field(jvm, entry, VP_JVM_POINT_SCOPE);
        if (i == 0 ? offset != -1 : offset < last)
            return NULL;
        if (scope && offset >= 0)
            points->at[points->count++] = (struct point){(uint32_t)offset, scope};
        last = offset;
    }
    if (last < (int64_t)(nmethod->stubs - nmethod->code) ||
        !vp_jvm_blob_remains(jvm, &sample->memory, nmethod))
        return NULL;
    return vp_functions_keep(sample->functions, key, points,
                             sizeof *points + points->count * sizeof(struct point));
}

static const struct point *point_from(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                                      const struct vp_jvm_blob *nmethod, uint64_t pc)
{
    const struct points *points = points_of(jvm, sample, nmethod);
    size_t low = 0, high = points ? points->count : 0;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (points->at[middle].offset < pc - nmethod->code)
            low = middle + 1;
        else
            high = middle;
    }
    return points && low < points->count ? &points->at[low] : NULL;
}

uint64_t vp_jvm_point_from(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                           const struct vp_jvm_blob *nmethod, uint64_t pc)
{
    const struct point *point = point_from(jvm, sample, nmethod, pc);
    return point ? nmethod->code + point->offset : 0;
}

/* A scope starts with its caller's scope, the number of its method in the nmethod's metadata, and one more
 * than its offset in the bytecode. The outermost is of the nmethod's own method. */
static bool read_scopes(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                        const struct vp_jvm_blob *nmethod, uint32_t scope, struct inlined *out)
{
    uint64_t address = 0;
    while (scope) {
        uint8_t bytes[SCOPE_BYTES];
        if (out->count == MAX_INLINED ||
            !vp_read_live(&sample->memory, nmethod->scopes + scope, bytes, sizeof bytes))
            return false;
        struct vp_cursor in = vp_cursor_on(bytes, sizeof bytes);
        scope = vp_jvm_unpack(jvm, &in);
        uint64_t number = vp_jvm_unpack(jvm, &in), bytecode = vp_jvm_unpack(jvm, &in);
        address = in.bad || !number
                      ? 0
                      : vp_live_word(&sample->memory, nmethod->metadata + (number - 1) * sizeof address);
        const struct vp_jvm_method *method = vp_jvm_method_at(jvm, sample, address);
        if (!method || method->tenure.since > sample->time)
            return false;
        out->at[out->count++] = (struct position){
            method->function, vp_function_line(method->function, bytecode - (bytecode > 0))};
    }
    return address == nmethod->method;
}

/* Scope 0 stands for the nmethod's own method, at no line. */
static const struct inlined *inlined_at(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                                        const struct vp_jvm_blob *nmethod, uint32_t scope)
{
    uint64_t key = key_of(nmethod, VP_JVM_KEY_SCOPE, scope);
    const struct inlined *known = vp_functions_find(sample->functions, key);
    if (known)
        return known;
    struct inlined inlined;
    inlined.count = 0;
    const struct vp_jvm_method *own = scope ? NULL : vp_jvm_method_at(jvm, sample, nmethod->method);
    if (own && own->tenure.since <= sample->time)
        inlined.at[inlined.count++] = (struct position){own->function, 0};
    else if (!scope || !read_scopes(jvm, sample, nmethod, scope, &inlined))
        return NULL;
    if (!vp_jvm_blob_remains(jvm, &sample->memory, nmethod))
        return NULL;
    return vp_functions_keep(sample->functions, key, &inlined,
                             offsetof(struct inlined, at) + inlined.count * sizeof *inlined.at);
}

void vp_jvm_add_compiled(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample, size_t native,
                         const struct vp_jvm_blob *nmethod, uint64_t pc)
{
    const struct point *point = pc ? point_from(jvm, sample, nmethod, pc) : NULL;
    bool is_lost = !point && nmethod->kind == VP_JVM_COMPILED && !points_of(jvm, sample, nmethod);
    const struct inlined *inlined =
        is_lost ? NULL : inlined_at(jvm, sample, nmethod, point ? point->scope : 0);
    if (!inlined)
        vp_add_function(sample, native, NULL, 0, true);
    for (size_t i = 0; inlined && i < inlined->count; i++)
        vp_add_function(sample, native, inlined->at[i].function, inlined->at[i].line, true);
}
