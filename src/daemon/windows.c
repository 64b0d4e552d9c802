#include "daemon/windows.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/intern.h"
#include "base/map.h"
#include "store/writer.h"

#define LEAST_CLOCK_STEP ((int64_t)(200 * VP_MILLISECOND))

struct machine {
    uint64_t number;         /* the recording's */
    struct vp_machine facts; /* its strings are in `texts` */
    struct vp_arena texts;
    bool is_guest;
    bool on_events;     /* the host's events sample it */
    bool on_timer;      /* a probe does */
    uint64_t unwritten; /* samples that the disk did not take, and that no window has counted yet */
    uint64_t thinning;
};

struct window {
    struct vp_spool_file file;
    int fd;
    struct vp_writer *writer; /* NULL if it could not be written */
    uint64_t start, end;      /* end 0: it is the current one */
    struct vp_rate rate;
    struct vp_intern names;           /* of its machines: a guest that comes back is the same one */
    struct vp_map numbers;            /* from the recording's number for a machine to its own, plus one */
    struct vp_map flushed, unflushed; /* samples, by the recording's number */
    struct vp_intern notes;
};

struct vp_windows {
    struct vp_spool *spool;
    struct vp_metrics *metrics;
    const char *command;
    vp_say_function *say;
    VP_VEC(struct machine) machines; /* in the order of their numbers */
    VP_VEC(struct vp_counter) counters;
    VP_VEC(struct vp_note) standing_notes;
    struct vp_intern texts;     /* of those two */
    VP_VEC(struct window) open; /* oldest first */
    VP_VEC(struct vp_frame) frames;
    uint64_t clock_offset; /* the time of day, less CLOCK_MONOTONIC */
};

static struct window *current(const struct vp_windows *windows)
{
    return &windows->open.at[windows->open.count - 1];
}

static struct window *window_of(const struct vp_windows *windows, uint64_t time)
{
    struct window *window = current(windows);
    while (window > windows->open.at && time < window->start)
        window--;
    return window;
}

/* NULL if it is not known. */
static struct machine *machine_of(const struct vp_windows *windows, uint32_t number)
{
    size_t after = vp_vec_upper_bound(&windows->machines, number);
    return after > 0 && windows->machines.at[after - 1].number == number ? &windows->machines.at[after - 1]
                                                                         : NULL;
}

/* Defines it in the window if it is new there, or if it has `changed`. */
static uint32_t number_in(struct vp_windows *windows, struct window *window, uint32_t number, bool changed)
{
    uint64_t known = vp_map_get(&window->numbers, number);
    const struct machine *machine = known && !changed ? NULL : machine_of(windows, number);
    if (!machine)
        return known ? (uint32_t)known - 1 : 0;
    struct vp_machine facts = machine->facts;
    if (machine->on_events || machine->on_timer)
        facts.frequency = vp_rate_apply(window->rate, facts.frequency);
    bool added;
    uint32_t own = vp_intern(&window->names, facts.name, strlen(facts.name), &added);
    vp_map_put(&window->numbers, number, own + 1);
    if (added || facts.method[0])
        vp_writer_machine(window->writer, own, &facts);
    return own;
}

static void write_counter(const struct vp_windows *windows, struct window *window, uint32_t number)
{
    struct vp_counter counter = windows->counters.at[number];
    counter.frequency = vp_rate_apply(window->rate, counter.frequency);
    vp_writer_counter(window->writer, number, &counter);
}

static void write_note(struct vp_windows *windows, struct window *window, struct vp_note note)
{
    note.machine = number_in(windows, window, note.machine, false);
    VP_FREED char *key = vp_format("%u %s", note.machine, note.text);
    bool added;
    vp_intern(&window->notes, key, strlen(key), &added);
    if (added)
        vp_writer_note(window->writer, &note);
}

