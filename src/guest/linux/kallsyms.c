/* The tables, each aligned to 4 or 8 bytes, as scripts/kallsyms.c writes them:
 *
 *   [addresses]  num_syms  names  markers  [seqs_of_names]  token_table  token_index  [addresses]
 *
 * The addresses come first up to Linux 6.3. They are words, 32-bit offsets followed by their base, or,
 * in Linux 7, offsets from their own place. */
#include "guest/linux/kallsyms.h"

#include "base/cursor.h"

enum {
    TOKENS = 256,
    PER_MARKER = 256,
    MAX_SYMBOLS = 1 << 20,
    MAX_NAME = 512,
    MAX_NAME_BYTES = 64 << 20,
    LEAST_BLOCK = 2 * PER_MARKER, /* the bytes between two markers */
    LARGEST_BLOCK = MAX_NAME * PER_MARKER,
    SEARCH_STEPS = 1 << 23,
    LARGEST_KERNEL = 1 << 30,
};

static size_t align_up(size_t offset, size_t alignment)
{
    return (offset + alignment - 1) / alignment * alignment;
}

/* 0 outside the copy. */
static uint64_t number_at(const struct vp_kernel_copy *copy, size_t offset, size_t width)
{
    return offset <= copy->length && width <= copy->length - offset ? vp_load(copy->bytes + offset, width)
                                                                    : 0;
}

static struct vp_cursor cursor_at(const struct vp_kernel_copy *copy, size_t offset)
{
    struct vp_cursor cursor = vp_cursor_on(copy->bytes, copy->length);
    vp_cursor_seek(&cursor, offset);
    return cursor;
}

size_t vp_kallsyms_find_digits(const struct vp_kernel_copy *copy, size_t from)
{
    static const char digits[] = {'0', 0, '1', 0, '2', 0, '3', 0, '4', 0,
                                  '5', 0, '6', 0, '7', 0, '8', 0, '9', 0};
    if (from >= copy->length)
        return SIZE_MAX;
    const uint8_t *found = memmem(copy->bytes + from, copy->length - from, digits, sizeof digits);
    return found ? (size_t)(found - copy->bytes) : SIZE_MAX;
}

static bool index_fits_tokens(const struct vp_kernel_copy *copy, size_t tokens, size_t index)
{
    struct vp_cursor cursor = cursor_at(copy, tokens);
    for (size_t i = 0; i < TOKENS; i++) {
        if (cursor.offset - tokens != number_at(copy, index + 2 * i, 2) ||
            strlen(vp_cursor_string(&cursor)) >= MAX_NAME)
            return false;
    }
    return !cursor.bad;
}

static bool locate_tokens(const struct vp_kernel_copy *copy, size_t digits, struct vp_kallsyms_tables *out)
{
    struct vp_cursor cursor = cursor_at(copy, digits);
    cursor.length = VP_MIN(cursor.length, cursor.offset + VP_KALLSYMS_LOOKAHEAD);
    for (unsigned token = '0'; token < TOKENS; token++)
        vp_cursor_string(&cursor);
    for (size_t alignment = 4; !cursor.bad && alignment <= 8; alignment += 4) {
        out->token_index = align_up(cursor.offset, alignment);
        size_t before_digits = (size_t)number_at(copy, out->token_index + 2 * (size_t)'0', 2);
        out->tokens = digits - before_digits;
        if (before_digits <= digits && index_fits_tokens(copy, out->tokens, out->token_index))
            return true;
    }
    return false;
}

/* One entry of the names: a length, of two bytes if it is over 127, and that many tokens. */
static struct vp_cursor next_name(struct vp_cursor *names)
{
    size_t length = vp_cursor_u8(names);
    if (length & 0x80)
        length = (length & 0x7f) | (size_t)vp_cursor_u8(names) << 7;
    names->bad |= length == 0;
    return vp_cursor_slice(names, length);
}

