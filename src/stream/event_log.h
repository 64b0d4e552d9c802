/* event_log.h: saves a machine's raw events and plays them back, so that the recorder can be tested with no
 * kernel. An event log holds stack memory as it was, and its format is private to one release. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "stream/event.h"

#define VP_EVENT_LOG_MAGIC "virtprof events " VP_VERSION "\n"

/* Appends the event. Kinds that only guests and agents yield are left out. */
void vp_event_log_encode(struct vp_buffer *event_log, const struct vp_event *event);

enum { VP_EVENT_LOG_MAX_CHAIN = 1024, VP_EVENT_LOG_MAX_WINDOWS = 1024 };

struct vp_event_log_room {
    uint64_t chain[VP_EVENT_LOG_MAX_CHAIN];
    struct vp_stack_window windows[VP_EVENT_LOG_MAX_WINDOWS];
};

/* The event borrows from the cursor's bytes and from `room`. False if it is cut short or malformed. */
bool vp_event_log_decode(struct vp_cursor *event_log, struct vp_event *event, struct vp_event_log_room *room);
