/* pprof's profile.proto. A message may refer to those after it, so the file is held whole and indexed first.
 */
#include <ctype.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/cursor.h"
#include "base/expansion.h"
#include "base/map.h"
#include "guest/systems.h"
#include "source/importer.h"
#include "source/summary.h"
#include "stream/pprof.h"

enum {
    MAX_FILE = 256 << 20,
    MAX_MESSAGES = 1 << 23,
    MAX_TYPES = 64,
    MAX_FRAMES = 1 << 23,
    MAX_DEPTH = 1 << 17
};
/* A few bytes can refer to a location of many lines, or to a long name, again and again. A step is a frame of
 * a sample, or NAME_STEP bytes of a name. */
enum { ANY_RATIO_STEPS = 1 << 23, MAX_STEPS_A_BYTE = 32, NAME_STEP = 256 };
enum { ANY_RATIO_TEXT = 64 << 20, MAX_TEXT_A_BYTE = 64 };

typedef VP_VEC(struct vp_cursor) messages;
typedef VP_VEC(uint64_t) numbers;

/* A sample type that becomes a counter. */
struct series {
    size_t count_column, weight_column; /* the same, where there is no weight */
    uint64_t each;                      /* how much of a count one sample that was really taken gave */
};

struct reader {
    struct vp_summary summary;
    messages parts[VP_PPROF_FIELDS];
    uint64_t scalars[VP_PPROF_FIELDS];
    VP_VEC(const char *) strings;
    struct vp_arena texts;
    struct vp_map mappings, functions; /* from an id to an index plus one */
    struct vp_map locations;           /* from an id to the count, then the first index, of its `frames` */
    VP_VEC(struct vp_frame) frames, stack;
    VP_VEC(struct series) series;
    numbers ids, values;
    uint64_t total, size, steps, text;
    const char *program, *fault;
};

static bool is_profile_field(const struct vp_proto_field *field)
{
    bool message = field->number <= VP_PPROF_STRING || field->number == VP_PPROF_PERIOD_TYPE;
    return field->number > 0 && field->number < VP_PPROF_FIELDS &&
           (field->wire == (message ? VP_WIRE_BYTES : VP_WIRE_NUMBER) || field->number == VP_PPROF_COMMENT);
}

/* It has no magic number, and its fields come in any order. The first must all fit the schema, or be newer
 * than it, and it must not be text: one of its strings is empty, and its numbers are small. */
static bool recognises(const uint8_t *start, size_t count)
{
    enum { ENOUGH = 8, NEWER_FIELDS = 32 };
    struct vp_cursor c = vp_cursor_on(start, count);
    size_t fitting = 0;
    for (struct vp_proto_field field; fitting < ENOUGH && vp_proto_next(&c, &field);
         fitting += is_profile_field(&field))
        if (!is_profile_field(&field) && (field.number < VP_PPROF_FIELDS || field.number >= NEWER_FIELDS))
            return false;
    bool is_binary = false;
    for (size_t i = 0; i < count; i++)
        is_binary |= start[i] < '\t';
    /* The look ahead may end within a long field, such as a comment or a deep sample. */
    bool is_cut = c.bad && count >= VP_IMPORT_LOOK_AHEAD &&
                  vp_cursor_at(vp_cursor_on(start, count), 0, 1) % 8 == VP_WIRE_BYTES;
    return is_binary && (fitting >= 2 || (is_cut && fitting == 1));
}

/* The last value of a numeric field; 0 if it is absent. */
static uint64_t number_in(struct reader *reader, struct vp_cursor message, unsigned number)
{
    uint64_t value = 0;
    for (struct vp_proto_field field; vp_proto_next(&message, &field);)
        value = field.number == number ? field.value : value;
    if (message.bad)
        reader->fault = "a message is malformed";
    return value;
}

static const char *string_in(struct reader *reader, struct vp_cursor message, unsigned number)
{
    uint64_t index = number_in(reader, message, number);
    if (index < reader->strings.count)
        return reader->strings.at[index];
    reader->fault = "a string is missing";
    return "";
}

