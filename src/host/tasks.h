/* tasks.h: a machine's threads, processes and address spaces, as of the last event applied.
 * An exec or a reused pid makes a new process, so no old mapping can name a new address.
 * All zero is empty. */
#pragma once

#include "base/memory.h"
#include "host/files.h"
#include "process/instance.h"

enum { VP_NAME_SIZE = 64, VP_MAX_REGIONS = 4 << 20 };

struct vp_process {
    uint32_t pid;
    size_t threads, exited_threads; /* the former count the latter, which are kept for a while */
    bool fresh;                     /* it has called exec, and has not been seen in the new program yet */
    uint64_t born;                  /* by fork or exec; 0 if that was not seen */
    struct vp_jit *jit;             /* NULL until it has generated code */
    struct vp_instance *instance;   /* NULL unless it has mapped a runtime */
    int memory;                     /* for that; -1 while it is not open */
    char *cgroup;                   /* NULL if not known */
    uint64_t cgroup_read;
    char name[VP_NAME_SIZE];
    VP_VEC(struct vp_region) regions; /* sorted, and none overlap */
};

struct vp_thread {
    struct vp_process *process;
    uint64_t exited; /* when; 0 while it lives */
    char name[VP_NAME_SIZE];
};

struct vp_exit {
    uint64_t time;
    uint32_t tid;
};

struct vp_tasks {
    struct vp_host_files files;
    struct vp_jits *jits; /* NULL: generated code has no names */
    struct vp_generator *(*new_generator)(void *context, uint32_t pid);
    void *context;
    struct vp_instances *instances; /* NULL: runtimes are not followed */
    size_t open_memories;
    bool live; /* the processes are those in /proc now, and their generators are the host's */
    bool reads_cgroups;
    size_t regions; /* of all processes */
    bool overfull;  /* a fork would have passed VP_MAX_REGIONS, so its child inherited none */
    struct vp_map threads, processes;
    VP_VEC(struct vp_exit) exits;
};

/* Takes maps, forks, execs, exits and names. */
void vp_tasks_apply(struct vp_tasks *tasks, const struct vp_event *event);
struct vp_thread *vp_tasks_find_thread(const struct vp_tasks *tasks, uint32_t pid, uint32_t tid);
/* Made if it is not known. */
struct vp_thread *vp_tasks_thread(struct vp_tasks *tasks, uint32_t pid, uint32_t tid);
/* For a sample of any task: a process that has code at this address, if all that do have the same code there;
 * otherwise NULL. *only: no other has. */
struct vp_process *vp_tasks_find_owner(const struct vp_tasks *tasks, uint64_t address, uint64_t time,
                                       bool *only);
/* True if samples from before the event are named the same, whether it has been applied yet or not. */
bool vp_tasks_keep_past(const struct vp_tasks *tasks, const struct vp_event *event);
void vp_tasks_free(struct vp_tasks *tasks);

/* As of about that time; "" if it is not known. */
const char *vp_tasks_cgroup(const struct vp_tasks *tasks, struct vp_process *process, uint64_t time);
struct vp_region *vp_process_region(const struct vp_process *process, uint64_t address);
/* Reads the memory of a process with a runtime, through any of its threads. */
bool vp_tasks_read(struct vp_tasks *tasks, struct vp_process *process, uint32_t tid, uint64_t address,
                   void *out, size_t count);
