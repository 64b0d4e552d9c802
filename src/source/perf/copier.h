/* copier.h: user stacks from a BPF program, in place of perf's own copy. That one is of a fixed size, 64 KiB
 * at most; this one is of the pages in use, and includes the stack that a signal handler or Go's runtime came
 * from. */
#pragma once

#include "base/error.h"
#include "capture/pieces.h"
#include "stream/event.h"

struct vp_copier;

/* `stack_bytes` of 0 copies up to VP_MAX_COPIED_STACK; `ring_bytes`, for each CPU, may be 0 too. */
struct vp_copier *vp_copier_open(uint32_t stack_bytes, size_t ring_bytes, struct vp_err *err);
void vp_copier_free(struct vp_copier *copier);
bool vp_copier_attach(struct vp_copier *copier, int event);
/* A program without steps removes the process's. */
void vp_copier_set_program(struct vp_copier *copier, uint64_t pid, const struct vp_process_program *program);
/* Readable when a ring is filling. */
int vp_copier_fd(const struct vp_copier *copier);
void vp_copier_acknowledge(struct vp_copier *copier);

/* For each sample of a CPU, in order: lends it its stack. The list of windows lasts until the next call, and
 * their bytes until the release. */
void vp_copier_lend(struct vp_copier *copier, struct vp_event *sample);
void vp_copier_release(struct vp_copier *copier);
/* Perf has lost samples of this CPU, whose copies are still there. */
void vp_copier_lost_step(struct vp_copier *copier, uint32_t cpu);
/* How many samples were dropped for lack of room since the last call. */
uint64_t vp_copier_take_lost(struct vp_copier *copier, uint32_t cpu);
