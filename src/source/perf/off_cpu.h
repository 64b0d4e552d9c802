/* off_cpu.h: where threads are while they do not run. A thread is sampled as it leaves its CPU, and that
 * sample is held until it returns. It then stands for as many samples as a clock would have taken meanwhile,
 * so that time on and off the CPU compare. All zero but for `interval` and `sink` is empty. */
#pragma once

#include "base/map.h"
#include "base/memory.h"
#include "stream/event.h"

struct vp_off_cpu {
    uint64_t interval;
    const struct vp_sink *sink;
    struct vp_map threads;
    struct vp_sink holder;
    const struct vp_sink *owner; /* of the sample that is being named */
    vp_frames frames;
};

/* Sends the raw sample to be named, and holds it. */
void vp_off_cpu_leave(struct vp_off_cpu *off, struct vp_event *sample);
/* After that, if it could have run on. */
void vp_off_cpu_preempted(struct vp_off_cpu *off, uint32_t tid);
void vp_off_cpu_return(struct vp_off_cpu *off, uint32_t tid, uint64_t time);
/* It leaves its CPU once more, for good. */
void vp_off_cpu_exit(struct vp_off_cpu *off, uint32_t tid, uint64_t time);
/* Emits the time of those that are still away. */
void vp_off_cpu_settle(struct vp_off_cpu *off, uint64_t time);
void vp_off_cpu_free(struct vp_off_cpu *off);
