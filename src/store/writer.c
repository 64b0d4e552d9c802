#include "store/writer.h"

#include <errno.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/intern.h"
#include "base/map.h"
#include "store/chunk.h"

/* A segment ends at the first of these. They leave room for one more sample under the format's limits. */
enum { SEGMENT_DEFINITIONS = 1 << 18, SEGMENT_TEXT = 8 << 20, SEGMENT_SAMPLES = 500000 };
enum { CHUNK_TARGET = 256 << 10, FRAME_CACHE_BITS = 13 };

/* All that tells frames apart, but for their symbols. */
struct frame_key {
    uint64_t serial, address;
    uint32_t symbol_offset, machine;
    uint32_t late_names; /* of the image so far: a late name does not reach frames met after it */
    uint32_t attributes;
};

struct cached_frame {
    struct frame_key key;
    const char *symbol;
    uint32_t number;
};

struct step {
    uint32_t frame, stack;
};

/* What this segment has defined. Numbers count from 1. */
struct segment {
    struct vp_map images, frames, stacks;
    struct vp_intern functions, tasks;
    VP_VEC(uint32_t) late_names; /* by image */
    VP_VEC(struct step) path;    /* the last sample's stack, root first */
    size_t text, samples;
    uint64_t microseconds; /* of the last sample */
    uint32_t sequence;
    struct cached_frame cache[1 << FRAME_CACHE_BITS];
};

typedef VP_VEC(struct vp_buffer) record_bodies;

struct vp_writer {
    int fd, error;
    uint64_t bytes;
    ZSTD_CCtx *compressor;
    struct vp_buffer body, records, chunk;
    /* Repeated in every segment, so that each stands alone. */
    struct vp_buffer begin;
    record_bodies machines, counters;
    struct segment segment;
};

static void write_out(struct vp_writer *writer, const struct vp_buffer *bytes)
{
    if (writer->error)
        return;
    if (vp_write_all(writer->fd, bytes->at, bytes->count))
        writer->bytes += bytes->count;
    else
        writer->error = errno ? errno : EIO;
}

static void end_chunk(struct vp_writer *writer)
{
    if (writer->records.count == 0)
        return;
    vp_chunk_pack(&writer->chunk, &writer->records, writer->segment.sequence++, writer->compressor);
    write_out(writer, &writer->chunk);
    writer->records.count = 0;
}

static void put_record(struct vp_writer *writer, enum vp_tag tag, const struct vp_buffer *body)
{
    if (writer->records.count >= CHUNK_TARGET)
        end_chunk(writer);
    vp_buffer_uleb(&writer->records, tag);
    vp_buffer_uleb(&writer->records, body->count);
    vp_buffer_put(&writer->records, body->at, body->count);
}

static void put_number(struct vp_writer *writer, uint64_t value)
{
    vp_buffer_uleb(&writer->body, value);
}

/* "None" is all ones in memory and 0 in the file. */
static void put_optional(struct vp_writer *writer, uint32_t value)
{
    put_number(writer, (uint32_t)(value + 1));
}

static size_t put_string(struct vp_writer *writer, const char *text)
{
    size_t length = strnlen(text, VP_MAX_STRING);
    vp_buffer_put(&writer->body, text, length);
    vp_buffer_le(&writer->body, 0, 1);
    return length;
}

static void end_record(struct vp_writer *writer, enum vp_tag tag)
{
    put_record(writer, tag, &writer->body);
    writer->body.count = 0;
}

static void end_repeated_record(struct vp_writer *writer, enum vp_tag tag, struct vp_buffer *kept)
{
    kept->count = 0;
    vp_buffer_put(kept, writer->body.at, writer->body.count);
    end_record(writer, tag);
}

/* Ends a definition unless the segment has it already, and gives its index in the table. */
static uint32_t end_definition(struct vp_writer *writer, enum vp_tag tag, struct vp_intern *table,
                               size_t text)
{
    bool added;
    uint32_t index = vp_intern(table, writer->body.at, writer->body.count, &added);
    if (added) {
        put_record(writer, tag, &writer->body);
        writer->segment.text += text;
    }
    writer->body.count = 0;
    return index;
}

