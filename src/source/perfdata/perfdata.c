/* perf.data: a file, a pipe, or the folder that perf record --threads writes. */
#include <fcntl.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/file.h"
#include "source/perfdata/file.h"

enum { MAGIC_SIZE = 8, PIPE_HEADER_SIZE = 16, MAX_FILES = 4096 };
/* A file that serves several CPUs is out of order by as long as a buffer may wait to be emptied. */
#define DISORDER (2 * VP_SECOND)

struct reader {
    struct vp_perfdata perfdata;
    struct vp_record_order order;
    struct vp_perfdata_extent extent;
    VP_VEC(struct vp_perfdata_file) files; /* the feeds of all but the first are ours */
};

static bool recognises(const uint8_t *start, size_t count)
{
    return count >= MAGIC_SIZE && memcmp(start, "PERFILE2", MAGIC_SIZE) == 0;
}

static bool read_description(struct reader *reader, struct vp_import_job *job, struct vp_err *err)
{
    struct vp_perfdata_facts *facts = &reader->perfdata.facts;
    if (vp_feed_fill(job->feed, PIPE_HEADER_SIZE) >= PIPE_HEADER_SIZE &&
        vp_load(vp_feed_bytes(job->feed) + MAGIC_SIZE, 8) == PIPE_HEADER_SIZE) {
        reader->extent = (struct vp_perfdata_extent){PIPE_HEADER_SIZE, UINT64_MAX, true};
        return true;
    }
    if (!vp_feed_make_seekable(job->feed, err))
        return false;
    if (!vp_perfdata_read_header(facts, job, &reader->extent, err))
        return false;
    if (facts->in_folder && job->feed->folder < 0)
        return vp_fail(err, VP_E_UNSUPPORTED, "name the folder that it is in",
                       "one part of a recording of perf record --threads");
    return !facts->of_stat || vp_fail(err, VP_E_UNSUPPORTED, "read it with perf stat report",
                                      "counts from perf stat record, with no samples");
}

static bool open_files(struct reader *reader, struct vp_feed *first, struct vp_err *err)
{
    bool whole = vp_feed_skip(first, reader->extent.start);
    vp_vec_push(&reader->files, (struct vp_perfdata_file){first, reader->extent.end, .ended = !whole,
                                                          .fault = whole ? NULL : "cut short"});
    for (unsigned number = 0; first->folder >= 0 && number < MAX_FILES; number++) {
        VP_FREED char *name = vp_format("data.%u", number);
        int fd = openat(first->folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        if (fd < 0)
            return errno == ENOENT || vp_fail_errno(err, NULL, "cannot open its file %s", name);
        struct vp_feed *feed = vp_new(struct vp_feed);
        *feed = vp_feed_on(fd);
        feed->progress = number == 0 ? first->progress : NULL;
        vp_vec_push(&reader->files, (struct vp_perfdata_file){feed, UINT64_MAX, .among_several = true});
        reader->files.at[0].among_several = true;
    }
    return true;
}

static void read_files(struct reader *reader)
{
    for (uint64_t until = reader->files.count > 1 ? 0 : UINT64_MAX;;) {
        uint64_t reached = UINT64_MAX;
        bool any = false;
        VP_EACH (file, &reader->files) {
            vp_perfdata_file_read(file, until, &reader->perfdata, &reader->order);
            reached = file->ended ? reached : VP_MIN(reached, file->time);
            any |= !file->ended;
        }
        if (!any || reader->perfdata.is_bomb)
            return;
        vp_order_release(&reader->order, reached - VP_MIN(reached, DISORDER));
        until = reached + VP_MIN(VP_SECOND, UINT64_MAX - reached);
    }
}

static void say_what_is_missing(const struct reader *reader, struct vp_import_job *job)
{
    const struct vp_perfdata_file *faulty = NULL;
    bool has_trace = false, whole = reader->extent.whole;
    VP_EACH (file, &reader->files) {
        faulty = file->fault ? file : faulty;
        has_trace |= file->has_trace;
    }
    job->origin.incomplete = faulty || !whole;
    VP_FREED char *text =
        !whole && reader->extent.end == UINT64_MAX
            ? vp_strdup("perf did not finish the perf.data file; all its whole records are shown")
        : faulty
            ? vp_format("the perf.data file is %s at byte %" PRIu64
                        "; all whole records before that are shown",
                        faulty->fault, faulty->feed->offset)
            : vp_strdup(
                  "the perf.data file is cut short after its last record, and lacks some of its description");
    if (job->origin.incomplete)
        vp_emit_note(&job->sink, 0, text, "");
    if (has_trace)
        vp_emit_note(&job->sink, 0,
                     "the file's hardware trace is not decoded; only its plain samples are shown",
                     "turn it into samples with perf inject --itrace");
}

static bool read_perfdata(struct vp_import_job *job, struct vp_err *err)
{
    struct reader reader = {.perfdata = {.job = job}};
    reader.order = (struct vp_record_order){.deliver = vp_perfdata_convert, .context = &reader.perfdata};
    bool ok = read_description(&reader, job, err) && open_files(&reader, job->feed, err);
    if (ok) {
        read_files(&reader);
        vp_order_finish(&reader.order);
        vp_perfdata_finish(&reader.perfdata);
        ok = !reader.perfdata.is_bomb ||
             vp_fail(err, VP_E_UNSUPPORTED, "record it again without -z",
                     "a perf.data file whose compressed records expand further than real ones can");
        if (ok)
            say_what_is_missing(&reader, job);
    } else {
        vp_perfdata_facts_free(&reader.perfdata.facts);
    }
    VP_EACH (file, &reader.files) {
        vp_perfdata_file_free(file);
        if (file->feed != job->feed) {
            close(file->feed->folder >= 0 ? file->feed->folder : file->feed->fd);
            vp_feed_free(file->feed);
            free(file->feed);
        }
    }
    vp_vec_free(&reader.files);
    return ok;
}

const struct vp_importer vp_perfdata_importer = {recognises, read_perfdata};
