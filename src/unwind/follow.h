/* follow.h: a search along the ways that code can take from one instruction, with what each does to the
 * stack. Near ways come first, and those with fewer calls, since a call may never return: the code after it
 * is then another function's. */
#pragma once

#include "base/map.h"
#include "unwind/arch.h"

enum { VP_REMEMBERED_CALLS = 6 };

struct vp_way {
    uint64_t at;
    uint64_t callee; /* that has just returned, if the call was direct; else 0 */
    struct vp_effects effects;
    unsigned calls;  /* that it has passed */
    unsigned opaque; /* how many stack pointers it has lost track of */
    /* The calls that were made with the highest stack pointer; the count may be more than is remembered. */
    int32_t highest_sp;
    unsigned highest_count;
    uint64_t highest_targets[VP_REMEMBERED_CALLS];
};

/* After VP_FOUND the search goes on a little, on that way too, for a loop that would make the find wrong. */
enum vp_verdict { VP_GO_ON, VP_DEAD_END, VP_FOUND, VP_STOP };

struct vp_code_search {
    const struct vp_arch *arch;
    struct vp_code *code;
    unsigned *budget; /* of instructions, which searches may share */
    /* Called with the way after each instruction, which was at `way->at`. */
    enum vp_verdict (*visit)(struct vp_code_search *search, const struct vp_way *way,
                             const struct vp_executed *instruction);
    /* Called as the search starts, and again if it has to start anew: what was found is then void. */
    void (*begin)(struct vp_code_search *search, const struct vp_way *first);
    /* May be NULL. Also gives how many bytes of its arguments the callee pops. */
    bool (*may_return)(struct vp_code_search *search, uint64_t callee, unsigned *popped);
    bool is_exhausted;     /* every way was followed to its end */
    bool has_loop;         /* somewhere, ways meet with different stack pointers */
    struct vp_map reached; /* for the caller to free */
};

/* A way that is just about to start. With `after_call`, a callee has just returned to it. */
struct vp_way vp_way_from(const struct vp_arch *arch, uint64_t address, bool after_call, uint64_t callee);
/* False if it was cut short, so that what it found cannot be trusted. */
bool vp_follow(struct vp_code_search *search, const struct vp_way *first);
/* Did the search come there through at most that many calls, with the stack and frame pointers unchanged? */
bool vp_reached_in_same_frame(const struct vp_code_search *search, uint64_t address, unsigned calls);
