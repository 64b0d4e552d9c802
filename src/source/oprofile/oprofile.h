/* oprofile.h: the sample files of a session that OProfile itself wrote, as a source. A sample's process is
 * its application's path. OProfile kept single calls and no stacks, so those are the samples of an event
 * apart. */
#pragma once

#include "source/oprofile/binaries.h"

#define VP_OP_METHOD "imported from OProfile"
#define VP_OP_ARCS " arcs" /* ends the name of that event */

bool vp_op_session_exists(const char *folder);
/* A file that cannot be read costs its own samples, and a note. */
void vp_op_session_read(const char *folder, const struct vp_op_places *places, const struct vp_sink *sink);
