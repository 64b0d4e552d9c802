/* jitdump.h: reads a jitdump file as it grows: names, moves and source lines, each with its time.
 * All zero has read nothing. */
#pragma once

#include "base/intern.h"
#include "object/perfmap.h"

enum { VP_JITDUMP_MAX_RECORD = 16 << 20 };

struct vp_jit_line {
    uint64_t offset; /* in its function */
    const char *file;
    uint32_t number;
};

/* One moment on our clock and on each of those that the writer may use, and its cycle counter's rate. */
struct vp_jit_clocks {
    uint64_t ours;
    uint64_t monotonic, realtime, cycles;
    double cycles_per_nanosecond; /* 0 if not known: a record is then as old as its reading */
};

struct vp_jitdump {
    struct vp_perfmap names; /* on CLOCK_MONOTONIC; a tag is the number + 1 of the function's first line */
    VP_VEC(struct vp_jit_line) lines; /* each function's are sorted, and end with one that has no file */
    struct vp_intern files;
    uint64_t latest; /* the time of the last record */
    enum { VP_JITDUMP_UNREAD, VP_JITDUMP_MONOTONIC, VP_JITDUMP_REALTIME, VP_JITDUMP_CYCLES } clock;
    uint64_t lines_for; /* the function whose lines have just been read, */
    uint32_t lines_tag; /* and their tag */
    bool damaged;       /* nothing more is read, and nothing after `latest` is named */
};

/* Takes the whole records among the bytes, and returns how many bytes that was. */
size_t vp_jitdump_add(struct vp_jitdump *dump, const void *bytes, size_t length,
                      const struct vp_jit_clocks *now);
/* The line of an address within one of its entries; NULL if there is none. */
const struct vp_jit_line *vp_jitdump_line(const struct vp_jitdump *dump, const struct vp_perfmap_entry *entry,
                                          uint64_t address);
void vp_jitdump_free(struct vp_jitdump *dump);
