/* perf.data, as a file or in pipe mode: cuts it into records, and expands those that are compressed. */
#include <inttypes.h>
#include <zstd.h>

#include "source/perfdata/convert.h"
#include "source/perfdata/layout.h"
#include "source/perfdata/order.h"

enum {
    FIRST_OWN_RECORD = 64, /* of perf's, rather than the kernel's */
    RECORD_TRACING_DATA = 66,
    RECORD_ROUND = 68,
    RECORD_AUXTRACE = 71,
    RECORD_COMPRESSED = 81,
    RECORD_COMPRESSED_ALIGNED = 83,
};
enum { MAGIC_SIZE = 8, PIPE_HEADER_SIZE = 16, EXPANSION_STEP = 128 << 10, MAX_WINDOW_BITS = 27 };

struct reader {
    struct vp_perfdata perfdata;
    struct vp_record_order order;
    ZSTD_DCtx *decompressor;
    struct vp_buffer expanded; /* a record may run from one compressed record into the next */
    bool has_trace;
};

static bool recognises(const uint8_t *start, size_t count)
{
    return count >= MAGIC_SIZE && memcmp(start, "PERFILE2", MAGIC_SIZE) == 0;
}

static struct perf_event_header header_at(const uint8_t *bytes)
{
    struct perf_event_header header;
    memcpy(&header, bytes, sizeof header);
    return header;
}

static struct vp_cursor body_at(const uint8_t *bytes)
{
    return vp_cursor_on(bytes + sizeof(struct perf_event_header),
                        header_at(bytes).size - sizeof(struct perf_event_header));
}

static void take_record(struct reader *reader, const uint8_t *bytes)
{
    struct vp_perfdata *perfdata = &reader->perfdata;
    struct perf_event_header header = header_at(bytes);
    if (header.type == RECORD_ROUND) {
        vp_order_end_round(&reader->order);
    } else if (header.type >= FIRST_OWN_RECORD) {
        vp_perfdata_take_fact(&perfdata->facts, &perfdata->job->origin, header.type, header.misc,
                              body_at(bytes));
    } else {
        struct perf_event_header *copy = memcpy(vp_realloc(NULL, header.size, 1), bytes, header.size);
        vp_order_add(&reader->order, copy, vp_perfdata_stamp(&perfdata->facts, copy).time);
    }
}

static bool take_expanded(struct reader *reader)
{
    size_t at = 0;
    for (size_t size; reader->expanded.count - at >= sizeof(struct perf_event_header); at += size) {
        size = header_at(reader->expanded.at + at).size;
        if (size < sizeof(struct perf_event_header))
            return false;
        if (size > reader->expanded.count - at)
            break;
        take_record(reader, reader->expanded.at + at);
    }
    vp_buffer_consume(&reader->expanded, at);
    return true;
}

/* All compressed records are pieces of one zstd stream. */
static bool take_compressed(struct reader *reader, uint32_t type, struct vp_cursor body)
{
    if (type == RECORD_COMPRESSED_ALIGNED)
        body = vp_cursor_slice(&body, vp_cursor_u64(&body));
    if (!reader->decompressor && (reader->decompressor = ZSTD_createDCtx()))
        ZSTD_DCtx_setParameter(reader->decompressor, ZSTD_d_windowLogMax, MAX_WINDOW_BITS);
    ZSTD_inBuffer in = {body.base, body.length, 0};
    for (bool more = true; more;) {
        ZSTD_outBuffer out = {vp_buffer_room(&reader->expanded, EXPANSION_STEP), EXPANSION_STEP, 0};
        if (body.bad || !reader->decompressor ||
            ZSTD_isError(ZSTD_decompressStream(reader->decompressor, &out, &in)))
            return false;
        reader->expanded.count += out.pos;
        if (!take_expanded(reader))
            return false;
        more = in.pos < in.size || out.pos == out.size;
    }
    return true;
}

