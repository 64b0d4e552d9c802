/* memory.h: runs a capture program on an x86 vCPU. */
#pragma once

#include "guest/x86/paging.h"
#include "source/kvm/bpf/memory.h"
#include "unwind/x86/registers.h"

enum { MOST_LEVELS = 5 };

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
    /* The walk's progress is kept in memory, so that the verifier does not follow each value apart. */
    last->table = same_table ? last->table : table;
    last->level = same_table ? last->level : vp_x86_levels(paging) - 1;
    last->space = 0;
    for (int step = 0; step < MOST_LEVELS; step++) {
        uint64_t host = host_address(capturer, vp_x86_entry_at(paging, last->level, last->table, address));
        last->entry = 0;
        if (!host || bpf_probe_read_user(&last->entry, vp_x86_entry_bytes(paging), (void *)host) != 0 ||
            !(last->entry & VP_X86_PRESENT))
            return 0;
        if (vp_x86_is_page(paging, last->level, last->entry))
            break;
        last->table = last->entry & VP_X86_FRAME;
        last->level--;
    }
    last->space = space;
    last->address = address;
    return host_address(capturer, vp_x86_physical(paging, last->level, last->entry, address));
}

__noinline int capture(struct capturer *capturer, const struct vp_capture_program *program)
{
    if (!capturer || !program)
        return 0;
    struct vp_snapshot *snapshot = &capturer->snapshot;
    struct vp_evaluation run = {&capturer->evaluator, program, capturer};
    if (snapshot->state.registers.abi == VP_ABI_X86_64)
        vp_start_vcpu(run.evaluator, &snapshot->state, VP_RIP, VP_RSP, VP_RBP);
    else
        vp_start_vcpu(run.evaluator, &snapshot->state, VP_EIP, VP_ESP, VP_EBP);
    vp_evaluate_vcpu(run, snapshot);
    return 0;
}