static void clear_segment(struct segment *segment)
{
    vp_map_free(&segment->images);
    vp_map_free(&segment->frames);
    vp_map_free(&segment->stacks);
    vp_intern_free(&segment->functions);
    vp_intern_free(&segment->tasks);
    vp_vec_free(&segment->late_names);
    vp_vec_free(&segment->path);
    memset(segment, 0, sizeof *segment);
}

void vp_writer_restart_segment(struct vp_writer *writer)
{
    end_chunk(writer);
    clear_segment(&writer->segment);
    if (writer->begin.count > 0)
        put_record(writer, VP_TAG_BEGIN, &writer->begin);
    VP_EACH (body, &writer->machines)
        if (body->count > 0)
            put_record(writer, VP_TAG_MACHINE, body);
    VP_EACH (body, &writer->counters)
        if (body->count > 0)
            put_record(writer, VP_TAG_COUNTER, body);
}

static void restart_segment_if_full(struct vp_writer *writer)
{
    struct segment *segment = &writer->segment;
    size_t definitions = segment->images.count + segment->functions.keys.count + segment->frames.count +
                         segment->stacks.count + segment->tasks.keys.count;
    if (definitions < SEGMENT_DEFINITIONS && segment->text < SEGMENT_TEXT &&
        segment->samples < SEGMENT_SAMPLES)
        return;
    vp_writer_restart_segment(writer);
}

static uint32_t image_number(struct vp_writer *writer, const struct vp_image *image)
{
    if (!image)
        return 0;
    struct segment *segment = &writer->segment;
    uint32_t number = (uint32_t)vp_map_get(&segment->images, image->serial);
    if (number)
        return number;
    size_t id_length = VP_MIN(image->build_id.length, VP_MAX_BUILD_ID);
    put_number(writer, image->serial);
    put_number(writer, image->kind);
    segment->text += put_string(writer, image->path);
    put_number(writer, id_length);
    vp_buffer_put(&writer->body, image->build_id.bytes, id_length);
    end_record(writer, VP_TAG_IMAGE);
    vp_vec_push(&segment->late_names, 0);
    vp_map_put(&segment->images, image->serial, segment->late_names.count);
    return (uint32_t)segment->late_names.count;
}

static void define_frame(struct vp_writer *writer, const struct vp_frame *frame, struct cached_frame *entry)
{
    struct segment *segment = &writer->segment;
    uint32_t image = image_number(writer, frame->image);
    uint64_t offset = vp_frame_has_start(frame) ? frame->symbol_offset : frame->address & UINT32_MAX;
    put_number(writer, image);
    put_number(writer, frame->machine);
    put_number(writer, frame->mode);
    put_number(writer, frame->flags);
    put_number(writer, frame->symbol ? VP_NAMED : frame->unnamed ? frame->unnamed : VP_UNNAMED_NO_SYMBOL);
    put_number(writer, frame->address - offset);
    put_number(writer, entry->key.late_names);
    size_t name_at = writer->body.count, length = put_string(writer, frame->symbol ? frame->symbol : "");
    uint32_t function = end_definition(writer, VP_TAG_FUNCTION, &segment->functions, length);
    entry->symbol = (const char *)vp_intern_at(&segment->functions, function) + name_at;

    uint64_t key = (uint64_t)function << 32 | offset;
    entry->number = (uint32_t)vp_map_get(&segment->frames, key);
    if (entry->number)
        return;
    put_number(writer, function + 1);
    put_number(writer, offset);
    end_record(writer, VP_TAG_FRAME);
    entry->number = (uint32_t)segment->frames.count + 1;
    vp_map_put(&segment->frames, key, entry->number);
}

