/* input.h: what the commands that read a profile share: their options, and the opened profile. */
#pragma once

#include "cli/command.h"
#include "cli/mappings.h"
#include "query/dispatch.h"
#include "query/period.h"
#include "query/select.h"
#include "store/tar.h"

#define VP_MESSAGE_PREFIX "virtprof: "
#define VP_FILTER_HEADING                                                                                    \
    "Filters (each may be repeated, and takes lists with commas and globs such as 'py*')"

/* Zero it, let the option groups below fill it, then open it. It must not move once opened. */
struct vp_input {
    const char *path, *since, *until;
    vp_words symbol_folders;
    struct vp_mappings mappings;
    bool inlines, native;
    bool saves_native; /* for the page, which can show an interpreter's frames on demand */
    struct vp_filter filter;

    struct vp_period period;
    char *perf_cache;
    struct vp_tar archive;
    struct vp_search search;
    struct vp_profile profile;
    struct vp_native_stacks native_stacks;
    struct vp_labels labels;
    struct vp_selection selection;
};

/* Option groups, to be placed at the offset of a struct vp_input. */
extern const struct vp_option vp_input_options[], vp_period_options[], vp_filter_options[];

/* Sets `search` alone. */
bool vp_input_prepare_search(struct vp_input *input, struct vp_err *err) VP_MUST_USE;
/* Loads the profile (or an archive, or a file that can be imported), names what can now be named and applies
 * the filter. Says so on stderr if the profile is incomplete. */
bool vp_input_open(struct vp_input *input, struct vp_err *err) VP_MUST_USE;
/* The same for a profile of our own making, once the filter is checked and the search prepared. */
bool vp_input_open_descriptor(struct vp_input *input, int fd, struct vp_err *err) VP_MUST_USE;
/* True, after saying why on stderr, if no sample is selected. */
bool vp_input_explain_if_empty(const struct vp_input *input);
void vp_input_free(struct vp_input *input);