static void take_machine(struct vp_windows *windows, uint32_t number, const struct vp_machine *facts)
{
    const struct machine *old = machine_of(windows, number);
    struct machine machine = {number, *facts, .unwritten = old ? old->unwritten : 0};
    machine.facts.name = vp_arena_string(&machine.texts, facts->name);
    machine.facts.kind = vp_arena_string(&machine.texts, facts->kind);
    machine.facts.release = vp_arena_string(&machine.texts, facts->release);
    machine.facts.method = vp_arena_string(&machine.texts, facts->method);
    enum vp_sampling sampling = vp_machine_sampling(facts);
    machine.is_guest = sampling != VP_SAMPLED_AS_HOST;
    machine.on_events = !machine.is_guest || sampling == VP_SAMPLED_ON_HOST_EVENTS;
    machine.on_timer = sampling == VP_SAMPLED_BY_PAUSES;
    vp_windows_forget(windows, number);
    vp_vec_push(&windows->machines, machine);
    vp_vec_sort(&windows->machines, vp_compare_leading_key);
    if (windows->open.count > 0 && current(windows)->writer)
        number_in(windows, current(windows), number, true);
}

void vp_windows_forget(struct vp_windows *windows, uint32_t machine)
{
    struct machine *gone = machine_of(windows, machine);
    if (gone)
        vp_arena_free(&gone->texts);
    vp_vec_filter(each, &windows->machines, each != gone);
}

static void take_counter(struct vp_windows *windows, uint32_t number, struct vp_counter counter)
{
    counter.name = vp_intern_string(&windows->texts, counter.name);
    counter.requested = vp_intern_string(&windows->texts, counter.requested);
    counter.fallback_reason = vp_intern_string(&windows->texts, counter.fallback_reason);
    while (windows->counters.count <= number)
        vp_vec_push(&windows->counters, counter);
    windows->counters.at[number] = counter;
    VP_EACH (window, &windows->open)
        if (window->writer)
            write_counter(windows, window, number);
}

static void count_unwritten(struct vp_windows *windows, uint32_t number, uint64_t count)
{
    struct machine *machine = machine_of(windows, number);
    if (machine)
        machine->unwritten += count;
    windows->metrics->lost[VP_LOSS_NOT_WRITTEN] += count;
}

/* The host's events run for part of the time, so each of their samples weighs more. A KVM guest's idle and
 * stolen time is worked out at the full rate, and is thinned to match. False drops the sample. */
static bool adjust_to_rate(struct machine *machine, struct vp_rate rate, struct vp_sample *sample)
{
    if (rate.now == rate.full || !machine->on_events || sample->event != 0)
        return true;
    sample->weight = sample->weight * rate.full / rate.now;
    bool worked_out = machine->is_guest && (sample->depth == 1 ? sample->frames[0].mode >= VP_MODE_IDLE
                                                               : vp_mode_stands_still(sample->mode));
    if (!worked_out)
        return true;
    /* At random, since idle and steal take turns. */
    return vp_hash_mix(vp_hash_seed, ++machine->thinning) % rate.full < rate.now;
}

/* The metrics need no profile, so this is done here and not by query. */
static void add_wall_time(struct vp_windows *windows, const struct machine *machine, struct vp_rate rate,
                          const struct vp_sample *sample)
{
    enum vp_wall_part part = vp_wall_part_of(sample->mode, sample->cpu);
    if (!machine->is_guest || sample->event != 0 || part == VP_WALL_PARTS || windows->counters.count == 0)
        return;
    const struct vp_counter *counter = windows->counters.at;
    bool in_time = !machine->on_events || vp_counter_is_clock(counter);
    if (!in_time && (!counter->frequency || !strstr(counter->name, "cycles")))
        return;
    uint64_t each = in_time ? sample->weight
                    : counter->per_second
                        ? (uint64_t)((double)sample->weight / (double)counter->per_second * VP_SECOND)
                        : VP_SECOND / VP_MAX(rate.now, 1u);
    vp_metrics_add_wall_time(windows->metrics, machine->facts.name, part, each * (1 + sample->repeats));
}

