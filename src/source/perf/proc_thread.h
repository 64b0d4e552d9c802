/* proc_thread.h: what /proc tells of a thread that sleeps. */
#pragma once

#include "base/map.h"
#include "process/waiting.h"
#include "stream/sample.h"

struct vp_proc_thread {
    uint32_t pid, tid;
    char state;        /* the letter that ps shows; 0 if it has ended */
    uint64_t switches; /* how often it has left a CPU */
    bool is_denied;
    /* Unless it runs: its system call, or UINT64_MAX; and its stack pointer and pc alone. */
    uint64_t call, argument;
    struct vp_registers registers;
};

struct vp_proc_thread vp_proc_thread_read(uint32_t pid, uint32_t tid);
/* Has it stayed off the CPUs since it was read? */
bool vp_proc_thread_stood_still(const struct vp_proc_thread *thread);

/* Appends its frames in the kernel: for root, all but the scheduler's; for others, the innermost. They borrow
 * the text that it gives, which the caller frees. */
char *vp_proc_thread_kernel_frames(const struct vp_proc_thread *thread, vp_frames *frames);
struct vp_wait_object vp_proc_thread_object(const struct vp_proc_thread *thread,
                                            const struct vp_frame *frames, size_t depth);
/* How long ago it last ran; 0 if that is not known. `clocks` starts empty, and keeps each CPU's. */
uint64_t vp_proc_thread_waited(const struct vp_proc_thread *thread, struct vp_map *clocks);
