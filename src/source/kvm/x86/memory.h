/* memory.h: what bpf/walk.h needs to know of x86. */
#pragma once

#include "guest/x86/paging.h"
#include "source/kvm/bpf/walk.h"
#include "unwind/x86/registers.h"

static inline bool paging_covers(uint32_t paging, uint64_t root __attribute__((unused)), uint64_t address)
{
    return paging <= VP_PAGING_5_LEVEL && vp_x86_is_canonical(paging, address);
}

static inline uint64_t paging_top_table(uint32_t paging, uint64_t root)
{
    return root & (paging == VP_PAGING_PAE  ? VP_X86_PAE_ROOT
                   : paging == VP_PAGING_32 ? 0xfffff000
                                            : VP_X86_FRAME);
}

static inline unsigned paging_levels(uint32_t paging)
{
    return vp_x86_levels(paging);
}

static inline unsigned paging_shift(uint32_t paging, unsigned level)
{
    return vp_x86_shift(paging, level);
}

static inline unsigned paging_entry_bytes(uint32_t paging)
{
    return vp_x86_entry_bytes(paging);
}

static inline uint64_t paging_entry_at(uint32_t paging, unsigned level, uint64_t table, uint64_t address)
{
    return vp_x86_entry_at(paging, level, table, address);
}

static inline enum step paging_step(uint32_t paging, unsigned level, uint64_t entry)
{
    if (!(entry & VP_X86_PRESENT))
        return STEP_FAILED;
    return vp_x86_is_page(paging, level, entry) ? STEP_TO_PAGE : STEP_TO_TABLE;
}

static inline uint64_t paging_next_table(uint32_t paging __attribute__((unused)), uint64_t entry)
{
    return entry & VP_X86_FRAME;
}

static inline uint64_t paging_physical(uint32_t paging, unsigned level, uint64_t entry, uint64_t address)
{
    return vp_x86_physical(paging, level, entry, address);
}

static inline void start_vcpu(struct vp_evaluator *evaluator, const struct vp_vcpu_state *state)
{
    if (state->registers.abi == VP_ABI_X86_64)
        vp_start_vcpu(evaluator, state, VP_RIP, VP_RSP, VP_RBP);
    else
        vp_start_vcpu(evaluator, state, VP_EIP, VP_ESP, VP_EBP);
}
