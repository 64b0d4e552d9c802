#include "store/records.h"

#include "base/clock.h"
#include "store/format.h"

/* Each of these readers marks the cursor bad when a field is out of range. */

static inline uint64_t number(struct vp_cursor *c)
{
    const uint8_t *at = c->base + c->offset;
    if (c->offset < c->length && at[0] < 0x80)
        return c->base[c->offset++];
    /* Nearly all others have two or three bytes, and which cannot be predicted. */
    if (c->length - c->offset < 3 || (at[1] & at[2] & 0x80))
        return vp_cursor_uleb(c);
    unsigned third = at[1] >> 7;
    c->offset += 2 + third;
    return (at[0] & 0x7fu) | (at[1] & 0x7fu) << 7 | (at[2] & -third) << 14;
}

static inline uint32_t at_most(struct vp_cursor *c, uint32_t most)
{
    uint64_t value = number(c);
    c->bad |= value > most;
    return c->bad ? 0 : (uint32_t)value;
}

static inline uint32_t below(struct vp_cursor *c, uint32_t limit)
{
    c->bad |= limit == 0;
    return at_most(c, limit - 1);
}

static inline uint8_t small(struct vp_cursor *c)
{
    return (uint8_t)at_most(c, UINT8_MAX);
}

static inline uint32_t optional(struct vp_cursor *c)
{
    return at_most(c, UINT32_MAX) - 1;
}

/* One of `count` definitions; 0 stands for the newest. */
static inline uint32_t reference(struct vp_cursor *c, size_t count)
{
    c->bad |= count == 0;
    uint32_t value = at_most(c, (uint32_t)count);
    return value ? value : (uint32_t)count;
}

static const char *string(struct vp_cursor *c)
{
    size_t start = c->offset;
    const char *text = vp_cursor_string(c);
    c->bad |= c->offset - start > VP_MAX_STRING + 1;
    return text;
}

static const char *segment_string(struct vp_record_reader *reader, struct vp_cursor *c)
{
    const char *text = string(c);
    reader->text += strlen(text);
    c->bad |= reader->text > VP_MAX_SEGMENT_TEXT;
    return text;
}

static void count_definition(struct vp_cursor *c, uint32_t *count)
{
    c->bad |= ++*count > VP_MAX_DEFINITIONS;
}

static void read_machine(struct vp_record_reader *reader, struct vp_cursor *c, struct vp_record *out)
{
    struct vp_machine *machine = &out->machine.facts;
    out->machine.number = below(c, VP_MIN(reader->machines + 1, (uint32_t)VP_MAX_MACHINES));
    machine->name = string(c);
    machine->kind = string(c);
    machine->release = string(c);
    machine->method = string(c);
    machine->cpus = at_most(c, UINT32_MAX);
    machine->frequency = at_most(c, UINT32_MAX);
    reader->machines += !c->bad && out->machine.number == reader->machines;
}

static void read_counter(struct vp_record_reader *reader, struct vp_cursor *c, struct vp_record *out)
{
    struct vp_counter *counter = &out->counter.facts;
    out->counter.number = below(c, VP_MIN(reader->counters + 1, (uint32_t)VP_MAX_COUNTERS));
    counter->name = string(c);
    counter->requested = string(c);
    counter->fallback_reason = string(c);
    counter->frequency = number(c);
    counter->period = number(c);
    struct vp_cursor added = *c; /* older files lack these */
    counter->missed = at_most(&added, VP_MILLION);
    counter->per_second = number(&added);
    counter->since = number(&added);
    reader->counters += !c->bad && out->counter.number == reader->counters;
}

static void read_image(struct vp_record_reader *reader, struct vp_cursor *c, struct vp_image *image)
{
    *image = (struct vp_image){.serial = number(c)};
    image->kind = small(c);
    image->path = segment_string(reader, c);
    image->build_id.length = (uint8_t)at_most(c, VP_MAX_BUILD_ID);
    const uint8_t *id = vp_cursor_take(c, image->build_id.length);
    if (id)
        memcpy(image->build_id.bytes, id, image->build_id.length);
    count_definition(c, &reader->images);
}

