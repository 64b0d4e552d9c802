/* collision.h: whether an output's path leads to a file that this program needs for something else. */
#pragma once

#include "base/error.h"

/* The descriptor that an output's path such as "-" or /dev/fd/3 names; -1 if the path is that of a file. */
int vp_descriptor_named(const char *path);
/* Do two outputs' paths lead to one file or pipe, or would they once it exists? A device can be shared. */
bool vp_same_output(const char *first, const char *second);

/* From now on no output may displace this file, nor a profile in it if it is a folder. "-" is standard input,
 * and NULL is ignored. */
void vp_protect_input(const char *path);
/* Refuses an output that would displace a protected file, at its path or at PATH.old. */
bool vp_spares_inputs(const char *path, bool keeps_old, struct vp_err *err) VP_MUST_USE;
