#include "perfabi/records.h"

#include <sys/sysmacros.h>
#include <time.h>

#include "perfabi/registers.h"

/* Newer than some systems' headers. */
enum { FORMAT_LOST = 1 << 4, BRANCH_HAS_INDEX = 1 << 17, BRANCH_HAS_COUNTERS = 1 << 19 };
enum { BRANCH_SIZE = 24, DEFAULT_MAX_CHAIN = 127 };

struct perf_event_attr vp_perf_attr(uint32_t type, uint64_t config)
{
    return (struct perf_event_attr){
        .type = type,
        .size = PERF_ATTR_SIZE_VER5,
        .config = config,
        .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                       PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD,
        .sample_id_all = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };
}

void vp_perf_attr_add_kernel_chain(struct perf_event_attr *attr)
{
    attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
    attr->exclude_callchain_user = 1;
}

void vp_perf_attr_add_stacks(struct perf_event_attr *attr, uint32_t stack_bytes)
{
    vp_perf_attr_add_kernel_chain(attr);
    /* For a stack of no bytes, the kernel would write one word more than it has made room for. */
    attr->sample_type |= PERF_SAMPLE_REGS_USER | (stack_bytes ? PERF_SAMPLE_STACK_USER : 0);
    attr->sample_regs_user = vp_perf_register_mask();
    attr->sample_regs_intr = attr->exclude_callchain_kernel ? 0 : vp_perf_link_mask();
    attr->sample_type |= attr->sample_regs_intr ? PERF_SAMPLE_REGS_INTR : 0;
    /* The kernel cuts the stack so that a record has at most 64 KiB, but forgets the registers that follow:
     * the size then wraps around. So leave room for all else, with a chain of over 400 frames. */
    attr->sample_stack_user = attr->sample_regs_intr ? VP_MIN(stack_bytes, 60u << 10) : stack_bytes;
}

static const void *take_array(struct vp_cursor *c, uint64_t count, size_t size)
{
    c->bad |= count > vp_cursor_left(c) / size;
    return vp_cursor_take(c, count * size);
}

static void skip_counts(struct vp_cursor *c, uint64_t format)
{
    uint64_t members = format & PERF_FORMAT_GROUP ? vp_cursor_u64(c) : 1;
    take_array(c, vp_perf_words_of(format, PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING),
               8);
    take_array(c, members, 8 * (1 + vp_perf_words_of(format, PERF_FORMAT_ID | FORMAT_LOST)));
}