struct markers {
    size_t at, width, count;
};

static size_t marker(const struct vp_kernel_copy *copy, const struct markers *markers, size_t index)
{
    return (size_t)VP_MIN(number_at(copy, markers->at + index * markers->width, markers->width), UINT32_MAX);
}

/* How many values from markers->at on could be markers. What follows them may add to the true count. */
static size_t count_markers(const struct vp_kernel_copy *copy, const struct markers *markers, long *steps)
{
    size_t count = 1;
    for (; count < MAX_SYMBOLS / PER_MARKER && --*steps > 0; count++) {
        size_t block = marker(copy, markers, count) - marker(copy, markers, count - 1);
        if (block < LEAST_BLOCK || block > LARGEST_BLOCK)
            break;
    }
    return count;
}

static bool names_fit_markers(const struct vp_kernel_copy *copy, const struct vp_kallsyms_tables *tables,
                              const struct markers *markers, long *steps)
{
    struct vp_cursor names = cursor_at(copy, tables->names);
    for (uint32_t i = 0; i < tables->count; i++) {
        if (names.bad || --*steps <= 0 ||
            (i % PER_MARKER == 0 && names.offset - tables->names != marker(copy, markers, i / PER_MARKER)))
            return false;
        next_name(&names);
    }
    return !names.bad && names.offset <= markers->at && markers->at - names.offset < 8;
}

/* The last marker says about where the names start; the count stands just before them. */
static bool locate_names(const struct vp_kernel_copy *copy, const struct markers *markers,
                         struct vp_kallsyms_tables *out, long *steps)
{
    size_t least_size = marker(copy, markers, markers->count - 2);
    if (least_size > markers->at)
        return false;
    size_t nearest = (markers->at - least_size) / 4 * 4;
    for (size_t back = 0; back <= nearest && back <= 2 * (size_t)LARGEST_BLOCK && --*steps > 0; back += 4) {
        out->count_at = nearest - back;
        out->count = (uint32_t)number_at(copy, out->count_at, 4);
        size_t blocks = out->count / PER_MARKER + (out->count % PER_MARKER != 0);
        if (blocks != markers->count && blocks != markers->count - 1)
            continue;
        for (out->names = out->count_at + 4; out->names <= out->count_at + 8; out->names += 4)
            if (names_fit_markers(copy, out, markers, steps))
                return true;
    }
    return false;
}

bool vp_kallsyms_locate(const struct vp_kernel_copy *copy, size_t digits, struct vp_kallsyms_tables *out)
{
    if (!locate_tokens(copy, digits, out))
        return false;
    out->end = out->token_index + 2 * (size_t)TOKENS + 32;
    long steps = SEARCH_STEPS;
    size_t nearest = out->tokens / 4 * 4;
    for (size_t back = 4; back <= nearest && back <= 5 * (size_t)MAX_SYMBOLS && steps > 0; back += 4) {
        for (size_t width = 4; width <= copy->word; width += 4) { /* words before Linux 4.20 */
            struct markers markers = {nearest - back, width, 0};
            if (marker(copy, &markers, 0) != 0)
                continue;
            markers.count = count_markers(copy, &markers, &steps);
            /* Only the seqs_of_names, of at most four bytes a symbol, can lie before the tokens. */
            if (markers.count >= 3 && back <= markers.count * (width + 4 * (size_t)PER_MARKER) + 16 &&
                locate_names(copy, &markers, out, &steps)) {
                out->end += 4 * (size_t)out->count;
                return true;
            }
        }
    }
    return false;
}

enum encoding {
    WORDS,
    FROM_ITSELF,
    FROM_BASE,
    BELOW_BASE_OR_PER_CPU, /* negative: counts up from the base; otherwise a per-CPU offset as it is */
};

struct addresses {
    enum encoding encoding;
    size_t at;
    uint64_t base;
};

