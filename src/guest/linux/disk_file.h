/* disk_file.h: gets a mapped file, and then its debug files, from the cache or from the guest's disks. It
 * goes on between samples, and takes only what it has verified. */
#pragma once

#include "guest/linux/places.h"
#include "guest/options.h"
#include "object/elf.h"

struct vp_disk_file {
    struct vp_wish wish;
    int fd, debug_fd;       /* each is -1 until it has come */
    bool is_exact;          /* if not, `fd` is good only for the pages that the guest's memory lacks */
    bool is_awaited;        /* samples in the file had better wait */
    unsigned arrivals;      /* goes up when either descriptor changes */
    uint8_t status;         /* why there is no `fd`: an enum vp_disk_status */
    struct vp_err *trouble; /* to be told if that matters; may be NULL */

    const struct vp_kernel *kernel;
    const struct vp_guest_options *options;
    struct vp_file_identity identity;
    struct vp_image image;
    struct vp_disk_place place;
    enum vp_storage storage;
    vp_anchors anchors;
    enum { VP_FETCH_FILE, VP_FETCH_DEBUG_FILE, VP_FETCH_SHARED_DWARF, VP_FETCH_DONE } stage;
    struct vp_debug_link link;
    struct vp_image sought; /* the debug file of this stage */
    size_t next_place;
    bool has_sought_debug_file, has_symbols;
    uint64_t retry_at, retry_period;
};

/* NULL if the file is in memory only. `elf` is what memory has of its headers, or NULL. */
struct vp_disk_file *vp_disk_file_new(const struct vp_kernel *kernel, const struct vp_guest_options *options,
                                      uint64_t task, const struct vp_file_identity *identity,
                                      const char *path, const struct vp_elf *elf);
/* Call it when the file is in use: if the disk did not have it, it is asked for again now and then. */
void vp_disk_file_retry(struct vp_disk_file *fetch, uint64_t time);
/* Says, once, why bytes of the file are missing. */
void vp_disk_file_complain(struct vp_disk_file *fetch);
void vp_disk_file_free(struct vp_disk_file *fetch);
