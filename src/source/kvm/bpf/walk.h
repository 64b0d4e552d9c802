/* walk.h: runs a capture program through a vCPU's page tables. The file that includes it defines the
 * functions that are only declared here. Level 0 holds the smallest pages. */
#pragma once

#include "source/kvm/bpf/memory.h"

enum { MOST_LEVELS = 5 };

enum step { STEP_FAILED, STEP_TO_TABLE, STEP_TO_PAGE };

/* The rest are called only if this holds. It is asked of VP_PAGING_OFF too. */
static inline bool paging_covers(uint32_t paging, uint64_t root, uint64_t address);
static inline uint64_t paging_top_table(uint32_t paging, uint64_t root);
static inline unsigned paging_levels(uint32_t paging);
/* An entry at that level covers 1 << this many bytes. */
static inline unsigned paging_shift(uint32_t paging, unsigned level);
static inline unsigned paging_entry_bytes(uint32_t paging);
static inline uint64_t paging_entry_at(uint32_t paging, unsigned level, uint64_t table, uint64_t address);
static inline enum step paging_step(uint32_t paging, unsigned level, uint64_t entry);
static inline uint64_t paging_next_table(uint32_t paging, uint64_t entry);
static inline uint64_t paging_physical(uint32_t paging, unsigned level, uint64_t entry, uint64_t address);
/* Calls vp_start_vcpu. */
static inline void start_vcpu(struct vp_evaluator *evaluator, const struct vp_vcpu_state *state);

/* Reads one entry of the walk for `address`, whose progress is kept in the capturer. */
__noinline int walk_one_level(struct capturer *capturer, uint32_t paging, uint64_t address)
{
    if (!capturer)
        return STEP_FAILED;
    struct last_walk *last = &capturer->last[address >> 63];
    uint64_t host = host_address(capturer, paging_entry_at(paging, last->level, last->table, address));
    last->entry = 0;
    if (!host || !read_vmm(capturer, &last->entry, paging_entry_bytes(paging), host))
        return STEP_FAILED;
    enum step step = paging_step(paging, last->level, last->entry);
    if (step == STEP_TO_TABLE) {
        last->table = paging_next_table(paging, last->entry);
        last->level--;
    }
    return step;
}

__noinline uint64_t translate(struct capturer *capturer, uint64_t space, uint64_t address)
{
    uint32_t paging = space >> VP_SPACE_PAGING_SHIFT;
    if (!capturer || !paging_covers(paging, space, address))
        return 0;
    if (paging == VP_PAGING_OFF)
        return host_address(capturer, address);
    struct last_walk *last = &capturer->last[address >> 63];
    uint64_t table = paging_top_table(paging, space);
    bool same_space = last->space == space;
    uint64_t moved = last->address ^ address;
    if (same_space && moved >> paging_shift(paging, last->level) == 0)
        return host_address(capturer, paging_physical(paging, last->level, last->entry, address));
    bool same_table = same_space && moved >> paging_shift(paging, last->level + 1) == 0;
    last->table = same_table ? last->table : table;
    last->level = same_table ? last->level : paging_levels(paging) - 1;
    last->space = 0;
    int step = STEP_TO_TABLE;
    for (int i = 0; i < MOST_LEVELS && step == STEP_TO_TABLE; i++)
        step = walk_one_level(capturer, paging, address);
    if (step != STEP_TO_PAGE)
        return 0;
    last->space = space;
    last->address = address;
    return host_address(capturer, paging_physical(paging, last->level, last->entry, address));
}

static __always_inline void capture(struct capturer *capturer, const struct vp_capture_program *program)
{
    if (!program)
        return;
    struct vp_snapshot *snapshot = &capturer->snapshot;
    struct vp_evaluator *evaluator = &capturer->evaluator;
    start_vcpu(evaluator, &snapshot->state);
    vp_evaluate_vcpu(evaluator, capturer, program, snapshot);
    struct vp_kvm_process_key key = {capturer->pid, evaluator->registers[VP_IN_PROCESS]};
    vp_evaluate_process(evaluator, capturer, bpf_map_lookup_elem(&processes, &key));
}