static void spend(struct reader *reader, uint64_t steps, uint64_t text)
{
    if (vp_is_bomb(reader->size, reader->steps += steps, ANY_RATIO_STEPS, MAX_STEPS_A_BYTE) ||
        vp_is_bomb(reader->size, reader->text += text, ANY_RATIO_TEXT, MAX_TEXT_A_BYTE))
        reader->fault = "its references expand further than those of a real profile";
}

static size_t length_of(const char *name)
{
    return name ? strlen(name) : 0;
}

static bool index_fields(struct reader *reader, struct vp_cursor file)
{
    size_t count = 0;
    for (struct vp_proto_field field; count++ < MAX_MESSAGES && vp_proto_next(&file, &field);) {
        if (!is_profile_field(&field))
            continue;
        if (field.number == VP_PPROF_STRING)
            vp_vec_push(&reader->strings,
                        vp_arena_copy(&reader->texts, field.bytes.base, field.bytes.length));
        else if (field.wire == VP_WIRE_BYTES)
            vp_vec_push(&reader->parts[field.number], field.bytes);
        else
            reader->scalars[field.number] = field.value;
    }
    if (count > MAX_MESSAGES)
        reader->fault = "it has over 8 million parts";
    else if (file.bad)
        reader->fault = "it is cut short or malformed";
    return !reader->fault;
}

static void index_ids(struct reader *reader, const messages *list, struct vp_map *ids)
{
    for (size_t i = 0; i < list->count; i++)
        vp_map_put(ids, number_in(reader, list->at[i], VP_PPROF_ID), i + 1);
}

/* The writers' messages are short; a long one that is referred to often would make the work quadratic. */
static struct vp_cursor message_by_id(struct reader *reader, unsigned part, const struct vp_map *ids,
                                      uint64_t id)
{
    uint64_t index = vp_map_get(ids, id);
    if (index && reader->parts[part].at[index - 1].length <= 1024)
        return reader->parts[part].at[index - 1];
    reader->fault = "a mapping or function is missing or malformed";
    return vp_cursor_on(NULL, 0);
}

static struct vp_build_id parse_build_id(const char *hex)
{
    struct vp_build_id id = {0};
    for (; isxdigit((uint8_t)hex[0]) && isxdigit((uint8_t)hex[1]) && id.length < VP_MAX_BUILD_ID; hex += 2)
        id.bytes[id.length++] = (uint8_t)strtoul((char[]){hex[0], hex[1], 0}, NULL, 16);
    return *hex ? (struct vp_build_id){0} : id;
}

static struct vp_frame place_of(struct reader *reader, struct vp_cursor location)
{
    struct vp_frame frame = {.address = number_in(reader, location, VP_PPROF_LOCATION_ADDRESS)};
    uint64_t id = number_in(reader, location, VP_PPROF_LOCATION_MAPPING);
    frame.mode = frame.address >> 63 ? VP_MODE_KERNEL : VP_MODE_USER;
    if (!id)
        return frame;
    struct vp_cursor mapping = message_by_id(reader, VP_PPROF_MAPPING, &reader->mappings, id);
    const char *path = string_in(reader, mapping, VP_PPROF_MAPPING_FILE);
    if (!*path || strnlen(path, 4096) == 4096)
        return frame;
    if (strncmp(path, "[kernel", strlen("[kernel")) == 0) {
        path = "[kernel]";
        frame.mode = VP_MODE_KERNEL;
    } else if (vp_is_hypervisor_image(path, false)) {
        frame.mode = VP_MODE_HYPERVISOR;
    }
    struct vp_build_id build_id = parse_build_id(string_in(reader, mapping, VP_PPROF_MAPPING_BUILD_ID));
    frame.image = vp_summary_image(&reader->summary, path, frame.mode, &build_id);
    if (frame.image->kind == VP_IMAGE_FILE && frame.address)
        frame.address += number_in(reader, mapping, VP_PPROF_MAPPING_OFFSET) -
                         number_in(reader, mapping, VP_PPROF_MAPPING_START);
    frame.flags = strcmp(path, "[jit]") == 0 ? VP_FRAME_JIT : 0;
    return frame;
}