static void read_function(struct vp_record_reader *reader, struct vp_cursor *c, struct vp_record *out)
{
    struct vp_frame *start = &out->function.start;
    out->function.image = at_most(c, reader->images);
    *start = (struct vp_frame){.machine = below(c, reader->machines)};
    start->mode = small(c);
    start->flags = small(c);
    start->unnamed = small(c);
    start->address = number(c);
    (void)number(c); /* the revision only sets definitions apart */
    const char *symbol = segment_string(reader, c);
    start->symbol = start->unnamed == VP_NAMED ? symbol : NULL;
    count_definition(c, &reader->functions);
}

static void read_stacks(struct vp_record_reader *reader, struct vp_cursor *c, struct vp_record *out)
{
    uint32_t parent = at_most(c, (uint32_t)reader->depths.count);
    uint32_t depth = parent ? reader->depths.at[parent - 1] : 0;
    uint32_t count = at_most(c, VP_MAX_STACK_DEPTH - depth);
    c->bad |= reader->depths.count + count > VP_MAX_DEFINITIONS;
    for (; count > 0; count--) {
        out->stack.parent = parent;
        out->stack.frame = reference(c, reader->frames);
        if (c->bad)
            return;
        vp_vec_push(&reader->depths, ++depth);
        parent = (uint32_t)reader->depths.count;
        reader->sink.record(reader->sink.context, out);
    }
}

static void read_task(struct vp_record_reader *reader, struct vp_cursor *c, struct vp_task *task)
{
    task->pid = optional(c);
    task->tid = optional(c);
    task->process = segment_string(reader, c);
    task->thread = segment_string(reader, c);
    task->cgroup = segment_string(reader, c);
    count_definition(c, &reader->tasks);
}

static void read_sample(struct vp_record_reader *reader, struct vp_cursor *c, struct vp_stored_sample *sample)
{
    sample->machine = below(c, reader->machines);
    sample->event = below(c, VP_MAX(reader->counters, 1u));
    sample->weight = number(c);
    sample->mode = small(c);
    sample->end = small(c);
    sample->task = reference(c, reader->tasks);
    sample->cpu = optional(c);
    reader->microseconds += (uint64_t)vp_cursor_sleb(c);
    sample->time = reader->microseconds * VP_MICROSECOND;
    sample->stack = reference(c, reader->depths.count);
    sample->repeats = reader->repeats;
    sample->inferred = reader->inferred;
    sample->data_address = reader->data_address;
    sample->wait = reader->wait;
    reader->repeats = reader->inferred = reader->data_address = 0;
    reader->wait = (struct vp_wait){0};
}

static void read_code(const struct vp_record_reader *reader, struct vp_cursor *c, struct vp_record *out)
{
    out->code.frame = reference(c, reader->frames);
    out->code.pid = optional(c);
    out->code.copy.abi = small(c);
    out->code.copy.length = at_most(c, VP_MAX_CODE);
    out->code.copy.bytes = vp_cursor_take(c, out->code.copy.length);
}

static void read_lost(const struct vp_record_reader *reader, struct vp_cursor *c, struct vp_lost *lost)
{
    lost->machine = below(c, reader->machines);
    lost->cpu = optional(c);
    lost->cause = small(c);
    lost->count = number(c);
    lost->time = number(c);
}

static void read_late_name(struct vp_cursor *c, struct vp_late_name *name)
{
    *name = (struct vp_late_name){.address = number(c), .file = ""};
    name->size = number(c);
    name->symbol = string(c);
    if (vp_cursor_left(c) == 0)
        return;
    name->symbol_offset = (uint32_t)number(c);
    name->line = (uint32_t)number(c);
    name->file = string(c);
}

static void read_cost(const struct vp_record_reader *reader, struct vp_cursor *c, struct vp_cost *cost)
{
    cost->machine = below(c, reader->machines);
    cost->cpu_time = number(c);
    cost->pause_time = number(c);
    cost->pauses = number(c);
    cost->skipped = vp_cursor_left(c) > 0 ? number(c) : 0;
}

