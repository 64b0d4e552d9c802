/* guests.h: a session's guests. Each is recorded once, however many ways lead to it, and is followed as it
 * comes and goes. */
#pragma once

#include "session/plan.h"

struct vp_session_guest {
    struct vp_guest_spec spec;
    struct vp_found_guest found; /* if it was discovered */
    struct vp_source *source;    /* NULL while it is away */
    bool is_named;               /* by the plan, and not by an earlier source */
    bool gone;                   /* the last search did not find it */
    bool by_own_kind;            /* its source is, and its process has not been found since */
    char name[64];               /* that its last source had */
    uint64_t retry_at, patience; /* when to try to open it again, and the last such interval */
};

/* Set the first five members in a zeroed one. */
struct vp_session_guests {
    const struct vp_plan *plan;
    const struct vp_perf_options *host;
    vp_sources *sources; /* the session's; the guests' sources are appended */
    vp_say_function *say;
    uint32_t machines; /* how many the recording has, the host included */
    VP_VEC(struct vp_session_guest *) list;
    vp_sources ended; /* those of `sources` that no guest has any more; they may still be finishing */
};

/* Takes the plan's guests. Two that are the same become one, with the better way and the options of both. */
void vp_session_guests_choose(struct vp_session_guests *guests);
/* Opens those, and with `all_guests` the others that run. */
bool vp_session_guests_open(struct vp_session_guests *guests, struct vp_err *err) VP_MUST_USE;
/* Makes the guests' names distinct, once their sources are prepared. */
void vp_session_guests_settle_names(struct vp_session_guests *guests);
/* Opens the running guests that are new. `context` is a struct vp_session_guests. */
void vp_session_guests_find(void *context);
/* For a recording that never ends. Frees the sources of guests that have ended, after telling `forget` of
 * their machines. Opens again the named ones that may be back, and with `all_guests` those that are new. */
void vp_session_guests_renew(struct vp_session_guests *guests,
                             void (*forget)(void *context, uint32_t machine), void *context);
/* After their sources have been freed. */
void vp_session_guests_free(struct vp_session_guests *guests);
