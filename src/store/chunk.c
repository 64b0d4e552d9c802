#include "store/chunk.h"

#include <zlib.h>

#include "base/cursor.h"

enum { COMPRESSION_LEVEL = 3, CHECKED_HEADER_SIZE = VP_CHUNK_HEADER_SIZE - 4 };

static uint32_t checksum(const uint8_t *bytes, size_t count)
{
    return (uint32_t)crc32(0, bytes, (uInt)count);
}

/* The payload's length, or 0 where compression does not pay. */
static size_t compress_records(uint8_t *payload, const struct vp_buffer *records, ZSTD_CCtx *compressor)
{
    size_t length = ZSTD_compressCCtx(compressor, payload, records->count, records->at, records->count,
                                      COMPRESSION_LEVEL);
    if (ZSTD_isError(length))
        return 0;
    /* Readers take a chunk that expands further for a compression bomb. */
    size_t least = (records->count + VP_MAX_EXPANSION - 1) / VP_MAX_EXPANSION;
    if (length < least)
        memset(payload + length, 0, least - length);
    return VP_MAX(length, least);
}

void vp_chunk_pack(struct vp_buffer *out, const struct vp_buffer *records, uint32_t sequence,
                   ZSTD_CCtx *compressor)
{
    out->count = 0;
    uint8_t *payload = vp_buffer_room(out, VP_CHUNK_HEADER_SIZE + records->count) + VP_CHUNK_HEADER_SIZE;
    size_t compressed = compressor ? compress_records(payload, records, compressor) : 0;
    size_t length = compressed ? compressed : records->count;
    if (!compressed && length > 0)
        memcpy(payload, records->at, length);

    vp_buffer_put(out, VP_CHUNK_MARKER, 4);
    vp_buffer_le(out, VP_CHUNK_RECORDS, 2);
    vp_buffer_le(out, compressed ? VP_ENCODING_ZSTD : VP_ENCODING_PLAIN, 2);
    vp_buffer_le(out, sequence, 4);
    vp_buffer_le(out, length, 4);
    vp_buffer_le(out, checksum(payload, length), 4);
    vp_buffer_le(out, checksum(out->at, CHECKED_HEADER_SIZE), 4);
    out->count += length;
}

bool vp_chunk_header_parse(const uint8_t *bytes, struct vp_chunk_header *out)
{
    struct vp_cursor c = vp_cursor_on(bytes, VP_CHUNK_HEADER_SIZE);
    if (vp_cursor_u32(&c) != vp_load(VP_CHUNK_MARKER, 4))
        return false;
    out->kind = vp_cursor_u16(&c);
    out->encoding = vp_cursor_u16(&c);
    out->sequence = vp_cursor_u32(&c);
    out->length = vp_cursor_u32(&c);
    out->checksum = vp_cursor_u32(&c);
    return vp_cursor_u32(&c) == checksum(bytes, CHECKED_HEADER_SIZE) && out->length <= VP_MAX_CHUNK;
}

bool vp_chunk_intact(const struct vp_chunk_header *header, const uint8_t *payload)
{
    return checksum(payload, header->length) == header->checksum;
}

bool vp_chunk_expand(struct vp_buffer *out, const uint8_t *payload, size_t length, ZSTD_DCtx *decompressor)
{
    /* The magic number keeps zstd's decoders for its old formats out of reach. */
    if (length < 4 || vp_load(payload, 4) != ZSTD_MAGICNUMBER)
        return false;
    size_t frame = ZSTD_findFrameCompressedSize(payload, length);
    if (ZSTD_isError(frame))
        return false;
    size_t most = VP_MIN(length * VP_MAX_EXPANSION, (size_t)VP_MAX_CHUNK);
    out->count = 0;
    size_t expanded = ZSTD_decompressDCtx(decompressor, vp_buffer_room(out, most), most, payload, frame);
    if (ZSTD_isError(expanded))
        return false;
    out->count = expanded;
    return true;
}
