/* decoder.h: turns the bytes of a profile, cut anywhere, into checked records, in bounded memory.
 * Set `records.sink` and the two options in a zeroed decoder. */
#pragma once

#include "store/chunk.h"
#include "store/records.h"

struct vp_decoder {
    bool allow_compressed;
    bool skip_damage; /* go on at the next segment, instead of failing */
    struct vp_record_reader records;

    bool has_header;
    uint64_t offset;        /* of the first pending byte */
    uint64_t skipped_bytes; /* because of damage */
    uint64_t damaged_parts;
    struct vp_err damage; /* the first */

    bool skipping;
    uint32_t next_sequence;
    struct vp_buffer pending, expanded;
    ZSTD_DCtx *decompressor;
    struct vp_err failure;
};

/* A failure sticks. Bytes that are not a profile of a known version always fail. */
bool vp_decoder_feed(struct vp_decoder *decoder, const void *bytes, size_t count, struct vp_err *err)
    VP_MUST_USE;
void vp_decoder_free(struct vp_decoder *decoder);
