/* file_system.h: a kind of file system, as one library reads it. The guest has it mounted, so any answer may
 * be out of date. To add one: a file with these operations, a line in survey.c, and its magic number in
 * guest/linux/places.c. */
#pragma once

#include "base/bytes.h"
#include "disk/request.h"

struct vp_inode {
    uint64_t number;
    uint32_t mode;
    struct vp_disk_stamp stamp;
};

/* Each is false if the file is not there, or cannot be read. */
struct vp_file_system_ops {
    /* NULL on failure. */
    void *(*open)(struct vp_bytes volume, uint64_t *root);
    /* From the disk itself, never from a cache. */
    bool (*stat)(void *state, uint64_t number, struct vp_inode *out);
    bool (*look_up)(void *state, uint64_t folder, const char *name, uint64_t *out);
    bool (*read_link)(void *state, const struct vp_inode *link, char out[static VP_MAX_DISK_PATH]);
    /* Writes all of a regular file to an empty one. Gives VP_DISK_NO_FILE if a part is yet to be written. */
    enum vp_disk_status (*copy)(void *state, const struct vp_inode *file, int out);
};

extern const struct vp_file_system_ops vp_ext4, vp_xfs;

struct vp_file_system {
    const struct vp_file_system_ops *ops;
    void *state;
    uint64_t root;
    char uuid[2 * VP_UUID_BYTES + 1]; /* in hexadecimal */
    const char *disk;                 /* its name, for messages */
};
