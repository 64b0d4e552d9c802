/* address_space.h: a process at the moment of one sample, as this layer sees it. The host fills it from
 * perf's records and /proc, and a guest system from the guest's memory. Nothing here can tell which. */
#pragma once

#include "process/file.h"
#include "process/jit.h"

/* A range of executable memory. It counts as a user of its file. */
struct vp_region {
    uint64_t start, end, offset;
    struct vp_file *file; /* NULL: generated code */
    /* A program may replace its code with an anonymous copy, to have it on huge pages. Such memory is
     * doubtful: the file describes it only once their bytes have been seen to be the same. */
    bool doubtful;
    uint64_t since; /* before this time nothing was mapped here; 0 if that is not known */
};

struct vp_address_space;
struct vp_instance;

/* All but the first may be NULL. */
struct vp_address_space_ops {
    /* NULL if nothing executable is there. The region stays where it is until the sample is done. */
    struct vp_region *(*region_at)(struct vp_address_space *space, uint64_t address);
    /* Reads the memory as it is now, which is some time after the sample. */
    bool (*read)(struct vp_address_space *space, uint64_t address, void *out, size_t count);
    /* The names of its generated code, or NULL. */
    struct vp_jit *(*jit)(struct vp_address_space *space);
    /* Names an address that is in no file, ahead of the JIT. True if it has set the frame's image and name.
     */
    bool (*name)(struct vp_address_space *space, uint64_t address, struct vp_frame *frame);
    /* The runtime that it runs, or NULL. */
    struct vp_instance *(*instance)(struct vp_address_space *space);
    /* As `read`, for such a runtime. Unless `anew`, the bytes may be from any time since the sample. */
    bool (*read_data)(struct vp_address_space *space, uint64_t address, void *out, size_t count, bool anew);
};

/* The first member of its maker's own struct. */
struct vp_address_space {
    const struct vp_address_space_ops *ops;
    uint64_t time;
    uint32_t machine, tid;
    uint8_t mode;
    bool corrupt;       /* a region could not be looked up, so "no mapping" would be the wrong reason */
    bool reads_at_once; /* `read_data` never gives bytes that it read before the call */
    bool pc_lags;       /* see vp_unwind_input */
};

enum { VP_COMPARED_BYTES = 512 };

/* Compares a doubtful region with its file near the address, and ends the doubt if that tells. While the
 * process may still be filling the region, only a likeness counts. */
void vp_region_check(struct vp_region *region, struct vp_address_space *space, uint64_t address, bool filled);

/* Copies the machine code of a named frame's function, `symbol_size` bytes, from its file or from memory. */
bool vp_read_function(struct vp_address_space *space, const struct vp_frame *frame, uint8_t *out);
