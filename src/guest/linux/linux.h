/* linux.h: makes a sample out of a snapshot of a vCPU that runs a known Linux kernel. */
#pragma once

#include "guest/linux/task.h"
#include "guest/system.h"

struct vp_linux;

/* Takes over the kernel. */
struct vp_linux *vp_linux_new(struct vp_kernel *kernel, const struct vp_file_finder *finder,
                              const struct vp_sink *names);
void vp_linux_free(struct vp_linux *system);

/* Learns what a vCPU's capture program needs; call it before vp_linux_resolve. */
void vp_linux_meet(struct vp_linux *system, const struct vp_vcpu_state *state);
/* The address of that vCPU's pointer to its task; 0 if it is not known. */
uint64_t vp_linux_task_pointer(const struct vp_linux *system, uint32_t vcpu);

/* As vp_linux_resolve, but `frames` must be empty, and stays so for a sample in the hypervisor. */
void vp_linux_resolve_counted(struct vp_linux *system, const struct vp_counted *counted, struct vp_task *task,
                              vp_frames *frames);
/* Appends at least one frame, and sets *task if that is known. All is valid until the next call. */
enum vp_stack_end vp_linux_resolve(struct vp_linux *system, const struct vp_moment *moment,
                                   struct vp_task *task, vp_frames *frames);
