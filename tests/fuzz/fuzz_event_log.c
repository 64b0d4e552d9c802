#include "host/tracker.h"
#include "stream/event_log.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct vp_event_log_room room;
    struct vp_tracker *tracker = vp_tracker_new(&(struct vp_tracker_options){0});
    struct vp_cursor event_log = vp_cursor_on(data, size);
    vp_cursor_take(&event_log, strlen(VP_EVENT_LOG_MAGIC));
    for (struct vp_event event;
         vp_cursor_left(&event_log) > 0 && vp_event_log_decode(&event_log, &event, &room);) {
        struct vp_sample sample = {.depth = 1};
        if (event.kind == VP_EVENT_MAP && !event.map.content)
            event.map.path = "";                      /* no file of this machine is opened */
        event.pid |= 1u << 30, event.tid |= 1u << 30; /* nor any process */
        if (event.kind == VP_EVENT_RAW_SAMPLE)
            vp_tracker_resolve(tracker, &event, NULL, &sample);
        else if (event.kind < VP_EVENT_MACHINE)
            vp_tracker_apply(tracker, &event);
        if (sample.depth == 0)
            abort();
    }
    vp_tracker_free(tracker);
    return 0;
}
