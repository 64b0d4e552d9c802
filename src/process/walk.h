/* walk.h: the one way from a thread's registers and copied stacks to named frames, for a host's process, a
 * guest's, and a program on bare metal. Frames are appended leaf first, and are valid while their regions
 * are. */
#pragma once

#include "process/address_space.h"
#include "process/sites.h"
#include "unwind/unwind.h"

struct vp_walker;

/* Borrows the cache. */
struct vp_walker *vp_walker_new(struct vp_sites *sites);
void vp_walker_free(struct vp_walker *walker);

/* Each of these three appends at least one frame. */
enum vp_stack_end vp_walk_stack(struct vp_walker *walker, struct vp_address_space *space,
                                const struct vp_registers *registers, const struct vp_stack_window *stack,
                                vp_frames *frames);
void vp_walk_leaf(struct vp_walker *walker, struct vp_address_space *space, uint64_t address,
                  vp_frames *frames);
/* For return addresses that a kernel or hypervisor found by frame pointers. There is no stack to check them
 * against, so they end at the first that is not in code, or whose callee may have no frame. `link` is the
 * link register, or 0. */
enum vp_stack_end vp_walk_chain(struct vp_walker *walker, struct vp_address_space *space, uint64_t pc,
                                uint64_t link, const uint64_t *returns, size_t count, vp_frames *frames);

/* A walk that was made ahead of its sample's turn. */
struct vp_unwound {
    const struct vp_frame *frames; /* one that is in no file has only its address and flags */
    size_t depth;                  /* 0: the walk gave up */
    enum vp_stack_end end;
    struct vp_place_in_file wanted; /* if `file` is set, it would get further once this site is learnt */
};

/* As vp_walk_stack, but it changes nothing except the walker and `frames`, so that several threads can run it
 * at once. It is not for a process with a runtime. The result's `frames` is for the caller to set. With no
 * registers it takes the leaf at `pc`. */
struct vp_unwound vp_walk_ahead(struct vp_walker *walker, struct vp_address_space *space, uint64_t pc,
                                const struct vp_registers *registers, const struct vp_stack_window *stack,
                                vp_frames *frames);
/* Appends the frames of such a walk, and names those in generated code. */
enum vp_stack_end vp_walk_finish(struct vp_walker *walker, struct vp_address_space *space,
                                 const struct vp_unwound *unwound, vp_frames *frames);