static void take_sample(struct vp_windows *windows, struct vp_sample sample)
{
    struct window *window = window_of(windows, sample.time);
    /* A late sample of a window that failed would otherwise wait for the next window to be counted. */
    if (!window->writer)
        window = current(windows);
    uint32_t number = sample.machine;
    struct machine *machine = machine_of(windows, number);
    if (!machine || !adjust_to_rate(machine, window->rate, &sample))
        return;
    add_wall_time(windows, machine, window->rate, &sample);
    uint64_t count = vp_samples_in(&sample);
    *(machine->is_guest ? &windows->metrics->guest_samples : &windows->metrics->host_samples) += count;
    if (!window->writer) {
        count_unwritten(windows, number, count);
        return;
    }
    sample.time = VP_MAX(sample.time, window->start);
    sample.machine = number_in(windows, window, number, false);
    vp_vec_reserve(&windows->frames, sample.depth);
    for (size_t i = 0; i < sample.depth; i++) {
        struct vp_frame *frame = &windows->frames.at[i];
        *frame = sample.frames[i];
        frame->machine =
            frame->machine == number ? sample.machine : number_in(windows, window, frame->machine, false);
    }
    sample.frames = windows->frames.at;
    vp_writer_sample(window->writer, &sample);
    vp_map_put(&window->unflushed, number, vp_map_get(&window->unflushed, number) + count);
}

static void take_ledger(struct vp_windows *windows, struct window *window, struct vp_event event)
{
    struct vp_frame site;
    if (event.kind == VP_EVENT_LOST) {
        event.lost.machine = number_in(windows, window, event.lost.machine, false);
    } else if (event.kind == VP_EVENT_COST) {
        event.cost.machine = number_in(windows, window, event.cost.machine, false);
    } else if (event.kind == VP_EVENT_EXITS) {
        event.exits.machine = number_in(windows, window, event.exits.machine, false);
        if (event.exits.site) {
            site = *event.exits.site;
            site.machine = event.exits.machine;
            event.exits.site = &site;
        }
    }
    vp_writer_event(window->writer, &event);
}

void vp_windows_take(struct vp_windows *windows, const struct vp_event *event)
{
    if (event->kind == VP_EVENT_LOST && event->lost.cause < VP_LOSS_COUNT)
        windows->metrics->lost[event->lost.cause] += event->lost.count;
    if (event->kind == VP_EVENT_COST) {
        windows->metrics->cpu_time += event->cost.cpu_time;
        windows->metrics->pause_time += event->cost.pause_time;
    }
    if (event->kind == VP_EVENT_MACHINE) {
        take_machine(windows, event->machine, &event->description);
    } else if (event->kind == VP_EVENT_COUNTER) {
        take_counter(windows, event->counter.number, event->counter.description);
    } else if (windows->open.count == 0) {
        if (event->kind == VP_EVENT_NOTE)
            vp_vec_push(&windows->standing_notes,
                        (struct vp_note){event->note.machine,
                                         vp_intern_string(&windows->texts, event->note.text),
                                         vp_intern_string(&windows->texts, event->note.remedy)});
    } else if (event->kind == VP_EVENT_SAMPLE) {
        take_sample(windows, *event->sample);
    } else if (event->kind == VP_EVENT_LATE_NAME) {
        VP_EACH (window, &windows->open)
            if (window->writer)
                vp_writer_event(window->writer, event);
    } else if (current(windows)->writer && event->kind == VP_EVENT_NOTE) {
        write_note(windows, current(windows), event->note);
    } else if (current(windows)->writer) {
        take_ledger(windows, current(windows), *event);
    }
}

static void close_file(struct vp_windows *windows, struct window *window)
{
    vp_writer_free(window->writer);
    window->writer = NULL;
    vp_spool_retire(windows->spool, window->file, window->fd);
    windows->metrics->windows++;
}

