#include "runtime/v8/heap.h"

#include "base/text.h"

enum { MAP_TYPE = 12, PAGE = 256 << 10, YOUNG_PAGE = 0x18, LARGEST_ARRAY = 1 << 20 };

/* A string's type is made of these bits. */
enum { SEQUENTIAL, JOINED, EXTERNAL, SLICED, THIN = 5, SHAPE = 7, ONE_BYTE = 8, UNCACHED = 16 };
enum { FIRST_NOT_STRING = 128 };
enum { STRING_LENGTH = 12, STRING_FIRST = 16, STRING_SECOND = 24, RESOURCE_DATA = 8, MAX_STRING_PARTS = 64 };

uint64_t vp_v8_key(enum vp_v8_kept kind, const uint64_t *parts, size_t count)
{
    return vp_hash_mix(vp_hash_bytes(parts, count * sizeof *parts), kind);
}

uint64_t *vp_v8_cell(const struct vp_v8_heap *heap, uint64_t key)
{
    uint64_t *cell = vp_map_get_pointer(&heap->known->by_key, key);
    return cell ? cell : vp_functions_keep(heap->known, key, &(uint64_t){0}, sizeof *cell);
}

uint64_t vp_v8_number(const struct vp_v8_heap *heap, uint64_t object, uint64_t offset, unsigned width)
{
    return vp_v8_is_object(object) ? vp_live_number(heap->memory, object - 1 + offset, width) : 0;
}

uint32_t vp_v8_length(const struct vp_v8_heap *heap, uint64_t array)
{
    return (uint32_t)vp_v8_integer(vp_v8_field(heap, array, VP_V8_ARRAY_LENGTH));
}

uint64_t vp_v8_element(const struct vp_v8_heap *heap, uint64_t array, uint64_t index)
{
    return index < vp_v8_length(heap, array) ? vp_v8_field(heap, array, VP_V8_ARRAY_DATA + index * VP_V8_WORD)
                                             : 0;
}

uint32_t vp_v8_type(const struct vp_v8_heap *heap, uint64_t object)
{
    uint64_t map = vp_v8_field(heap, object, 0);
    uint16_t type;
    return vp_v8_is_object(map) && vp_read_live(heap->memory, map - 1 + MAP_TYPE, &type, sizeof type)
               ? type
               : VP_V8_NO_TYPE;
}

bool vp_v8_is_young(const struct vp_v8_heap *heap, uint64_t object)
{
    return vp_live_word(heap->memory, object - object % PAGE + heap->layout->release.page_flags) & YOUNG_PAGE;
}

bool vp_v8_bytes(const struct vp_v8_heap *heap, uint64_t array, unsigned header, struct vp_buffer *out)
{
    uint64_t length = UINT64_MAX;
    if (!vp_v8_is_object(array) ||
        !vp_read_live(heap->memory, array - 1 + VP_V8_ARRAY_LENGTH, &length, sizeof length) ||
        (uint32_t)length != 0)
        return false;
    out->at = vp_live_bytes(heap->memory, array - 1 + header, length >> 32, LARGEST_ARRAY);
    out->count = out->capacity = out->at ? length >> 32 : 0;
    return out->at != NULL;
}

bool vp_v8_is_string(const struct vp_v8_heap *heap, uint64_t value)
{
    uint64_t meta_map = vp_v8_field(heap, vp_v8_field(heap, value, 0), 0);
    return vp_v8_type(heap, value) < FIRST_NOT_STRING &&
           vp_v8_number(heap, meta_map, MAP_TYPE, 2) == heap->layout->type.map;
}

uint32_t vp_v8_string_length(const struct vp_v8_heap *heap, uint64_t string)
{
    return (uint32_t)vp_v8_number(heap, string, STRING_LENGTH, 4);
}

static bool read_flat(const struct vp_v8_heap *heap, uint64_t string, uint32_t type, uint32_t first,
                      uint32_t count, uint16_t *out)
{
    uint64_t data = string - 1 + STRING_FIRST;
    if ((type & SHAPE) == EXTERNAL)
        data = type & UNCACHED
                   ? vp_live_word(heap->memory, vp_v8_field(heap, string, STRING_FIRST) + RESOURCE_DATA)
                   : vp_v8_field(heap, string, STRING_SECOND);
    size_t width = type & ONE_BYTE ? 1 : 2;
    if (!data || !vp_read_live(heap->memory, data + first * width, out, count * width))
        return false;
    for (uint32_t i = count; width == 1 && i-- > 0;)
        out[i] = ((const uint8_t *)out)[i];
    return true;
}

/* Reads as much as lies in one piece, and gives that count; 0 if it fails. */
static uint32_t read_piece(const struct vp_v8_heap *heap, uint64_t string, uint32_t first, uint32_t count,
                           uint16_t *out)
{
    for (unsigned depth = 0; depth < MAX_STRING_PARTS; depth++) {
        uint32_t type = vp_v8_type(heap, string), length = vp_v8_string_length(heap, string);
        if (type >= FIRST_NOT_STRING || first >= length)
            break;
        count = VP_MIN(count, length - first);
        if ((type & SHAPE) == SEQUENTIAL || (type & SHAPE) == EXTERNAL)
            return read_flat(heap, string, type, first, count, out) ? count : 0;
        uint64_t second = (type & SHAPE) == THIN ? 0 : vp_v8_field(heap, string, STRING_SECOND);
        string = vp_v8_field(heap, string, STRING_FIRST);
        if ((type & SHAPE) == SLICED) {
            first += (uint32_t)vp_v8_integer(second);
        } else if ((type & SHAPE) == JOINED && first >= (length = vp_v8_string_length(heap, string))) {
            first -= length;
            string = second;
        }
    }
    return 0;
}

bool vp_v8_characters(const struct vp_v8_heap *heap, uint64_t string, uint32_t first, uint32_t count,
                      uint16_t *out)
{
    for (uint32_t done = 0, part; done < count; done += part)
        if (!(part = read_piece(heap, string, first + done, count - done, out + done)))
            return false;
    return true;
}

bool vp_v8_text(const struct vp_v8_heap *heap, uint64_t value, char out[static VP_MAX_NAME])
{
    enum { HIGH = 0xd800, LOW = 0xdc00, HALF = 0x400, REPLACEMENT = 0xfffd, LONGEST_UTF8 = 4 };
    uint16_t units[VP_MAX_NAME];
    *out = 0;
    if (!vp_v8_is_string(heap, value))
        return !vp_v8_is_object(value) || vp_v8_type(heap, value) != VP_V8_NO_TYPE;
    uint32_t count = vp_v8_string_length(heap, value);
    count = VP_MIN(count, (uint32_t)VP_MAX_NAME);
    if (!vp_v8_characters(heap, value, 0, count, units))
        return false;
    size_t length = 0;
    for (uint32_t i = 0; i < count && length + LONGEST_UTF8 < VP_MAX_NAME; i++) {
        uint32_t character = units[i];
        if (character - HIGH < HALF && i + 1 < count && (uint32_t)units[i + 1] - LOW < HALF)
            character = 0x10000 + (character - HIGH) * HALF + (units[++i] - LOW);
        else if (character - HIGH < 2 * HALF || character == 0)
            character = REPLACEMENT;
        length += vp_put_utf8(out + length, character);
    }
    out[length] = 0;
    return true;
}
