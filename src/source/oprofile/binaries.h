/* binaries.h: the files that name the samples of an OProfile session, which has no names of its own. */
#pragma once

#include "base/intern.h"
#include "object/object.h"
#include "object/search.h"
#include "source/oprofile/sample_file.h"
#include "stream/event.h"

struct vp_op_places {
    const char *root;               /* of the binaries; NULL: this machine's */
    const struct vp_search *search; /* its folders are also searched through, by a file's name */
};

struct vp_op_binary;

/* Set the first two in a zeroed struct. */
struct vp_op_binaries {
    const struct vp_op_places *places;
    const struct vp_sink *sink; /* for notes on files that are missing or changed */
    struct vp_intern keys;
    VP_VEC(struct vp_op_binary *) all;
};

/* `folder` has the sample file's anonymous regions, beside which their symbols may be. */
struct vp_op_binary *vp_op_binary_get(struct vp_op_binaries *binaries, const struct vp_op_image *image,
                                      bool is_kernel, uint64_t modified, const char *folder);
/* For a key of a sample file, to which the start of an anonymous region has been added. */
struct vp_frame vp_op_binary_frame(struct vp_op_binary *binary, uint64_t key);
void vp_op_binaries_free(struct vp_op_binaries *binaries);
