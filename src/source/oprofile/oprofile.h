/* oprofile.h: the sample files of a session that OProfile itself wrote, as a source. A sample's process is
 * its application's path. OProfile kept single calls and no stacks, so those are the samples of an event
 * apart. */
#pragma once

#include "object/search.h"
#include "stream/event.h"

#define VP_OP_METHOD "imported from OProfile"
#define VP_OP_ARCS " arcs" /* ends the name of that event */

struct vp_op_places {
    const char *root;               /* of the binaries; NULL: this machine's */
    const struct vp_search *search; /* its folders are also searched through, by a file's name */
};

bool vp_op_session_exists(const char *folder);
/* A file that cannot be read costs its own samples, and a note. */
void vp_op_session_read(const char *folder, const struct vp_op_places *places, const struct vp_sink *sink);
