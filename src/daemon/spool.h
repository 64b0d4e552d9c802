/* spool.h: the daemon's folder: its lock, its windows' files and how long they are kept.
 * A window is named NUMBER-TIME.data. The numbers give the order, whatever the clock does. While a window is
 * being written, the daemon holds a lock on it. */
#pragma once

#include "base/memory.h"

#define VP_SPOOL_LOCK ".lock" /* holds the last window's number */

struct vp_spool_file {
    uint64_t number, size;
    int64_t closed; /* by CLOCK_BOOTTIME, so that setting the clock ages nothing */
    char *path;
};

typedef VP_VEC(struct vp_spool_file) vp_spool_files;

struct vp_spool {
    char *folder;
    int lock;
    uint64_t last_number;
    vp_spool_files closed; /* oldest first */
    uint64_t closed_bytes;
};

/* Makes the folder if need be, and takes it for this daemon. Close it either way. */
bool vp_spool_open(struct vp_spool *spool, const char *folder, struct vp_err *err) VP_MUST_USE;
void vp_spool_close(struct vp_spool *spool);

/* A locked file that no reader sees yet; or -1. */
int vp_spool_create(struct vp_spool *spool, struct vp_err *err);
/* Gives that file its name, once it has a header. */
bool vp_spool_publish(struct vp_spool *spool, uint64_t realtime, struct vp_spool_file *out,
                      struct vp_err *err) VP_MUST_USE;
/* Takes over the path, and closes the descriptor. */
void vp_spool_retire(struct vp_spool *spool, struct vp_spool_file file, int fd);
/* Deletes the oldest closed windows, until the others are within both limits. */
void vp_spool_trim(struct vp_spool *spool, uint64_t max_bytes, uint64_t max_age);

/* Appends the windows whose numbers are above `after`, in order. Other files are not the daemon's. */
void vp_spool_list(const char *folder, uint64_t after, vp_spool_files *out);
void vp_spool_files_free(vp_spool_files *files);
