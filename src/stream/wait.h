/* wait.h: what a sample of a task that waits has besides its stack. Its leaf is [blocked] or [runnable], and
 * under that there may be a frame that names what it waits on. */
#pragma once

#include "stream/sample.h"

#define VP_OFF_CPU_EVENT "off-cpu"
#define VP_OFF_CPU_IMAGE "[off-cpu]"
#define VP_OBJECT_IMAGE "[waited on]"

/* The place of that event among those that the user has typed; `count` if it is not there. */
uint32_t vp_wait_event_among(const char *const *events, size_t count);

/* "-" for VP_WAIT_NONE, and "other" for a number from a later release. */
const char *vp_wait_name(unsigned kind);

/* Does such a wait keep work from being done? Sleeps are mostly by the task's own choice. */
static inline bool vp_wait_holds_up(unsigned kind)
{
    return kind >= VP_WAIT_IO && kind <= VP_WAIT_CPU;
}

/* `state` is the letter that ps shows, or 0 for a task that is blocked in an unknown way. */
enum vp_wait_kind vp_wait_kind_of(char state, const struct vp_frame *frames, size_t depth);
/* For a sample that has only now got its user's frames: what seemed a sleep may be a wait for a lock. */
void vp_wait_revise(struct vp_sample *sample);
/* Do the frames wait for a pthread_mutex_t? */
bool vp_waits_for_pthread_mutex(const struct vp_frame *frames, size_t depth);

/* Appends the first frames of such a sample. `object` may be "", and is borrowed. */
void vp_wait_push_marks(vp_frames *frames, uint32_t machine, bool runnable, const char *object);