/* 0 if the segment has no room for its names. */
static uint32_t frame_number(struct vp_writer *writer, const struct vp_frame *frame)
{
    struct segment *segment = &writer->segment;
    struct frame_key key = {
        .serial = frame->image ? frame->image->serial : UINT64_MAX,
        .address = frame->address,
        .symbol_offset = frame->symbol_offset,
        .machine = frame->machine,
        .attributes = (uint32_t)(frame->mode | frame->flags << 8 | frame->unnamed << 16),
    };
    uint64_t image = frame->symbol ? 0 : vp_map_get(&segment->images, key.serial);
    if (image)
        key.late_names = segment->late_names.at[image - 1];

    uint64_t hash = (key.address ^ key.serial << 40) * 0x9e3779b97f4a7c15u;
    struct cached_frame *entry = &segment->cache[hash >> (64 - FRAME_CACHE_BITS)];
    if (entry->number && memcmp(&entry->key, &key, sizeof key) == 0 &&
        (!frame->symbol || strcmp(entry->symbol, frame->symbol) == 0))
        return entry->number;
    if (segment->text > VP_MAX_SEGMENT_TEXT - 8 * VP_MAX_STRING)
        return 0;
    entry->key = key;
    define_frame(writer, frame, entry);
    return entry->number;
}

/* Defines the steps of the path from `first` on, none of which the segment has. */
static void define_stacks(struct vp_writer *writer, size_t first)
{
    struct segment *segment = &writer->segment;
    uint32_t parent = first ? segment->path.at[first - 1].stack : 0;
    put_number(writer, parent);
    put_number(writer, segment->path.count - first);
    for (struct step *step = segment->path.at + first; step < segment->path.at + segment->path.count;
         step++) {
        put_number(writer, step->frame == segment->frames.count ? 0 : step->frame);
        step->stack = (uint32_t)segment->stacks.count + 1;
        vp_map_put(&segment->stacks, (uint64_t)parent << 32 | step->frame, step->stack);
        parent = step->stack;
    }
    end_record(writer, VP_TAG_STACKS);
}

/* 0 if it cannot be stored. */
static uint32_t stack_number(struct vp_writer *writer, const struct vp_frame *frames, size_t depth)
{
    struct segment *segment = &writer->segment;
    size_t known = 0, shared = segment->path.count;
    vp_vec_reserve(&segment->path, depth);
    segment->path.count = 0;
    struct step *path = segment->path.at;
    for (size_t i = 0; i < depth; i++) {
        uint32_t frame = frame_number(writer, &frames[depth - 1 - i]);
        if (!frame)
            return 0;
        if (i >= shared || path[i].frame != frame) {
            shared = 0;
            uint64_t key = (uint64_t)(i ? path[i - 1].stack : 0) << 32 | frame;
            path[i] = (struct step){frame, known == i ? (uint32_t)vp_map_get(&segment->stacks, key) : 0};
        }
        known += path[i].stack != 0;
    }
    segment->path.count = depth;
    if (known < depth)
        define_stacks(writer, known);
    return depth ? path[depth - 1].stack : 0;
}

static uint32_t task_number(struct vp_writer *writer, const struct vp_task *task)
{
    put_optional(writer, task->pid);
    put_optional(writer, task->tid);
    size_t text = put_string(writer, task->process);
    text += put_string(writer, task->thread);
    text += put_string(writer, task->cgroup);
    return end_definition(writer, VP_TAG_TASK, &writer->segment.tasks, text) + 1;
}

static void put_code(struct vp_writer *writer, const struct vp_frame *frame, uint32_t pid,
                     const struct vp_code_copy *code)
{
    uint32_t number = code->length > 0 && code->length <= VP_MAX_CODE ? frame_number(writer, frame) : 0;
    if (!number)
        return;
    put_number(writer, number);
    put_optional(writer, pid);
    put_number(writer, code->abi);
    put_number(writer, code->length);
    vp_buffer_put(&writer->body, code->bytes, code->length);
    end_record(writer, VP_TAG_CODE);
}

void vp_writer_code(struct vp_writer *writer, const struct vp_frame *frame, uint32_t pid,
                    const struct vp_code_copy *code)
{
    restart_segment_if_full(writer);
    put_code(writer, frame, pid, code);
}

