#include "object/section.h"

#include <elf.h>
#include <errno.h>
#include <zlib.h>
#include <zstd.h>

#include "base/cursor.h"
#include "base/expansion.h"
#include "base/text.h"

enum { COMPRESS_ZSTD = 2 };

struct packing {
    uint64_t size; /* expanded */
    size_t header_size;
    uint32_t method;
};

bool vp_section_is_packed(const struct vp_elf_section *section)
{
    return (section->flags & SHF_COMPRESSED) || vp_starts_with(section->name, ".zdebug");
}

/* False unless the section is compressed. */
static bool read_packing(const struct vp_bytes *file, const struct vp_elf_section *section,
                         struct packing *out)
{
    bool old = !(section->flags & SHF_COMPRESSED);
    uint8_t header[sizeof(Elf64_Chdr)];
    out->header_size = old ? 12 : 3 * (size_t)section->word;
    if (!vp_section_is_packed(section) || section->size < out->header_size ||
        !vp_bytes_read(file, section->offset, header, out->header_size))
        return false;
    out->method = old ? ELFCOMPRESS_ZLIB : (uint32_t)vp_load(header, 4);
    out->size =
        old ? __builtin_bswap64(vp_load(header + 4, 8)) : vp_load(header + section->word, section->word);
    return !old || memcmp(header, "ZLIB", 4) == 0;
}

uint64_t vp_section_expanded_size(const struct vp_bytes *file, const struct vp_elf_section *section)
{
    struct packing packing;
    return read_packing(file, section, &packing) ? packing.size : 0;
}

static bool expand(uint32_t method, const uint8_t *packed, size_t stored, uint8_t *out, size_t size)
{
    uLongf length = size;
    errno = 0;
    bool whole = method == COMPRESS_ZSTD
                     ? ZSTD_decompress(out, size, packed, stored) == size
                     : method == ELFCOMPRESS_ZLIB && uncompress(out, &length, packed, stored) == Z_OK &&
                           length == size;
    if (!whole)
        vp_end_if_out_of_memory();
    return whole;
}

uint8_t *vp_section_contents(const struct vp_bytes *file, const struct vp_elf_section *section, size_t limit,
                             size_t *size)
{
    if (!section || !vp_section_is_packed(section)) {
        *size = section ? (size_t)section->size : 0;
        return section ? vp_bytes_copy(file, section->offset, section->size, limit) : NULL;
    }
    struct packing packing;
    if (!read_packing(file, section, &packing) || packing.size > limit ||
        vp_is_bomb(file->size, packing.size, VP_SECTION_ALLOWANCE, VP_SECTION_RATIO))
        return NULL;
    uint64_t stored = section->size - packing.header_size;
    VP_FREED uint8_t *packed = vp_bytes_copy(file, section->offset + packing.header_size, stored, limit);
    *size = (size_t)packing.size;
    uint8_t *contents = packed ? vp_alloc(*size + 1, 1) : NULL;
    if (contents && expand(packing.method, packed, (size_t)stored, contents, *size))
        return contents;
    free(contents);
    return NULL;
}
