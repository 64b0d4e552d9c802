#include "source/perfdata/convert.h"

#include <inttypes.h>

#include "base/clock.h"
#include "perfabi/records.h"
#include "source/perfdata/layout.h"

/* Newer than some systems' headers. */
enum { LAST_KNOWN_RECORD = 21, FORK_IS_MADE_UP = 1 << 13, DROPPED_BY_FILTER = 1 << 15, SOFTWARE_DUMMY = 9 };

static bool is_clock(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_SOFTWARE && attr->config <= PERF_COUNT_SW_TASK_CLOCK;
}

static void define_counter(struct vp_perfdata *perfdata, struct vp_perfdata_event *event)
{
    const char *name = vp_perfdata_event_name(&perfdata->facts, event);
    const struct perf_event_attr *attr = &event->attr;
    struct vp_counter counter = {name, name, "", .frequency = attr->freq ? attr->sample_freq : 0,
                                 .period = attr->freq ? 0 : attr->sample_period};
    event->counter = ++perfdata->counters;
    vp_emit(&perfdata->job->sink,
            &(struct vp_event){.kind = VP_EVENT_COUNTER, .counter = {event->counter - 1, counter}});
}

static void describe(struct vp_perfdata *perfdata)
{
    struct vp_perfdata_facts *facts = &perfdata->facts;
    if (perfdata->described)
        return;
    perfdata->described = true;
    perfdata->job->origin.local = facts->hostname && vp_perfdata_may_be_local(facts);
    uint64_t frequency = 0;
    VP_EACH (event, &facts->events) {
        if (event->attr.type == PERF_TYPE_SOFTWARE && event->attr.config == SOFTWARE_DUMMY)
            continue;
        if (perfdata->counters == 0 && event->attr.freq)
            frequency = event->attr.sample_freq;
        define_counter(perfdata, event);
    }
    struct vp_machine host = {"host",
                              "host",
                              facts->release ? facts->release : "",
                              "imported from perf.data",
                              facts->cpus,
                              (uint32_t)frequency};
    vp_emit(&perfdata->job->sink, &(struct vp_event){.kind = VP_EVENT_MACHINE, .description = host});
}

static void emit_lost(struct vp_perfdata *perfdata, struct vp_perfdata_stamp stamp, enum vp_loss cause,
                      uint64_t count)
{
    describe(perfdata);
    if (count > 0)
        vp_emit_lost(&perfdata->job->sink, (struct vp_lost){stamp.time, count, 0, stamp.cpu, (uint8_t)cause});
}

static void take_sample(struct vp_perfdata *perfdata, const struct perf_event_header *record,
                        struct vp_perfdata_stamp stamp)
{
    struct vp_event event = {.time = stamp.time};
    if (!stamp.event || !vp_perf_parse_sample(perfdata->facts.arch, &stamp.event->attr, record, &event)) {
        emit_lost(perfdata, stamp, VP_LOSS_BAD_RECORD, 1);
        return;
    }
    if (!(stamp.event->attr.sample_type & PERF_SAMPLE_STACK_USER)) /* registers alone are of no use */
        event.raw.user.abi = VP_ABI_NONE;
    describe(perfdata);
    if (!stamp.event->counter)
        define_counter(perfdata, stamp.event);
    if (event.raw.mode == VP_MODE_KERNEL && !event.raw.in_guest && !perfdata->kernel_sought) {
        perfdata->kernel_sought = true;
        vp_perfdata_kernel_emit(&perfdata->kernel, &perfdata->facts, perfdata->job);
    }
    perfdata->has_chains |= event.raw.user_depth > 0;
    perfdata->has_foreign_stacks |= event.raw.stack_length > 0 && event.raw.user.abi == VP_ABI_NONE;
    const struct perf_event_attr *attr = &stamp.event->attr;
    if (attr->freq && !(attr->sample_type & PERF_SAMPLE_PERIOD) && is_clock(attr))
        event.raw.weight = VP_SECOND / VP_MAX(attr->sample_freq, 1u);
    event.raw.data_address = 0; /* they are not imported */
    event.raw.counter = stamp.event->counter - 1;
    vp_emit(&perfdata->job->sink, &event);
}

