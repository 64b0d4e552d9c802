/* jit_sources.h: the three places in which one process may name its generated code. */
#pragma once

#include "object/map_file.h"
#include "process/generator.h"
#include "stream/event.h"

/* What the sources of all processes share. */
struct vp_jit_context {
    struct vp_sink sink;
    uint64_t began;
    uint64_t bytes;     /* of the names of all processes */
    uint64_t slice_end; /* until when long maps may be read at a stretch */
    unsigned notes;
};

struct vp_jit_sources {
    struct vp_jit_context *context;
    struct vp_generator *generator;
    uint64_t bytes;

    struct vp_tail map_file;
    struct vp_map_file map;
    bool map_lags; /* more of it is to be read, and until then it names nothing */
    bool map_too_large, mid_line;
    bool said_refused, said_dump_refused, said_full;

    struct vp_tail dump_file;
    struct vp_jitdump dump;
    bool dump_lags; /* its writer buffers: what it has said so far may be out of date */

    struct vp_perfmap listed[2]; /* a JVM's last two maps, the newer first */
    uint64_t listed_at;
};

/* Frees the generator too. */
void vp_jit_sources_free(struct vp_jit_sources *sources);

/* Takes over the file. NULL says that the process mapped one which may be someone else's. */
void vp_jit_take_dump(struct vp_jit_sources *sources, struct vp_growing_file *file);
/* Also for libopagent's file. */
void vp_jit_look_for_map(struct vp_jit_sources *sources);
/* These are true if there are new names. A long map takes several calls. At the `end`, a last line needs no
 * newline. */
bool vp_jit_read_files(struct vp_jit_sources *sources, bool end);
bool vp_jit_ask_jvm(struct vp_jit_sources *sources);

/* Is all that holds at this time known by now? */
bool vp_jit_is_current(const struct vp_jit_sources *sources, uint64_t time);
/* The best that is known. Fills in all but the image; false if there is no name. */
bool vp_jit_look_up(struct vp_jit_sources *sources, uint64_t address, uint64_t time, struct vp_late_name *out,
                    uint32_t *size);
#define VP_SMALLER_MAP "start the process again, which begins its map anew"
void vp_jit_note(struct vp_jit_sources *sources, const char *remedy, const char *format, ...) VP_PRINTF(3);
