#include "stream/event_log.h"

/* One description of each event serves both directions, so that they cannot drift apart. */
struct codec {
    struct vp_buffer *out; /* or: */
    struct vp_cursor *in;
    struct vp_event_log_room *room;
};

static uint64_t number(struct codec *c, uint64_t value)
{
    if (c->in)
        return vp_cursor_uleb(c->in);
    vp_buffer_uleb(c->out, value);
    return value;
}
#define NUMBER(c, field) ((field) = (__typeof__(field))number(c, field))

static uint64_t bounded(struct codec *c, uint64_t value, uint64_t most)
{
    value = number(c, VP_MIN(value, most));
    if (c->in && value > most)
        c->in->bad = true;
    return value > most ? 0 : value;
}

static void text(struct codec *c, const char **field)
{
    if (c->in)
        *field = vp_cursor_string(c->in);
    else
        vp_buffer_string(c->out, *field);
}

static const uint8_t *bytes(struct codec *c, const uint8_t *field, uint64_t count)
{
    if (c->in)
        return vp_cursor_take(c->in, count);
    vp_buffer_put(c->out, field, (size_t)count);
    return field;
}

static void windows(struct codec *c, const struct vp_stack_window **link)
{
    for (size_t i = 0; i < VP_EVENT_LOG_MAX_WINDOWS && number(c, *link != NULL); i++) {
        struct vp_stack_window copy = c->in ? (struct vp_stack_window){0} : **link;
        NUMBER(c, copy.address);
        NUMBER(c, copy.length);
        copy.bytes = bytes(c, copy.bytes, copy.length);
        if (c->in) {
            c->room->windows[i] = copy;
            *link = &c->room->windows[i];
        }
        link = (const struct vp_stack_window **)&(*link)->next;
    }
}

static void raw_sample(struct codec *c, struct vp_raw_sample *raw)
{
    NUMBER(c, raw->address);
    NUMBER(c, raw->weight);
    NUMBER(c, raw->cpu);
    NUMBER(c, raw->counter);
    raw->mode = (uint8_t)bounded(c, raw->mode, VP_MODE_UNSAMPLED);
    NUMBER(c, raw->has_stacks);
    NUMBER(c, raw->in_guest);
    NUMBER(c, raw->kernel_chain_cut);
    raw->kernel_depth = (size_t)bounded(c, raw->kernel_depth, VP_EVENT_LOG_MAX_CHAIN);
    for (size_t i = 0; i < raw->kernel_depth; i++) {
        if (c->in)
            c->room->chain[i] = number(c, 0);
        else
            number(c, raw->kernel_chain[i]);
    }
    raw->kernel_chain = c->in ? c->room->chain : NULL;
    NUMBER(c, raw->kernel_link);
    NUMBER(c, raw->foreign_code);
    raw->user.abi = (uint32_t)bounded(c, raw->user.abi, VP_ABI_COUNT - 1);
    NUMBER(c, raw->user.known);
    for (size_t i = 0; i < VP_MAX_REGISTERS && raw->user.known >> i; i++)
        NUMBER(c, raw->user.value[i]);
    NUMBER(c, raw->stack_length);
    raw->stack = bytes(c, raw->stack, raw->stack_length);
    windows(c, &raw->more_stack);
}

static void build_id(struct codec *c, struct vp_build_id *id)
{
    id->length = (uint8_t)bounded(c, id->length, VP_MAX_BUILD_ID);
    for (size_t i = 0; i < id->length; i++)
        NUMBER(c, id->bytes[i]);
}

static void mapping(struct codec *c, struct vp_mapping *map)
{
    NUMBER(c, map->start);
    NUMBER(c, map->length);
    NUMBER(c, map->offset);
    text(c, &map->path);
    build_id(c, &map->build_id);
    NUMBER(c, map->device);
    NUMBER(c, map->inode);
    NUMBER(c, map->generation);
    if (number(c, map->content != NULL))
        map->content = bytes(c, map->content, map->length);
}

static bool is_saved(enum vp_event_kind kind)
{
    return kind <= VP_EVENT_NOTE || kind >= VP_EVENT_HYPERVISOR;
}

static void code_event(struct codec *c, struct vp_event *event)
{
    event->kind = (enum vp_event_kind)bounded(c, event->kind, VP_EVENT_KERNEL_FUNCTION);
    if (c->in && !is_saved(event->kind))
        c->in->bad = true;
    NUMBER(c, event->time);
    NUMBER(c, event->pid);
    NUMBER(c, event->tid);
    switch (event->kind) {
    case VP_EVENT_RAW_SAMPLE:
        raw_sample(c, &event->raw);
        break;
    case VP_EVENT_MAP:
        mapping(c, &event->map);
        break;
    case VP_EVENT_FORK:
        NUMBER(c, event->parent.pid);
        NUMBER(c, event->parent.tid);
        break;
    case VP_EVENT_EXEC:
    case VP_EVENT_NAME:
        text(c, &event->name);
        break;
    case VP_EVENT_KERNEL:
        text(c, &event->kernel.symbols);
        text(c, &event->kernel.modules);
        break;
    case VP_EVENT_KERNEL_FUNCTION:
        NUMBER(c, event->function.start);
        NUMBER(c, event->function.size);
        text(c, &event->function.name);
        text(c, &event->function.module);
        break;
    case VP_EVENT_HYPERVISOR:
        text(c, &event->hypervisor.path);
        text(c, &event->hypervisor.symbols);
        build_id(c, &event->hypervisor.build_id);
        NUMBER(c, event->hypervisor.start);
        NUMBER(c, event->hypervisor.size);
        NUMBER(c, event->hypervisor.works_for_any);
        break;
    case VP_EVENT_RANGE:
        NUMBER(c, event->range.start);
        NUMBER(c, event->range.end);
        text(c, &event->range.name);
        NUMBER(c, event->range.removed);
        NUMBER(c, event->range.from_kernel);
        break;
    case VP_EVENT_MACHINE:
        text(c, &event->description.name);
        text(c, &event->description.kind);
        text(c, &event->description.release);
        text(c, &event->description.method);
        NUMBER(c, event->description.cpus);
        NUMBER(c, event->description.frequency);
        break;
    case VP_EVENT_COUNTER:
        NUMBER(c, event->counter.number);
        text(c, &event->counter.description.name);
        text(c, &event->counter.description.requested);
        text(c, &event->counter.description.fallback_reason);
        NUMBER(c, event->counter.description.frequency);
        NUMBER(c, event->counter.description.period);
        NUMBER(c, event->counter.description.per_second);
        NUMBER(c, event->counter.description.since);
        break;
    case VP_EVENT_LOST:
        event->lost.time = event->time;
        NUMBER(c, event->lost.count);
        NUMBER(c, event->lost.cpu);
        NUMBER(c, event->lost.cause);
        break;
    case VP_EVENT_NOTE:
        text(c, &event->note.text);
        text(c, &event->note.remedy);
        break;
    default:
        break;
    }
}

void vp_event_log_encode(struct vp_buffer *event_log, const struct vp_event *event)
{
    struct vp_event copy = *event;
    if (is_saved(event->kind))
        code_event(&(struct codec){.out = event_log}, &copy);
}

bool vp_event_log_decode(struct vp_cursor *event_log, struct vp_event *event, struct vp_event_log_room *room)
{
    memset(event, 0, sizeof *event);
    code_event(&(struct codec){.in = event_log, .room = room}, event);
    return !event_log->bad;
}
