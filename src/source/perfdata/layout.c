#include "source/perfdata/layout.h"

#include "perfabi/records.h"
#include "perfabi/registers.h"

/* Newer than some systems' headers. */
enum { FORMAT_LOST = 1 << 4, BRANCH_HAS_INDEX = 1 << 17, BRANCH_HAS_COUNTERS = 1 << 19 };
enum { BRANCH_SIZE = 24, DEFAULT_MAX_CHAIN = 127 };

static unsigned words_of(uint64_t type, uint64_t fields)
{
    return (unsigned)__builtin_popcountll(type & fields);
}

/* Counted from the start of a sample, and from the end of any other record. */
static uint64_t word_at(const struct perf_event_header *record, unsigned index)
{
    struct vp_cursor c = vp_perf_body(record);
    return vp_cursor_at(
        c, record->type == PERF_RECORD_SAMPLE ? index * 8 : c.length - (index + 1) * UINT64_C(8), 8);
}

struct vp_perfdata_stamp vp_perfdata_stamp(const struct vp_perfdata_facts *facts,
                                           const struct perf_event_header *record)
{
    /* The fields that lie between each of these and the place from which words are counted. */
    static const uint64_t before_time[] = {PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_CPU | PERF_SAMPLE_STREAM_ID |
                                               PERF_SAMPLE_ID,
                                           PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID};
    static const uint64_t before_id[] = {PERF_SAMPLE_CPU | PERF_SAMPLE_STREAM_ID,
                                         PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                             PERF_SAMPLE_ADDR};
    static const uint64_t before_cpu[] = {
        PERF_SAMPLE_IDENTIFIER, PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                    PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID};
    bool sample = record->type == PERF_RECORD_SAMPLE;
    struct vp_perfdata_stamp stamp = {facts->events.count ? facts->events.at : NULL, 0, VP_NO_CPU};
    if (!stamp.event || (!sample && !stamp.event->attr.sample_id_all))
        return stamp;
    /* perf sees to it that all events have their id in the same place. */
    uint64_t type = stamp.event->attr.sample_type;
    if (facts->events.count > 1 && (type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID))) {
        uint64_t id = word_at(record, type & PERF_SAMPLE_IDENTIFIER ? 0 : words_of(type, before_id[sample]));
        uint64_t number = id ? vp_map_get(&facts->ids, id) : 1;
        stamp.event = number ? &facts->events.at[number - 1] : NULL;
        type = number ? stamp.event->attr.sample_type : 0;
    }
    if (type & PERF_SAMPLE_TIME)
        stamp.time = word_at(record, words_of(type, before_time[sample]));
    if (type & PERF_SAMPLE_CPU)
        stamp.cpu = (uint32_t)word_at(record, words_of(type, before_cpu[sample]));
    return stamp;
}

static const void *take_array(struct vp_cursor *c, uint64_t count, size_t size)
{
    c->bad |= count > vp_cursor_left(c) / size;
    return vp_cursor_take(c, count * size);
}

static void skip_counts(struct vp_cursor *c, uint64_t format)
{
    uint64_t members = format & PERF_FORMAT_GROUP ? vp_cursor_u64(c) : 1;
    take_array(c, words_of(format, PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING), 8);
    take_array(c, members, 8 * (1 + words_of(format, PERF_FORMAT_ID | FORMAT_LOST)));
}

static void skip_branches(struct vp_cursor *c, uint64_t branch_type)
{
    uint64_t count = vp_cursor_u64(c);
    take_array(c, words_of(branch_type, BRANCH_HAS_INDEX), 8);
    take_array(c, count, BRANCH_SIZE + 8 * words_of(branch_type, BRANCH_HAS_COUNTERS));
}

static void parse_chain(struct vp_cursor *c, size_t most, struct vp_raw_sample *raw)
{
    uint64_t count = vp_cursor_u64(c);
    const uint64_t *chain = take_array(c, count, 8);
    for (size_t at = 0; chain && at < count;) {
        uint64_t context = chain[at++];
        size_t first = at, depth = 0;
        while (at < count && chain[at] < PERF_CONTEXT_MAX)
            at++;
        while (first + depth < at && chain[first + depth] != 0)
            depth++;
        if (context == PERF_CONTEXT_KERNEL) {
            raw->kernel_chain = chain + first;
            raw->kernel_depth = depth;
        } else if (context == PERF_CONTEXT_USER) {
            raw->user_chain = chain + first;
            raw->user_depth = depth;
        }
    }
    raw->kernel_chain_cut = raw->kernel_depth + raw->user_depth >= most;
}

static void parse_user_state(const struct vp_perfdata_facts *facts, const struct perf_event_attr *attr,
                             struct vp_cursor *c, struct vp_raw_sample *raw)
{
    if (attr->sample_type & PERF_SAMPLE_REGS_USER)
        vp_perf_parse_recorded_registers(c, facts->arch, attr->sample_regs_user, &raw->user);
    uint64_t reserved = attr->sample_type & PERF_SAMPLE_STACK_USER ? vp_cursor_u64(c) : 0;
    if (reserved) {
        raw->stack = vp_cursor_take(c, reserved);
        uint64_t copied = vp_cursor_u64(c);
        raw->stack_length = (size_t)VP_MIN(copied, reserved);
    }
    if (!(attr->sample_type & PERF_SAMPLE_STACK_USER))
        raw->user.abi = VP_ABI_NONE;
    else if (raw->user.abi != VP_ABI_NONE)
        raw->user_depth = 0;
}

bool vp_perfdata_parse_sample(const struct vp_perfdata_facts *facts, const struct perf_event_attr *attr,
                              const struct perf_event_header *record, struct vp_event *event)
{
    struct vp_cursor c = vp_perf_body(record);
    uint64_t type = attr->sample_type;
    unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    struct vp_raw_sample *raw = &event->raw;
    event->kind = VP_EVENT_RAW_SAMPLE;
    *raw = (struct vp_raw_sample){
        .has_stacks = type & (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_STACK_USER),
        .in_guest = mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER,
        .mode = mode == PERF_RECORD_MISC_USER || mode == PERF_RECORD_MISC_GUEST_USER ? VP_MODE_USER
                : mode == PERF_RECORD_MISC_HYPERVISOR                                ? VP_MODE_HYPERVISOR
                                                                                     : VP_MODE_KERNEL,
    };
    take_array(&c, words_of(type, PERF_SAMPLE_IDENTIFIER), 8);
    raw->address = type & PERF_SAMPLE_IP ? vp_cursor_u64(&c) : 0;
    event->pid = type & PERF_SAMPLE_TID ? vp_cursor_u32(&c) : VP_NO_TASK;
    event->tid = type & PERF_SAMPLE_TID ? vp_cursor_u32(&c) : VP_NO_TASK;
    take_array(&c,
               words_of(type, PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |
                                  PERF_SAMPLE_CPU),
               8);
    raw->weight = type & PERF_SAMPLE_PERIOD ? vp_cursor_u64(&c) : attr->freq ? 1 : attr->sample_period;
    if (type & PERF_SAMPLE_READ)
        skip_counts(&c, attr->read_format);
    if (type & PERF_SAMPLE_CALLCHAIN)
        parse_chain(&c, attr->sample_max_stack ? attr->sample_max_stack : DEFAULT_MAX_CHAIN, raw);
    if (type & PERF_SAMPLE_RAW)
        vp_cursor_take(&c, vp_cursor_u32(&c));
    if (type & PERF_SAMPLE_BRANCH_STACK)
        skip_branches(&c, attr->branch_sample_type);
    parse_user_state(facts, attr, &c, raw);
    return !c.bad;
}
