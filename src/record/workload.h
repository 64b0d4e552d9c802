/* workload.h: the command that is recorded. It is forked first and held, so that events can be attached
 * before it runs, and so that it inherits nothing that the recorder changes about itself. */
#pragma once

#include "base/child.h"

enum { VP_EXIT_NOT_EXECUTABLE = 126, VP_EXIT_NOT_FOUND = 127 };

/* All zero is none. */
struct vp_workload {
    struct vp_child child;
    const char *program;
    bool held, failed_to_start;
    int status; /* as a shell gives it, once it has ended or failed to start */
};

/* `stdio` is as vp_child_options has it, but NULL gives the command ours. */
bool vp_workload_fork(struct vp_workload *workload, char *const *argv, const int *stdio, struct vp_err *err)
    VP_MUST_USE;
/* Lets it call exec, and waits to see that succeed. */
bool vp_workload_release(struct vp_workload *workload, struct vp_err *err) VP_MUST_USE;
/* Has it ended? Reaps it if so. */
bool vp_workload_ended(struct vp_workload *workload, bool wait);
/* For one that has ended. True, with the cause, if exec worked and the program still did not start, as when
 * env finds no interpreter. */
bool vp_workload_never_started(const struct vp_workload *workload, struct vp_err *err);
/* Ends a workload that was never released. */
void vp_workload_abandon(struct vp_workload *workload);
