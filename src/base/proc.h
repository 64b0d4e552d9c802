/* proc.h: what /proc says of processes. Any of them may end at any moment. */
#pragma once

#include "base/memory.h"

typedef VP_VEC(uint32_t) vp_ids;

/* These append. */
void vp_proc_processes(vp_ids *out);
void vp_proc_threads(uint32_t pid, vp_ids *out);
/* The descendants of those listed, except ourselves and ours. */
void vp_proc_add_descendants(vp_ids *family);

/* The process that a thread belongs to. */
uint32_t vp_proc_process_of(uint32_t tid);
/* The thread that the process, which may be in a container, itself calls `inner`; or 0. */
uint32_t vp_proc_thread_by_inner_id(uint32_t pid, uint32_t inner);
/* What the process calls itself; 0 if it has gone. */
uint32_t vp_proc_inner_id(uint32_t pid);
bool vp_proc_has_handler(uint32_t pid, int signal);

struct vp_proc_status {
    char name[64];
    char state; /* 'R', 'S', 'Z' and so on */
    uint32_t parent, threads;
    uint32_t cpu;         /* that it is on, or was on last */
    uint32_t flags;       /* the kernel's PF_ bits */
    uint64_t guest_ticks; /* its time in a virtual machine */
};
bool vp_proc_status(uint32_t pid, uint32_t tid, struct vp_proc_status *out);
/* The same from a descriptor of its stat file, for a thread that is asked about often. */
bool vp_proc_status_from(int fd, struct vp_proc_status *out);
/* A process whose first thread has exited is a zombie, but lives while it has others. */
bool vp_proc_is_alive(uint32_t pid);

/* The scheduler's account of a thread. A kernel that keeps none gives zeros. */
struct vp_schedstat {
    uint64_t ran, waited; /* nanoseconds on a CPU, and on a run queue */
    uint64_t arrivals;    /* how often it was given a CPU */
};
bool vp_proc_schedstat(uint32_t pid, uint32_t tid, struct vp_schedstat *out);

/* Its cgroup, in the unified hierarchy if it has one there; for the caller to free. NULL if it has gone. */
char *vp_proc_cgroup(uint32_t pid);

struct vp_proc_region {
    uint64_t start, end, offset, device, inode;
    char permissions[5];
    const char *path; /* "" if anonymous */
};
/* The text of the thread's maps, for the caller to free; NULL if unreadable. */
char *vp_proc_maps(uint32_t pid, uint32_t tid);
/* Cuts the next region off that text. */
bool vp_proc_next_region(char **text, struct vp_proc_region *out);
