/* spec.h: a profile specification, the options that the reading programs share, and the samples that they
 * select. */
#pragma once

#include <getopt.h>

#include "compat/oprofile/settings.h"
#include "query/labels.h"

enum op_tag {
    OP_TAG_ARCHIVE,
    OP_TAG_SESSION,
    OP_TAG_SESSION_EXCLUDE,
    OP_TAG_IMAGE,
    OP_TAG_IMAGE_EXCLUDE,
    OP_TAG_LIB_IMAGE,
    OP_TAG_EVENT,
    OP_TAG_COUNT,
    OP_TAG_MASK,
    OP_TAG_CPU,
    OP_TAG_TGID,
    OP_TAG_TID,
    OP_TAG_BINARY,
    OP_TAGS
};

struct op_spec {
    op_words values[OP_TAGS];
};

enum { OP_MERGE_CPU = 1, OP_MERGE_LIB = 2, OP_MERGE_TID = 4, OP_MERGE_TGID = 8, OP_MERGE_MASK = 16 };

struct op_options {
    const char *session_dir, *root;
    op_words image_paths, include_symbols, exclude_symbols;
    unsigned merge;
    double threshold;
    bool exclude_dependent, mangled;
    struct op_spec specs[2]; /* the second: the newer side of a diff */
    bool is_diff;
};

/* For getopt_long. The letters are those of a program's own string, so each takes what it had. */
enum { OP_OPTION_SESSION_DIR = 256, OP_OPTION_HELP };
#define OP_SHARED_LETTERS "p:R:V:v"
#define OP_SHARED_OPTIONS                                                                                    \
    {"session-dir", 1, 0, OP_OPTION_SESSION_DIR}, {"image-path", 1, 0, 'p'}, {"root", 1, 0, 'R'},            \
        {"verbose", 1, 0, 'V'}, {"version", 0, 0, 'v'}, {"help", 0, 0, OP_OPTION_HELP},                      \
    {                                                                                                        \
        "usage", 0, 0, OP_OPTION_HELP                                                                        \
    }
#define OP_SYMBOL_LETTERS "i:e:t:m:xD:"
#define OP_SYMBOL_OPTIONS                                                                                    \
    {"include-symbols", 1, 0, 'i'}, {"exclude-symbols", 1, 0, 'e'}, {"threshold", 1, 0, 't'},                \
        {"merge", 1, 0, 'm'}, {"exclude-dependent", 0, 0, 'x'},                                              \
    {                                                                                                        \
        "demangle", 1, 0, 'D'                                                                                \
    }

/* These give -1 to go on, or else the exit status. */
int op_take_option(struct op_options *options, int letter);
int op_take_specification(struct op_options *options, char **words, bool may_diff);
bool op_matches(const op_words *patterns, const char *path);

/* The sessions that a specification names, as one profile. It must not move. */
struct op_samples {
    op_words sessions, folders;
    struct op_settings settings; /* the last session's */
    struct vp_search search;
    struct vp_profile profile;
    struct vp_labels labels;
};

/* Fills a zeroed struct, and warns on stderr of losses and missing files. */
bool op_samples_load(struct op_samples *samples, const struct op_options *options, const struct op_spec *spec,
                     struct vp_err *err) VP_MUST_USE;
/* Are the machine's samples from OProfile's own files? */
bool op_is_imported(const struct vp_profile *profile, uint32_t machine);
