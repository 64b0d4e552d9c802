/* profile.h: a whole profile in memory.
 * Image paths and symbols are as they were recorded: print them through labels.h. Every other string is
 * already safe for a terminal and for JSON. Equal strings have equal pointers. */
#pragma once

#include "base/intern.h"
#include "stream/sample.h"

/* Node 0 of a tree of these is the empty stack, and a parent comes before its children. */
struct vp_node {
    uint32_t parent, item;
};

/* The samples of one event on one machine, whose weights are in one unit: see weights.h. */
struct vp_series {
    uint32_t machine, event;
    bool is_clock, is_off_cpu; /* its weights are nanoseconds on a CPU; off it */
    double mean_weight;        /* 0: its samples have no weights, and count alike */
    double nanoseconds;        /* for each unit of weight; 0 if it does not tell time */
};

/* What many samples have in common. It has no padding. */
struct vp_context {
    uint32_t machine, cpu, event, task;
    uint16_t mode, end;
    uint32_t series;
    uint64_t count;    /* how many samples each stands for: 1, but off the CPU or imported */
    uint64_t inferred; /* how many of those were never taken */
    uint64_t data_address;
    struct vp_wait wait;
};

struct vp_profile_sample {
    uint64_t time, weight;
    uint32_t context, stack;
};

struct vp_profile_image {
    struct vp_image image; /* its serial is its index */
    bool found;            /* set by vp_profile_resolve: a usable copy of the file is at hand */
    bool of_guest;         /* it has frames, and none is a host's */
};

struct vp_profile_code {
    uint32_t frame, pid; /* any frame of the function, and the process in which it was read */
    struct vp_code_copy copy;
};

/* A struct vp_exits. */
struct vp_profile_exits {
    uint64_t time, count, duration;
    const char *reason;
    uint32_t machine, task, frame;
    bool has_site;
};

/* A frame's source line, where the frame's address alone does not give it. */
struct vp_profile_line {
    const char *file; /* as recorded; NULL: none */
    uint32_t number;
};

struct vp_profile {
    const char *command;
    uint64_t start, end; /* CLOCK_MONOTONIC */
    uint64_t start_realtime;
    uint64_t bytes;
    uint64_t total; /* the samples' counts, added up; unsampled time has none */
    bool finished, has_header;
    uint64_t damaged_parts, skipped_bytes;
    const char *damage; /* the first; NULL if there is none */

    VP_VEC(struct vp_machine) machines;
    VP_VEC(struct vp_cost) costs;       /* by machine */
    VP_VEC(struct vp_counter) counters; /* at least one if there are samples */
    VP_VEC(struct vp_profile_image *) images;
    VP_VEC(struct vp_frame) frames;
    VP_VEC(struct vp_node) stacks; /* items are frames; one stack may be listed more than once */
    VP_VEC(struct vp_task) tasks;
    VP_VEC(struct vp_series) series;
    VP_VEC(struct vp_context) contexts;
    VP_VEC(struct vp_profile_sample) samples; /* in the file's order */
    VP_VEC(struct vp_lost) losses;
    VP_VEC(struct vp_note) notes;
    VP_VEC(struct vp_profile_line) lines; /* by frame; may end early */
    VP_VEC(struct vp_profile_code) code;
    VP_VEC(struct vp_profile_exits) exits;
    struct vp_intern strings;
};

struct vp_place {
    uint64_t image, address; /* the image's serial */
    uint32_t frame;
};
typedef VP_VEC(struct vp_place) vp_places;

/* The frames that have an image and are `wanted`, by image and then by address. */
vp_places vp_profile_places(const struct vp_profile *profile, bool (*wanted)(const struct vp_frame *frame));
int vp_compare_places(const void *left, const void *right);

void vp_profile_set_line(struct vp_profile *profile, uint32_t frame, const char *file, uint32_t number);
void vp_cost_add(struct vp_cost *sum, const struct vp_cost *cost);
void vp_profile_free(struct vp_profile *profile);
void vp_profile_sort_by_time(struct vp_profile *profile);

static inline bool vp_profile_complete(const struct vp_profile *profile)
{
    return profile->finished && !profile->damage;
}

static inline const struct vp_frame *vp_profile_leaf(const struct vp_profile *profile, uint32_t stack)
{
    return &profile->frames.at[profile->stacks.at[stack].item];
}

static inline uint64_t vp_sample_count(const struct vp_profile *profile,
                                       const struct vp_profile_sample *sample)
{
    return profile->contexts.at[sample->context].count;
}

/* The part of the time in which it counted. */
static inline double vp_counter_share(const struct vp_counter *counter)
{
    return 1 - (double)counter->missed / VP_MILLION;
}

static inline bool vp_frame_is_in_file(const struct vp_frame *frame)
{
    return frame->image && frame->image->kind == VP_IMAGE_FILE;
}

static inline bool vp_frame_is_in_source(const struct vp_frame *frame)
{
    return frame->image && frame->image->kind == VP_IMAGE_SOURCE;
}

/* A file may claim any number; JSON readers stop at 2^63. */
static inline void vp_add_capped(uint64_t *sum, uint64_t count)
{
    *sum = count > INT64_MAX - *sum ? INT64_MAX : *sum + count;
}

static inline bool vp_end_is_fault(unsigned end)
{
    return end != VP_END_COMPLETE && end != VP_END_NOT_RECORDED;
}

/* The stack did not reach its root. */
static inline bool vp_end_is_early(unsigned end)
{
    return vp_end_is_fault(end) && !vp_end_lacks_runtime_frames(end);
}
