/* lines.h: what each line in the text of perf script is, and what its first lines show about all. */
#pragma once

#include <stddef.h>

#include "source/script/heading.h"

enum vp_script_line {
    VP_LINE_BLANK,
    VP_LINE_COMMENT,
    VP_LINE_FRAME,
    VP_LINE_HEADING, /* or it may be, if frames follow */
    VP_LINE_ASIDE,   /* more about the sample, which is of no use here */
    VP_LINE_STRAY,   /* such as a warning of perf's */
};

/* What the lines so far say about the next. */
struct vp_script_position {
    struct vp_script_layout layout;
    bool in_chain; /* after a heading without a frame, or a frame of a call graph */
    bool in_sample;
};

/* *text is the line without its indent. For a heading, it cuts up the line. */
enum vp_script_line vp_script_kind_of(char *line, const struct vp_script_position *position, char **text,
                                      struct vp_script_heading *heading);
void vp_script_advance(struct vp_script_position *position, enum vp_script_line kind,
                       const struct vp_script_heading *heading);

/* These two take as many bytes as an importer looks ahead. */
bool vp_script_recognises(const uint8_t *start, size_t count);
struct vp_script_layout vp_script_layout_of(const uint8_t *start, size_t count);
