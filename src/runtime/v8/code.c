#include "runtime/v8/code.h"

#include "base/cursor.h"

enum { STRETCH = 512, ALIGNMENT = 16, LARGEST_CODE = 4 << 20, MOST_SKIPPED = 256 };
enum { INSTRUCTIONS_CODE = 8, KIND_MASK = 15 };

static bool is_header(const struct vp_v8_heap *heap, uint64_t object)
{
    return vp_v8_type(heap, object) == heap->layout->type.instructions &&
           vp_v8_type(heap, vp_v8_field(heap, object, 0)) == heap->layout->type.map;
}

static bool read_code(const struct vp_v8_heap *heap, uint64_t object, uint64_t address,
                      struct vp_v8_code *out)
{
    const struct vp_v8_layout *layout = heap->layout;
    const struct vp_v8_release *at = &layout->release;
    uint8_t fields[64];
    uint64_t code = at->code_start ? vp_v8_field(heap, object, INSTRUCTIONS_CODE) : object;
    if (vp_v8_type(heap, code) != layout->type.code ||
        !vp_read_live(heap->memory, code - 1, fields, sizeof fields))
        return false;
    unsigned kind = fields[at->code_flags] & KIND_MASK;
    *out = (struct vp_v8_code){kind > layout->baseline_kind    ? VP_V8_CODE_OPTIMIZED
                               : kind == layout->baseline_kind ? VP_V8_CODE_BASELINE
                               : kind == at->regexp_kind       ? VP_V8_CODE_REGEXP
                               : kind + 1 == at->regexp_kind   ? VP_V8_CODE_TRAMPOLINE
                                                               : VP_V8_CODE_OTHER,
                               object - 1 + layout->instructions_header, vp_load(fields + at->code_size, 4),
                               vp_load(fields + at->code_data, 8), vp_load(fields + at->code_positions, 8)};
    return address - out->start < out->size &&
           (!at->code_start || vp_load(fields + at->code_start, 8) == out->start);
}

/* A stretch may hold the end of one object and the start of another, and so has room for two. */
static uint64_t key_of_cover(uint64_t address, bool starts_within)
{
    return VP_V8_KEY(VP_V8_COVER, address / STRETCH, starts_within);
}

bool vp_v8_recall_code(const struct vp_v8_heap *heap, uint64_t address, struct vp_v8_code *out)
{
    for (int within = 0; within <= 1; within++) {
        const uint64_t *object = vp_functions_find(heap->known, key_of_cover(address, within));
        if (object && *object < address && read_code(heap, *object, address, out))
            return true;
    }
    return false;
}

static uint64_t header_before(const struct vp_v8_heap *heap, uint64_t address)
{
    uint8_t bytes[STRETCH];
    for (uint64_t start = address - address % STRETCH;
         address - start < LARGEST_CODE && vp_read_live(heap->memory, start, bytes, sizeof bytes);
         start -= STRETCH)
        for (size_t at = STRETCH; at > 0;) {
            at -= ALIGNMENT;
            if (start + at < address && vp_v8_is_object(vp_load(bytes + at, VP_V8_WORD)) &&
                is_header(heap, start + at + 1))
                return start + at + 1;
        }
    return 0;
}

bool vp_v8_search_code(const struct vp_v8_heap *heap, uint64_t address, struct vp_v8_code *out)
{
    /* A search among the code of others is long and in vain, so it is repeated ever less often. */
    uint64_t *misses = vp_v8_cell(heap, VP_V8_KEY(VP_V8_MISSES, address / VP_CAPTURE_PAGE));
    uint64_t count = (*misses)++;
    if ((count & (count - 1)) != 0 && count % MOST_SKIPPED != 0)
        return false;
    uint64_t object = header_before(heap, address);
    *misses = object ? 0 : *misses;
    if (!object || !read_code(heap, object, address, out))
        return false;
    *vp_v8_cell(heap, key_of_cover(address, object / STRETCH == address / STRETCH)) = object;
    return true;
}