static void take_sideband(struct vp_perfdata *perfdata, const struct perf_event_header *record, uint64_t time)
{
    struct vp_event event = {.time = time};
    unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    if (!vp_perf_parse_sideband(record, &event))
        return;
    /* For a process that was already running, its own name and mappings follow. */
    if (event.kind == VP_EVENT_FORK && (record->misc & FORK_IS_MADE_UP))
        return;
    if (event.kind == VP_EVENT_MAP) {
        if ((record->misc & PERF_RECORD_MISC_MMAP_DATA) || mode == PERF_RECORD_MISC_GUEST_KERNEL ||
            mode == PERF_RECORD_MISC_GUEST_USER)
            return;
        if (mode == PERF_RECORD_MISC_KERNEL || event.pid == VP_NO_TASK) {
            event.pid = VP_NO_TASK;
            vp_perfdata_kernel_add(&perfdata->kernel, &perfdata->facts, &event.map);
        } else {
            describe(perfdata); /* ahead of any note */
            vp_perfdata_identify(&perfdata->facts, perfdata->job, &event.map, &perfdata->vdso,
                                 &perfdata->given);
        }
    }
    vp_emit(&perfdata->job->sink, &event);
}

static void take_throttle(struct vp_perfdata *perfdata, const struct perf_event_header *record,
                          struct vp_perfdata_stamp stamp)
{
    struct vp_cursor c = vp_perf_body(record);
    uint64_t time = vp_cursor_u64(&c);
    vp_cursor_u64(&c); /* id */
    uint64_t stream = vp_cursor_u64(&c), since = vp_map_get(&perfdata->throttled_since, stream);
    vp_map_remove(&perfdata->throttled_since, stream);
    if (record->type == PERF_RECORD_THROTTLE && time) {
        vp_map_put(&perfdata->throttled_since, stream, time);
    } else if (since && time > since && stamp.event) {
        const struct perf_event_attr *attr = &stamp.event->attr;
        uint64_t period = attr->freq       ? VP_SECOND / VP_MAX(attr->sample_freq, 1u)
                          : is_clock(attr) ? attr->sample_period
                                           : 0;
        /* A task that left the CPU while throttled would not have been sampled; a tick is the most. */
        uint64_t off = VP_MIN(time - since, 10 * VP_MILLISECOND);
        emit_lost(perfdata, stamp, VP_LOSS_THROTTLED, period ? VP_MAX(off / period, 1u) : 1);
    }
}

void vp_perfdata_convert(void *context, const struct perf_event_header *record)
{
    struct vp_perfdata *perfdata = context;
    struct vp_perfdata_stamp stamp = vp_perfdata_stamp(&perfdata->facts, record);
    struct vp_cursor c = vp_perf_body(record);
    uint64_t count;
    switch (record->type) {
    case PERF_RECORD_SAMPLE:
        take_sample(perfdata, record, stamp);
        break;
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
    case PERF_RECORD_COMM:
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        take_sideband(perfdata, record, stamp.time);
        break;
    case PERF_RECORD_LOST:
        vp_cursor_u64(&c); /* id */
        perfdata->lost += count = vp_cursor_u64(&c);
        emit_lost(perfdata, stamp, VP_LOSS_RING_FULL, count);
        break;
    case PERF_RECORD_LOST_SAMPLES:
        count = record->misc & DROPPED_BY_FILTER ? 0 : vp_cursor_u64(&c);
        /* With no time it is perf's closing total, which repeats what was reported on the way. */
        if (stamp.time == 0)
            perfdata->lost_in_totals += count;
        else
            emit_lost(perfdata, stamp, VP_LOSS_BY_HARDWARE, count);
        break;
    case PERF_RECORD_THROTTLE:
    case PERF_RECORD_UNTHROTTLE:
        take_throttle(perfdata, record, stamp);
        break;
    default:
        perfdata->unknown_records += record->type > LAST_KNOWN_RECORD;
    }
}

void vp_perfdata_finish(struct vp_perfdata *perfdata)
{
    const struct vp_sink *sink = &perfdata->job->sink;
    emit_lost(perfdata, (struct vp_perfdata_stamp){.cpu = VP_NO_CPU}, VP_LOSS_RING_FULL,
              perfdata->lost_in_totals - VP_MIN(perfdata->lost, perfdata->lost_in_totals));
    if (perfdata->has_chains)
        vp_emit_note(sink, 0,
                     "perf followed frame pointers, so stacks lack the callers of code built without them",
                     "use virtprof record, or perf record --call-graph dwarf");
    if (perfdata->has_foreign_stacks)
        vp_emit_note(
            sink, 0,
            "the user stacks are those of another kind of CPU, or lack their registers, and are not unwound",
            "");
    if (perfdata->unknown_records)
        vp_emit_notef(sink, 0, "", "%" PRIu64 " records of kinds newer than this release were skipped",
                      perfdata->unknown_records);
    vp_perfdata_facts_free(&perfdata->facts);
    vp_vec_free(&perfdata->kernel.modules);
    vp_buffer_free(&perfdata->vdso);
    vp_given_files_free(&perfdata->given);
    vp_map_free(&perfdata->throttled_since);
}
