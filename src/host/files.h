/* files.h: the files that this machine's processes have mapped. Each is opened when its mapping is seen,
 * and checked against its build id or inode, so that a file which is replaced gives no wrong names.
 * All zero is empty. */
#pragma once

#include <time.h>

#include "base/map.h"
#include "object/object.h"
#include "stream/event.h"

struct vp_file {
    struct vp_object *object;
    size_t users;
    uint64_t key, last_used;
    bool readable;
    struct vp_build_id build_id;
    uint64_t device, inode, generation;
    int fd;       /* the object's */
    uint32_t tid; /* of its latest user, in whose root its debug file may be */
    struct timespec modified;
    uint8_t *content;
};

struct vp_files {
    struct vp_map by_key;
    size_t unused;
    uint64_t clock;
    /* Set for a recording of the past, whose processes are not those in /proc. */
    struct vp_file_finder imported;
};

/* With one user added. NULL for anonymous memory. */
struct vp_file *vp_files_get(struct vp_files *files, uint32_t tid, const struct vp_mapping *map);
/* Is it no program, but shared memory or another file into which code is put? */
bool vp_file_holds_generated_code(const struct vp_file *file);
void vp_files_release(struct vp_files *files, struct vp_file *file);
/* Every file must have been released. */
void vp_files_free(struct vp_files *files);
