#include "unwind/cfi.h"

#include <dwarf.h>

#include "base/intern.h"
#include "base/map.h"
#include "unwind/cfi_entry.h"

enum { MAX_ENTRY_BYTES = 1 << 20, MAX_TABLE_BYTES = 256 << 20, MAX_CACHED_ADDRESSES = 1 << 17 };
enum { PAGE = 4096, PAIR_BYTES = 8, MAX_SKIPPED_PAGES = 64 };

struct indexed_fde {
    uint64_t start, offset; /* within the frames */
};

struct entry {
    struct vp_buffer bytes;
    struct vp_cursor body;
    uint64_t body_offset, next_offset;
    uint64_t cie_offset; /* NOT_AN_FDE for a CIE */
};
#define NOT_AN_FDE UINT64_MAX

/* A cached answer, packed into a map's value. */
union answer {
    uint64_t packed;
    struct {
        uint64_t cached : 1, unreadable : 1, rule : 22 /* its number + 1 */, into_function : 24,
            to_next_rule : 16;
    };
};

struct vp_cfi {
    struct vp_cfi_source source;
    bool unreadable; /* a read failed during the current lookup */
    bool indexed, index_has_holes;
    /* Either the header's table of (start, FDE) pairs, read a page at a time, or our own index. */
    uint64_t table_offset, count;
    struct vp_map pages; /* from the number of a page of the file to its part of the header, in: */
    struct vp_arena page_bytes;
    VP_VEC(struct indexed_fde) index;

    struct entry fde_entry, cie_entry;
    struct vp_cie cie;
    uint64_t cie_offset;
    struct vp_buffer expressions;
    struct vp_intern rules, expression_sets;
    struct vp_map answers;
    struct vp_map holes; /* the offsets in the file at which a read has failed */
    struct vp_map fdes;  /* from an offset to the entry, in: */
    struct vp_arena kept;
    struct vp_rule current;
};

struct vp_cfi *vp_cfi_new(const struct vp_cfi_source *source)
{
    struct vp_cfi *cfi = vp_new(struct vp_cfi);
    cfi->source = *source;
    cfi->cie_offset = NOT_AN_FDE;
    return cfi;
}

static void forget_answers(struct vp_cfi *cfi)
{
    vp_map_free(&cfi->answers);
    vp_map_free(&cfi->holes);
    vp_map_free(&cfi->fdes);
    vp_arena_free(&cfi->kept);
    vp_intern_free(&cfi->rules);
    vp_intern_free(&cfi->expression_sets);
}

void vp_cfi_free(struct vp_cfi *cfi)
{
    if (!cfi)
        return;
    forget_answers(cfi);
    vp_map_free(&cfi->pages);
    vp_arena_free(&cfi->page_bytes);
    vp_vec_free(&cfi->index);
    vp_buffer_free(&cfi->fde_entry.bytes);
    vp_buffer_free(&cfi->cie_entry.bytes);
    vp_buffer_free(&cfi->expressions);
    free(cfi);
}

static bool read_range(struct vp_cfi *cfi, const struct vp_cfi_range *range, uint64_t offset, void *out,
                       uint64_t count)
{
    if (offset > range->size || count > range->size - offset)
        return false;
    uint64_t at = range->offset + offset;
    bool done = !vp_map_get(&cfi->holes, at) && vp_bytes_read(&cfi->source.bytes, at, out, (size_t)count);
    if (!done)
        vp_map_put(&cfi->holes, at, true);
    cfi->unreadable |= !done;
    return done;
}

static bool read_entry(struct vp_cfi *cfi, uint64_t offset, struct entry *entry)
{
    const struct vp_cfi_range *frames = &cfi->source.frames;
    uint64_t length = 0, id_offset = offset + 4;
    size_t id_width = 4;
    if (!read_range(cfi, frames, offset, &length, 4))
        return false;
    if (length == UINT32_MAX) {
        if (!read_range(cfi, frames, id_offset, &length, 8))
            return false;
        id_offset += 8;
        id_width = cfi->source.debug_frame ? 8 : 4;
    }
    if (length < id_width || length > MAX_ENTRY_BYTES ||
        !read_range(cfi, frames, id_offset, vp_buffer_room(&entry->bytes, (size_t)length), length))
        return false;
    uint64_t id = vp_load(entry->bytes.at, id_width);
    if (cfi->source.debug_frame)
        entry->cie_offset = vp_sign_extend(id, (unsigned)id_width * 8) == -1 ? NOT_AN_FDE : id;
    else
        entry->cie_offset = id == 0 ? NOT_AN_FDE : id_offset - id;
    entry->body = vp_cursor_on(entry->bytes.at + id_width, (size_t)length - id_width);
    entry->body_offset = id_offset + id_width;
    entry->next_offset = id_offset + length;
    return true;
}