/* One frame for each of its lines, as inlined functions have lines of their own. */
static void add_location(struct reader *reader, struct vp_cursor location)
{
    uint64_t id = number_in(reader, location, VP_PPROF_ID), first = reader->frames.count;
    struct vp_frame frame = place_of(reader, location);
    for (struct vp_proto_field field;
         !reader->fault && reader->frames.count < MAX_FRAMES && vp_proto_next(&location, &field);) {
        uint64_t function_id = field.number == VP_PPROF_LOCATION_LINE
                                   ? number_in(reader, field.bytes, VP_PPROF_LINE_FUNCTION)
                                   : 0;
        if (!function_id)
            continue;
        struct vp_cursor function = message_by_id(reader, VP_PPROF_FUNCTION, &reader->functions, function_id);
        frame.symbol = string_in(reader, function, VP_PPROF_FUNCTION_NAME);
        if (!*frame.symbol)
            frame.symbol = string_in(reader, function, VP_PPROF_FUNCTION_SYSTEM_NAME);
        spend(reader, 0, strlen(frame.symbol));
        /* These are what virtprof calls an unnamed frame. */
        if (*frame.symbol && strcmp(frame.symbol, "[unknown]") != 0 &&
            strncmp(frame.symbol, "[unnamed in ", strlen("[unnamed in ")) != 0)
            vp_vec_push(&reader->frames, frame);
    }
    if (reader->frames.count == first) {
        frame.symbol = NULL;
        frame.unnamed = frame.image && frame.image->build_id.length > 0 && frame.image->kind == VP_IMAGE_FILE
                            ? VP_UNNAMED_FILE_UNREADABLE
                            : VP_UNNAMED_NOT_IMPORTED;
        vp_vec_push(&reader->frames, frame);
    }
    if (reader->frames.count >= MAX_FRAMES)
        reader->fault = "it has over 8 million frames";
    vp_map_put(&reader->locations, id, (reader->frames.count - first) << 32 | first);
}

static bool type_is(struct reader *reader, size_t column, const char *name, const char *unit)
{
    struct vp_cursor type = reader->parts[VP_PPROF_SAMPLE_TYPE].at[column];
    return strcmp(string_in(reader, type, VP_PPROF_TYPE_NAME), name) == 0 &&
           strcmp(string_in(reader, type, VP_PPROF_TYPE_UNIT), unit) == 0;
}

static void add_series(struct reader *reader, struct series series, uint64_t frequency)
{
    struct vp_cursor type = reader->parts[VP_PPROF_SAMPLE_TYPE].at[series.weight_column];
    const char *name = frequency ? "cpu-clock" : string_in(reader, type, VP_PPROF_TYPE_NAME);
    vp_summary_counter(&reader->summary, (uint32_t)reader->series.count, name, frequency);
    vp_vec_push(&reader->series, series);
}

/* Nanoseconds or bytes are shown as samples, but a sample was taken only once in each period. */
static struct series series_of_values(struct reader *reader, size_t column)
{
    struct vp_cursor type = reader->parts[VP_PPROF_SAMPLE_TYPE].at[column];
    bool counts = strcmp(string_in(reader, type, VP_PPROF_TYPE_UNIT), "count") == 0;
    return (struct series){column, column, counts ? 1 : VP_MAX(reader->scalars[VP_PPROF_PERIOD], 1u)};
}

/* A CPU profile counts samples and gives their weight. Of any other, each type is an event, and pprof's
 * default comes first. */
static void choose_series(struct reader *reader)
{
    const messages *types = &reader->parts[VP_PPROF_SAMPLE_TYPE];
    if (types->count == 0 || types->count > MAX_TYPES) {
        reader->fault = "it has no sample type, or too many";
        return;
    }
    uint64_t period = reader->scalars[VP_PPROF_PERIOD];
    if (types->count == 2 && type_is(reader, 0, "samples", "count")) {
        bool timed = period && type_is(reader, 1, "cpu", "nanoseconds");
        add_series(reader, (struct series){0, 1, 1}, timed ? (VP_SECOND + period / 2) / period : 0);
        return;
    }
    size_t first = types->count - 1;
    for (size_t i = 0; i < types->count; i++)
        if (number_in(reader, types->at[i], VP_PPROF_TYPE_NAME) == reader->scalars[VP_PPROF_DEFAULT_TYPE])
            first = i;
    add_series(reader, series_of_values(reader, first), 0);
    for (size_t i = 0; i < types->count; i++)
        if (i != first)
            add_series(reader, series_of_values(reader, i), 0);
}