static uint64_t count_all_unwritten(struct vp_windows *windows, const struct vp_map *samples)
{
    uint64_t total = 0;
    size_t position = 0;
    for (const struct vp_map_slot *slot; (slot = vp_map_next(samples, &position)); total += slot->value)
        count_unwritten(windows, (uint32_t)slot->key, slot->value);
    return total;
}

/* What has not reached a file in the folder is lost, and so is the rest of the window. */
static void give_up(struct vp_windows *windows, struct window *window, const struct vp_err *err)
{
    uint64_t lost = count_all_unwritten(windows, &window->unflushed);
    if (vp_spool_has_lost(&window->file, window->fd))
        lost += count_all_unwritten(windows, &window->flushed);
    if (window->end)
        windows->say("%s: %s; %" PRIu64 " samples are counted as lost", window->file.path, err->cause, lost);
    windows->metrics->write_failures++;
    close_file(windows, window);
}

static bool flush_window(struct vp_windows *windows, struct window *window, uint64_t until,
                         struct vp_err *err)
{
    if (!vp_writer_flush(window->writer, until, err)) {
        give_up(windows, window, err);
        return false;
    }
    size_t position = 0;
    for (const struct vp_map_slot *slot; (slot = vp_map_next(&window->unflushed, &position));)
        vp_map_put(&window->flushed, slot->key, vp_map_get(&window->flushed, slot->key) + slot->value);
    vp_map_free(&window->unflushed);
    return true;
}

/* Defines every machine, with the samples that no window has counted yet. */
static void write_unwritten(struct vp_windows *windows, struct window *window)
{
    VP_EACH (machine, &windows->machines) {
        uint32_t own = number_in(windows, window, (uint32_t)machine->number, false);
        if (machine->unwritten)
            vp_writer_lost(window->writer, &(struct vp_lost){window->start, machine->unwritten, own,
                                                             VP_NO_CPU, VP_LOSS_NOT_WRITTEN});
    }
}

static void write_opening(struct vp_windows *windows, struct window *window)
{
    vp_writer_begin(window->writer, window->start, window->start + windows->clock_offset, windows->command);
    write_unwritten(windows, window);
    for (uint32_t i = 0; i < windows->counters.count; i++)
        write_counter(windows, window, i);
    VP_EACH (note, &windows->standing_notes)
        if (machine_of(windows, note->machine))
            write_note(windows, window, *note);
}

static bool open_file(struct vp_windows *windows, struct window *window, struct vp_err *err)
{
    if ((window->fd = vp_spool_create(windows->spool, err)) < 0)
        return false;
    window->writer = vp_writer_new(window->fd, true);
    write_opening(windows, window);
    bool opened = vp_writer_flush(window->writer, window->start, err) &&
                  vp_spool_publish(windows->spool, window->start + windows->clock_offset, &window->file, err);
    for (size_t i = 0; opened && i < windows->machines.count; i++)
        windows->machines.at[i].unwritten = 0;
    if (!opened) {
        vp_writer_free(window->writer);
        window->writer = NULL;
        close(window->fd);
    }
    return opened;
}

int64_t vp_windows_clock_step(const struct vp_windows *windows)
{
    uint64_t before = vp_now(), realtime = vp_clock(CLOCK_REALTIME), after = vp_now();
    int64_t step = (int64_t)(realtime - before - windows->clock_offset);
    return llabs(step) < LEAST_CLOCK_STEP + (int64_t)(after - before) ? 0 : step;
}

bool vp_windows_turn(struct vp_windows *windows, uint64_t now, struct vp_rate rate, struct vp_err *err)
{
    now -= now % VP_MICROSECOND; /* as the times of samples are stored */
    if (windows->open.count > 0)
        current(windows)->end = now;
    windows->clock_offset += (uint64_t)vp_windows_clock_step(windows);
    vp_vec_push(&windows->open, (struct window){.start = now, .rate = rate});
    bool opened = open_file(windows, current(windows), err);
    windows->metrics->write_failures += !opened;
    return opened;
}

