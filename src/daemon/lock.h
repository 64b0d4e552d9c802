/* lock.h: keeps a second daemon out of a folder. A lock on a file in the folder goes when that is deleted, so
 * a daemon also holds an abstract socket that is named after the folder's path. */
#pragma once

#include "base/error.h"

#define VP_LOCK_FILE ".lock"

struct vp_lock {
    int folder, file, socket;
};

#define VP_NO_LOCK ((struct vp_lock){-1, -1, -1})

/* Makes the folder if need be, and locks it in place of any earlier one. After a failure the earlier one is
 * kept, unless it is the very folder that cannot be locked. */
bool vp_lock_take(struct vp_lock *lock, const char *folder, struct vp_err *err) VP_MUST_USE;
/* Does the path still lead to the folder and the file that are locked? Call it now and then. */
bool vp_lock_holds(const struct vp_lock *lock, const char *folder);
void vp_lock_drop(struct vp_lock *lock);
