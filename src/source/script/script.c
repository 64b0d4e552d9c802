/* The text of perf script. A sample is a heading, which may end in its one frame, and then any frames of its
 * call graph, one to a line. It is read as it comes. */
#include <inttypes.h>
#include <stdio.h>

#include "base/map.h"
#include "base/text.h"
#include "source/importer.h"
#include "source/script/frames.h"
#include "source/script/lines.h"
#include "store/format.h"

enum { MAX_EVENTS = 1024, MAX_IMAGES = 1 << 18, MAX_PROCESSES = 1 << 18, MAX_FRAME_BYTES = 64 << 20 };
enum { LONGEST_COMM = 15, LONGEST_NAME = 64, LONGEST_EVENT = 1024 };
#define METHOD "imported from the text of perf script"

struct reader {
    struct vp_import_job *job;
    struct vp_summary summary;
    struct vp_script_frames known;
    struct vp_text_line line;
    struct vp_script_position position;
    struct vp_intern events, names;
    struct vp_map processes; /* from a pid to the name of its first thread */
    char release[128];
    uint32_t cpus;
    bool has_layout, has_symbols, has_had_call_graph;
    uint64_t samples, strays, first_stray;

    /* The sample at hand: */
    bool is_open, has_marks, has_call_graph;
    uint64_t heading_line;
    char thread[LONGEST_NAME], event[LONGEST_EVENT];
    struct vp_sample sample;
    VP_VEC(struct vp_script_frame) frames;
    vp_frames stack;
};

static void take_comment(struct reader *reader, const char *line)
{
    const char *colon = strchr(line, ':'), *value = colon ? colon + 1 + strspn(colon + 1, " ") : "";
    if (vp_starts_with(line, "# cmdline") && reader->samples == 0)
        snprintf(reader->job->origin.command, sizeof reader->job->origin.command, "%s", value);
    else if (vp_starts_with(line, "# os release"))
        snprintf(reader->release, sizeof reader->release, "%s", value);
    else if (vp_starts_with(line, "# nrcpus online"))
        reader->cpus = (uint32_t)strtoul(value, NULL, 10);
}

static uint32_t host_number(struct reader *reader)
{
    uint32_t number;
    size_t known = reader->summary.machines.keys.count;
    vp_summary_machine(&reader->summary, NULL, &number);
    if (reader->summary.machines.keys.count > known)
        vp_emit(&reader->job->sink, &(struct vp_event){VP_EVENT_MACHINE, number,
                                                       .description = {"host", "host", reader->release,
                                                                       METHOD, reader->cpus, 0}});
    return number;
}

static void count_stray(struct reader *reader, uint64_t line)
{
    reader->first_stray = reader->strays++ == 0 ? line : reader->first_stray;
}

/* Takes off the marks, and the addresses at which perf's unwinding went astray. Gives the guest, or NULL. */
static const char *build_stack(struct reader *reader)
{
    const char *guest =
        reader->frames.count > 0 && reader->frames.at[0].role == VP_SCRIPT_OF_GUEST ? "guest" : NULL;
    struct vp_sample *sample = &reader->sample;
    sample->end = reader->has_call_graph ? VP_END_COMPLETE : VP_END_NOT_RECORDED;
    for (; reader->frames.count > 1; reader->frames.count--) {
        const struct vp_script_frame *root = &reader->frames.at[reader->frames.count - 1];
        if (root->role == VP_SCRIPT_GUEST)
            guest = root->frame.symbol;
        else if (root->role == VP_SCRIPT_TRUNCATED || root->role == VP_SCRIPT_UNMAPPED)
            sample->end = root->role == VP_SCRIPT_TRUNCATED ? VP_END_IMPORTED_TRUNCATED : VP_END_NO_MAPPING;
        else
            break;
    }
    if (reader->frames.count == 0)
        vp_vec_push(&reader->frames, (struct vp_script_frame){.frame = {.unnamed = VP_UNNAMED_NOT_IMPORTED}});
    vp_vec_reserve(&reader->stack, reader->frames.count);
    sample->frames = reader->stack.at;
    sample->depth = reader->frames.count;
    for (size_t i = sample->depth; i-- > 0;) {
        struct vp_frame *frame = &reader->stack.at[i];
        *frame = reader->frames.at[i].frame;
        reader->has_symbols |= frame->symbol || frame->image;
        if (reader->frames.at[i].role == VP_SCRIPT_INLINED && i + 1 < sample->depth &&
            frame[1].address == frame->address) {
            frame->image = frame[1].image;
            frame->mode = frame[1].mode;
        }
    }
    return guest;
}

