/* capture.h: the only part of reading a guest that runs with privileges, and while a vCPU is held. It
 * parses nothing: it follows a plan that the sandbox made, with page walks and copies of bounded size.
 * Neither the plan nor the memory is trusted. */
#pragma once

#include "guest/ram.h"
#include "unwind/unwind.h"

/* What to copy for one vCPU. Plain data; all zero copies the current stack alone. */
struct vp_capture_plan {
    uint64_t kernel_root;  /* page tables that always map the kernel */
    uint64_t current_task; /* the address of this CPU's pointer to its task; 0 if not known */
    uint32_t task_bytes;   /* how much of the task to copy */
    uint32_t stack_member; /* where the task points to its kernel stack */
    uint32_t stack_size;   /* of that stack */
    uint32_t user_sp_at;   /* where in that stack the user's stack pointer is saved */
    /* A system call's first instructions, and where they put the user's stack pointer until it is saved. */
    uint64_t call_entry, call_entry_size, parked_sp;
    uint64_t compat_entry, compat_entry_size; /* the same for a 32-bit program, whose is put in r8 */
    /* If the machine is a Xen host: Xen's page tables, the address of this CPU's pointer to the vCPU that it
     * runs, and the vCPU for which the rest of the plan holds. */
    struct {
        uint64_t root, current, vcpu;
    } xen;
    /* For a capture that must save time, or has no page tables of the vCPU's own. */
    struct {
        uint32_t paging, unused;               /* the kind of the kernel's tables */
        uint32_t task_gap_start, task_gap_end; /* a part of the task that need not be copied */
        uint32_t mm_member, root_member;       /* from the task to its page tables */
    } hints;
};

/* Fills in the rest of a snapshot whose `state` is set. It may set VP_VCPU_HALTED. `stack_bytes` is the
 * most to copy of a user stack; 0 copies no stacks. */
void vp_capture(const struct vp_guest_memory *memory, const struct vp_capture_plan *plan,
                uint32_t stack_bytes, struct vp_snapshot *snapshot);

/* Is the vCPU waiting in a halt instruction? Needs no hold: such a vCPU stands still by itself. */
bool vp_capture_is_halted(const struct vp_guest_memory *memory, const struct vp_vcpu_state *state);
