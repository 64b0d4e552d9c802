/* files.h: opens the files that this machine's processes have mapped. Each is opened when its mapping is
 * seen, and checked against its build id or inode, so that a file which is replaced gives no wrong names. */
#pragma once

#include "process/file.h"
#include "stream/event.h"

/* All zero parses the files in this process, and finds no copies of them. */
struct vp_host_files {
    struct vp_files cache;
    struct vp_parser *parser;
    /* Set for a recording of the past, whose processes are not those in /proc. */
    struct vp_file_finder imported;
};

/* With one user added. NULL for anonymous memory. */
struct vp_file *vp_host_files_get(struct vp_host_files *files, uint32_t tid, const struct vp_mapping *map);
