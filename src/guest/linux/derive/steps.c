#include "guest/linux/derive/steps.h"

#include <string.h>

#include "guest/linux/cpu.h"

enum { LARGEST_FUNCTION = 16 * 1024, MAX_TEXT = 256 };

bool vp_settle(struct vp_derivation *d, enum vp_field field, int offset, int size)
{
    if (offset < 0 || size < 0 || offset > VP_MAX_STRUCT - size)
        return false;
    d->kernel->layout.of[field] =
        (struct vp_place){(uint32_t)offset, (uint32_t)size, 8 * (uint32_t)offset, true};
    return true;
}

uint64_t vp_number_at(const struct vp_derivation *d, uint64_t structure, int offset, int width)
{
    uint64_t value = 0;
    if (structure >= VP_PAGE)
        vp_space_number(&d->kernel->space, structure + (uint64_t)offset, (unsigned)width, &value);
    return value;
}

int vp_offset_of(const struct vp_derivation *d, uint64_t structure, int size, uint64_t value)
{
    return value && vp_is_kernel_pointer(d, structure)
               ? VP_FIRST(at, 0, size, d->word, vp_word_at(d, structure, at) == value)
               : -1;
}

bool vp_is_kernel_pointer(const struct vp_derivation *d, uint64_t value)
{
    /* A paravirtualized 64-bit kernel runs at the user's level, so its pages do not tell. */
    struct vp_translation page;
    return value >= VP_PAGE && vp_space_translate(&d->kernel->space, value, &page) &&
           (!page.user || value >> 63);
}

bool vp_text_is(const struct vp_derivation *d, uint64_t address, const char *text)
{
    char found[MAX_TEXT];
    return vp_space_string(&d->kernel->space, address, found, VP_MIN(strlen(text) + 2, sizeof found)) &&
           strcmp(found, text) == 0;
}

size_t vp_printable_length(const struct vp_derivation *d, uint64_t address)
{
    char text[MAX_TEXT + 1];
    size_t length = 0;
    if (!vp_space_string(&d->kernel->space, address, text, sizeof text))
        return 0;
    while (text[length] >= ' ' && text[length] <= '~')
        length++;
    return text[length] == 0 && length < MAX_TEXT ? length : 0;
}

const vp_mentions *vp_mentions_in(struct vp_derivation *d, const char *functions)
{
    uint64_t address = 0;
    VP_FREED char *names = vp_strdup(functions);
    for (char *rest = names; rest && !address;)
        address = vp_ksyms_address(d->symbols, strsep(&rest, " "));
    const struct vp_symbol *function = vp_symbols_find(&d->kernel->functions, address);
    size_t size = function ? VP_MIN(function->size, (uint32_t)LARGEST_FUNCTION) : 0;
    VP_FREED uint8_t *code = vp_kernel_copy(d->kernel, address, size, LARGEST_FUNCTION);
    d->mentions.count = 0;
    if (code)
        d->kernel->cpu->mentions(code, size, address, d->kernel->word, &d->mentions);
    return &d->mentions;
}

bool vp_mentions_offset(const vp_mentions *mentions, int offset)
{
    VP_EACH (mention, mentions)
        if (mention->value == (uint64_t)offset &&
            (mention->kind == VP_MENTION_MEMBER || mention->kind == VP_MENTION_CONSTANT))
            return true;
    return false;
}

struct vp_space vp_process_space(const struct vp_derivation *d)
{
    const struct vp_space *own = &d->kernel->space;
    struct vp_translation table;
    bool found = vp_space_translate(own, vp_peek(d->kernel, d->mm, VP_F_MM_ROOT), &table);
    return (struct vp_space){own->ram, found ? table.physical : 0, own->paging};
}

bool vp_process_code(const struct vp_derivation *d, struct vp_vma *out)
{
    struct vp_vma vma = {0};
    *out = vma;
    for (unsigned i = 0; i < VP_SAMPLE_MAPPINGS && vp_vma_next(d->kernel, d->mm, &vma); i++)
        if (vma.file && (vma.flags & (VP_VMA_EXECUTE | VP_VMA_WRITE)) == VP_VMA_EXECUTE &&
            vma.end - vma.start > out->end - out->start)
            *out = vma;
    return out->file != 0;
}
