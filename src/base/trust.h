/* trust.h: paths in places that other users can change (docs/security.md). On failure these leave the cause
 * in errno, where ELOOP stands for a link that is not followed. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The one who ran sudo, if that started us. */
bool vp_sudo_user(uid_t *user);
/* Root, the user that we run as, and the one who ran sudo. */
bool vp_user_is_trusted(uid_t user);

/* An O_PATH descriptor. Root follows only the symlinks of trusted users, in any part of the path. */
int vp_open_trusted(const char *path);
/* The same for the folder that holds `path`. *name is the rest, within `path`. */
int vp_open_parent(const char *path, const char **name);
/* The same for a folder, which is made if need be, with those above it. */
int vp_make_folder(const char *path, mode_t mode);

/* Opens or creates a lock, log or the like, which is changed in place: a regular file with no other name. */
int vp_open_in_place(const char *path, int flags, mode_t mode);
