#include "perfabi/records.h"

#include <sys/sysmacros.h>
#include <time.h>

#include "perfabi/registers.h"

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
    attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr->sample_regs_user = vp_perf_register_mask();
    attr->sample_stack_user = stack_bytes;
}

static void parse_chain(struct vp_cursor *c, size_t max_chain, struct vp_raw_sample *raw)
{
    uint64_t count = vp_cursor_u64(c);
    c->bad |= count > vp_cursor_left(c) / 8;
    const uint64_t *chain = (const void *)vp_cursor_take(c, count * 8);
    if (!chain || count == 0 || chain[0] != PERF_CONTEXT_KERNEL)
        return;
    raw->kernel_chain = chain + 1;
    while (raw->kernel_depth + 1 < count && raw->kernel_chain[raw->kernel_depth] < PERF_CONTEXT_MAX &&
           raw->kernel_chain[raw->kernel_depth] != 0)
        raw->kernel_depth++;
    raw->kernel_chain_cut = raw->kernel_depth >= max_chain;
}

static void parse_user_stack(struct vp_cursor *c, struct vp_raw_sample *raw)
{
    uint64_t reserved = vp_cursor_u64(c);
    if (reserved == 0)
        return;
    raw->stack = vp_cursor_take(c, reserved);
    uint64_t copied = vp_cursor_u64(c);
    c->bad |= copied > reserved;
    raw->stack_length = (size_t)copied;
}

bool vp_perf_parse_sample(const struct perf_event_header *record, const struct vp_perf_layout *layout,
                          uint64_t *id, struct vp_event *event)
{
    struct vp_cursor c = vp_perf_body(record);
    unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    struct vp_raw_sample *raw = &event->raw;
    event->kind = VP_EVENT_RAW_SAMPLE;
    *raw = (struct vp_raw_sample){.has_stacks = layout->has_stacks};
    raw->mode = mode == PERF_RECORD_MISC_USER         ? VP_MODE_USER
                : mode == PERF_RECORD_MISC_HYPERVISOR ? VP_MODE_HYPERVISOR
                                                      : VP_MODE_KERNEL;
    raw->in_guest = mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;
    if (mode == PERF_RECORD_MISC_GUEST_USER)
        raw->mode = VP_MODE_USER;
    *id = vp_cursor_u64(&c);
    raw->address = vp_cursor_u64(&c);
    event->pid = vp_cursor_u32(&c);
    event->tid = vp_cursor_u32(&c);
    vp_cursor_u64(&c); /* time */
    raw->data_address = layout->has_data_address ? vp_cursor_u64(&c) : 0;
    raw->cpu = (uint32_t)vp_cursor_u64(&c);
    raw->weight = layout->fixed_period ? layout->fixed_period : vp_cursor_u64(&c);
    if (layout->has_read)
        vp_cursor_take(&c, 4 * sizeof(uint64_t));
    if (layout->has_stacks || (layout->has_kernel_chain && event->pid == 0))
        parse_chain(&c, layout->max_chain, raw);
    if (layout->has_stacks) {
        vp_perf_parse_registers(&c, &raw->user);
        parse_user_stack(&c, raw);
    }
    return !c.bad;
}

static void parse_mapping(struct vp_cursor *c, uint16_t misc, struct vp_mapping *map)
{
    *map = (struct vp_mapping){.start = vp_cursor_u64(c)};
    map->length = vp_cursor_u64(c);
    map->offset = vp_cursor_u64(c);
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
    map->path = vp_cursor_string(c);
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
    case PERF_RECORD_MMAP2:
        event->kind = VP_EVENT_MAP;
        parse_mapping(&c, record->misc, &event->map);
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
