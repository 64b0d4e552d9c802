#include "source/perfdata/file.h"

#include <zstd_errors.h>

#include "base/expansion.h"
#include "source/perfdata/layout.h"

enum {
    FIRST_OWN_RECORD = 64, /* of perf's, rather than the kernel's */
    RECORD_TRACING_DATA = 66,
    RECORD_ROUND = 68,
    RECORD_AUXTRACE = 71,
    RECORD_COMPRESSED = 81,
    RECORD_COMPRESSED_ALIGNED = 83,
};
enum { HEADER_SIZE = sizeof(struct perf_event_header), EXPANSION_STEP = 128 << 10, MAX_WINDOW_BITS = 27 };
/* A copy of 64 KiB of stack that has not changed packs into a few bytes, but no record packs into none. */
enum { ANY_RATIO_BYTES = 64 << 20, MAX_RATIO = 8192, ANY_RATIO_RECORDS = 1 << 18, MAX_RECORDS_A_BYTE = 4 };

static const char cut_short[] = "cut short", damaged[] = "damaged";

struct reader {
    struct vp_perfdata_file *file;
    struct vp_perfdata *perfdata;
    struct vp_record_order *order;
};

static struct perf_event_header header_at(const uint8_t *bytes)
{
    struct perf_event_header header;
    memcpy(&header, bytes, sizeof header);
    return header;
}

static struct vp_cursor body_at(const uint8_t *bytes)
{
    return vp_cursor_on(bytes + HEADER_SIZE, (size_t)header_at(bytes).size - HEADER_SIZE);
}

static void take_record(const struct reader *reader, const uint8_t *bytes)
{
    struct vp_perfdata *perfdata = reader->perfdata;
    struct perf_event_header header = header_at(bytes);
    if (header.type == RECORD_ROUND && !reader->file->among_several) {
        vp_order_end_round(reader->order);
    } else if (header.type >= FIRST_OWN_RECORD) {
        vp_perfdata_take_fact(&perfdata->facts, &perfdata->job->origin, header.type, header.misc,
                              body_at(bytes));
    } else {
        struct perf_event_header *copy = memcpy(vp_realloc(NULL, header.size, 1), bytes, header.size);
        uint64_t time = vp_perfdata_stamp(&perfdata->facts, copy).time;
        reader->file->time = VP_MAX(reader->file->time, time);
        vp_order_add(reader->order, copy, time);
    }
}

static bool take_expanded(const struct reader *reader)
{
    struct vp_buffer *expanded = &reader->file->expanded;
    size_t at = 0;
    for (size_t size; expanded->count - at >= HEADER_SIZE; at += size) {
        size = header_at(expanded->at + at).size;
        if (size < HEADER_SIZE)
            return false;
        if (size > expanded->count - at)
            break;
        take_record(reader, expanded->at + at);
        reader->perfdata->expanded_records++;
    }
    vp_buffer_consume(expanded, at);
    return true;
}

/* The files of a folder share one account. */
static bool within_limits(struct vp_perfdata *perfdata, size_t packed, size_t expanded)
{
    perfdata->packed_bytes += packed;
    perfdata->expanded_bytes += expanded;
    perfdata->is_bomb |=
        vp_is_bomb(perfdata->packed_bytes, perfdata->expanded_bytes, ANY_RATIO_BYTES, MAX_RATIO) ||
        vp_is_bomb(perfdata->packed_bytes, perfdata->expanded_records, ANY_RATIO_RECORDS, MAX_RECORDS_A_BYTE);
    return !perfdata->is_bomb;
}

/* All compressed records are pieces of one zstd stream. */
static bool take_compressed(const struct reader *reader, uint32_t type, struct vp_cursor body)
{
    struct vp_perfdata_file *file = reader->file;
    if (type == RECORD_COMPRESSED_ALIGNED)
        body = vp_cursor_slice(&body, vp_cursor_u64(&body));
    if (!file->decompressor) {
        file->decompressor = vp_allocated(ZSTD_createDCtx());
        ZSTD_DCtx_setParameter(file->decompressor, ZSTD_d_windowLogMax, MAX_WINDOW_BITS);
    }
    ZSTD_inBuffer in = {body.base, body.length, 0};
    for (bool more = true; more;) {
        ZSTD_outBuffer out = {vp_buffer_room(&file->expanded, EXPANSION_STEP), EXPANSION_STEP, 0};
        size_t before = in.pos, result = ZSTD_decompressStream(file->decompressor, &out, &in);
        if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
            vp_out_of_memory();
        if (body.bad || ZSTD_isError(result))
            return false;
        file->expanded.count += out.pos;
        if (!within_limits(reader->perfdata, in.pos - before, out.pos) || !take_expanded(reader))
            return false;
        more = in.pos < in.size || out.pos == out.size;
    }
    return true;
}

/* Returns the fault, if there is one. */
static const char *read_record(const struct reader *reader)
{
    struct vp_feed *feed = reader->file->feed;
    if (vp_feed_fill(feed, HEADER_SIZE) < HEADER_SIZE)
        return cut_short;
    struct perf_event_header header = header_at(vp_feed_bytes(feed));
    if (header.size < HEADER_SIZE || header.size > reader->file->end - feed->offset)
        return damaged;
    if (vp_feed_fill(feed, header.size) < header.size)
        return cut_short;
    struct vp_cursor body = body_at(vp_feed_bytes(feed));
    uint64_t payload = 0; /* these two have one, after the record */
    if (header.type == RECORD_AUXTRACE || header.type == RECORD_TRACING_DATA)
        payload = vp_cursor_le(&body, header.type == RECORD_AUXTRACE ? 8 : 4);
    else if (header.type != RECORD_COMPRESSED && header.type != RECORD_COMPRESSED_ALIGNED)
        take_record(reader, vp_feed_bytes(feed));
    else if (!take_compressed(reader, header.type, body))
        return damaged;
    reader->file->has_trace |= header.type == RECORD_AUXTRACE;
    return vp_feed_skip(feed, header.size) && vp_feed_skip(feed, payload) ? NULL : cut_short;
}

void vp_perfdata_file_read(struct vp_perfdata_file *file, uint64_t until, struct vp_perfdata *perfdata,
                           struct vp_record_order *order)
{
    struct vp_feed *feed = file->feed;
    while (!file->ended && file->time <= until) {
        file->ended = feed->offset >= file->end || (file->end == UINT64_MAX && vp_feed_fill(feed, 1) == 0);
        if (file->ended)
            file->fault = feed->cut || feed->error || file->expanded.count ? cut_short : NULL;
        else
            file->ended = (file->fault = read_record(&(struct reader){file, perfdata, order})) != NULL;
    }
}

void vp_perfdata_file_free(struct vp_perfdata_file *file)
{
    ZSTD_freeDCtx(file->decompressor);
    vp_buffer_free(&file->expanded);
}