static const char *process_of(struct reader *reader, const struct vp_task *task)
{
    const char *known = vp_map_get_pointer(&reader->processes, task->pid);
    if (task->pid != task->tid)
        return known ? known : task->thread;
    if ((!known || strcmp(known, task->thread) != 0) && reader->processes.count < MAX_PROCESSES &&
        reader->names.keys.count < MAX_PROCESSES)
        vp_map_put_pointer(&reader->processes, task->pid,
                           (void *)vp_intern_string(&reader->names, task->thread));
    return task->thread;
}

static bool end_sample(struct reader *reader, struct vp_err *err)
{
    bool is_sample = reader->is_open && (reader->has_marks || reader->frames.count > 0);
    if (reader->is_open && !is_sample)
        count_stray(reader, reader->heading_line);
    reader->is_open = false;
    if (!is_sample)
        return true;
    struct vp_sample *sample = &reader->sample;
    const char *guest = build_stack(reader);
    bool is_new;
    sample->event = vp_intern(&reader->events, reader->event, strlen(reader->event), &is_new);
    sample->machine = guest ? 0 : host_number(reader);
    if (sample->event >= MAX_EVENTS || reader->summary.images.count > MAX_IMAGES ||
        (guest && !vp_summary_machine(&reader->summary, guest, &sample->machine)))
        return vp_fail(err, VP_E_UNSUPPORTED, NULL,
                       "line %" PRIu64 ": there are too many events, files or guests", reader->heading_line);
    if (is_new)
        vp_summary_counter(&reader->summary, sample->event, *reader->event ? reader->event : "samples", 0);
    for (size_t i = 0; i < sample->depth; i++)
        reader->stack.at[i].machine = sample->machine;
    sample->task.process = process_of(reader, &sample->task);
    sample->mode = strcmp(reader->thread, "[idle]") == 0 && sample->task.tid == 0 ? VP_MODE_IDLE
                                                                                  : sample->frames[0].mode;
    vp_emit_sample(&reader->job->sink, sample);
    reader->samples++;
    return true;
}

static void copy_name(char *to, size_t room, const char *from)
{
    size_t length = strnlen(from, room - 1);
    memcpy(to, from, length);
    to[length] = 0;
}

static void begin_sample(struct reader *reader, const struct vp_script_heading *heading)
{
    if (vp_script_frames_bytes(&reader->known) > MAX_FRAME_BYTES)
        vp_script_frames_forget(&reader->known);
    copy_name(reader->thread, sizeof reader->thread, *heading->name ? heading->name : "[unknown]");
    copy_name(reader->event, sizeof reader->event, heading->event);
    reader->sample = (struct vp_sample){heading->time, heading->period, .cpu = heading->cpu,
                                        .task = {heading->pid, heading->tid, NULL, reader->thread, ""}};
    reader->is_open = true;
    /* Without frames, nothing else tells it from a warning, except that a thread's name is short. */
    reader->has_marks = heading->has_time || (heading->has_id && *heading->event) ||
                        (reader->has_had_call_graph && strlen(heading->name) <= LONGEST_COMM &&
                         strcmp(heading->event, "Warning") != 0);
    reader->has_call_graph = false;
    reader->heading_line = reader->line.number;
    reader->frames.count = 0;
    if (heading->frame)
        vp_vec_push(&reader->frames, vp_script_frame(&reader->known, heading->frame));
}

static void take_frame(struct reader *reader, const char *text)
{
    if (!reader->is_open)
        begin_sample(reader, &(struct vp_script_heading){"", "", VP_NO_TASK, VP_NO_TASK, .cpu = VP_NO_CPU});
    /* Before a call graph, the heading's address is that of data. */
    reader->frames.count = reader->has_call_graph ? reader->frames.count : 0;
    reader->has_call_graph = reader->has_had_call_graph = true;
    if (reader->frames.count <= VP_MAX_STACK_DEPTH &&
        vp_script_frames_bytes(&reader->known) < (size_t)2 * MAX_FRAME_BYTES)
        vp_vec_push(&reader->frames, vp_script_frame(&reader->known, text));
}

static void take_record(struct reader *reader, const struct vp_script_heading *heading)
{
    uint64_t count =
        vp_starts_with(heading->record, "LOST") ? vp_number_after(heading->record, " lost ", 10) : 0;
    if (count > 0)
        vp_emit_lost(&reader->job->sink, (struct vp_lost){heading->time, count, host_number(reader),
                                                          heading->cpu, VP_LOSS_RING_FULL});
}

