/* heading.h: the line with which perf script starts a sample. Any of its fields may be left out:
 *   COMM PID/TID [CPU] MISC DATE TIME: PERIOD EVENT: OTHERS... ADDRESS SYMBOL (FILE)
 * A name may hold spaces and digits, so where the marks do not tell the fields apart, their widths do. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What only several lines can tell. */
struct vp_script_layout {
    bool has_ids;     /* a number after the name is an id, and no part of it */
    bool has_files;   /* what ends a frame in parentheses is its file */
    bool is_squeezed; /* runs of spaces have become one, as on a web page */
};

struct vp_script_heading {
    const char *name, *event; /* "" if there is none */
    uint32_t pid, tid, cpu;   /* UINT32_MAX if not known */
    uint64_t time, period;    /* or 0 */
    char *frame;              /* from the address on, or NULL */
    const char *record;       /* what follows "PERF_RECORD_", in a line that is no sample; or NULL */
    bool has_time, has_id;
};

/* Cuts up the line. */
struct vp_script_heading vp_script_parse_heading(char *line, const struct vp_script_layout *layout);
