#include "query/loader.h"

#include <errno.h>

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "query/naming.h"
#include "query/weights.h"
#include "store/decoder.h"
#include "stream/standstill.h"

enum { READ_SIZE = 256 << 10, DEFINITION_COST = 256, RECENT_CONTEXTS = 4096, MAX_STAND_INS = 16 };
#define MEMORY_LIMIT ((uint64_t)(sizeof(void *) > 4 ? 4096 : 768) << 20)

/* Keys that merge the segments' definitions. They have no padding. */
struct image_key {
    uint64_t serial, path;
    uint8_t kind, unused[6];
    struct vp_build_id build_id;
};

struct function_key {
    uint64_t image, symbol, address;
    uint32_t machine, names_before;
    uint8_t mode, flags, unnamed, unused[5];
};

struct task_key {
    uint64_t process, thread, cgroup;
    uint32_t pid, tid;
};

typedef VP_VEC(uint32_t) indexes;

/* A clock has taken the place of cycles, whose weights are turned into its unit. */
struct stand_in {
    uint32_t event;
    uint64_t since;
    double factor;
};

struct vp_loader {
    struct vp_profile *profile;
    struct vp_decoder decoder;
    uint64_t memory; /* an estimate of the profile's size, without its strings */
    bool has_time;
    struct vp_intern image_keys, function_keys, task_keys, context_keys;
    struct vp_map frame_keys, series_keys;
    VP_VEC(struct stand_in) stand_ins;
    uint32_t recent_contexts[RECENT_CONTEXTS];
    VP_VEC(struct vp_late_name) late_names;
    indexes names_before; /* by frame */
    /* From this segment's numbers, less one. */
    indexes images, functions, frames, tasks;
    uint32_t stack_base;
};

static const char *printable(struct vp_loader *loader, const char *text)
{
    VP_FREED char *escaped = vp_text_printable(text);
    return vp_intern_string(&loader->profile->strings, escaped);
}

static void see_time(struct vp_loader *loader, uint64_t time)
{
    struct vp_profile *profile = loader->profile;
    if (!loader->has_time)
        profile->start = time;
    loader->has_time = true;
    profile->end = VP_MAX(profile->end, time);
}

static void start_segment(void *context)
{
    struct vp_loader *loader = context;
    loader->images.count = loader->functions.count = loader->frames.count = loader->tasks.count = 0;
    loader->stack_base = (uint32_t)loader->profile->stacks.count - 1;
}

static void add_machine(struct vp_loader *loader, uint32_t number, struct vp_machine machine)
{
    struct vp_profile *profile = loader->profile;
    machine.name = printable(loader, machine.name);
    machine.kind = printable(loader, machine.kind);
    machine.release = printable(loader, machine.release);
    machine.method = printable(loader, machine.method);
    if (number == profile->machines.count) {
        vp_vec_push(&profile->machines, machine);
        vp_vec_push(&profile->costs, (struct vp_cost){.machine = number});
    }
    profile->machines.at[number] = machine;
}

static void convert_weight(const struct vp_profile *profile, struct vp_profile_sample *sample,
                           const struct stand_in *stand_in)
{
    const struct vp_context *context = &profile->contexts.at[sample->context];
    if (context->event == stand_in->event &&
        !vp_has_own_timer(&profile->machines.at[context->machine], &profile->counters.at[context->event]))
        sample->weight = vp_round((double)sample->weight * stand_in->factor);
}

static void add_stand_in(struct vp_loader *loader, uint32_t event, const struct vp_counter *clock)
{
    struct vp_profile *profile = loader->profile;
    struct stand_in stand_in = {event, clock->since, vp_stand_in_factor(profile, event, clock)};
    vp_vec_push(&loader->stand_ins, stand_in);
    for (size_t i = 0; stand_in.factor > 0 && i < profile->samples.count; i++)
        convert_weight(profile, &profile->samples.at[i], &stand_in);
}

