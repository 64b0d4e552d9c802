/* session.h: from a plan to a running recording. Every program that records does so through this.
 * Its life is: new, open, record, free. A recording that cannot start touches no file. */
#pragma once

#include "record/recorder.h"
#include "session/guests.h"

struct vp_session {
    const struct vp_plan *plan;
    struct vp_workload workload;
    vp_sources sources; /* the caller may append its own before it records */
    struct vp_session_guests guests;
    struct vp_perf_options host;
    VP_VEC(struct vp_source *) hypervisors; /* until they are among the sources */
    bool needs_events;                      /* the plan has an event or a period that only perf can serve */
    struct vp_control control;
};

/* Checks the plan, which it borrows; NULL on failure. `say` gets the lines that the user should see. */
struct vp_session *vp_session_new(const struct vp_plan *plan, vp_say_function *say, struct vp_err *err);
/* Forks the command, which is held, and opens and prepares every source. */
bool vp_session_open(struct vp_session *session, struct vp_err *err) VP_MUST_USE;
/* The recorder's options for an open session. The caller adds where the profile goes, and calls vp_record.
 * Notes and the chosen events go to `say`. */
struct vp_recorder_options vp_session_recorder_options(struct vp_session *session);
/* Lets go of the host, the guests and the control pipe. A command that has started is left running. */
void vp_session_close(struct vp_session *session);
/* Closes it too, and sets the pointer to NULL. Does nothing if it is NULL. */
void vp_session_free(struct vp_session **session);

/* Would vp_session_new take it? */
bool vp_plan_check(const struct vp_plan *plan, struct vp_err *err) VP_MUST_USE;
/* A note as one line, for the caller to free. `machine` is NULL for the host. */
char *vp_note_line(const char *machine, const struct vp_note *note);
