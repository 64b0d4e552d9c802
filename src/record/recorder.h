/* recorder.h: the recording loop: drains the sources into a profile until there is a reason to stop.
 * That is SIGINT, SIGTERM or SIGHUP, the duration, the command's end, or the sources' own. */
#pragma once

#include "host/code.h"
#include "object/ranges.h"
#include "process/jit.h"
#include "record/control.h"
#include "record/workload.h"
#include "store/output.h"
#include "stream/source.h"

struct vp_progress {
    uint64_t samples, lost, bytes, elapsed;
    bool interrupted; /* by a signal */
};

/* What the user is shown. Any member may be NULL. */
struct vp_recorder_display {
    void *context;
    void (*note)(void *context, const char *machine,
                 const struct vp_note *note); /* machine: NULL for the host */
    void (*counter)(void *context, const struct vp_counter *counter);
    void (*progress)(const struct vp_progress *progress);
};

/* What a recording's files each need their own part of. */
struct vp_per_file {
    struct vp_jits *jits;
    struct vp_host_code *code;
};

/* Takes the place of the one profile, for a recording that never ends. The callbacks get the sink's context.
 */
struct vp_rotating_output {
    struct vp_sink sink; /* for all that a profile holds */
    bool (*begin)(void *context, uint64_t now, struct vp_err *err);
    /* After each round. Gives the time by which it is to be called again; 0 ends the recording. */
    uint64_t (*tend)(void *context, uint64_t now, const struct vp_per_file *state);
    void (*hang_up)(void *context); /* for SIGHUP, which does not end the recording */
};

struct vp_recorder_options {
    const vp_sources *sources; /* prepared; their machine numbers are dense and in order */
    /* If set, it is called every second, and may remove ended sources and append unprepared ones. */
    void (*find_sources)(void *context);
    void *context;
    /* If set, it is called once the sources sample, and before the command runs. */
    void (*started)(void *context);
    void *started_context;
    int output;
    const struct vp_rotating_output *rotating; /* if set, there is no `output` */
    int event_log;                             /* for the host's raw events, or -1 */
    struct vp_output *drafts[2]; /* of those two, or NULL; published once the profile holds a sample */
    const char *command_line;
    uint64_t duration;            /* 0: no limit */
    struct vp_workload *workload; /* NULL: no command. Its status is 0 if the duration ends it. */
    uint64_t timer_frequency;     /* if set, no source has counters, and the recorder defines the one */
    bool timer_has_waits;         /* and then off-cpu as the second */
    unsigned threads;             /* that unwind; 0: as many as it takes */
    bool verbose;                 /* its state is printed at the start and the end, and not only at SIGUSR2 */
    bool replays;                 /* the events are not those of this machine's processes now */
    bool repeats;                 /* the CPU time that the process has used so far is not this recording's */
    bool urgent;                  /* it goes ahead of other programs, if it may */
    bool no_stacks;               /* runtimes are then not followed */
    bool spares_jvms;             /* they are not asked for names */
    const struct vp_ranges *ranges; /* these two may be NULL */
    struct vp_control *control;
    struct vp_recorder_display display;
};

/* On failure the output still holds all up to its last whole chunk, and a command that has started is left
 * running. */
bool vp_record(const struct vp_recorder_options *options, struct vp_progress *totals, struct vp_err *err)
    VP_MUST_USE;
