/* task.h: the task that a vCPU was running. */
#pragma once

#include "guest/linux/kernel.h"
#include "unwind/unwind.h"

enum { VP_TASK_NAME = 17, VP_MAX_PATH = 4096 };

/* It stays the same while one thread runs one program. */
struct vp_task_identity {
    uint64_t address, mm, start_time, execs, tid;
};

struct vp_guest_task {
    struct vp_task_identity identity;
    uint64_t leader, stack;
    uint64_t switches; /* one more than how often it has left a CPU; 0 if not known */
    uint32_t pid;
    bool randomised;  /* its address space */
    bool kernel_only; /* it never runs a user's code */
    bool in_exec;     /* its saved registers and its mappings may belong to different programs */
    char thread[VP_TASK_NAME], process[VP_TASK_NAME], cgroup[VP_MAX_PATH];
};

bool vp_tasks_readable(const struct vp_kernel *kernel);

/* Prefers the bytes in `copied`, which were read while the task ran, to the guest's memory. */
bool vp_task_read(const struct vp_kernel *kernel, uint64_t address, const struct vp_stack_window *copied,
                  struct vp_guest_task *out);
/* Is it, even now, the same thread in the same program? */
bool vp_task_is_unchanged(const struct vp_kernel *kernel, const struct vp_guest_task *task);
/* The physical address of its page tables, as they are now; 0 if it has none. */
uint64_t vp_task_root(const struct vp_kernel *kernel, const struct vp_guest_task *task);
/* Is it unchanged, and are these page tables its own? */
bool vp_task_still_owns(const struct vp_kernel *kernel, const struct vp_guest_task *task,
                        const struct vp_space *space);
/* Its process's id in the innermost pid namespace. */
uint32_t vp_task_own_pid(const struct vp_kernel *kernel, const struct vp_guest_task *task);
/* The same for the thread at that address. */
uint32_t vp_task_own_id(const struct vp_kernel *kernel, uint64_t task);

/* Builds a path from its last part to its first. Start with `start` at VP_MAX_PATH - 1, the rest zero. */
struct vp_path {
    size_t start;
    char text[VP_MAX_PATH];
};
/* Puts "/" and the string at `name` in front. */
bool vp_path_prepend(const struct vp_kernel *kernel, struct vp_path *path, uint64_t name);
