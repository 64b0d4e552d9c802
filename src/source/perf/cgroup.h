/* cgroup.h: cgroups, in the hierarchy that has the perf_event controller.
 * An event of a task starts each child on a whole period, so a task shorter than that is never sampled. An
 * event of a CPU, limited to a cgroup, runs on from one task to the next and samples them all. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct vp_cgroup {
    char *path;   /* as in /proc/PID/cgroup */
    int fd;       /* of its folder; -1 for the root where the hierarchy is not mounted */
    bool is_ours; /* we made it, and nothing but our targets is in it */
};

/* The folder of a cgroup that the user names, by its path or its folder; or -1. */
int vp_cgroup_open(const char *name);
/* For the caller to free; NULL if the process has gone. */
char *vp_cgroup_path_of(uint32_t pid);
bool vp_cgroup_path_within(const char *path, const char *ancestor);

/* The cgroup at that path. False if it cannot be opened. */
bool vp_cgroup_find(const char *path, struct vp_cgroup *out);
/* Makes a cgroup of ours below `parent`, provided that a program in it would run just as it does in the
 * parent. For a process that is `running`, only below the root: any other cgroup has a manager. */
bool vp_cgroup_make(const struct vp_cgroup *parent, bool running, struct vp_cgroup *out);
bool vp_cgroup_take(const struct vp_cgroup *cgroup, uint32_t pid);
/* If it is ours, moves what is still in it back to its parent, and removes it. */
void vp_cgroup_close(struct vp_cgroup *cgroup);
