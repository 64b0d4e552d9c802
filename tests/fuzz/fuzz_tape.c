#include "record/tracker.h"
#include "stream/tape.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct vp_tape_room room;
    struct vp_tracker *tracker = vp_tracker_new();
    struct vp_cursor tape = vp_cursor_on(data, size);
    vp_cursor_take(&tape, strlen(VP_TAPE_MAGIC));
    for (struct vp_event event; vp_cursor_left(&tape) > 0 && vp_tape_decode(&tape, &event, &room);) {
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
