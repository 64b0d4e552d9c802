/* chunk.h: the framing of a profile: checksums and compression around a run of records. */
#pragma once

#include <zstd.h>

#include "base/buffer.h"
#include "store/format.h"

struct vp_chunk_header {
    uint16_t kind, encoding;
    uint32_t sequence; /* within its segment: 0 starts one */
    uint32_t length, checksum;
};

/* Replaces the content of *out with one whole chunk. With no compressor it is plain. */
void vp_chunk_pack(struct vp_buffer *out, const struct vp_buffer *records, uint32_t sequence,
                   ZSTD_CCtx *compressor);

/* Reads VP_CHUNK_HEADER_SIZE bytes. False unless they are an intact header with a permitted length. */
bool vp_chunk_header_parse(const uint8_t *bytes, struct vp_chunk_header *out);
bool vp_chunk_intact(const struct vp_chunk_header *header, const uint8_t *payload);
/* Replaces the content of *out. False if the payload is malformed or expands more than is permitted. */
bool vp_chunk_expand(struct vp_buffer *out, const uint8_t *payload, size_t length, ZSTD_DCtx *decompressor);