static void add_counter(struct vp_loader *loader, uint32_t number, struct vp_counter counter)
{
    counter.name = printable(loader, counter.name);
    counter.requested = printable(loader, counter.requested);
    counter.fallback_reason = printable(loader, counter.fallback_reason);
    if (number == loader->profile->counters.count)
        vp_vec_push(&loader->profile->counters, counter);
    if (vp_counter_is_clock(&counter) && !vp_counter_is_clock(&loader->profile->counters.at[number]) &&
        loader->stand_ins.count < MAX_STAND_INS)
        add_stand_in(loader, number, &counter);
    loader->profile->counters.at[number] = counter;
}

static void add_image(struct vp_loader *loader, struct vp_image image)
{
    image.path = vp_intern_string(&loader->profile->strings, image.path);
    struct image_key key = {image.serial, (uintptr_t)image.path, image.kind, {0}, image.build_id};
    bool added;
    image.serial = vp_intern(&loader->image_keys, &key, sizeof key, &added);
    vp_vec_push(&loader->images, (uint32_t)image.serial);
    if (!added)
        return;
    struct vp_profile_image *kept = vp_new(struct vp_profile_image);
    kept->image = image;
    vp_vec_push(&loader->profile->images, kept);
    loader->memory += DEFINITION_COST;
}

static const struct vp_image *image_of(const struct vp_loader *loader, uint32_t number)
{
    return number ? &loader->profile->images.at[loader->images.at[number - 1]]->image : NULL;
}

static void add_function(struct vp_loader *loader, uint32_t image, const struct vp_frame *start)
{
    struct function_key key = {
        .image = (uintptr_t)image_of(loader, image),
        .symbol = start->symbol ? (uintptr_t)vp_intern_string(&loader->profile->strings, start->symbol) : 0,
        .address = start->address,
        .machine = start->machine,
        .names_before = start->symbol ? 0 : (uint32_t)loader->late_names.count,
        .mode = start->mode,
        .flags = start->flags,
        .unnamed = start->unnamed,
    };
    if (start->symbol || !image || image_of(loader, image)->kind != VP_IMAGE_FILE)
        key.flags &= (uint8_t)~VP_FRAME_HAS_START;
    bool added;
    uint32_t function = vp_intern(&loader->function_keys, &key, sizeof key, &added);
    vp_vec_push(&loader->functions, function);
    loader->memory += added ? DEFINITION_COST : 0;
}

static void add_frame(struct vp_loader *loader, uint32_t number, uint32_t offset)
{
    struct vp_profile *profile = loader->profile;
    uint32_t index = loader->functions.at[number - 1];
    uint64_t key = (uint64_t)index << 32 | offset, known = vp_map_get(&loader->frame_keys, key);
    if (!known) {
        const struct function_key *function = vp_intern_at(&loader->function_keys, index);
        struct vp_frame frame = {
            .image = (const struct vp_image *)(uintptr_t)function->image,
            .symbol = (const char *)(uintptr_t)function->symbol,
            .address = function->address + offset,
            .machine = function->machine,
            .mode = function->mode,
            .flags = function->flags,
            .unnamed = function->unnamed,
        };
        frame.symbol_offset = vp_frame_has_start(&frame) ? offset : 0;
        vp_vec_push(&profile->frames, frame);
        if (vp_frame_is_in_source(&frame) && frame.address > 0)
            vp_profile_set_line(profile, (uint32_t)profile->frames.count - 1, frame.image->path,
                                (uint32_t)frame.address);
        vp_vec_push(&loader->names_before, function->names_before);
        known = profile->frames.count;
        vp_map_put(&loader->frame_keys, key, known);
        loader->memory += DEFINITION_COST;
    }
    vp_vec_push(&loader->frames, (uint32_t)known - 1);
}

static void add_stack(struct vp_loader *loader, uint32_t parent, uint32_t frame)
{
    struct vp_node node = {parent ? loader->stack_base + parent : 0, loader->frames.at[frame - 1]};
    vp_vec_push(&loader->profile->stacks, node);
    loader->memory += 2 * sizeof node;
}

/* A task that has a process id and the name of one of our marks gets its bracket escaped, so that no view or
 * export passes it off as an idle CPU or a guest. */
