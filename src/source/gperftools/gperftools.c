/* gperftools' CPU profile: words of the program's size, for a header, records and a trailer; then the text of
 * the process's maps. Those come last, so the file is held whole. */
#include "base/clock.h"
#include "base/cursor.h"
#include "base/proc.h"
#include "base/text.h"
#include "source/by_path.h"
#include "source/summary.h"

enum { MAX_FILE = 256 << 20, MAX_DEPTH = 1 << 16, MAX_MAPPINGS = 1 << 16, HEADER_WORDS = 5 };
enum { PID = 0x7fffffff }; /* the file has none, and the tracker needs one */

struct record {
    uint64_t count, depth;
    struct vp_cursor addresses;
};

/* The header is 0, 3, the version 0, the period in microseconds, and 0. */
static size_t word_size(const uint8_t *start, size_t count)
{
    struct vp_cursor c = vp_cursor_on(start, count);
    for (size_t word = 4; word <= 8; word *= 2)
        if (count >= HEADER_WORDS * word && vp_cursor_at(c, 0, word) == 0 &&
            vp_cursor_at(c, word, word) == 3 && vp_cursor_at(c, 2 * word, word) == 0 &&
            vp_cursor_at(c, 3 * word, word) > 0)
            return word;
    return 0;
}

static bool recognises(const uint8_t *start, size_t count)
{
    return word_size(start, count) > 0;
}

/* False at the trailer, whose count is 0, and where the cursor goes bad. */
static bool next_record(struct vp_cursor *c, size_t word, struct record *out)
{
    out->count = vp_cursor_le(c, word);
    out->depth = vp_cursor_le(c, word);
    c->bad |= out->depth == 0 || out->depth > MAX_DEPTH;
    out->addresses = vp_cursor_slice(c, out->depth * word);
    return !c->bad && out->count > 0;
}

/* A line "build=PATH" says what "$build" stands for in those after it. */
static void emit_mappings(struct vp_import_job *job, char *text)
{
    VP_SCOPED(vp_given_files_free) struct vp_given_files given = {0};
    const char *build = "";
    struct vp_event event = {VP_EVENT_MAP, .pid = PID, .tid = PID};
    size_t count = 0;
    struct vp_proc_region region;
    for (char *line; count < MAX_MAPPINGS && (line = vp_next_line(&text));) {
        line = vp_trim(line);
        if (vp_starts_with(line, "build=")) {
            build = line + strlen("build=");
            continue;
        }
        if (!vp_proc_next_region(&line, &region) || region.permissions[2] != 'x' ||
            region.end <= region.start)
            continue;
        bool is_built = vp_starts_with(region.path, "$build");
        VP_FREED char *path = vp_format("%.4096s%.4096s", is_built ? build : "",
                                        region.path + (is_built ? strlen("$build") : 0));
        if (count++ == 0)
            vp_emit(&job->sink,
                    &(struct vp_event){VP_EVENT_EXEC, .pid = PID, .tid = PID, .name = vp_base_name(path)});
        event.map = (struct vp_mapping){region.start, region.end - region.start, region.offset, path,
                                        .inode = region.inode};
        vp_identify_by_path(job, true, &given, &event.map);
        vp_emit(&job->sink, &event);
    }
}

static void emit_record(const struct vp_import_job *job, struct record record, size_t word, uint64_t period)
{
    VP_FREED uint64_t *chain = vp_alloc((size_t)record.depth, sizeof *chain);
    size_t depth = 0;
    for (size_t i = 0; i < record.depth; i++) {
        chain[depth] = vp_cursor_le(&record.addresses, word);
        depth +=
            i != 1 || chain[1] != chain[0]; /* the signal's context and the unwinder may both give the leaf */
    }
    vp_emit(&job->sink, &(struct vp_event){VP_EVENT_RAW_SAMPLE, .pid = PID, .tid = PID,
                                           .raw = {chain[0], period, .repeats = record.count - 1,
                                                   .cpu = VP_NO_CPU, .mode = VP_MODE_USER, .has_stacks = true,
                                                   .user_chain = chain, .user_depth = depth}});
}

static bool read_profile(struct vp_import_job *job, struct vp_err *err)
{
    size_t size = vp_feed_fill(job->feed, MAX_FILE + 1), word = word_size(vp_feed_bytes(job->feed), size);
    if (size > MAX_FILE)
        return vp_fail(err, VP_E_UNSUPPORTED, NULL,
                       "a gperftools profile of over 256 MiB cannot be imported");
    struct vp_cursor records = vp_cursor_on(vp_feed_bytes(job->feed), size);
    uint64_t microseconds = vp_cursor_at(records, 3 * word, word), total = 0;
    vp_cursor_take(&records, HEADER_WORDS * word);
    struct vp_cursor rest = records;
    struct record record;
    while (next_record(&rest, word, &record))
        rest.bad |= record.count > VP_MAX_SAMPLE_COUNT || (total += record.count) > VP_MAX_SAMPLE_COUNT;
    if (rest.bad || microseconds > UINT32_MAX)
        return vp_fail(
            err, VP_E_CORRUPT, "let the program exit, or call ProfilerStop",
            "a gperftools profile that is cut short or damaged, and whose list of files comes last");
    uint64_t period = microseconds * VP_MICROSECOND;
    VP_SCOPED(vp_summary_free)
    struct vp_summary summary = {.sink = &job->sink, .method = "imported from gperftools"};
    vp_summary_machine(&summary, NULL, &(uint32_t){0});
    vp_summary_counter(&summary, 0, "cpu-clock", VP_MAX((VP_SECOND + period / 2) / period, 1u));
    job->origin.lacks_task_ids = true;
    VP_FREED char *maps =
        vp_format("%.*s", (int)vp_cursor_left(&rest), (const char *)rest.base + rest.offset);
    emit_mappings(job, maps);
    while (next_record(&records, word, &record))
        emit_record(job, record, word, period);
    return true;
}

const struct vp_importer vp_gperftools_importer = {recognises, read_profile};
