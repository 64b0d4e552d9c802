/* member.h: an ELF file that is mapped from within another file, as a library is from an APK. Its image has
 * the path "OUTER@0xSTART", or "OUTER!NAME@0xSTART" in a zip archive, and its offsets count from that start.
 */
#pragma once

#include "base/bytes.h"
#include "base/map.h"

/* What is known of one outer file. All zero is empty. */
struct vp_members {
    struct vp_map starts; /* from a mapping's offset, plus one */
    uint64_t pages_read;
};

/* The start of the ELF file that a mapping at that offset may be of; or 0. It looks at nothing but the magic,
 * so that it needs no sandbox. */
uint64_t vp_member_start(struct vp_members *members, const struct vp_bytes *outer, uint64_t offset);
/* For the caller to free. */
char *vp_member_path(const struct vp_bytes *outer, const char *outer_path, uint64_t start);
/* A copy of what such a path names under the folder, up to the outer file's end; or -1. */
int vp_member_open(const char *folder, const char *path);
