/* The three formats of a code object's lines, as CPython's Objects/lnotab_notes.txt and locations.md have
 * them. */
#include "runtime/python/interpreter.h"

static void add(vp_line_starts *out, uint32_t offset, uint32_t line)
{
    if (out->count > 0 && out->at[out->count - 1].offset == offset)
        out->count--;
    if (out->count == 0 || out->at[out->count - 1].line != line)
        vp_vec_push(out, (struct vp_line_start){offset, line});
}

/* Pairs of steps in the offset and in the line. In 3.10 the new line is that of the stretch which the first
 * covers, and before that of the one after it. */
static void decode_pairs(unsigned minor, struct vp_cursor table, uint32_t line, vp_line_starts *out)
{
    enum { NO_LINE = -128 };
    for (uint32_t offset = 0; vp_cursor_left(&table) >= 2;) {
        uint32_t length = vp_cursor_u8(&table);
        int64_t step = vp_cursor_signed(&table, 1);
        line += minor == 10 && step == NO_LINE ? 0 : (uint32_t)step;
        add(out, minor == 10 ? offset : offset + length, line);
        offset += length;
    }
}

static uint32_t signed_varint(struct vp_cursor *table)
{
    enum { MORE = 64 };
    uint32_t value = 0;
    for (unsigned shift = 0, byte = MORE; (byte & MORE) && shift < 32; shift += 6) {
        byte = vp_cursor_u8(table);
        value |= (byte % MORE) << shift;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

/* Only the first byte of an entry has its top bit set. An instruction that has no line keeps the last one. */
static void decode_locations(struct vp_cursor table, uint32_t line, vp_line_starts *out)
{
    enum { FIRST_ONE_LINE = 10, NO_COLUMNS = 13, LONG = 14 };
    for (uint32_t offset = 0; vp_cursor_left(&table) > 0;) {
        unsigned byte = vp_cursor_u8(&table), form = byte >> 3 & 15;
        if (byte < 0x80)
            continue;
        if (form == NO_COLUMNS || form == LONG)
            line += signed_varint(&table);
        else if (form >= FIRST_ONE_LINE && form < NO_COLUMNS)
            line += form - FIRST_ONE_LINE;
        add(out, offset, line);
        offset += 2 * ((byte & 7) + 1);
    }
}

void vp_python_lines(unsigned minor, struct vp_cursor table, uint32_t first_line, vp_line_starts *out)
{
    if (minor >= 11)
        decode_locations(table, first_line, out);
    else
        decode_pairs(minor, table, first_line, out);
}
