/* neighbours.h: who has had the CPUs that vCPUs waited for. It goes by the CPU time that each has used of
 * late on the same CPU, which takes no privilege and costs the host's context switches nothing. */
#pragma once

#include "base/map.h"
#include "base/memory.h"
#include "stream/standstill.h"

/* Writes the name of the guest that a process runs. False if it runs none. `of` may be NULL. */
struct vp_guest_namer {
    bool (*of)(const void *context, uint32_t pid, char name[static 64]);
    const void *context;
};

struct vp_neighbour_use {
    uint64_t cpu;
    uint64_t id;          /* of a thread or a vCPU */
    uint64_t ran, waited; /* since the scan before */
    uint32_t owner;       /* its process, or its guest */
};

/* All zero is new. */
struct vp_neighbours {
    VP_VEC(struct vp_neighbour_use) uses; /* by CPU */
    uint64_t scanned, cost, steal, draws; /* `steal`: what has been explained since then */
    bool has_compared;
};

/* For that much more steal: is it time to fill `uses` anew? If so, call vp_neighbours_scanned afterwards. */
bool vp_neighbours_are_stale(struct vp_neighbours *neighbours, uint64_t steal, uint64_t now);
void vp_neighbours_scanned(struct vp_neighbours *neighbours, uint64_t began);
/* One of the others on that CPU, each with a chance in proportion to its time; or NULL, with the chance that
 * they are not all known. */
const struct vp_neighbour_use *vp_neighbours_draw(struct vp_neighbours *neighbours, uint32_t cpu,
                                                  uint64_t id);

/* The same for the threads of this machine. All zero but for `namer` is new. */
struct vp_host_neighbours {
    struct vp_guest_namer namer;
    struct vp_neighbours all;
    struct vp_map process_times, thread_times, thread_waits; /* each plus one */
    struct vp_map names;                                     /* by pid, since the last scan */
};

/* Takes the times to compare with, unless it has them. */
void vp_host_neighbours_start(struct vp_host_neighbours *neighbours);
/* For that much steal of a thread: writes who had its CPU, or "". */
void vp_host_neighbours_blame(struct vp_host_neighbours *neighbours, uint32_t pid, uint32_t tid, uint32_t cpu,
                              uint64_t steal, char cause[static VP_MAX_CAUSE]);
void vp_host_neighbours_free(struct vp_host_neighbours *neighbours);
