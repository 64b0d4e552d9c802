/* frames.h: the frames in the text of perf script: "ADDRESS SYMBOL+0xOFFSET (FILE)". Each distinct text is
 * parsed once. */
#pragma once

#include "source/script/heading.h"
#include "source/summary.h"

enum vp_script_role {
    VP_SCRIPT_CODE,
    VP_SCRIPT_INLINED,   /* it is in the file of the frame after it */
    VP_SCRIPT_UNMAPPED,  /* perf knew no file there */
    VP_SCRIPT_OF_GUEST,  /* it is in a guest's kernel */
    VP_SCRIPT_TRUNCATED, /* these two are the marks of virtprof script; a guest's symbol is its name */
    VP_SCRIPT_GUEST,
};

struct vp_script_frame {
    struct vp_frame frame;
    enum vp_script_role role;
};

/* Set the first two in a zeroed struct. */
struct vp_script_frames {
    struct vp_summary *summary;
    const struct vp_script_layout *layout;
    struct vp_intern texts;
    VP_VEC(struct vp_script_frame) parsed;
};

/* Does the text start with an address, and go on? */
bool vp_script_is_frame(const char *text);
/* Does it end in what may be a file? */
bool vp_script_has_file(const char *text);
/* For such a text. Its names last until the frames are forgotten. */
struct vp_script_frame vp_script_frame(struct vp_script_frames *frames, const char *text);
size_t vp_script_frames_bytes(const struct vp_script_frames *frames);
void vp_script_frames_forget(struct vp_script_frames *frames);
