#include "object/exports.h"

#include "object/symbols.h"

enum { MAX_SEGMENTS = 64, MAX_SYMBOLS = 8192, MAX_NAME = 512 };

struct search {
    struct vp_buffer *out;
    const char *prefixes;
    size_t found, seen;
};

static bool is_wanted(const char *prefixes, const char *name)
{
    for (size_t length; *prefixes; prefixes += length + (prefixes[length] == ' ')) {
        length = (size_t)(strchrnul(prefixes, ' ') - prefixes);
        if (*name == *prefixes && strncmp(name, prefixes, length) == 0)
            return strlen(name) < MAX_NAME;
    }
    return false;
}

static void encode_symbol(void *context, const struct vp_elf_symbol *symbol)
{
    struct search *search = context;
    search->seen++;
    if (!is_wanted(search->prefixes, symbol->name) || search->found++ >= MAX_SYMBOLS)
        return;
    vp_buffer_string(search->out, symbol->name);
    vp_buffer_uleb(search->out, symbol->address);
    vp_buffer_uleb(search->out, symbol->size);
}

void vp_exports_encode(struct vp_buffer *out, const struct vp_elf *elf, const char *prefixes, bool also_local)
{
    size_t count = elf ? VP_MIN(elf->segments.count, (size_t)MAX_SEGMENTS) : 0;
    vp_buffer_uleb(out, count);
    for (size_t i = 0; i < count; i++) {
        const struct vp_elf_segment *segment = &elf->segments.at[i];
        const uint64_t fields[] = {segment->type,    segment->flags,     segment->offset,
                                   segment->address, segment->file_size, segment->memory_size};
        for (size_t j = 0; j < VP_COUNT(fields); j++)
            vp_buffer_uleb(out, fields[j]);
    }
    struct search search = {.out = out, .prefixes = prefixes};
    if (elf)
        vp_elf_visit_symbols(elf, SHT_DYNSYM, encode_symbol, &search);
    if (elf && (also_local || search.seen == 0))
        vp_elf_visit_symbols(elf, SHT_SYMTAB, encode_symbol, &search);
}

void vp_exports_decode(struct vp_exports *exports, struct vp_cursor in)
{
    for (uint64_t count = vp_cursor_uleb(&in); count > 0 && count <= MAX_SEGMENTS; count--) {
        struct vp_elf_segment segment = {.type = (uint32_t)vp_cursor_uleb(&in)};
        segment.flags = (uint32_t)vp_cursor_uleb(&in);
        segment.offset = vp_cursor_uleb(&in);
        segment.address = vp_cursor_uleb(&in);
        segment.file_size = vp_cursor_uleb(&in);
        segment.memory_size = vp_cursor_uleb(&in);
        vp_vec_push(&exports->segments, segment);
    }
    while (vp_cursor_left(&in) > 0 && exports->symbols.count < MAX_SYMBOLS) {
        const char *name = vp_cursor_string(&in);
        struct vp_export symbol = {.address = vp_cursor_uleb(&in)};
        symbol.size = vp_cursor_uleb(&in);
        bool added = false;
        if (!in.bad)
            vp_intern(&exports->names, name, strnlen(name, MAX_NAME), &added);
        if (added)
            vp_vec_push(&exports->symbols, symbol);
    }
}

void vp_exports_free(struct vp_exports *exports)
{
    vp_vec_free(&exports->segments);
    vp_intern_free(&exports->names);
    vp_vec_free(&exports->symbols);
}

const struct vp_export *vp_exports_find(const struct vp_exports *exports, const char *name)
{
    for (uint32_t i = 0; i < exports->symbols.count; i++)
        if (strcmp(vp_intern_at(&exports->names, i), name) == 0)
            return &exports->symbols.at[i];
    return NULL;
}
