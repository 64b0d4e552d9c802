/* facts.h: what a perf.data file says of its events and its machine. A file has that before and after its
 * records, and a pipe among them. All zero is empty. */
#pragma once

#include <linux/perf_event.h>

#include "base/cursor.h"
#include "base/intern.h"
#include "base/map.h"
#include "source/importer.h"

enum { VP_PERFDATA_MAX_EVENTS = 4096 };

struct vp_perfdata_event {
    struct perf_event_attr attr; /* cut or padded to the size that we know */
    const char *name;            /* NULL until the file gives one */
    uint32_t counter;            /* plus one; 0 until it is defined */
};

struct vp_perfdata_facts {
    VP_VEC(struct vp_perfdata_event) events;
    struct vp_map ids; /* to an event's index plus one */
    struct vp_intern paths, texts;
    VP_VEC(struct vp_build_id) build_ids;  /* by path */
    const char *hostname, *release, *arch; /* NULL if not given */
    uint32_t cpus;
    bool in_folder; /* perf record --threads keeps the samples in other files */
    bool of_stat;   /* perf stat record keeps counts alone */
};

/* Where a file's records lie. */
struct vp_perfdata_extent {
    uint64_t start, end; /* end is UINT64_MAX if perf never wrote it */
    bool whole;
};

/* Reads all but the records of a file that is not in pipe mode. */
bool vp_perfdata_read_header(struct vp_perfdata_facts *facts, struct vp_import_job *job,
                             struct vp_perfdata_extent *extent, struct vp_err *err) VP_MUST_USE;
/* Takes any of perf's own records, and ignores those that hold no fact. */
void vp_perfdata_take_fact(struct vp_perfdata_facts *facts, struct vp_origin *origin, uint32_t type,
                           uint16_t misc, struct vp_cursor body);
void vp_perfdata_facts_free(struct vp_perfdata_facts *facts);

/* Of length 0 if it is not listed. */
struct vp_build_id vp_perfdata_build_id(struct vp_perfdata_facts *facts, const char *path);
/* The file's name for it, less modifiers that say nothing of what is counted; or else one made up. */
const char *vp_perfdata_event_name(struct vp_perfdata_facts *facts, const struct vp_perfdata_event *event);
