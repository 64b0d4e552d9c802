/* ram.h: a guest's physical memory, with a small cache, since each real read is a system call or worse.
 * The guest runs on: the cache is good for one sample, and must be forgotten before anything is checked
 * a second time. The allowance bounds all walks together, however the guest has linked them. */
#pragma once

#include "capture/snapshot.h"

struct vp_guest_memory {
    /* Fills all of `out` from guest-physical RAM, or fails. Never touches a device. */
    bool (*read)(void *context, uint64_t address, void *out, size_t count);
    void *context;
};

enum {
    VP_PAGE = 4096,
    VP_RAM_LINE = 256,
    VP_RAM_LINES = 64,
    VP_LASTING_PAGES = 256,
    VP_LASTING_ENTRIES = 61,
    VP_SHARED_LINES = 4096
};

/* The large pages under one root, a kernel's own: its image, its map of RAM and its page array. These do
 * not move, so they may be kept from one sample to the next. All zero is empty. */
struct vp_lasting {
    uint64_t root, until;
    struct vp_lasting_page {
        uint64_t address, physical; /* of 2 MiB; address 0: unused */
        bool writable, executable;
    } pages[VP_LASTING_PAGES];
    /* Nor does a kernel free the tables just under its root, so the entries that lead to them last too. */
    struct vp_lasting_entry {
        uint64_t place, value; /* place 0: unused */
    } entries[VP_LASTING_ENTRIES];
};

/* Lines that were read after `since`. For a sample from before then they are as good as any read now, so
 * samples that come in batches share them, and the more so the further the reader is behind. */
struct vp_shared_lines {
    uint64_t since;
    uint64_t reads;    /* so far; each has the next number */
    uint64_t void_to;  /* the last read that is too old */
    uint64_t last_use; /* the last read that was not a second check */
    struct vp_shared_line {
        uint64_t tag, read;
        uint8_t bytes[VP_RAM_LINE];
    } lines[VP_SHARED_LINES];
};

struct vp_ram {
    struct vp_guest_memory memory;
    uint32_t allowance;          /* how many more reads succeed */
    uint64_t tags[VP_RAM_LINES]; /* a line's address + 1 */
    uint8_t lines[VP_RAM_LINES][VP_RAM_LINE];
    struct vp_lasting *lasting;     /* may be NULL */
    struct vp_shared_lines *shared; /* may be NULL */
    bool checking;
};

void vp_ram_start(struct vp_ram *ram, const struct vp_guest_memory *memory, uint32_t allowance);
void vp_ram_forget(struct vp_ram *ram);
/* Cheaper, for a check that ends a sample: what is read from now on is no older than all read before. */
void vp_ram_check_again(struct vp_ram *ram);
/* Just after vp_ram_start: keeps the large pages under a kernel's own root in `lasting`, for a second. */
void vp_ram_keep_pages(struct vp_ram *ram, struct vp_lasting *lasting, uint64_t root, uint64_t now);
/* Just after vp_ram_start, for a sample that was captured by `time`. */
void vp_ram_share(struct vp_ram *ram, struct vp_shared_lines *shared, uint64_t time, uint64_t now);
bool vp_ram_read(struct vp_ram *ram, uint64_t address, void *out, size_t count);
