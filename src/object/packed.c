#include "object/packed.h"

#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include "base/cursor.h"

enum { MAX_BYTES = 256 << 20, COMPRESS_ZSTD = 2, PIECE = 1 << 16 };

bool vp_unpack_debug_section(const struct vp_elf *elf, const char *name, struct vp_buffer *out)
{
    VP_FREED char *old_name = vp_format(".z%s", name + 1);
    const struct vp_elf_section *old = vp_elf_section(elf, old_name),
                                *section = old ? old : vp_elf_section(elf, name);
    VP_FREED uint8_t *packed = section && (old || (section->flags & SHF_COMPRESSED))
                                   ? vp_bytes_copy(&elf->bytes, section->offset, section->size, MAX_BYTES)
                                   : NULL;
    if (!packed)
        return false;
    struct vp_cursor c = vp_cursor_on(packed, (size_t)section->size);
    uint32_t method = (uint32_t)vp_cursor_le(&c, old ? 4 : elf->word);
    uint64_t size = old ? __builtin_bswap64(vp_cursor_u64(&c)) : vp_cursor_le(&c, elf->word);
    vp_cursor_take(&c, old ? 0 : elf->word); /* alignment */
    if (c.bad || size > MAX_BYTES)
        return false;
    uLongf length = (uLongf)size;
    uint8_t *room = vp_buffer_room(out, length);
    if (method == COMPRESS_ZSTD)
        length = ZSTD_decompress(room, length, packed + c.offset, vp_cursor_left(&c));
    else if (uncompress(room, &length, packed + c.offset, vp_cursor_left(&c)) != Z_OK)
        return false;
    out->count = length == size ? length : 0;
    return out->count > 0;
}

bool vp_unpack_mini_debug_info(const struct vp_elf *elf, struct vp_buffer *out)
{
    const struct vp_elf_section *section = vp_elf_section(elf, ".gnu_debugdata");
    VP_FREED uint8_t *packed =
        section ? vp_bytes_copy(&elf->bytes, section->offset, section->size, MAX_BYTES) : NULL;
    lzma_stream stream = LZMA_STREAM_INIT;
    if (!packed || lzma_stream_decoder(&stream, MAX_BYTES, 0) != LZMA_OK)
        return false;
    stream.next_in = packed;
    stream.avail_in = (size_t)section->size;
    lzma_ret result = LZMA_OK;
    while (result == LZMA_OK && out->count < MAX_BYTES) {
        stream.next_out = vp_buffer_room(out, PIECE);
        stream.avail_out = PIECE;
        result = lzma_code(&stream, LZMA_FINISH);
        out->count += PIECE - stream.avail_out;
    }
    lzma_end(&stream);
    return result == LZMA_STREAM_END;
}
