/* spool.h: the daemon's folder: its lock, its windows' files and how long they are kept.
 * A window is named NUMBER-TIME.data. The numbers give the order, whatever the clock does. While a window is
 * being written, the daemon holds a lock on it. */
#pragma once

#include "daemon/lock.h"
#include "daemon/syncs.h"

struct vp_spool_file {
    uint64_t number, size;
    int64_t closed; /* by CLOCK_BOOTTIME, so that setting the clock ages nothing */
    char *path;
    /* Of one that this daemon has finished; else 0. */
    uint64_t start, end; /* by CLOCK_MONOTONIC */
    uint64_t end_chunk;  /* the offset of the chunk that has only the end record */
};

typedef VP_VEC(struct vp_spool_file) vp_spool_files;

/* Set `lock` to VP_NO_LOCK, and prepare `syncs`, in a zeroed one. */
struct vp_spool {
    char *folder;
    struct vp_lock lock; /* its file holds the last window's number */
    struct vp_syncs syncs;
    uint64_t last_number;
    vp_spool_files closed; /* oldest first */
    uint64_t closed_bytes;
};

/* Makes the folder if need be, and takes it for this daemon. Close it either way. */
bool vp_spool_open(struct vp_spool *spool, const char *folder, struct vp_err *err) VP_MUST_USE;
/* Waits until all is on the disk. */
void vp_spool_close(struct vp_spool *spool);
/* After the folder or a part of it was deleted, moved or replaced: takes what is now at its path. */
bool vp_spool_retake(struct vp_spool *spool, struct vp_err *err) VP_MUST_USE;

/* A locked file that no reader sees yet; or -1. */
int vp_spool_create(struct vp_spool *spool, struct vp_err *err);
/* Gives that file its name, once it has a header. */
bool vp_spool_publish(struct vp_spool *spool, uint64_t realtime, struct vp_spool_file *out,
                      struct vp_err *err) VP_MUST_USE;
/* Has that open window been deleted, or has another file taken its name? */
bool vp_spool_has_lost(const struct vp_spool_file *file, int fd);
/* If so, writes it anew, and `fd` then stands for the copy. Call it for each open window after a retake. */
bool vp_spool_put_back(struct vp_spool *spool, const struct vp_spool_file *file, int fd, struct vp_err *err)
    VP_MUST_USE;
/* Begins to sync the window and its name. Takes over the path, and closes the descriptor. */
void vp_spool_retire(struct vp_spool *spool, struct vp_spool_file file, int fd);
/* For reading and writing; -1 if it is gone, or is not as this daemon left it. */
int vp_spool_reopen(const struct vp_spool *spool, const struct vp_spool_file *file);
/* Deletes the oldest closed windows, until the others are within both limits. */
void vp_spool_trim(struct vp_spool *spool, uint64_t max_bytes, uint64_t max_age);

/* Appends the windows whose numbers are above `after`, in order. Other files are not the daemon's. */
void vp_spool_list(const char *folder, uint64_t after, vp_spool_files *out);
void vp_spool_files_free(vp_spool_files *files);