bool vp_windows_flush(struct vp_windows *windows, uint64_t now, struct vp_err *err)
{
    for (struct window *window = windows->open.at; window < current(windows); window++)
        if (window->writer && window->unflushed.count > 0)
            flush_window(windows, window, window->end, &(struct vp_err){0});
    now -= now % VP_MICROSECOND; /* or it would reach past a turn at this same moment */
    return !current(windows)->writer || flush_window(windows, current(windows), now, err);
}

uint64_t vp_windows_oldest_end(const struct vp_windows *windows)
{
    return windows->open.at[0].end;
}

static void finish_window(struct vp_windows *windows, struct window *window)
{
    struct vp_err err = {.cause = "it was deleted"};
    if (!vp_spool_has_lost(&window->file, window->fd)) {
        if (!flush_window(windows, window, window->end, &err))
            return;
        uint64_t end_chunk = vp_writer_bytes(window->writer);
        if (vp_writer_finish(window->writer, window->end, &err)) {
            window->file.start = window->start;
            window->file.end = window->end;
            window->file.end_chunk = end_chunk;
            close_file(windows, window);
            return;
        }
    }
    give_up(windows, window, &err);
}

void vp_windows_close_oldest(struct vp_windows *windows)
{
    struct window *window = windows->open.at;
    if (window->writer)
        finish_window(windows, window);
    vp_map_free(&window->flushed);
    vp_map_free(&window->unflushed);
    vp_intern_free(&window->names);
    vp_intern_free(&window->notes);
    vp_map_free(&window->numbers);
    memmove(window, window + 1, --windows->open.count * sizeof *window);
}

bool vp_windows_are_in_place(const struct vp_windows *windows)
{
    VP_EACH (window, &windows->open)
        if (window->writer && vp_spool_has_lost(&window->file, window->fd))
            return false;
    return vp_lock_holds(&windows->spool->lock, windows->spool->folder);
}

bool vp_windows_put_back(struct vp_windows *windows, struct vp_err *err)
{
    if (!vp_spool_retake(windows->spool, err))
        return false;
    bool all = true;
    VP_EACH (window, &windows->open)
        all &= !window->writer || vp_spool_put_back(windows->spool, &window->file, window->fd, err);
    return all;
}

uint64_t vp_windows_current_bytes(const struct vp_windows *windows)
{
    return current(windows)->writer ? vp_writer_bytes(current(windows)->writer) : 0;
}

uint64_t vp_windows_open_bytes(const struct vp_windows *windows)
{
    uint64_t bytes = 0;
    VP_EACH (window, &windows->open)
        bytes += window->writer ? vp_writer_bytes(window->writer) : 0;
    return bytes;
}

struct vp_windows *vp_windows_new(struct vp_spool *spool, struct vp_metrics *metrics, const char *command,
                                  vp_say_function *say)
{
    struct vp_windows *windows = vp_new(struct vp_windows);
    *windows = (struct vp_windows){.spool = spool, .metrics = metrics, .command = command, .say = say};
    windows->clock_offset = vp_clock(CLOCK_REALTIME) - vp_now();
    return windows;
}

void vp_windows_free(struct vp_windows *windows, uint64_t end)
{
    if (windows->open.count > 0)
        current(windows)->end = VP_MAX(end, current(windows)->start);
    while (windows->open.count > 1)
        vp_windows_close_oldest(windows);
    if (windows->open.count > 0) {
        if (current(windows)->writer) /* no later window will count them */
            write_unwritten(windows, current(windows));
        vp_windows_close_oldest(windows);
    }
    VP_EACH (machine, &windows->machines)
        vp_arena_free(&machine->texts);
    vp_vec_free(&windows->machines);
    vp_vec_free(&windows->counters);
    vp_vec_free(&windows->standing_notes);
    vp_intern_free(&windows->texts);
    vp_vec_free(&windows->open);
    vp_vec_free(&windows->frames);
    free(windows);
}
