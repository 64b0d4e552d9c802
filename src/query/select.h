/* select.h: which samples a view is about. */
#pragma once

#include "query/labels.h"
#include "query/weights.h"

typedef VP_VEC(const char *) vp_patterns;

/* As the user typed it; all zero selects the first event's samples. A sample must pass every key, and
 * passes a key by any one of its patterns. It passes the keys of frames if one frame of its stack does.
 * Waits of the kind VP_WAIT_IDLE pass only a filter that picks tasks, frames or kinds of waits. */
struct vp_filter {
    vp_patterns patterns[VP_KEY_COUNT]; /* a label, a glob, or several of those with commas between */
    const char *time;                   /* "START,END" */
    bool all_events;                    /* unless an event is named */
};

/* Waits are of one event only. */
static inline bool vp_filter_names_event(const struct vp_filter *filter)
{
    return filter->patterns[VP_KEY_EVENT].count > 0 || filter->patterns[VP_KEY_WAIT].count > 0;
}

/* Usage errors that show without a profile. */
bool vp_filter_check(const struct vp_filter *filter, struct vp_err *err) VP_MUST_USE;
void vp_filter_free(struct vp_filter *filter);

struct vp_selection {
    const struct vp_profile *profile;
    struct vp_labels *labels;
    bool *contexts, *frames, *stacks; /* which of each pass */
    uint64_t from, to;
    bool picks_tasks;   /* or frames: it is about less than whole machines and events */
    enum vp_key barren; /* a key that nothing passes, or VP_KEY_COUNT */
};

/* The filter has been checked. */
struct vp_selection vp_select(struct vp_labels *labels, const struct vp_filter *filter);
void vp_selection_free(struct vp_selection *selection);
/* The part of the recording that the filter's times leave; *from is never past *to. */
void vp_selection_span(const struct vp_selection *selection, uint64_t *from, uint64_t *to);
bool vp_selection_is_empty(const struct vp_selection *selection);
/* Says why an empty selection is empty, and what the profile has instead. */
void vp_selection_explain(const struct vp_selection *selection, const struct vp_filter *filter,
                          struct vp_err *why);

static inline bool vp_selected(const struct vp_selection *selection, const struct vp_profile_sample *sample)
{
    return selection->contexts[sample->context] && sample->time >= selection->from &&
           sample->time <= selection->to && (!selection->stacks || selection->stacks[sample->stack]);
}
