#include "store/decoder.h"

#include <inttypes.h>

enum { FEED_STEP = 256 << 10 };

/* These steps return how many bytes they used; 0 means that they need more. */

static size_t damaged(struct vp_decoder *decoder, size_t bytes, const char *what)
{
    if (decoder->damaged_parts == 0)
        vp_err_set(&decoder->damage, VP_E_CORRUPT, NULL, "%s at byte %" PRIu64, what, decoder->offset);
    if (!decoder->skip_damage)
        decoder->failure = decoder->damage;
    decoder->damaged_parts += !decoder->skipping;
    decoder->skipping = true;
    decoder->skipped_bytes += bytes;
    return bytes;
}

static size_t read_file_header(struct vp_decoder *decoder, const uint8_t *bytes, size_t count)
{
    size_t magic = strlen(VP_FILE_MAGIC);
    if (memcmp(bytes, VP_FILE_MAGIC, VP_MIN(count, magic)) != 0) {
        bool perf = count >= magic && memcmp(bytes, "PERFILE2", magic) == 0;
        vp_err_set(&decoder->failure, VP_E_CORRUPT, "give a file that virtprof record wrote", "%s",
                   perf ? "a perf.data file, not a virtprof profile" : "not a virtprof profile");
        return 0;
    }
    if (count < VP_FILE_HEADER_SIZE)
        return 0;
    uint64_t version = vp_load(bytes + magic, 4);
    if (version != VP_FORMAT_VERSION)
        vp_err_set(&decoder->failure, VP_E_UNSUPPORTED, "use a newer virtprof",
                   "format version %" PRIu64 ", but this release reads version %d", version,
                   VP_FORMAT_VERSION);
    decoder->has_header = true;
    return VP_FILE_HEADER_SIZE;
}

/* NULL, or what is wrong. */
static const char *read_records(struct vp_decoder *decoder, const struct vp_chunk_header *header,
                                const uint8_t *payload)
{
    if (header->sequence == 0) {
        decoder->skipping = false;
        vp_records_start_segment(&decoder->records);
    } else if (decoder->skipping || header->sequence != decoder->next_sequence) {
        return "a chunk out of sequence";
    }
    decoder->next_sequence = header->sequence + 1;

    struct vp_cursor records = vp_cursor_on(payload, header->length);
    if (header->encoding != VP_ENCODING_PLAIN) {
        if (header->encoding != VP_ENCODING_ZSTD || !decoder->allow_compressed)
            return "a chunk whose compression is not accepted";
        if (!decoder->decompressor)
            decoder->decompressor = vp_allocated(ZSTD_createDCtx());
        if (!vp_chunk_expand(&decoder->expanded, payload, header->length, decoder->decompressor))
            return "a chunk that does not decompress within the limits";
        records = vp_cursor_on(decoder->expanded.at, decoder->expanded.count);
    }
    return vp_records_read(&decoder->records, records) ? NULL : "a malformed record in the chunk";
}

static size_t read_chunk(struct vp_decoder *decoder, const uint8_t *bytes, size_t count)
{
    if (decoder->records.ended)
        return damaged(decoder, count, "data after the profile's end");
    if (count < VP_CHUNK_HEADER_SIZE)
        return 0;
    struct vp_chunk_header header;
    if (!vp_chunk_header_parse(bytes, &header)) {
        const uint8_t *next = memchr(bytes + 1, (uint8_t)VP_CHUNK_MARKER[0], count - 1);
        return damaged(decoder, next ? (size_t)(next - bytes) : count, "a damaged chunk header");
    }
    size_t size = VP_CHUNK_HEADER_SIZE + header.length;
    if (count < size)
        return 0;
    const uint8_t *payload = bytes + VP_CHUNK_HEADER_SIZE;
    if (!vp_chunk_intact(&header, payload))
        return damaged(decoder, size, "a chunk with a wrong checksum");
    const char *fault = header.kind == VP_CHUNK_RECORDS ? read_records(decoder, &header, payload) : NULL;
    return fault ? damaged(decoder, size, fault) : size;
}

static void read_pending(struct vp_decoder *decoder)
{
    struct vp_buffer *pending = &decoder->pending;
    size_t done = 0;
    for (size_t used = 1; used > 0 && done < pending->count && !decoder->failure.kind; done += used) {
        used = (decoder->has_header ? read_chunk : read_file_header)(decoder, pending->at + done,
                                                                     pending->count - done);
        decoder->offset += used;
    }
    vp_buffer_consume(pending, done);
}

bool vp_decoder_feed(struct vp_decoder *decoder, const void *bytes, size_t count, struct vp_err *err)
{
    for (size_t done = 0; done < count && !decoder->failure.kind; done += FEED_STEP) {
        vp_buffer_put(&decoder->pending, (const uint8_t *)bytes + done,
                      VP_MIN(count - done, (size_t)FEED_STEP));
        read_pending(decoder);
    }
    if (decoder->failure.kind)
        *err = decoder->failure;
    return !decoder->failure.kind;
}

void vp_decoder_free(struct vp_decoder *decoder)
{
    vp_records_free(&decoder->records);
    vp_buffer_free(&decoder->pending);
    vp_buffer_free(&decoder->expanded);
    ZSTD_freeDCtx(decoder->decompressor);
}