void vp_writer_sample(struct vp_writer *writer, const struct vp_sample *sample)
{
    if (writer->error)
        return;
    restart_segment_if_full(writer);
    struct segment *segment = &writer->segment;
    size_t depth = VP_MIN(sample->depth, (size_t)VP_MAX_STACK_DEPTH);
    uint32_t stack = stack_number(writer, sample->frames, depth);
    if (!stack) {
        struct vp_lost lost = {sample->time, 1, sample->machine, sample->cpu, VP_LOSS_BAD_RECORD};
        vp_writer_lost(writer, &lost);
        return;
    }
    uint32_t task = task_number(writer, &sample->task);
    put_code(writer, sample->frames, sample->task.pid, &sample->code);
    if (sample->wait.kind != VP_WAIT_NONE) {
        put_number(writer, sample->wait.kind);
        put_number(writer, sample->wait.state);
        put_number(writer, sample->wait.owner);
        end_record(writer, VP_TAG_WAIT);
    }
    if (sample->data_address) {
        put_number(writer, sample->data_address);
        end_record(writer, VP_TAG_DATA);
    }
    if (sample->repeats) {
        put_number(writer, sample->repeats);
        put_number(writer, sample->inferred);
        end_record(writer, VP_TAG_REPEATS);
    }
    uint64_t microseconds = sample->time / VP_MICROSECOND;
    put_number(writer, sample->machine);
    put_number(writer, sample->event);
    put_number(writer, sample->weight);
    put_number(writer, sample->mode);
    put_number(writer, depth < sample->depth ? VP_END_TOO_DEEP : sample->end);
    put_number(writer, task);
    put_optional(writer, sample->cpu);
    vp_buffer_sleb(&writer->body, (int64_t)(microseconds - segment->microseconds));
    put_number(writer, stack == segment->stacks.count ? 0 : stack);
    end_record(writer, VP_TAG_SAMPLE);
    segment->microseconds = microseconds;
    segment->samples++;
}

void vp_writer_late_name(struct vp_writer *writer, const struct vp_late_name *name)
{
    restart_segment_if_full(writer);
    uint32_t number = image_number(writer, name->image);
    if (!number)
        return;
    writer->segment.late_names.at[number - 1]++;
    put_number(writer, number);
    put_number(writer, name->address);
    put_number(writer, name->size);
    put_string(writer, name->symbol);
    put_number(writer, name->symbol_offset);
    put_number(writer, name->line);
    put_string(writer, name->line ? name->file : "");
    end_record(writer, VP_TAG_LATE_NAME);
}

void vp_writer_begin(struct vp_writer *writer, uint64_t monotonic, uint64_t realtime, const char *command)
{
    put_number(writer, monotonic);
    put_number(writer, realtime);
    put_string(writer, command);
    end_repeated_record(writer, VP_TAG_BEGIN, &writer->begin);
}

static struct vp_buffer *body_for(record_bodies *bodies, uint32_t number)
{
    while (bodies->count <= number)
        vp_vec_push(bodies, (struct vp_buffer){0});
    return &bodies->at[number];
}

void vp_writer_machine(struct vp_writer *writer, uint32_t number, const struct vp_machine *machine)
{
    put_number(writer, number);
    put_string(writer, machine->name);
    put_string(writer, machine->kind);
    put_string(writer, machine->release);
    put_string(writer, machine->method);
    put_number(writer, machine->cpus);
    put_number(writer, machine->frequency);
    end_repeated_record(writer, VP_TAG_MACHINE, body_for(&writer->machines, number));
}

void vp_writer_counter(struct vp_writer *writer, uint32_t number, const struct vp_counter *counter)
{
    put_number(writer, number);
    put_string(writer, counter->name);
    put_string(writer, counter->requested);
    put_string(writer, counter->fallback_reason);
    put_number(writer, counter->frequency);
    put_number(writer, counter->period);
    put_number(writer, counter->missed);
    put_number(writer, counter->per_second);
    put_number(writer, counter->since);
    end_repeated_record(writer, VP_TAG_COUNTER, body_for(&writer->counters, number));
}

void vp_writer_lost(struct vp_writer *writer, const struct vp_lost *lost)
{
    put_number(writer, lost->machine);
    put_optional(writer, lost->cpu);
    put_number(writer, lost->cause);
    put_number(writer, lost->count);
    put_number(writer, lost->time);
    end_record(writer, VP_TAG_LOST);
}

void vp_writer_note(struct vp_writer *writer, const struct vp_note *note)
{
    put_number(writer, note->machine);
    put_string(writer, note->text);
    put_string(writer, note->remedy);
    end_record(writer, VP_TAG_NOTE);
}

