/* folder.h: a folder as one profile. It holds profiles, named *.data, or OProfile's sample files, or both. */
#pragma once

#include "history/history.h"
#include "source/oprofile/oprofile.h"

/* Appends the profiles in it, in the order of their names. */
void vp_folder_list(const char *folder, vp_paths *out);
void vp_paths_free(vp_paths *paths);

/* The folder itself, or the current session if it is a session directory or an archive of OProfile's; for the
 * caller to free. */
char *vp_folder_with_samples(const char *folder, bool *is_archive);
bool vp_folder_has_samples(const char *folder);

/* Joins what those folders have of the period into a file in memory, and gives its descriptor or -1. A
 * profile that cannot be read costs its own samples, and a note, unless it is the only one. */
int vp_folders_join(const char *const *folders, size_t count, const struct vp_op_places *places,
                    struct vp_period period, struct vp_err *err);