/* NULL if all up to `end`, or to the end of the input, was read; else what is wrong at the feed's offset. */
static const char *read_records(struct reader *reader, struct vp_feed *feed, uint64_t end)
{
    for (size_t held;
         feed->offset < end && (held = vp_feed_fill(feed, sizeof(struct perf_event_header))) > 0;) {
        if (held < sizeof(struct perf_event_header))
            return "cut short";
        struct perf_event_header header = header_at(vp_feed_bytes(feed));
        if (header.size < sizeof header || header.size > end - feed->offset)
            return "damaged";
        if (vp_feed_fill(feed, header.size) < header.size)
            return "cut short";
        struct vp_cursor body = body_at(vp_feed_bytes(feed));
        uint64_t payload = 0; /* these two have one, after the record */
        if (header.type == RECORD_AUXTRACE || header.type == RECORD_TRACING_DATA)
            payload = vp_cursor_le(&body, header.type == RECORD_AUXTRACE ? 8 : 4);
        else if (header.type != RECORD_COMPRESSED && header.type != RECORD_COMPRESSED_ALIGNED)
            take_record(reader, vp_feed_bytes(feed));
        else if (!take_compressed(reader, header.type, body))
            return "damaged";
        reader->has_trace |= header.type == RECORD_AUXTRACE;
        if (!vp_feed_skip(feed, header.size) || !vp_feed_skip(feed, payload))
            return "cut short";
    }
    return (end != UINT64_MAX && feed->offset < end) || feed->cut || reader->expanded.count ? "cut short"
                                                                                            : NULL;
}

static bool open_records(struct reader *reader, struct vp_import_job *job, struct vp_perfdata_extent *extent,
                         struct vp_err *err)
{
    struct vp_perfdata_facts *facts = &reader->perfdata.facts;
    if (vp_feed_fill(job->feed, PIPE_HEADER_SIZE) >= PIPE_HEADER_SIZE &&
        vp_load(vp_feed_bytes(job->feed) + MAGIC_SIZE, 8) == PIPE_HEADER_SIZE) {
        *extent = (struct vp_perfdata_extent){PIPE_HEADER_SIZE, UINT64_MAX, true};
        return true;
    }
    if (!vp_feed_make_seekable(job->feed))
        return vp_fail_errno(err, "give the file by name, or set TMPDIR", "cannot keep a temporary copy");
    if (!vp_perfdata_read_header(facts, job, extent, err))
        return false;
    if (facts->in_folder)
        return vp_fail(err, VP_E_UNSUPPORTED,
                       "join the folder's files with: perf inject -i FOLDER -o perf.data",
                       "one part of a recording of perf record --threads");
    return !facts->of_stat || vp_fail(err, VP_E_UNSUPPORTED, "read it with perf stat report",
                                      "counts from perf stat record, with no samples");
}

static void say_what_is_missing(struct vp_import_job *job, const struct vp_perfdata_extent *extent,
                                const char *fault)
{
    job->origin.incomplete = fault || !extent->whole;
    VP_FREED char *text =
        !extent->whole && extent->end == UINT64_MAX
            ? vp_strdup("perf did not finish the perf.data file; all its whole records are shown")
        : fault
            ? vp_format("the perf.data file is %s at byte %" PRIu64
                        "; all whole records before that are shown",
                        fault, job->feed->offset)
            : vp_strdup(
                  "the perf.data file is cut short after its last record, and lacks some of its description");
    if (job->origin.incomplete)
        vp_emit_note(&job->sink, 0, text, "");
}

static bool read_perfdata(struct vp_import_job *job, struct vp_err *err)
{
    struct reader reader = {.perfdata = {.job = job}};
    reader.order = (struct vp_record_order){.deliver = vp_perfdata_convert, .context = &reader.perfdata};
    struct vp_perfdata_extent extent;
    if (!open_records(&reader, job, &extent, err)) {
        vp_perfdata_facts_free(&reader.perfdata.facts);
        return false;
    }
    const char *fault =
        vp_feed_skip(job->feed, extent.start) ? read_records(&reader, job->feed, extent.end) : "cut short";
    vp_order_finish(&reader.order);
    vp_perfdata_finish(&reader.perfdata);
    say_what_is_missing(job, &extent, fault);
    if (reader.has_trace)
        vp_emit_note(&job->sink, 0,
                     "the file's hardware trace is not decoded; only its plain samples are shown",
                     "turn it into samples with perf inject --itrace");
    ZSTD_freeDCtx(reader.decompressor);
    vp_buffer_free(&reader.expanded);
    return true;
}

const struct vp_importer vp_perfdata_importer = {recognises, read_perfdata};
