/* tasks.h: a profile that has one sample of each task, in the order in which a user would look at them. */
#pragma once

#include "query/select.h"

struct vp_listed_task {
    const struct vp_context *context;
    const struct vp_task *task;
    const struct vp_task *owner; /* of what it waits on; NULL if that is not known */
    uint64_t waited;             /* 0 if that is not known */
    uint32_t stack;              /* without its marks; may be 0 */
    const char *object;          /* a label; may be "" */
    uint32_t group;              /* is shared by the tasks with the same state and frames */
    uint32_t deadlock;           /* from 1, if it is one of a ring of tasks that wait for each other */
};

/* By machine. Groups that are held up come first, then those that run, and last those that wait for work.
 * Within those, and within a group, the longest waiters come first. */
typedef VP_VEC(struct vp_listed_task) vp_listed_tasks;

/* Frames of one `class` count as equal. */
vp_listed_tasks vp_list_selected_tasks(const struct vp_selection *selection, const uint32_t *class_of_frame);
