/* generator.h: a process that generates code, as the writer of the files that name it. The host, each guest
 * system and the importer implement these operations; jit.h does the rest. Times are on our CLOCK_MONOTONIC,
 * whatever clock the process has. */
#pragma once

#include "object/jitdump.h"
#include "process/tail.h"

enum vp_frame_pointers {
    VP_FRAME_POINTERS_KEPT,
    VP_FRAME_POINTERS_OMITTED,
    VP_FRAME_POINTERS_UNKNOWN, /* each step out of its code is checked against the code and the stack */
};

struct vp_generator;

struct vp_generator_ops {
    /* Brings its members up to date, since a process may enter a container at any time. False if it has gone.
     */
    bool (*refresh)(struct vp_generator *generator);
    /* A file in its own /tmp, or NULL. *refused tells that one is there, but may be someone else's. */
    struct vp_growing_file *(*open_in_tmp)(struct vp_generator *generator, const char *name, bool *refused);
    struct vp_jit_clocks (*clocks)(struct vp_generator *generator);
    /* These two are called only if `jvm` is set. The first takes a request for the list of its code one step
     * on, and is true once `map` has the answer. The second withdraws the request for good. */
    bool (*ask_jvm)(struct vp_generator *generator, struct vp_perfmap *map);
    void (*leave_jvm)(struct vp_generator *generator);
    void (*free)(struct vp_generator *generator);
};

/* The first member of its maker's own struct. */
struct vp_generator {
    const struct vp_generator_ops *ops;
    uint32_t pid, tid;  /* the thread is any that lives */
    uint32_t inner_pid; /* as it sees itself */
    uint64_t born;      /* by fork or exec; 0 if that was not seen */
    uint64_t started;   /* by fork; 0 if not known. A file from before either is an earlier program's. */
    enum vp_frame_pointers frame_pointers;

    enum { VP_NO_JVM, VP_JVM_IDLE, VP_JVM_SIGNALLED, VP_JVM_ASKED, VP_JVM_REFUSED } jvm;
    uint64_t jvm_asked; /* when, for its newest list */
    const char *jvm_refusal;
};