static const char *task_name(struct vp_loader *loader, const struct vp_task *task, const char *name)
{
    bool like_mark = vp_is_standstill_name(name) || strcmp(name, "[truncated]") == 0 ||
                     strcmp(name, "[unsampled]") == 0 || vp_starts_with(name, "[guest ") ||
                     vp_starts_with(name, "[vcpu ");
    if (!like_mark || task->pid == 0 || task->pid == VP_NO_TASK)
        return printable(loader, name);
    VP_FREED char *escaped = vp_format("\\x5b%s", name + 1);
    return printable(loader, escaped);
}

static void add_task(struct vp_loader *loader, struct vp_task task)
{
    task.process = task_name(loader, &task, task.process);
    task.thread = task_name(loader, &task, task.thread);
    task.cgroup = printable(loader, task.cgroup);
    struct task_key key = {(uintptr_t)task.process, (uintptr_t)task.thread, (uintptr_t)task.cgroup, task.pid,
                           task.tid};
    bool added;
    uint32_t index = vp_intern(&loader->task_keys, &key, sizeof key, &added);
    vp_vec_push(&loader->tasks, index);
    if (added) {
        vp_vec_push(&loader->profile->tasks, task);
        loader->memory += DEFINITION_COST;
    }
}

static bool is_context_of(const struct vp_context *context, const struct vp_stored_sample *stored,
                          uint32_t task)
{
    return context->task == task && context->cpu == stored->cpu && context->machine == stored->machine &&
           context->event == stored->event && context->mode == stored->mode && context->end == stored->end &&
           context->count == stored->repeats + 1 && context->inferred == stored->inferred &&
           context->data_address == stored->data_address &&
           memcmp(&context->wait, &stored->wait, sizeof stored->wait) == 0;
}

static uint32_t series_index(struct vp_loader *loader, uint32_t machine, uint32_t event)
{
    uint64_t key = (uint64_t)machine << 32 | event, known = vp_map_get(&loader->series_keys, key);
    if (!known) {
        vp_vec_push(&loader->profile->series, (struct vp_series){.machine = machine, .event = event});
        vp_map_put(&loader->series_keys, key, known = loader->profile->series.count);
        loader->memory += DEFINITION_COST;
    }
    return (uint32_t)known - 1;
}

static uint32_t context_index(struct vp_loader *loader, const struct vp_stored_sample *stored)
{
    struct vp_profile *profile = loader->profile;
    uint32_t task = loader->tasks.at[stored->task - 1];
    uint32_t *recent =
        &loader->recent_contexts[(task * 521 + stored->cpu * 2 + stored->mode) % RECENT_CONTEXTS];
    if (*recent < profile->contexts.count && is_context_of(&profile->contexts.at[*recent], stored, task))
        return *recent;
    struct vp_context context = {.machine = stored->machine,
                                 .cpu = stored->cpu,
                                 .event = stored->event,
                                 .task = task,
                                 .mode = stored->mode,
                                 .end = stored->end,
                                 .series = series_index(loader, stored->machine, stored->event),
                                 .count = stored->repeats + 1,
                                 .inferred = stored->inferred,
                                 .data_address = stored->data_address,
                                 .wait = stored->wait};
    bool added;
    *recent = vp_intern(&loader->context_keys, &context, sizeof context, &added);
    if (added) {
        vp_vec_push(&profile->contexts, context);
        loader->memory += DEFINITION_COST;
    }
    return *recent;
}

static void add_sample(struct vp_loader *loader, const struct vp_stored_sample *stored)
{
    struct vp_profile *profile = loader->profile;
    struct vp_profile_sample sample = {stored->time, stored->weight, context_index(loader, stored),
                                       loader->stack_base + stored->stack};
    /* Samples are written when they have been named, so some of cycles come after the clock's record. */
    VP_EACH (stand_in, &loader->stand_ins)
        if (sample.time < stand_in->since && stand_in->factor > 0)
            convert_weight(profile, &sample, stand_in);
    vp_vec_push(&profile->samples, sample);
    loader->memory += sizeof sample;
    see_time(loader, stored->time);
}

static void add_late_name(struct vp_loader *loader, const struct vp_record *record)
{
    struct vp_late_name name = record->late_name.facts;
    name.image = image_of(loader, record->late_name.image);
    name.symbol = vp_intern_string(&loader->profile->strings, name.symbol);
    name.file = vp_intern_string(&loader->profile->strings, name.file);
    vp_vec_push(&loader->late_names, name);
    loader->memory += sizeof name;
}