static uint64_t address_of(const struct vp_kernel_copy *copy, const struct addresses *table, size_t index)
{
    if (table->encoding == WORDS)
        return number_at(copy, table->at + index * copy->word, copy->word);
    uint64_t offset = number_at(copy, table->at + index * 4, 4);
    if (table->encoding == FROM_ITSELF)
        return copy->address + table->at + index * 4 + (uint64_t)vp_sign_extend(offset, 32);
    if (table->encoding == FROM_BASE)
        return table->base + offset;
    return offset <= INT32_MAX ? offset : table->base - 1 - (uint64_t)vp_sign_extend(offset, 32);
}

/* They are sorted, and those in the middle are the code or data of the kernel that holds the table. */
static bool addresses_fit(const struct vp_kernel_copy *copy, const struct addresses *table, uint32_t count)
{
    uint64_t middle = address_of(copy, table, count / 2), here = copy->address + table->at;
    if ((middle > here ? middle - here : here - middle) > LARGEST_KERNEL ||
        middle == address_of(copy, table, count / 4))
        return false;
    for (uint32_t i = 1; i < count; i++)
        if (address_of(copy, table, i) < address_of(copy, table, i - 1))
            return false;
    return true;
}

static bool locate_addresses(const struct vp_kernel_copy *copy, const struct vp_kallsyms_tables *tables,
                             struct addresses *out)
{
    size_t offsets_size = 4 * (size_t)tables->count, word = copy->word;
    size_t after = tables->token_index + 2 * (size_t)TOKENS;
    size_t starts[] = {after, tables->count_at - word - align_up(offsets_size, word)};
    for (size_t i = 0; i < VP_COUNT(starts); i++) {
        if (starts[i] > copy->length)
            continue;
        bool negative = number_at(copy, starts[i] + offsets_size - 4, 4) > INT32_MAX;
        *out = (struct addresses){negative ? BELOW_BASE_OR_PER_CPU : FROM_BASE, starts[i],
                                  number_at(copy, align_up(starts[i] + offsets_size, word), word)};
        if (addresses_fit(copy, out, tables->count))
            return true;
    }
    const struct addresses baseless[] = {
        {WORDS, tables->count_at - word * tables->count, 0}, {WORDS, after, 0}, {FROM_ITSELF, after, 0}};
    for (size_t i = 0; i < VP_COUNT(baseless); i++) {
        *out = baseless[i];
        if (out->at <= copy->length && (copy->length - out->at) / 4 >= tables->count &&
            addresses_fit(copy, out, tables->count))
            return true;
    }
    return false;
}

bool vp_kallsyms_decode(const struct vp_kernel_copy *copy, const struct vp_kallsyms_tables *tables,
                        struct vp_ksyms *out)
{
    struct addresses addresses;
    if (!locate_addresses(copy, tables, &addresses))
        return false;
    struct vp_cursor token_table = cursor_at(copy, tables->tokens), names = cursor_at(copy, tables->names);
    const char *tokens[TOKENS];
    size_t lengths[TOKENS];
    for (size_t i = 0; i < TOKENS; i++) {
        tokens[i] = vp_cursor_string(&token_table);
        lengths[i] = strlen(tokens[i]);
    }
    for (uint32_t i = 0; i < tables->count; i++) {
        char text[MAX_NAME + 2]; /* the type, then the name */
        size_t length = 0;
        for (struct vp_cursor name = next_name(&names); vp_cursor_left(&name) > 0;) {
            uint8_t token = vp_cursor_u8(&name);
            size_t part = VP_MIN(lengths[token], sizeof text - 1 - length);
            memcpy(text + length, tokens[token], part);
            length += part;
        }
        text[length] = 0;
        if (length > 1)
            vp_ksyms_add(out, address_of(copy, &addresses, i), text[0], text + 1);
        if (out->names.total > MAX_NAME_BYTES) {
            vp_ksyms_free(out);
            return false;
        }
    }
    return true;
}
