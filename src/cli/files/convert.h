/* convert.h: what the commands that make one file from another share. */
#pragma once

#include "cli/command.h"
#include "import/import.h"
#include "query/period.h"

/* Opens a path, or standard input for "-"; or gives -1. No output can then displace it. */
int vp_open_input(const char *path, struct vp_err *err);
/* Puts the file's name before the cause. Always false. */
bool vp_blame_input(const char *path, struct vp_err *err);

/* Imports into a file in memory, with progress on a terminal, and gives its descriptor or -1. `path` is for
 * messages. */
int vp_import_to_memory(const char *path, struct vp_feed *feed, struct vp_import_options options,
                        bool compress, struct vp_import_totals *totals, struct vp_err *err);
/* Is it a folder of profiles, or a session or archive of OProfile's? */
bool vp_is_profile_folder(const char *path);
/* Gives a descriptor of all that as one profile, or -1. */
int vp_open_profile_folder(const char *path, const struct vp_search *search, struct vp_period period,
                           struct vp_err *err);
void vp_say_import_note(const struct vp_note *note);
/* Writes the whole of a file in memory to `path`, as record would, so that a failure before it loses nothing.
 */
bool vp_save_profile(int memory, const char *path, struct vp_err *err) VP_MUST_USE;

/* Calls `write` on standard output (NULL or "-") or on a new private file, which must be none of `inputs`. */
bool vp_write_view(const char *path, bool binary, const char *const *inputs, size_t input_count,
                   void (*write)(FILE *out, const void *context), const void *context, struct vp_err *err)
    VP_MUST_USE;
/* One that can do more than print lines. */
bool vp_is_terminal(int fd);
bool vp_wants_colour(void);
