/* family.h: the threads of a command, or of the processes given with -p, and of all their descendants. It
 * follows perf's records of forks and exits, so it is as of the last one applied. All zero is empty. */
#pragma once

#include "base/map.h"
#include "base/proc.h"
#include "stream/event.h"

struct vp_member {
    uint32_t pid, forks;
    uint64_t order;           /* in which they joined: a parent comes before its children */
    uint64_t exited;          /* when; 0 while it lives */
    uint64_t sampled_by_task; /* since when it has periodic events of its own; 0 if a cgroup's serve it */
    bool awaits_exec;         /* it is the command, and still runs our code */
    int unclones[2];          /* see the top of targets.h; -1 if not open */
};

struct vp_family {
    struct vp_map members; /* by thread id */
    uint64_t joined;
    bool sees_strangers; /* the records are of every process */
    vp_ids new_programs; /* processes that have called exec, for the owner to take */
    vp_ids forkers;      /* threads that have made their second child, likewise */
    size_t uncloned;     /* how many members have `unclones` */
};

static inline struct vp_member *vp_family_find(const struct vp_family *family, uint32_t tid)
{
    return vp_map_get_pointer(&family->members, tid);
}

/* A thread that has been found in /proc. If it is a living member already, it stays as it is. */
struct vp_member *vp_family_add(struct vp_family *family, uint32_t pid, uint32_t tid);
void vp_family_apply(struct vp_family *family, const struct vp_event *event);
/* The member that the sample is of; NULL for a stranger's. */
const struct vp_member *vp_family_owner(struct vp_family *family, const struct vp_event *sample);
/* Forgets those that ended long before `now`, and lists the living processes, parents first. */
vp_ids vp_family_processes(struct vp_family *family, uint64_t now);
/* For a process that has gone without a record of it. */
void vp_family_lose(struct vp_family *family, uint32_t pid, uint64_t now);
void vp_family_free(struct vp_family *family);