static void skip_branches(struct vp_cursor *c, uint64_t branch_type)
{
    uint64_t count = vp_cursor_u64(c);
    take_array(c, vp_perf_words_of(branch_type, BRANCH_HAS_INDEX), 8);
    take_array(c, count, BRANCH_SIZE + 8 * vp_perf_words_of(branch_type, BRANCH_HAS_COUNTERS));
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

static void parse_user_state(const char *arch, const struct perf_event_attr *attr, struct vp_cursor *c,
                             struct vp_raw_sample *raw)
{
    if (attr->sample_type & PERF_SAMPLE_REGS_USER)
        raw->foreign_code = !vp_perf_parse_registers(c, arch, attr->sample_regs_user, &raw->user);
    uint64_t reserved = attr->sample_type & PERF_SAMPLE_STACK_USER ? vp_cursor_u64(c) : 0;
    if (reserved) {
        raw->stack = vp_cursor_take(c, reserved);
        uint64_t copied = vp_cursor_u64(c);
        raw->stack_length = (size_t)VP_MIN(copied, reserved);
    }
    if ((attr->sample_type & PERF_SAMPLE_STACK_USER) && raw->user.abi != VP_ABI_NONE)
        raw->user_depth = 0;
    if (raw->user_depth > 0)
        raw->user_link = vp_perf_link_among(arch, attr->sample_regs_user, &raw->user);
}

bool vp_perf_parse_sample(const char *arch, const struct perf_event_attr *attr,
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
    take_array(&c, vp_perf_words_of(type, PERF_SAMPLE_IDENTIFIER), 8);
    raw->address = type & PERF_SAMPLE_IP ? vp_cursor_u64(&c) : 0;
    event->pid = type & PERF_SAMPLE_TID ? vp_cursor_u32(&c) : VP_NO_TASK;
    event->tid = type & PERF_SAMPLE_TID ? vp_cursor_u32(&c) : VP_NO_TASK;
    take_array(&c, vp_perf_words_of(type, PERF_SAMPLE_TIME), 8);
    raw->data_address = type & PERF_SAMPLE_ADDR ? vp_cursor_u64(&c) : 0;
    take_array(&c, vp_perf_words_of(type, PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID), 8);
    raw->cpu = type & PERF_SAMPLE_CPU ? (uint32_t)vp_cursor_u64(&c) : VP_NO_CPU;
    raw->weight = type & PERF_SAMPLE_PERIOD ? vp_cursor_u64(&c) : attr->freq ? 1 : attr->sample_period;
    if (type & PERF_SAMPLE_READ)
        skip_counts(&c, attr->read_format);
    if (type & PERF_SAMPLE_CALLCHAIN)
        parse_chain(&c, attr->sample_max_stack ? attr->sample_max_stack : DEFAULT_MAX_CHAIN, raw);
    if (type & PERF_SAMPLE_RAW)
        vp_cursor_take(&c, vp_cursor_u32(&c));
    if (type & PERF_SAMPLE_BRANCH_STACK)
        skip_branches(&c, attr->branch_sample_type);
    parse_user_state(arch, attr, &c, raw);
    if (type & PERF_SAMPLE_REGS_INTR) {
        take_array(&c,
                   vp_perf_words_of(type, PERF_SAMPLE_WEIGHT | PERF_SAMPLE_WEIGHT_STRUCT |
                                              PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION),
                   8);
        uint64_t link = vp_perf_parse_link(&c, arch, attr->sample_regs_intr, raw->address);
        raw->kernel_link = raw->mode == VP_MODE_KERNEL ? link : 0;
    }
    return !c.bad;
}

static void parse_identity(struct vp_cursor *c, uint16_t misc, struct vp_mapping *map)
{
    struct vp_cursor identity = vp_cursor_slice(c, 24);
    uint32_t first = vp_cursor_u32(&identity);
    if ((misc & PERF_RECORD_MISC_MMAP_BUILD_ID) && first > 0 && first <= 20) {
        map->build_id.length = (uint8_t)first;
        memcpy(map->build_id.bytes, identity.base + 4, first);
    } else {
        map->device = makedev(first, vp_cursor_u32(&identity));
        map->inode = vp_cursor_u64(&identity);
        map->generation = vp_cursor_u64(&identity);
    }
    vp_cursor_u64(c); /* protection and flags */
}

static void parse_kernel_symbol(struct vp_cursor c, struct vp_event *event)
{
    event->pid = event->tid = 0;
    event->range = (struct vp_range){.start = vp_cursor_u64(&c), .from_kernel = true};
    event->range.end = event->range.start + vp_cursor_u32(&c);
    vp_cursor_u16(&c); /* type */
    event->range.removed = vp_cursor_u16(&c) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;
    event->range.name = vp_cursor_string(&c);
}

bool vp_perf_parse_sideband(const struct perf_event_header *record, struct vp_event *event)
{
    struct vp_cursor c = vp_perf_body(record);
    event->pid = vp_cursor_u32(&c);
    event->tid = vp_cursor_u32(&c);
    switch (record->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        event->kind = VP_EVENT_MAP;
        event->map = (struct vp_mapping){.start = vp_cursor_u64(&c)};
        event->map.length = vp_cursor_u64(&c);
        event->map.offset = vp_cursor_u64(&c);
        if (record->type == PERF_RECORD_MMAP2)
            parse_identity(&c, record->misc, &event->map);
        event->map.path = vp_cursor_string(&c);
        break;
    case PERF_RECORD_COMM:
        event->kind = record->misc & PERF_RECORD_MISC_COMM_EXEC ? VP_EVENT_EXEC : VP_EVENT_NAME;
        event->name = vp_cursor_string(&c);
        break;
    case PERF_RECORD_KSYMBOL:
        event->kind = VP_EVENT_RANGE;
        parse_kernel_symbol(vp_perf_body(record), event);
        return *event->range.name != 0;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        event->kind = record->type == PERF_RECORD_FORK ? VP_EVENT_FORK : VP_EVENT_EXIT;
        event->parent.pid = event->tid;
        event->tid = vp_cursor_u32(&c);
        event->parent.tid = vp_cursor_u32(&c);
        break;
    default:
        return false;
    }
    return !c.bad;
}
