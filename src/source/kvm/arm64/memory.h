/* memory.h: what bpf/walk.h needs to know of arm64. */
#pragma once

#include "guest/arm64/paging.h"
#include "source/kvm/bpf/walk.h"
#include "unwind/arm64/registers.h"

static inline bool paging_covers(uint32_t paging, uint64_t root, uint64_t address)
{
    return paging == VP_PAGING_OFF ? address <= UINT32_MAX
                                   : vp_arm64_is_paging(paging) && vp_arm64_covers(paging, root, address);
}

static inline uint64_t paging_top_table(uint32_t paging __attribute__((unused)), uint64_t root)
{
    return root & VP_ARM64_ROOT_MASK;
}

static inline unsigned paging_levels(uint32_t paging)
{
    return vp_arm64_levels(paging);
}

static inline unsigned paging_shift(uint32_t paging, unsigned level)
{
    return vp_arm64_shift(paging, level);
}

static inline unsigned paging_entry_bytes(uint32_t paging __attribute__((unused)))
{
    return sizeof(uint64_t);
}

static inline uint64_t paging_entry_at(uint32_t paging, unsigned level, uint64_t table, uint64_t address)
{
    return vp_arm64_entry_at(paging, level, table, address);
}

static inline enum step paging_step(uint32_t paging, unsigned level, uint64_t entry)
{
    if (vp_arm64_is_page(paging, level, entry))
        return STEP_TO_PAGE;
    return vp_arm64_is_table(level, entry) ? STEP_TO_TABLE : STEP_FAILED;
}

static inline uint64_t paging_next_table(uint32_t paging, uint64_t entry)
{
    return vp_arm64_frame(paging, entry);
}

static inline uint64_t paging_physical(uint32_t paging, unsigned level, uint64_t entry, uint64_t address)
{
    return vp_arm64_physical(paging, level, entry, address);
}

static inline void start_vcpu(struct vp_evaluator *evaluator, const struct vp_vcpu_state *state)
{
    vp_start_vcpu(evaluator, state, VP_ARM64_PC, VP_ARM64_SP, VP_X29);
}
