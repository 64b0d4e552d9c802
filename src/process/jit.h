/* jit.h: names for the code that processes generate, from their perf maps and jitdump files, or from a
 * JVM. A frame is named as of its sample's time. Where that name is not certain yet, the frame is stored
 * without one, and a late name follows. */
#pragma once

#include "process/generated_rules.h"
#include "process/generator.h"
#include "stream/event.h"

struct vp_jits; /* of all processes */
struct vp_jit;  /* of one */

/* Late names and notes go to the sink. */
struct vp_jits *vp_jits_new(const struct vp_sink *sink);
/* Every vp_jit must have been released. */
void vp_jits_free(struct vp_jits *jits);
/* Reads what is new. Call it before taking samples, and again by the time that it returns. */
uint64_t vp_jits_poll(struct vp_jits *jits);
/* Gives all late names that can still be found. It may wait two seconds for JVMs, and `patience` for long
 * maps. */
void vp_jits_finish(struct vp_jits *jits, uint64_t patience);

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

/* Takes over the generator. A forked child has the names that its parent had when it was born. */
struct vp_jit *vp_jit_new(struct vp_jits *jits, struct vp_generator *generator, struct vp_jit *parent);
struct vp_generator *vp_jit_generator(const struct vp_jit *jit);
struct vp_generated_rules *vp_jit_rules(struct vp_jit *jit);
/* May its code be read for unwind rules just now? The sooner that is after a sample, the surer they are. */
bool vp_jit_is_followed(const struct vp_jit *jit, uint64_t now);
/* Has the process been seen to name any of its code? */
bool vp_jit_has_names(const struct vp_jit *jit);
/* These two take NULL. */
struct vp_jit *vp_jit_use(struct vp_jit *jit);
void vp_jit_release(struct vp_jit *jit);

/* What a thread of the process has mapped as code. */
void vp_jit_maps_code(struct vp_jit *jit, uint32_t tid);
void vp_jit_maps_dump(struct vp_jit *jit, uint32_t tid,
                      struct vp_growing_file *file); /* see vp_jit_take_dump */
void vp_jit_exits(struct vp_jit *jit);

/* Reads what is new for this one process, for a caller who names each sample as it comes. */
void vp_jit_catch_up(struct vp_jit *jit);
/* Sets the image of the frame, which has its address, and its name if that is certain. */
void vp_jit_name(struct vp_jit *jit, uint32_t tid, uint64_t time, struct vp_frame *frame);
/* Says that such a frame is in a sample, so that it gets its late name or its source line. */
void vp_jit_sampled(struct vp_jit *jit, const struct vp_frame *frame, uint64_t time);