static void add_note(struct vp_loader *loader, struct vp_note note)
{
    note.text = printable(loader, note.text);
    note.remedy = printable(loader, note.remedy);
    vp_vec_push(&loader->profile->notes, note);
    loader->memory += sizeof note;
}

static void add_code(struct vp_loader *loader, const struct vp_record *record)
{
    struct vp_intern *strings = &loader->profile->strings;
    struct vp_profile_code code = {loader->frames.at[record->code.frame - 1], record->code.pid,
                                   record->code.copy};
    code.copy.bytes = vp_intern_at(strings, vp_intern(strings, code.copy.bytes, code.copy.length, NULL));
    vp_vec_push(&loader->profile->code, code);
    loader->memory += sizeof code;
}

static void add_exits(struct vp_loader *loader, const struct vp_stored_exits *stored)
{
    struct vp_profile_exits exits = {stored->time,     stored->count,
                                     stored->duration, printable(loader, stored->reason),
                                     stored->machine,  .has_site = stored->frame};
    if (exits.has_site) {
        exits.task = loader->tasks.at[stored->task - 1];
        exits.frame = loader->frames.at[stored->frame - 1];
    }
    vp_vec_push(&loader->profile->exits, exits);
    loader->memory += sizeof exits;
}

static bool too_large(const struct vp_loader *loader)
{
    return loader->memory + loader->profile->strings.arena.total > MEMORY_LIMIT;
}

static void take_record(void *context, const struct vp_record *record)
{
    struct vp_loader *loader = context;
    struct vp_profile *profile = loader->profile;
    if (too_large(loader))
        return;
    switch (record->tag) {
    case VP_TAG_SAMPLE:
        add_sample(loader, &record->sample);
        break;
    case VP_TAG_BEGIN:
        see_time(loader, record->begin.monotonic);
        profile->start_realtime = record->begin.realtime;
        profile->command = printable(loader, record->begin.command);
        break;
    case VP_TAG_MACHINE:
        add_machine(loader, record->machine.number, record->machine.facts);
        break;
    case VP_TAG_COUNTER:
        add_counter(loader, record->counter.number, record->counter.facts);
        break;
    case VP_TAG_IMAGE:
        add_image(loader, record->image);
        break;
    case VP_TAG_FUNCTION:
        add_function(loader, record->function.image, &record->function.start);
        break;
    case VP_TAG_FRAME:
        add_frame(loader, record->frame.function, record->frame.offset);
        break;
    case VP_TAG_STACKS:
        add_stack(loader, record->stack.parent, record->stack.frame);
        break;
    case VP_TAG_TASK:
        add_task(loader, record->task);
        break;
    case VP_TAG_LOST:
        vp_vec_push(&profile->losses, record->lost);
        loader->memory += sizeof record->lost;
        break;
    case VP_TAG_NOTE:
        add_note(loader, record->note);
        break;
    case VP_TAG_COST:
        vp_cost_add(&profile->costs.at[record->cost.machine], &record->cost);
        break;
    case VP_TAG_LATE_NAME:
        add_late_name(loader, record);
        break;
    case VP_TAG_EXITS:
        add_exits(loader, &record->exits);
        break;
    case VP_TAG_CODE:
        add_code(loader, record);
        break;
    case VP_TAG_PROGRESS:
    case VP_TAG_END:
        see_time(loader, record->now);
        break;
    default:
        break;
    }
}

struct vp_loader *vp_loader_new(struct vp_profile *profile)
{
    struct vp_loader *loader = vp_new(struct vp_loader);
    loader->profile = profile;
    loader->decoder.allow_compressed = loader->decoder.skip_damage = true;
    loader->decoder.records.sink = (struct vp_record_sink){start_segment, take_record, loader};
    profile->command = "";
    vp_vec_push(&profile->stacks, (struct vp_node){0});
    return loader;
}

