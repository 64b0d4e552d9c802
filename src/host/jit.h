/* jit.h: names for the code that live processes generate, from their perf maps and jitdump files, or from a
 * JVM. A frame is named as of its sample's time. Where that name is not certain yet, the frame is stored
 * without one, and a late name follows. */
#pragma once

#include "process/walk.h"
#include "stream/event.h"

struct vp_jits; /* of all processes */
struct vp_jit;  /* of one */

/* Late names and notes go to the sink. */
struct vp_jits *vp_jits_new(const struct vp_sink *sink, bool ask_jvms);
/* Every vp_jit must have been released. */
void vp_jits_free(struct vp_jits *jits);
/* Readable when a file has grown; may be -1. */
int vp_jits_fd(const struct vp_jits *jits);
/* Reads what is new. Call it before taking samples, and again by the time that it returns. */
uint64_t vp_jits_poll(struct vp_jits *jits);
/* Gives all names that are still owed. It may wait two seconds for JVMs, and thirty for long maps. */
void vp_jits_finish(struct vp_jits *jits);

/* For a recording into one file after another: a new file begins, which needs its own source lines. */
void vp_jits_begin_file(struct vp_jits *jits);

/* Samples in closed files whose names have come only now, as with a map that is written at exit. */
struct vp_overdue {
    struct vp_jit *jit; /* its taker releases it */
    uint32_t pid;
    uint64_t since, until;
};

struct vp_overdue_taker {
    void (*take)(void *context, struct vp_overdue overdue);
    void (*finish)(void *context); /* at the end of vp_jits_finish: it must release them all */
    void *context;
};

/* The file with the samples before `time` is about to be closed: gives what names it can for those. It does
 * not wait. `taker` is told if more names come later. */
void vp_jits_close_file(struct vp_jits *jits, uint64_t time, struct vp_overdue_taker taker);
/* Is a long map being read, so that it has no names just now? */
bool vp_jit_is_reading(const struct vp_jit *jit);
/* The name that an address had at both times; all but its image. It is valid until the next poll. */
bool vp_jit_late_name(struct vp_jit *jit, uint64_t address, uint64_t first, uint64_t last,
                      struct vp_late_name *out);

/* A file that was last written before `born`, if that is known, is an earlier program's. A forked child has
 * the names that its parent had then. */
struct vp_jit *vp_jit_new(struct vp_jits *jits, uint32_t pid, uint64_t born, struct vp_jit *parent);
void vp_jit_release(struct vp_jit *jit);

/* What a thread of the process has mapped as code. */
void vp_jit_maps_code(struct vp_jit *jit, uint32_t tid);
void vp_jit_maps_dump(struct vp_jit *jit, uint32_t tid, int fd); /* borrows it */
void vp_jit_maps_jvm(struct vp_jit *jit, uint32_t tid);
void vp_jit_exits(struct vp_jit *jit);

bool vp_jit_lacks_frame_pointers(const struct vp_jit *jit);
/* Sets the frame's image, and its name if that is certain. */
void vp_jit_name(struct vp_jit *jit, uint32_t tid, uint64_t address, uint64_t time, struct vp_frame *frame);
/* Says that such a frame is in a sample, so that it gets its late name or its source line. */
void vp_jit_sampled(struct vp_jit *jit, const struct vp_frame *frame, uint64_t time);