static void read_exits(const struct vp_record_reader *reader, struct vp_cursor *c,
                       struct vp_stored_exits *exits)
{
    exits->machine = below(c, reader->machines);
    exits->time = number(c);
    exits->reason = string(c);
    exits->count = number(c);
    exits->duration = number(c);
    exits->task = at_most(c, reader->tasks);
    exits->frame = at_most(c, reader->frames);
    c->bad |= !exits->task != !exits->frame;
}

/* True if *out is to be handed on. */
static bool read_body(struct vp_record_reader *reader, struct vp_cursor *c, struct vp_record *out)
{
    switch (out->tag) {
    case VP_TAG_BEGIN:
        out->begin.monotonic = number(c);
        out->begin.realtime = number(c);
        out->begin.command = string(c);
        break;
    case VP_TAG_MACHINE:
        read_machine(reader, c, out);
        break;
    case VP_TAG_COUNTER:
        read_counter(reader, c, out);
        break;
    case VP_TAG_IMAGE:
        read_image(reader, c, &out->image);
        break;
    case VP_TAG_FUNCTION:
        read_function(reader, c, out);
        break;
    case VP_TAG_FRAME:
        out->frame.function = reference(c, reader->functions);
        out->frame.offset = at_most(c, UINT32_MAX);
        count_definition(c, &reader->frames);
        break;
    case VP_TAG_STACKS:
        read_stacks(reader, c, out);
        return false;
    case VP_TAG_TASK:
        read_task(reader, c, &out->task);
        break;
    case VP_TAG_SAMPLE:
        read_sample(reader, c, &out->sample);
        break;
    case VP_TAG_LOST:
        read_lost(reader, c, &out->lost);
        break;
    case VP_TAG_NOTE:
        out->note.machine = below(c, reader->machines);
        out->note.text = string(c);
        out->note.remedy = string(c);
        break;
    case VP_TAG_COST:
        read_cost(reader, c, &out->cost);
        break;
    case VP_TAG_EXITS:
        read_exits(reader, c, &out->exits);
        break;
    case VP_TAG_LATE_NAME:
        out->late_name.image = reference(c, reader->images);
        read_late_name(c, &out->late_name.facts);
        break;
    case VP_TAG_CLOCK:
        out->clock.token = number(c);
        out->clock.own_time = number(c);
        break;
    case VP_TAG_DATA:
        reader->data_address = number(c);
        return false;
    case VP_TAG_WAIT:
        reader->wait.kind = small(c);
        reader->wait.state = small(c);
        reader->wait.owner = at_most(c, UINT32_MAX);
        return false;
    case VP_TAG_REPEATS:
        reader->repeats = number(c);
        reader->inferred = vp_cursor_left(c) > 0 ? number(c) : 0;
        reader->inferred = VP_MIN(reader->inferred, reader->repeats);
        c->bad |= reader->repeats >= VP_MAX_SAMPLE_COUNT;
        return false;
    case VP_TAG_CODE:
        read_code(reader, c, out);
        break;
    case VP_TAG_PROGRESS:
    case VP_TAG_END:
        out->now = number(c);
        reader->ended = out->tag == VP_TAG_END && !c->bad;
        break;
    default:
        return false;
    }
    return !c->bad;
}

bool vp_records_read(struct vp_record_reader *reader, struct vp_cursor records)
{
    while (vp_cursor_left(&records) > 0 && !reader->ended) {
        struct vp_record record;
        record.tag = at_most(&records, UINT32_MAX);
        struct vp_cursor body = vp_cursor_slice(&records, number(&records));
        if (!body.bad && read_body(reader, &body, &record))
            reader->sink.record(reader->sink.context, &record);
        if (body.bad)
            return false;
    }
    return true;
}

void vp_records_start_segment(struct vp_record_reader *reader)
{
    reader->images = reader->functions = reader->frames = reader->tasks = 0;
    reader->depths.count = reader->text = 0;
    reader->microseconds = reader->repeats = reader->inferred = reader->data_address = 0;
    reader->wait = (struct vp_wait){0};
    reader->sink.segment(reader->sink.context);
}

void vp_records_free(struct vp_record_reader *reader)
{
    vp_vec_free(&reader->depths);
}
