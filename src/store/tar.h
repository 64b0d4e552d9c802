/* tar.h: the tar files that `virtprof archive` writes. Nothing is ever unpacked onto a disk. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/memory.h"

#define VP_ARCHIVED_PROFILE "virtprof.data"
#define VP_ARCHIVED_SOURCE "source" /* followed by an absolute path */

/* Appends the whole of the regular file `content`. These leave errno on failure. */
bool vp_tar_add(int tar, const char *name, int content);
bool vp_tar_end(int tar);

struct vp_tar_member {
    char *name;
    uint64_t offset, size;
    int copy; /* -1 until it is opened */
};

struct vp_tar {
    int fd; /* borrowed */
    VP_VEC(struct vp_tar_member) members;
    bool cut;
};

bool vp_tar_recognises(const uint8_t *start, size_t count);
/* Lists the whole regular files in it. */
struct vp_tar vp_tar_read(int fd, uint64_t size);
/* A descriptor of a copy of that member of a struct vp_tar, or -1. */
int vp_tar_open(void *tar, const char *name);
void vp_tar_free(struct vp_tar *tar);
