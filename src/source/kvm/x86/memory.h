/* memory.h: runs a capture program on an x86 vCPU. */
#pragma once

#include "guest/x86/paging.h"
#include "source/kvm/bpf/memory.h"
#include "unwind/x86/registers.h"

enum { MOST_LEVELS = 5 };

enum step { STEP_FAILED, STEP_TO_TABLE, STEP_TO_PAGE };

/* Reads one entry of the walk for `address`, whose progress is kept in the capturer. */
__noinline int walk_one_level(struct capturer *capturer, uint32_t paging, uint64_t address)
{
    if (!capturer)
        return STEP_FAILED;
    struct last_walk *last = &capturer->last[address >> 63];
    uint64_t host = host_address(capturer, vp_x86_entry_at(paging, last->level, last->table, address));
    last->entry = 0;
    if (!host || !read_vmm(capturer, &last->entry, vp_x86_entry_bytes(paging), host) ||
        !(last->entry & VP_X86_PRESENT))
        return STEP_FAILED;
    if (vp_x86_is_page(paging, last->level, last->entry))
        return STEP_TO_PAGE;
    last->table = last->entry & VP_X86_FRAME;
    last->level--;
    return STEP_TO_TABLE;
}

__noinline uint64_t translate(struct capturer *capturer, uint64_t space, uint64_t address)
{
    uint32_t paging = space >> VP_SPACE_PAGING_SHIFT;
    if (!capturer || paging > VP_PAGING_5_LEVEL || !vp_x86_is_canonical(paging, address))
        return 0;
    if (paging == VP_PAGING_OFF)
        return host_address(capturer, address);
    struct last_walk *last = &capturer->last[address >> 63];
    uint64_t table = space & (paging == VP_PAGING_PAE  ? VP_X86_PAE_ROOT
                              : paging == VP_PAGING_32 ? 0xfffff000
                                                       : VP_X86_FRAME);
    bool same_space = last->space == space;
    uint64_t moved = last->address ^ address;
    if (same_space && moved >> vp_x86_shift(paging, last->level) == 0)
        return host_address(capturer, vp_x86_physical(paging, last->level, last->entry, address));
    bool same_table = same_space && moved >> vp_x86_shift(paging, last->level + 1) == 0;
    last->table = same_table ? last->table : table;
    last->level = same_table ? last->level : vp_x86_levels(paging) - 1;
    last->space = 0;
    int step = STEP_TO_TABLE;
    for (int i = 0; i < MOST_LEVELS && step == STEP_TO_TABLE; i++)
        step = walk_one_level(capturer, paging, address);
    if (step != STEP_TO_PAGE)
        return 0;
    last->space = space;
    last->address = address;
    return host_address(capturer, vp_x86_physical(paging, last->level, last->entry, address));
}

static __always_inline void capture(struct capturer *capturer, const struct vp_capture_program *program)
{
    if (!program)
        return;
    struct vp_snapshot *snapshot = &capturer->snapshot;
    struct vp_evaluator *evaluator = &capturer->evaluator;
    if (snapshot->state.registers.abi == VP_ABI_X86_64)
        vp_start_vcpu(evaluator, &snapshot->state, VP_RIP, VP_RSP, VP_RBP);
    else
        vp_start_vcpu(evaluator, &snapshot->state, VP_EIP, VP_ESP, VP_EBP);
    vp_evaluate_vcpu(evaluator, capturer, program, snapshot);
    struct vp_kvm_process_key key = {capturer->pid, evaluator->registers[VP_IN_PROCESS]};
    vp_evaluate_process(evaluator, capturer, bpf_map_lookup_elem(&processes, &key));
}
