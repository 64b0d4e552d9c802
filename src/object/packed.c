#include "object/packed.h"

#include <errno.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include "base/cursor.h"
#include "base/expansion.h"
#include "base/text.h"

enum { MAX_BYTES = 256 << 20, COMPRESS_ZSTD = 2, PIECE = 1 << 16 };
enum { ANY_RATIO_BYTES = 1 << 20, MAX_RATIO = 100, MAX_XZ_MEMORY = 80 << 20 /* xz -9 takes 65 MiB */ };

struct packing {
    uint64_t size; /* expanded */
    size_t header_size;
    uint32_t method;
};

/* False unless the section is compressed. */
static bool read_packing(const struct vp_elf *elf, const struct vp_elf_section *section, struct packing *out)
{
    bool old = !(section->flags & SHF_COMPRESSED);
    uint8_t header[sizeof(Elf64_Chdr)];
    out->header_size = old ? 12 : 3 * (size_t)elf->word;
    if ((old && !vp_starts_with(section->name, ".z")) || section->size < out->header_size ||
        !vp_bytes_read(&elf->bytes, section->offset, header, out->header_size))
        return false;
    out->method = (uint32_t)vp_load(header, 4);
    out->size = old ? __builtin_bswap64(vp_load(header + 4, 8)) : vp_load(header + elf->word, elf->word);
    return !old || memcmp(header, "ZLIB", 4) == 0;
}

bool vp_elf_holds_bomb(const struct vp_elf *elf)
{
    uint64_t expanded = 0;
    struct packing packing;
    VP_EACH (section, &elf->sections)
        if (read_packing(elf, section, &packing) && __builtin_add_overflow(expanded, packing.size, &expanded))
            return true;
    return vp_is_bomb(elf->bytes.size, expanded, ANY_RATIO_BYTES, MAX_RATIO);
}

bool vp_unpack_debug_section(const struct vp_elf *elf, const char *name, struct vp_buffer *out)
{
    VP_FREED char *old_name = vp_format(".z%s", name + 1);
    const struct vp_elf_section *old = vp_elf_section(elf, old_name),
                                *section = old ? old : vp_elf_section(elf, name);
    struct packing packing;
    if (!section || !read_packing(elf, section, &packing) || packing.size > MAX_BYTES ||
        vp_is_bomb(section->size, packing.size, ANY_RATIO_BYTES, MAX_RATIO))
        return false;
    uint64_t stored = section->size - packing.header_size;
    VP_FREED uint8_t *packed =
        vp_bytes_copy(&elf->bytes, section->offset + packing.header_size, stored, MAX_BYTES);
    if (!packed)
        return false;
    uLongf length = (uLongf)packing.size;
    uint8_t *room = vp_buffer_room(out, length);
    errno = 0;
    if (packing.method == COMPRESS_ZSTD)
        length = ZSTD_decompress(room, length, packed, (size_t)stored);
    else if (uncompress(room, &length, packed, (uLong)stored) != Z_OK)
        length = 0;
    if (length != packing.size)
        vp_end_if_out_of_memory();
    out->count = length == packing.size ? length : 0;
    return out->count > 0;
}

bool vp_unpack_mini_debug_info(const struct vp_elf *elf, struct vp_buffer *out)
{
    const struct vp_elf_section *section = vp_elf_section(elf, ".gnu_debugdata");
    VP_FREED uint8_t *packed = vp_elf_copy(elf, section, MAX_BYTES);
    lzma_stream stream = LZMA_STREAM_INIT;
    if (!packed)
        return false;
    lzma_ret result = lzma_stream_decoder(&stream, MAX_XZ_MEMORY, 0);
    stream.next_in = packed;
    stream.avail_in = (size_t)section->size;
    while (result == LZMA_OK && out->count < MAX_BYTES &&
           !vp_is_bomb(section->size, out->count, ANY_RATIO_BYTES, MAX_RATIO)) {
        stream.next_out = vp_buffer_room(out, PIECE);
        stream.avail_out = PIECE;
        result = lzma_code(&stream, LZMA_FINISH);
        out->count += PIECE - stream.avail_out;
    }
    lzma_end(&stream);
    if (result == LZMA_MEM_ERROR)
        vp_out_of_memory();
    return result == LZMA_STREAM_END;
}