/* A repeated number comes alone or packed. */
static void add_numbers(struct reader *reader, numbers *list, struct vp_proto_field *field)
{
    if (field->wire != VP_WIRE_BYTES)
        vp_vec_push(list, field->value);
    while (vp_cursor_left(&field->bytes) > 0 && list->count <= MAX_DEPTH)
        vp_vec_push(list, vp_cursor_uleb(&field->bytes));
    if (field->bytes.bad || list->count > MAX_DEPTH)
        reader->fault = "a sample is malformed";
}

static void apply_label(struct reader *reader, struct vp_cursor label, struct vp_sample *sample,
                        const char **guest)
{
    const char *key = string_in(reader, label, VP_PPROF_LABEL_KEY);
    const char *text = string_in(reader, label, VP_PPROF_LABEL_TEXT);
    uint64_t number = number_in(reader, label, VP_PPROF_LABEL_NUMBER);
    if (*text && strcmp(key, VP_PPROF_GUEST) == 0)
        *guest = text;
    else if (*text && strcmp(key, VP_PPROF_PROCESS) == 0)
        sample->task.process = text;
    else if (*text && strcmp(key, VP_PPROF_THREAD) == 0)
        sample->task.thread = text;
    else if (*text && strcmp(key, VP_PPROF_CGROUP) == 0)
        sample->task.cgroup = text;
    else if (*text && strcmp(key, VP_PPROF_TRUNCATED) == 0)
        sample->end = VP_END_IMPORTED_TRUNCATED;
    else if (!*text && strcmp(key, VP_PPROF_PID) == 0)
        sample->task.pid = (uint32_t)number;
    else if (!*text && strcmp(key, VP_PPROF_TID) == 0)
        sample->task.tid = (uint32_t)number;
}

static void build_stack(struct reader *reader, uint32_t machine)
{
    reader->stack.count = 0;
    VP_EACH (id, &reader->ids) {
        uint64_t run = vp_map_get(&reader->locations, *id);
        if (!run)
            reader->fault = "a location is missing";
        for (size_t i = 0; i < run >> 32 && reader->stack.count < MAX_DEPTH; i++)
            vp_vec_push(&reader->stack, reader->frames.at[(uint32_t)run + i]);
    }
    if (reader->stack.count == 0)
        vp_vec_push(&reader->stack, (struct vp_frame){.unnamed = VP_UNNAMED_NOT_IMPORTED});
    for (size_t i = 0; i < reader->stack.count && !reader->fault; i++) {
        reader->stack.at[i].machine = machine;
        spend(reader, reader->series.count * (1 + length_of(reader->stack.at[i].symbol) / NAME_STEP), 0);
    }
}

/* Weights are whole, so some of the samples take the remainder. */
static void emit_values(struct reader *reader, struct vp_sample *sample, struct series series)
{
    uint64_t count = reader->values.at[series.count_column], weight = reader->values.at[series.weight_column];
    uint64_t heavier = weight % count;
    sample->weight = weight / count;
    sample->inferred = count - VP_MAX(count / series.each, 1u);
    vp_summary_sample(&reader->summary, sample, count - heavier);
    sample->weight++;
    if (heavier > 0)
        vp_summary_sample(&reader->summary, sample, heavier);
}

