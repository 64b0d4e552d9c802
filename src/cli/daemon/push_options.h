/* push_options.h: the options that daemon and push share. */
#pragma once

#include "cli/command.h"
#include "daemon/destination.h"

/* All zero is none. */
struct vp_push_options {
    vp_words destination_texts, label_texts;
    struct vp_push_access access;

    VP_VEC(struct vp_destination) destinations;
    vp_push_labels labels;
};

extern const struct vp_option vp_push_option_table[];

/* Sets the last two members, and checks the files that the options name. */
bool vp_push_options_parse(struct vp_push_options *options, struct vp_err *err) VP_MUST_USE;
void vp_push_options_free(struct vp_push_options *options);
