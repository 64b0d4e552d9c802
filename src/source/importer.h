/* importer.h: a source that reads another tool's file. It emits its machines and counters before their
 * samples, and a mapping of the kernel or a module with the pid VP_NO_TASK and a name in brackets. */
#pragma once

#include "object/search.h"
#include "source/feed.h"
#include "stream/event.h"

/* What a file says of itself. All but `incomplete` is set before the first sample is emitted. */
struct vp_origin {
    char command[4096];
    uint64_t clock_offset; /* from a sample's time to nanoseconds since 1970; 0 if not known */
    uint64_t end;          /* the time at which it ended, if that is known */
    bool local;            /* it may have been recorded on this machine */
    bool lacks_task_ids;   /* those of its raw samples are made up */
    bool incomplete;       /* it is cut or unfinished, and a note has said so */
};

struct vp_import_job {
    struct vp_feed *feed;
    struct vp_sink sink;
    const struct vp_search *search;
    const char *kallsyms; /* the text, if the user gave it */
    struct vp_origin origin;
};

enum { VP_IMPORT_LOOK_AHEAD = 64 << 10 };

struct vp_importer {
    /* By a file's first bytes: VP_IMPORT_LOOK_AHEAD, or all that it has. */
    bool (*recognises)(const uint8_t *start, size_t count);
    bool (*read)(struct vp_import_job *job, struct vp_err *err);
};

extern const struct vp_importer vp_perfdata_importer, vp_gperftools_importer, vp_pprof_importer,
    vp_script_importer, vp_folded_importer;