/* A function is sampled at many addresses, and each read of its entry would take system calls. */
static const struct entry *kept_entry(struct vp_cfi *cfi, uint64_t offset)
{
    struct entry *entry = vp_map_get_pointer(&cfi->fdes, offset);
    if (entry || !read_entry(cfi, offset, &cfi->fde_entry))
        return entry;
    entry = vp_arena_copy(&cfi->kept, &cfi->fde_entry, sizeof *entry);
    entry->bytes = (struct vp_buffer){0};
    entry->body.base = vp_arena_copy(&cfi->kept, entry->body.base, entry->body.length);
    vp_map_put_pointer(&cfi->fdes, offset, entry);
    return entry;
}

/* Leaves its CIE in cfi->cie. */
static bool parse_fde(struct vp_cfi *cfi, const struct entry *entry, struct vp_fde *fde)
{
    unsigned word = cfi->source.arch->word;
    if (entry->cie_offset == NOT_AN_FDE)
        return false;
    if (entry->cie_offset != cfi->cie_offset) {
        cfi->cie_offset = NOT_AN_FDE;
        if (!read_entry(cfi, entry->cie_offset, &cfi->cie_entry) || cfi->cie_entry.cie_offset != NOT_AN_FDE ||
            cfi->cie_entry.body.length > 4 * VP_KIB || !vp_cie_parse(cfi->cie_entry.body, word, &cfi->cie))
            return false;
        cfi->cie_offset = entry->cie_offset;
    }
    return vp_fde_parse(entry->body, cfi->source.frames.address + entry->body_offset, &cfi->cie, word, fde);
}

static void index_by_scanning(struct vp_cfi *cfi, uint64_t offset)
{
    /* From a copy if there can be one: two system calls for each function are too many. */
    struct vp_cfi_source source = cfi->source;
    VP_FREED uint8_t *copy =
        vp_bytes_copy(&source.bytes, source.frames.offset, source.frames.size, MAX_TABLE_BYTES);
    if (copy) {
        cfi->source.bytes = vp_bytes_of_memory(copy, (size_t)source.frames.size);
        cfi->source.frames.offset = 0;
    }
    for (; offset < MAX_TABLE_BYTES && read_entry(cfi, offset, &cfi->fde_entry);
         offset = cfi->fde_entry.next_offset) {
        struct vp_fde fde;
        /* A linker leaves the FDEs of discarded functions at address 0. */
        if (parse_fde(cfi, &cfi->fde_entry, &fde) && fde.size > 0 && fde.start > 0)
            vp_vec_push(&cfi->index, (struct indexed_fde){fde.start, offset});
    }
    cfi->source = source;
    vp_vec_sort(&cfi->index, vp_compare_leading_key);
    cfi->count = cfi->index.count;
}

static void build_index(struct vp_cfi *cfi)
{
    const struct vp_cfi_range *header = &cfi->source.header;
    uint8_t bytes[24];
    struct vp_cursor c = vp_cursor_on(bytes, (size_t)VP_MIN(header->size, sizeof bytes));
    if (header->size == 0) {
        index_by_scanning(cfi, 0);
    } else if (read_range(cfi, header, 0, bytes, c.length) && vp_cursor_u8(&c) == 1) {
        unsigned word = cfi->source.arch->word;
        uint8_t frames_encoding = vp_cursor_u8(&c), count_encoding = vp_cursor_u8(&c);
        bool has_table = vp_cursor_u8(&c) == (DW_EH_PE_datarel | DW_EH_PE_sdata4);
        uint64_t frames = vp_cfi_pointer(&c, frames_encoding, word, header->address);
        uint64_t count = has_table ? vp_cfi_pointer(&c, count_encoding, word, header->address) : 0;
        if (!c.bad && !has_table) {
            index_by_scanning(cfi, frames - cfi->source.frames.address);
        } else if (!c.bad &&
                   count <= VP_MIN(header->size - c.offset, (uint64_t)MAX_TABLE_BYTES) / PAIR_BYTES) {
            cfi->count = count;
            cfi->table_offset = c.offset;
        }
    }
}

/* Holes come in whole pages, so the header is kept in the file's own pages. */
static bool read_header(struct vp_cfi *cfi, uint64_t offset, uint8_t *out, size_t count)
{
    const struct vp_cfi_range *header = &cfi->source.header;
    while (count > 0) {
        uint64_t page = (header->offset + offset) / PAGE, into_page = (header->offset + offset) % PAGE;
        uint64_t first = offset - VP_MIN(offset, into_page),
                 end = VP_MIN(offset + PAGE - into_page, header->size);
        uint8_t *kept = vp_map_get_pointer(&cfi->pages, page), bytes[PAGE];
        if (!kept && !read_range(cfi, header, first, bytes, end - first))
            return false;
        if (!kept)
            vp_map_put_pointer(&cfi->pages, page,
                               kept = vp_arena_copy(&cfi->page_bytes, bytes, (size_t)(end - first)));
        size_t part = (size_t)VP_MIN((uint64_t)count, end - offset);
        memcpy(out, kept + (offset - first), part);
        out += part;
        offset += part;
        count -= part;
    }
    return true;
}