void vp_writer_cost(struct vp_writer *writer, const struct vp_cost *cost)
{
    put_number(writer, cost->machine);
    put_number(writer, cost->cpu_time);
    put_number(writer, cost->pause_time);
    put_number(writer, cost->pauses);
    put_number(writer, cost->skipped);
    end_record(writer, VP_TAG_COST);
}

void vp_writer_exits(struct vp_writer *writer, const struct vp_exits *exits)
{
    restart_segment_if_full(writer);
    uint32_t frame = exits->site ? frame_number(writer, exits->site) : 0;
    uint32_t task = frame ? task_number(writer, exits->task) : 0;
    if (exits->site && !frame)
        return;
    put_number(writer, exits->machine);
    put_number(writer, exits->time);
    put_string(writer, exits->reason);
    put_number(writer, exits->count);
    put_number(writer, exits->duration);
    put_number(writer, task);
    put_number(writer, frame);
    end_record(writer, VP_TAG_EXITS);
}

/* An agent's answer to the host's ping: the host's number, and its own clock on receiving it. */
static void put_clock(struct vp_writer *writer, uint64_t token, uint64_t own_time)
{
    put_number(writer, token);
    put_number(writer, own_time);
    end_record(writer, VP_TAG_CLOCK);
}

void vp_writer_event(struct vp_writer *writer, const struct vp_event *event)
{
    if (event->kind == VP_EVENT_SAMPLE)
        vp_writer_sample(writer, event->sample);
    else if (event->kind == VP_EVENT_MACHINE)
        vp_writer_machine(writer, event->machine, &event->description);
    else if (event->kind == VP_EVENT_COUNTER)
        vp_writer_counter(writer, event->counter.number, &event->counter.description);
    else if (event->kind == VP_EVENT_LOST)
        vp_writer_lost(writer, &event->lost);
    else if (event->kind == VP_EVENT_NOTE)
        vp_writer_note(writer, &event->note);
    else if (event->kind == VP_EVENT_COST)
        vp_writer_cost(writer, &event->cost);
    else if (event->kind == VP_EVENT_EXITS)
        vp_writer_exits(writer, &event->exits);
    else if (event->kind == VP_EVENT_LATE_NAME)
        vp_writer_late_name(writer, &event->late_name);
    else if (event->kind == VP_EVENT_CLOCK)
        put_clock(writer, event->token, event->time);
}

static bool flush_with(struct vp_writer *writer, enum vp_tag tag, uint64_t now, struct vp_err *err)
{
    put_number(writer, now);
    end_record(writer, tag);
    end_chunk(writer);
    if (!writer->error)
        return true;
    errno = writer->error;
    bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return vp_fail_errno(err, full ? "free some space, or write elsewhere with -o" : NULL,
                         "cannot write the profile");
}

bool vp_writer_flush(struct vp_writer *writer, uint64_t now, struct vp_err *err)
{
    return flush_with(writer, VP_TAG_PROGRESS, now, err);
}

bool vp_writer_finish(struct vp_writer *writer, uint64_t now, struct vp_err *err)
{
    return flush_with(writer, VP_TAG_END, now, err);
}

uint64_t vp_writer_bytes(const struct vp_writer *writer)
{
    return writer->bytes;
}

struct vp_writer *vp_writer_new(int fd, bool compress)
{
    struct vp_writer *writer = vp_new(struct vp_writer);
    writer->fd = fd;
    writer->compressor = compress ? ZSTD_createCCtx() : NULL;
    vp_buffer_put(&writer->chunk, VP_FILE_MAGIC, strlen(VP_FILE_MAGIC));
    vp_buffer_le(&writer->chunk, VP_FORMAT_VERSION, 4);
    write_out(writer, &writer->chunk);
    return writer;
}

static void free_bodies(record_bodies *bodies)
{
    VP_EACH (body, bodies)
        vp_buffer_free(body);
    vp_vec_free(bodies);
}

void vp_writer_free(struct vp_writer *writer)
{
    if (!writer)
        return;
    clear_segment(&writer->segment);
    free_bodies(&writer->machines);
    free_bodies(&writer->counters);
    vp_buffer_free(&writer->begin);
    vp_buffer_free(&writer->body);
    vp_buffer_free(&writer->records);
    vp_buffer_free(&writer->chunk);
    ZSTD_freeCCtx(writer->compressor);
    free(writer);
}