/* The header may be longer than any look ahead, so this waits for the first line after it. */
static void learn_layout(struct reader *reader)
{
    struct vp_feed *feed = reader->job->feed;
    size_t held = vp_feed_fill(feed, VP_IMPORT_LOOK_AHEAD);
    const uint8_t *next = vp_feed_bytes(feed);
    reader->has_layout =
        held == 0 || (next[0] != '#' && next[0] != (uint8_t)VP_BYTE_ORDER_MARK[0]) ||
        (held > strlen(VP_BYTE_ORDER_MARK) && next[0] != '#' && next[strlen(VP_BYTE_ORDER_MARK)] != '#');
    if (reader->has_layout)
        reader->position.layout = vp_script_layout_of(next, VP_MIN(held, (size_t)VP_IMPORT_LOOK_AHEAD));
}

/* An editor may drop the last line's ending, so only a missing file shows that it was cut. */
static bool is_cut(const struct reader *reader, const char *line)
{
    return !reader->line.ended &&
           (reader->job->feed->cut || (reader->position.layout.has_files && *line && !strrchr(line, ')')) ||
            (reader->position.layout.has_files && strrchr(line, '(') > strrchr(line, ')')));
}

static bool take_line(struct reader *reader, struct vp_err *err)
{
    char *line = vp_without_mark(vp_buffer_text(&reader->line.text)), *text;
    if (reader->line.text.count > VP_MAX_LINE || memchr(reader->line.text.at, 0, reader->line.text.count))
        return vp_fail(err, VP_E_CORRUPT, NULL, "line %" PRIu64 " is over 16 MiB long, or is not text",
                       reader->line.number);
    bool was_cut = is_cut(reader, line);
    struct vp_script_heading heading;
    enum vp_script_line kind = vp_script_kind_of(line, &reader->position, &text, &heading);
    if (was_cut && (kind == VP_LINE_FRAME || kind == VP_LINE_HEADING)) {
        reader->is_open &= kind != VP_LINE_FRAME;
        reader->job->origin.incomplete = true;
        return true;
    }
    vp_script_advance(&reader->position, kind, &heading);
    if ((kind == VP_LINE_BLANK || kind == VP_LINE_HEADING) && !end_sample(reader, err))
        return false;
    if (kind == VP_LINE_FRAME)
        take_frame(reader, text);
    else if (kind == VP_LINE_HEADING && heading.record)
        take_record(reader, &heading);
    else if (kind == VP_LINE_HEADING)
        begin_sample(reader, &heading);
    else if (kind == VP_LINE_COMMENT)
        take_comment(reader, line);
    else if (kind == VP_LINE_STRAY)
        count_stray(reader, reader->line.number);
    return true;
}

static bool finish(struct reader *reader, struct vp_err *err)
{
    const struct vp_sink *sink = &reader->job->sink;
    if (reader->samples > 0 && !reader->has_symbols)
        return vp_fail(err, VP_E_UNSUPPORTED, "run perf script with -F +ip,+sym,+dso, where the binaries are",
                       "the text of perf script, with no symbols in it");
    if (reader->summary.machines.keys.count == 0)
        host_number(reader);
    if ((reader->job->origin.incomplete |= reader->job->feed->cut))
        vp_emit_note(sink, 0, "the text is cut short; the whole samples are shown", "");
    if (reader->strays > 0)
        vp_emit_notef(sink, 0, "",
                      "%" PRIu64
                      " lines are no part of a sample, and are skipped; the first is line %" PRIu64,
                      reader->strays, reader->first_stray);
    return true;
}

static bool read_script(struct vp_import_job *job, struct vp_err *err)
{
    struct reader reader = {.job = job, .summary = {.sink = &job->sink, .method = METHOD}};
    reader.known = (struct vp_script_frames){&reader.summary, .layout = &reader.position.layout};
    bool ok = true;
    while (ok) {
        if (!reader.has_layout)
            learn_layout(&reader);
        if (!vp_feed_line(job->feed, &reader.line))
            break;
        ok = take_line(&reader, err);
    }
    ok = ok && end_sample(&reader, err) && finish(&reader, err);
    vp_script_frames_forget(&reader.known);
    vp_summary_free(&reader.summary);
    vp_intern_free(&reader.events);
    vp_intern_free(&reader.names);
    vp_map_free(&reader.processes);
    vp_buffer_free(&reader.line.text);
    vp_vec_free(&reader.frames);
    vp_vec_free(&reader.stack);
    return ok;
}

const struct vp_importer vp_script_importer = {vp_script_recognises, read_script};