static bool indexed_at(struct vp_cfi *cfi, uint64_t position, struct indexed_fde *out)
{
    int32_t pair[2];
    uint64_t base = cfi->source.header.address;
    if (cfi->index.count > 0)
        *out = cfi->index.at[position];
    else if (read_header(cfi, cfi->table_offset + position * PAIR_BYTES, (uint8_t *)pair, sizeof pair))
        *out = (struct indexed_fde){base + (uint64_t)pair[0],
                                    base + (uint64_t)pair[1] - cfi->source.frames.address};
    else
        return false;
    return true;
}

/* Moves *position on to the first pair before `end` that is in no hole. */
static bool next_indexed(struct vp_cfi *cfi, uint64_t *position, uint64_t end, struct indexed_fde *out)
{
    for (unsigned skipped = 0; skipped < MAX_SKIPPED_PAGES && *position < end; skipped++) {
        if (indexed_at(cfi, *position, out))
            return true;
        uint64_t at = cfi->source.header.offset + cfi->table_offset + *position * PAIR_BYTES;
        *position += (PAGE - at % PAGE + PAIR_BYTES - 1) / PAIR_BYTES;
    }
    return false;
}

/* How many FDEs start at or before the address. With holes in the table it may be too few. */
static uint64_t count_up_to(struct vp_cfi *cfi, uint64_t address)
{
    if (!cfi->indexed) {
        build_index(cfi);
        cfi->indexed = true;
        cfi->index_has_holes = cfi->unreadable;
    }
    uint64_t low = 0, high = cfi->count;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2, position = middle;
        struct indexed_fde found;
        if (next_indexed(cfi, &position, high, &found) && found.start <= address)
            low = position + 1;
        else
            high = middle;
    }
    return low;
}

static bool find_fde(struct vp_cfi *cfi, uint64_t address, struct vp_fde *fde)
{
    if (cfi->answers.count + cfi->holes.count >= MAX_CACHED_ADDRESSES ||
        cfi->expression_sets.arena.total + cfi->kept.total > 4 * VP_MIB)
        forget_answers(cfi);
    cfi->unreadable = false;
    uint64_t before = count_up_to(cfi, address);
    struct indexed_fde last;
    const struct entry *entry =
        before && indexed_at(cfi, before - 1, &last) ? kept_entry(cfi, last.offset) : NULL;
    return entry && parse_fde(cfi, entry, fde) && address - fde->start < fde->size;
}

static union answer evaluate(struct vp_cfi *cfi, uint64_t address)
{
    union answer answer = {.cached = 1};
    struct vp_fde fde;
    struct vp_rule rule;
    if (!find_fde(cfi, address, &fde) ||
        !vp_fde_rule(cfi->source.arch, &cfi->cie, &fde, address, &rule, &cfi->expressions)) {
        answer.unreadable = cfi->unreadable || cfi->index_has_holes;
        return answer;
    }
    answer.into_function = VP_MIN(rule.into_function, 0xffffffu) & 0xffffff;
    answer.to_next_rule = (uint16_t)VP_MIN(rule.to_next_rule, 0xffffu);
    rule.into_function = rule.to_next_rule = 0;
    if (cfi->expressions.count > 0) {
        uint32_t set = vp_intern(&cfi->expression_sets, cfi->expressions.at, cfi->expressions.count, NULL);
        rule.expressions = vp_intern_at(&cfi->expression_sets, set);
    }
    answer.rule = (vp_intern(&cfi->rules, &rule, sizeof rule, NULL) + 1) & 0x3fffff;
    return answer;
}

const struct vp_rule *vp_cfi_rule(struct vp_cfi *cfi, uint64_t address, bool *unreadable)
{
    union answer answer = {.packed = vp_map_get(&cfi->answers, address)};
    if (!answer.cached) {
        answer = evaluate(cfi, address);
        vp_map_put(&cfi->answers, address, answer.packed);
    }
    *unreadable = answer.unreadable;
    if (answer.rule == 0)
        return NULL;
    cfi->current = *(const struct vp_rule *)vp_intern_at(&cfi->rules, (uint32_t)answer.rule - 1);
    cfi->current.into_function = answer.into_function;
    cfi->current.to_next_rule = answer.to_next_rule;
    return &cfi->current;
}

bool vp_cfi_function(struct vp_cfi *cfi, uint64_t address, uint64_t *start, uint64_t *size)
{
    struct vp_fde fde;
    if (!find_fde(cfi, address, &fde))
        return false;
    *start = fde.start;
    *size = fde.size;
    return true;
}

bool vp_cfi_function_starts_within(struct vp_cfi *cfi, uint64_t after, uint64_t last)
{
    return count_up_to(cfi, last) != count_up_to(cfi, after);
}