void vp_loader_free(struct vp_loader *loader)
{
    if (!loader)
        return;
    vp_decoder_free(&loader->decoder);
    vp_intern_free(&loader->image_keys);
    vp_intern_free(&loader->function_keys);
    vp_intern_free(&loader->task_keys);
    vp_intern_free(&loader->context_keys);
    vp_map_free(&loader->frame_keys);
    vp_map_free(&loader->series_keys);
    vp_vec_free(&loader->stand_ins);
    vp_vec_free(&loader->late_names);
    vp_vec_free(&loader->names_before);
    vp_vec_free(&loader->images);
    vp_vec_free(&loader->functions);
    vp_vec_free(&loader->frames);
    vp_vec_free(&loader->tasks);
    free(loader);
}

bool vp_loader_feed(struct vp_loader *loader, const void *bytes, size_t count, struct vp_err *err)
{
    loader->profile->bytes += count;
    return vp_decoder_feed(&loader->decoder, bytes, count, err) &&
           (!too_large(loader) ||
            vp_fail(err, VP_E_UNSUPPORTED, "record for a shorter time, or at a lower rate",
                    "would take more than %u MiB of memory", (unsigned)(MEMORY_LIMIT >> 20)));
}

bool vp_loader_read(struct vp_loader *loader, int fd, struct vp_err *err)
{
    VP_FREED uint8_t *block = vp_realloc(NULL, READ_SIZE, 1);
    for (ssize_t count; (count = TEMP_FAILURE_RETRY(read(fd, block, READ_SIZE))) != 0;) {
        if (count < 0)
            return vp_fail_errno(err, NULL, "cannot be read");
        if (!vp_loader_feed(loader, block, (size_t)count, err))
            return false;
    }
    return true;
}

/* By image: does the host's work for a guest run in it? Where the host is not recorded, those frames bear the
 * guest's number. They reach from the leaf to a mark of that mode. */
static bool *images_of_host_work(const struct vp_profile *profile)
{
    bool *found = vp_alloc(profile->images.count, sizeof *found);
    VP_FREED bool *seen = vp_alloc(profile->stacks.count, sizeof *seen);
    VP_EACH (sample, &profile->samples) {
        if (profile->contexts.at[sample->context].mode != VP_MODE_HOST)
            continue;
        for (uint32_t node = sample->stack; node && !seen[node]; node = profile->stacks.at[node].parent) {
            const struct vp_frame *frame = vp_profile_leaf(profile, node);
            if (frame->mode == VP_MODE_HOST)
                break;
            seen[node] = true;
            if (frame->image)
                found[frame->image->serial] = true;
        }
    }
    return found;
}

static void mark_guests_images(struct vp_profile *profile)
{
    VP_FREED bool *on_host = images_of_host_work(profile);
    VP_EACH (frame, &profile->frames) {
        if (!frame->image)
            continue;
        uint64_t serial = frame->image->serial;
        on_host[serial] |= !vp_machine_is_guest(&profile->machines.at[frame->machine]);
        profile->images.at[serial]->of_guest = !on_host[serial];
    }
}

void vp_loader_settle(struct vp_loader *loader)
{
    struct vp_profile *profile = loader->profile;
    const struct vp_decoder *decoder = &loader->decoder;
    profile->has_header = decoder->has_header;
    profile->finished = decoder->records.ended;
    profile->damaged_parts = decoder->damaged_parts;
    profile->skipped_bytes = decoder->skipped_bytes;
    profile->damage = decoder->damaged_parts ? printable(loader, decoder->damage.cause) : NULL;
    if (profile->counters.count == 0 && profile->samples.count > 0)
        add_counter(loader, 0, (struct vp_counter){"cpu-clock", "cpu-clock", .fallback_reason = ""});
    vp_profile_weigh(profile);
    mark_guests_images(profile);
    vp_profile_apply_late_names(profile, loader->late_names.at, loader->late_names.count,
                                loader->names_before.at);
}

bool vp_profile_read(struct vp_profile *profile, int fd, struct vp_err *err)
{
    struct vp_loader *loader = vp_loader_new(profile);
    bool ok = vp_loader_read(loader, fd, err);
    if (ok)
        vp_loader_settle(loader);
    vp_loader_free(loader);
    return ok;
}