static void emit_sample(struct reader *reader, struct vp_cursor message)
{
    struct vp_sample sample = {.task = {VP_NO_TASK, VP_NO_TASK, reader->program, NULL, ""}};
    const char *guest = NULL;
    reader->ids.count = reader->values.count = 0;
    for (struct vp_proto_field field; !reader->fault && vp_proto_next(&message, &field);) {
        if (field.number == VP_PPROF_SAMPLE_LABEL)
            apply_label(reader, field.bytes, &sample, &guest);
        else if (field.number == VP_PPROF_SAMPLE_LOCATION || field.number == VP_PPROF_SAMPLE_VALUE)
            add_numbers(reader, field.number == VP_PPROF_SAMPLE_VALUE ? &reader->values : &reader->ids,
                        &field);
    }
    if (message.bad || reader->values.count != reader->parts[VP_PPROF_SAMPLE_TYPE].count)
        reader->fault = "a sample is malformed";
    if (!vp_summary_machine(&reader->summary, guest, &sample.machine))
        reader->fault = "it has too many guests";
    build_stack(reader, sample.machine);
    sample.task.thread = sample.task.thread ? sample.task.thread : sample.task.process;
    size_t names = length_of(guest) + length_of(sample.task.process) + length_of(sample.task.thread) +
                   length_of(sample.task.cgroup);
    /* Each new task is written with its names, and real ones are short. */
    spend(reader, reader->series.count * (names / NAME_STEP), names > VP_KIB ? names : 0);
    sample.frames = reader->stack.at;
    sample.depth = reader->stack.count;
    for (; !reader->fault && sample.event < reader->series.count; sample.event++) {
        struct series series = reader->series.at[sample.event];
        uint64_t count = reader->values.at[series.count_column];
        if (count > VP_MAX_SAMPLE_COUNT || (reader->total += count) > VP_MAX_SAMPLE_COUNT) {
            reader->fault = "its values are negative, as in a difference, or pass 2^53";
        } else if (count > 0) {
            emit_values(reader, &sample, series);
        }
    }
}

static void convert(struct reader *reader, struct vp_origin *origin)
{
    const messages *mappings = &reader->parts[VP_PPROF_MAPPING];
    origin->clock_offset = reader->scalars[VP_PPROF_TIME];
    origin->end = reader->scalars[VP_PPROF_DURATION];
    /* By pprof's rule the first mapping is the program. */
    const char *path = mappings->count ? string_in(reader, mappings->at[0], VP_PPROF_MAPPING_FILE) : "";
    reader->program = !*path ? "[unknown]" : strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    index_ids(reader, mappings, &reader->mappings);
    index_ids(reader, &reader->parts[VP_PPROF_FUNCTION], &reader->functions);
    choose_series(reader);
    for (size_t i = 0; i < reader->parts[VP_PPROF_LOCATION].count && !reader->fault; i++)
        add_location(reader, reader->parts[VP_PPROF_LOCATION].at[i]);
    for (size_t i = 0; i < reader->parts[VP_PPROF_SAMPLE].count && !reader->fault; i++)
        emit_sample(reader, reader->parts[VP_PPROF_SAMPLE].at[i]);
}

static bool read_pprof(struct vp_import_job *job, struct vp_err *err)
{
    size_t size = vp_feed_fill(job->feed, MAX_FILE + 1);
    if (size > MAX_FILE)
        return vp_fail(err, VP_E_UNSUPPORTED, NULL, "a pprof profile of over 256 MiB cannot be imported");
    struct reader reader = {.summary = {.sink = &job->sink, .method = "imported from pprof"}, .size = size};
    if (job->feed->cut || job->feed->error)
        reader.fault = "it is cut short, and its names come last";
    else if (index_fields(&reader, vp_cursor_on(vp_feed_bytes(job->feed), size)))
        convert(&reader, &job->origin);
    for (size_t i = 0; i < VP_PPROF_FIELDS; i++)
        vp_vec_free(&reader.parts[i]);
    vp_summary_free(&reader.summary);
    vp_arena_free(&reader.texts);
    vp_map_free(&reader.mappings);
    vp_map_free(&reader.functions);
    vp_map_free(&reader.locations);
    vp_vec_free(&reader.strings);
    vp_vec_free(&reader.frames);
    vp_vec_free(&reader.stack);
    vp_vec_free(&reader.series);
    vp_vec_free(&reader.ids);
    vp_vec_free(&reader.values);
    return !reader.fault ||
           vp_fail(err, VP_E_CORRUPT, NULL, "a pprof profile that cannot be used: %s", reader.fault);
}

const struct vp_importer vp_pprof_importer = {recognises, read_pprof};
