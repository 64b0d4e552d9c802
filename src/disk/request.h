/* request.h: how one of a guest's files is asked for. These structs pass as they are from the guest's reader
 * to its fetcher, and from there to virtprof-disk. Each of the three distrusts the others. */
#pragma once

#include "base/error.h"
#include "stream/sample.h"

enum { VP_UUID_BYTES = 16, VP_MAX_DISK_PATH = 1024 };
#define VP_MAX_DISK_FILE (UINT64_C(2) << 30)

/* A file on one of the guest's file systems. */
struct vp_disk_place {
    uint8_t uuid[VP_UUID_BYTES]; /* all zero: the first file system that has such a file */
    uint64_t inode;              /* 0: the file system's root */
    char path[VP_MAX_DISK_PATH]; /* below that folder, which no link leads out of; "" for the inode itself */
};

/* What tells one content of an inode from another. A member that is 0 is not known. */
struct vp_disk_stamp {
    uint64_t generation, size, seconds, nanoseconds;
};

enum vp_disk_action {
    VP_FROM_CACHE,     /* by `build_id` and `is_debug_file` */
    VP_FROM_DISK,      /* by `place` and `stamp` */
    VP_FROM_ELSEWHERE, /* by `build_id`: a debug file from root=, this machine or debuginfod; may be slow */
    VP_KEEP_LAST,      /* the last copy from a disk goes into the cache, under `build_id`; not answered */
};

struct vp_disk_request {
    uint32_t action;
    struct vp_build_id build_id;
    uint8_t is_debug_file;
    struct vp_disk_place place;
    struct vp_disk_stamp stamp;
};

/* To virtprof-disk. The descriptor of an empty file follows it. */
struct vp_disk_order {
    struct vp_disk_request request;
    uint64_t most; /* bytes that may be written */
};

enum vp_disk_status {
    VP_DISK_COPIED,
    VP_DISK_COPIED_OLDER, /* the same inode, before its last change */
    VP_DISK_NO_FILE,      /* not there, or not yet */
    VP_DISK_NOT_WANTED,   /* the user has said disk=none */
    VP_DISK_NO_DISK,      /* no disk that can be read has that file system */
    VP_DISK_FAILED,       /* the image is damaged, or the file is too large */
    VP_DISK_STATUS_COUNT
};

/* From the fetcher, the descriptor of a copy follows it. */
struct vp_disk_answer {
    uint32_t status;
    struct vp_err trouble; /* VP_E_NONE, or what the user should know */
    uint64_t cpu_time;     /* since the last answer */
};
