#include "runtime/v8/script.h"

#include <ctype.h>

#include "base/text.h"

enum { SOURCE = 8, NAME = 16, LINE_OFFSET = 24, ID = 64, DEBUG_INFO_SCRIPT = 24 };
enum { PART = 16 << 10, LONGEST_SOURCE = 128 << 20 };

/* V8 finds a script's lines only when it needs them, so they are counted here, a part at a time. */
struct part {
    uint32_t lines_before, count;
    const uint16_t *ends;
};

/* A module is named by its URL. */
static void make_path(char *name)
{
    static const char scheme[] = "file://";
    if (!vp_starts_with(name, scheme))
        return;
    for (const char *from = name + strlen(scheme); *from; from++) {
        bool escaped = *from == '%' && isxdigit((uint8_t)from[1]) && isxdigit((uint8_t)from[2]);
        *name++ = (char)(escaped ? strtol((char[]){from[1], from[2], 0}, NULL, 16) : *from);
        from += escaped ? 2 : 0;
    }
    *name = 0;
}

bool vp_v8_script_of(const struct vp_v8_heap *heap, uint64_t shared, struct vp_v8_script *out, char *path)
{
    char name[VP_MAX_NAME];
    uint64_t script = vp_v8_field(heap, shared, heap->layout->shared_script);
    if (vp_v8_type(heap, script) == heap->layout->type.debug_info)
        script = vp_v8_field(heap, script, DEBUG_INFO_SCRIPT);
    if (vp_v8_type(heap, script) != heap->layout->type.script ||
        !vp_v8_text(heap, vp_v8_field(heap, script, NAME), name))
        return false;
    out->source = vp_v8_field(heap, script, SOURCE);
    out->length = vp_v8_is_string(heap, out->source) ? vp_v8_string_length(heap, out->source) : 0;
    out->lines_before = (uint32_t)vp_v8_integer(vp_v8_field(heap, script, LINE_OFFSET));
    out->identity =
        VP_V8_KEY(VP_V8_LINES, vp_v8_field(heap, script, ID), out->length, vp_hash_bytes(name, strlen(name)));
    make_path(name);
    const char *shown = *name ? name : "[eval]";
    if (path)
        memcpy(path, shown, strlen(shown) + 1);
    return true;
}

static uint64_t key_of_part(const struct vp_v8_script *script, uint32_t number)
{
    return VP_V8_KEY(VP_V8_LINES, script->identity, number);
}

static const struct part *learn_part(const struct vp_v8_heap *heap, const struct vp_v8_script *script,
                                     uint32_t number, const struct part *previous)
{
    uint32_t count = VP_MIN(script->length - number * PART, (uint32_t)PART);
    uint16_t text[PART];
    if (!vp_v8_characters(heap, script->source, number * PART, count, text))
        return NULL;
    struct part part = {.lines_before = previous ? previous->lines_before + previous->count : 0};
    for (uint32_t i = 0; i < count; i++)
        if (text[i] == '\n')
            text[part.count++] = (uint16_t)i;
    part.ends = part.count ? vp_arena_copy(&heap->known->arena, text, part.count * sizeof *text) : NULL;
    return vp_functions_keep(heap->known, key_of_part(script, number), &part, sizeof part);
}

static const struct part *part_of(const struct vp_v8_heap *heap, const struct vp_v8_script *script,
                                  uint32_t number)
{
    const struct part *part;
    uint32_t next = number + 1;
    while (!(part = vp_functions_find(heap->known, key_of_part(script, next - 1))) && --next > 0)
        continue;
    for (; next <= number; next++)
        if (!(part = learn_part(heap, script, next, part)))
            break;
    return part;
}

uint32_t vp_v8_line(const struct vp_v8_heap *heap, struct vp_v8_script *script, uint32_t character)
{
    if (character >= script->length || character >= LONGEST_SOURCE)
        return 0;
    const struct part *part = part_of(heap, script, character / PART);
    if (!part) {
        script->length = 0; /* so that it is not tried for every position */
        return 0;
    }
    uint32_t low = 0, high = part->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (part->ends[middle] < character % PART)
            low = middle + 1;
        else
            high = middle;
    }
    uint32_t line = script->lines_before + part->lines_before + low + 1;
    return line <= INT32_MAX ? line : 0;
}

static uint64_t unfold_sign(uint64_t value)
{
    return value >> 1 ^ -(value & 1);
}

bool vp_v8_next_position(const struct vp_v8_layout *layout, struct vp_v8_positions *positions)
{
    /* Flags are in the two lowest bits, or one is in the sign. Either way they are shifted out. */
    positions->offset += (uint32_t)(vp_cursor_uleb(&positions->table) >>
                                    (layout->release.positions == VP_V8_FLAGGED_POSITIONS ? 2 : 1));
    positions->position += unfold_sign(vp_cursor_uleb(&positions->table));
    return !positions->table.bad;
}
