/* source.h: where events come from. Opening a source checks all that can be checked, and emits nothing: a
 * recording that cannot start touches no file. Then: prepare, describe, start, drain until `ended` (with one
 * stop on the way, unless it ends by itself), and free. */
#pragma once

#include <stdio.h>

#include "base/memory.h"
#include "stream/event.h"

struct vp_process_program;
struct vp_source;

/* The first three may be NULL. */
struct vp_source_ops {
    /* Waits for what opening set going, so that several sources get ready side by side. */
    bool (*prepare)(struct vp_source *source, struct vp_err *err);
    /* Emits its machine and the state of things, before the clock starts. */
    void (*describe)(struct vp_source *source, const struct vp_sink *sink);
    void (*start)(struct vp_source *source);
    /* Emits what has arrived. Never blocks. */
    void (*drain)(struct vp_source *source, const struct vp_sink *sink);
    void (*stop)(struct vp_source *source, const struct vp_sink *sink);
    void (*free)(struct vp_source *source);
};

/* The first member of each source's own struct. */
struct vp_source {
    const struct vp_source_ops *ops;
    void (*print_state)(const struct vp_source *source, FILE *out); /* whole lines; may be NULL */
    void (*release)(struct vp_source *source); /* its `lasting` samples have been used; may be NULL */
    /* The daemon lowers the rate with whichever of these a source has. `frequency` stays the full rate. */
    void (*pause)(struct vp_source *source, bool paused);
    void (*set_frequency)(struct vp_source *source, uint32_t frequency);
    /* Has the program run at each of that process's samples; see vp_program_sink. May be NULL. */
    void (*set_process_program)(struct vp_source *source, uint32_t pid,
                                const struct vp_process_program *program);
    uint32_t frequency;
    uint32_t machine;
    char name[64]; /* of a guest, once it is prepared */
    int fd;        /* readable when a drain is due; -1 if it always is */
    bool serves;   /* it has no machine, and only feeds other sources: the recording ends with them */
    bool started;  /* by the recorder */
    bool pinned;   /* another source points to it */
    bool ended;    /* nothing more will come */
    bool finishes; /* the whole recording should stop: what it was about is over */
};

typedef VP_VEC(struct vp_source *) vp_sources;
