/* capture.h: guest/capture.c for the kernel's side. It follows the same plan, on the vCPU's own thread,
 * through the VMM's mapping of the guest's RAM; a page that is not resident ends a copy. Neither the plan nor
 * the memory is trusted. Functions that are not static are verified once, and so take no pointers. */
#pragma once

#include "source/kvm/bpf/state.h"

enum { PRESENT = 1, USER_PAGE = 4, LARGE_PAGE = 0x80, PAGE_SHIFT = 12 };
enum { MAX_TASK_BYTES = 16 * 1024, USUAL_KERNEL_STACK = 16 * 1024, MAX_KERNEL_STACK = 32 * 1024 };
enum { SAVED_REGISTERS = 192, MAX_COPY_PAGES = 18 };
#define FRAME UINT64_C(0x000ffffffffff000)

/* Sets the scratch's region to the one that holds the address, if it is RAM. */
__noinline bool find_region(uint32_t index, uint64_t physical)
{
    struct scratch *scratch = scratch_at(index);
    const struct vp_ram_map *ram = scratch ? bpf_map_lookup_elem(&memories, &scratch->pid) : NULL;
    for (uint32_t i = 0; ram && i < VP_MAX_RAM_REGIONS && i < ram->count; i++) {
        if (physical - ram->regions[i].start < ram->regions[i].size) {
            scratch->region = ram->regions[i];
            return true;
        }
    }
    return false;
}

/* 0 if it is not RAM. */
static inline uint64_t host_address(uint32_t index, const struct scratch *scratch, uint64_t physical)
{
    const struct vp_ram_region *region = &scratch->region;
    return physical - region->start < region->size || find_region(index, physical)
               ? region->host_address + (physical - region->start)
               : 0;
}

/* The VMM's address for a virtual one of the guest, or 0. Sets the scratch's `user_page` and `physical`. */
__noinline uint64_t translate(uint32_t index, uint64_t root, uint64_t address)
{
    struct scratch *scratch = scratch_at(index);
    if (!scratch)
        return 0;
    uint32_t paging = scratch->snapshot.state.paging;
    bool narrow = paging == VP_PAGING_32;
    uint32_t levels = paging == VP_PAGING_OFF ? 0 : paging - VP_PAGING_32 + 2, bits = narrow ? 10 : 9;
    uint64_t table = root & (paging == VP_PAGING_PAE ? 0xffffffe0 : FRAME), physical = address;
    struct last_table *last = &scratch->last;
    if (last->level < MOST_LEVELS && last->root == root &&
        (last->address ^ address) >> (PAGE_SHIFT + (last->level + 1) * bits) == 0) {
        levels = last->level + 1;
        table = last->table;
    }
    for (uint32_t step = 0; step < MOST_LEVELS && step < levels; step++) {
        uint32_t level = levels - 1 - step, shift = PAGE_SHIFT + level * bits;
        uint64_t entry = 0, place = (address >> shift) & ((1u << bits) - 1);
        uint64_t host = host_address(index, scratch, table + place * (narrow ? 4 : 8));
        if (!host || bpf_probe_read_user(&entry, narrow ? 4 : 8, (void *)host) != 0 || !(entry & PRESENT))
            return 0;
        if (level == 0 || (entry & LARGE_PAGE)) {
            uint64_t within = (UINT64_C(1) << shift) - 1;
            physical = (entry & FRAME & ~within) | (address & within);
            scratch->user_page = entry & USER_PAGE;
            *last = (struct last_table){root, address, table, level};
            break;
        }
        table = entry & FRAME;
    }
    scratch->physical = physical;
    return host_address(index, scratch, physical);
}

/* Appends at most to the end of the page, and returns how much. */
__noinline uint64_t copy_page(uint32_t index, uint64_t root, uint64_t address, uint64_t most)
{
    struct scratch *scratch = scratch_at(index);
    uint64_t host = translate(index, root, address), length = PAGE - address % PAGE;
    if (!scratch || !host)
        return 0;
    uint64_t offset = scratch->snapshot.byte_count;
    length = length < most ? length : most;
    barrier_var(length);
    if (offset > SCRATCH_BYTES || length > PAGE ||
        bpf_probe_read_user(scratch->snapshot.bytes + offset, length, (void *)host) != 0)
        return 0;
    scratch->snapshot.byte_count += length;
    return length;
}

__noinline uint64_t copy(uint32_t index, uint64_t root, uint64_t address, uint64_t most)
{
    struct scratch *scratch = scratch_at(index);
    if (!scratch)
        return 0;
    struct vp_snapshot *snapshot = &scratch->snapshot;
    uint64_t part = snapshot->capture_count, offset = snapshot->byte_count, done = 0;
    if (part >= VP_MAX_CAPTURES)
        return 0;
    for (int i = 0; i < MAX_COPY_PAGES && done < most; i++) {
        uint64_t length = copy_page(index, root, address + done, most - done);
        if (length == 0)
            break;
        done += length;
    }
    snapshot->captures[part] = (struct vp_capture){address, offset, done};
    snapshot->capture_count += done > 0;
    return done;
}

/* 0 if it cannot be read. */
__noinline uint64_t peek(uint32_t index, uint64_t root, uint64_t address, bool wide)
{
    uint64_t host = translate(index, root, address), word = 0;
    if (host && address % PAGE <= PAGE - (wide ? 8 : 4))
        bpf_probe_read_user(&word, wide ? 8 : 4, (void *)host);
    return word;
}

/* From one word below the stack pointer, where a return has just left its address, if that is mapped. */
static inline void copy_stack(uint32_t index, uint64_t root, uint64_t sp, uint64_t most)
{
    if (!copy(index, root, sp - sizeof(uint64_t), most + sizeof(uint64_t)))
        copy(index, root, sp, most);
}

static inline void copy_kernel_stacks(uint32_t index, struct scratch *scratch,
                                      const struct vp_capture_plan *plan, uint64_t sp, uint32_t stack_bytes)
{
    const struct vp_vcpu_state *state = &scratch->snapshot.state;
    bool wide = state->paging >= VP_PAGING_4_LEVEL;
    uint64_t kernel = plan->kernel_root, user = state->page_root, pc = state->registers.value[VP_RIP];
    bool compat = pc - plan->compat_entry < plan->compat_entry_size;
    if (wide && (compat || pc - plan->call_entry < plan->call_entry_size)) {
        bool parked = !translate(index, user, sp) || !scratch->user_page;
        if (parked && compat) {
            sp = state->registers.value[VP_R8];
        } else if (parked) {
            copy(index, kernel, plan->parked_sp, sizeof(uint64_t));
            sp = peek(index, kernel, plan->parked_sp, wide);
        }
        copy_stack(index, user, sp, stack_bytes);
        return;
    }
    uint64_t base = peek(index, kernel, scratch->snapshot.task + plan->stack_member, wide);
    uint64_t size = plan->stack_size < MAX_KERNEL_STACK ? plan->stack_size : MAX_KERNEL_STACK;
    if (sp - base <= size) {
        /* The user's registers are wanted even after they have been popped. */
        sp = sp < base + size - SAVED_REGISTERS ? sp : base + size - SAVED_REGISTERS;
        copy_stack(index, kernel, sp, base + size - sp);
    } else {
        copy_stack(index, kernel, sp, size);
        copy(index, kernel, base, size);
    }
    uint64_t user_sp = peek(index, kernel, base + plan->user_sp_at, wide);
    if (user_sp != 0 && user_sp < base)
        copy_stack(index, user, user_sp, stack_bytes);
}

static inline void copy_task(uint32_t index, struct scratch *scratch, const struct vp_kvm_plan *own)
{
    const struct vp_capture_plan *plan = &own->plan;
    uint64_t task = 0, end = plan->task_bytes < MAX_TASK_BYTES ? plan->task_bytes : MAX_TASK_BYTES;
    bpf_probe_read_user(&task, own->plan.hints.paging >= VP_PAGING_4_LEVEL ? 8 : 4,
                        (void *)own->task_pointer);
    scratch->snapshot.task = task;
    bool has_gap = plan->hints.task_gap_start < plan->hints.task_gap_end && plan->hints.task_gap_end < end;
    copy(index, plan->kernel_root, task, has_gap ? plan->hints.task_gap_start : end);
    if (has_gap)
        copy(index, plan->kernel_root, task + plan->hints.task_gap_end, end - plan->hints.task_gap_end);
}

/* With no stack pointer: the stack above the frame pointer serves for code whose tables go by that. */
static inline void copy_frames(uint32_t index, struct scratch *scratch, const struct vp_capture_plan *plan,
                               uint32_t stack_bytes)
{
    const struct vp_vcpu_state *state = &scratch->snapshot.state;
    uint64_t mm = peek(index, plan->kernel_root, scratch->snapshot.task + plan->hints.mm_member, true);
    uint64_t tables = mm ? peek(index, plan->kernel_root, mm + plan->hints.root_member, true) : 0;
    if (tables && translate(index, plan->kernel_root, tables))
        copy(index, scratch->physical, state->registers.value[VP_RBP], stack_bytes);
}

/* Fills in the rest of the scratch's snapshot, whose state is set. */
__noinline int capture(uint32_t index, uint32_t stack_bytes)
{
    struct scratch *scratch = scratch_at(index);
    if (!scratch)
        return 0;
    struct vp_snapshot *snapshot = &scratch->snapshot;
    const struct vp_vcpu_state *state = &snapshot->state;
    uint64_t key = vp_kvm_plan_key(scratch->pid, state->vcpu);
    const struct vp_kvm_plan *own = bpf_map_lookup_elem(&plans, &key);
    const struct vp_capture_plan *plan = own ? &own->plan : NULL;
    scratch->region.size = 0;
    scratch->last.level = MOST_LEVELS;
    uint64_t kernel = plan && plan->kernel_root ? plan->kernel_root : state->page_root;
    snapshot->task = 0;
    snapshot->capture_count = snapshot->byte_count = 0;
    if (state->flags & (VP_VCPU_NESTED | VP_VCPU_ENCRYPTED))
        return 0;

    if (own && own->task_pointer && state->paging == own->plan.hints.paging)
        copy_task(index, scratch, own);
    bool wide = state->registers.abi == VP_ABI_X86_64;
    bool has_sp = vp_register_known(&state->registers, wide ? VP_RSP : VP_ESP);
    if (stack_bytes && !has_sp && wide && plan && snapshot->task && (state->flags & VP_VCPU_USER))
        copy_frames(index, scratch, plan, stack_bytes);
    if (stack_bytes == 0 || !has_sp)
        return 0;
    uint64_t sp = wide ? state->registers.value[VP_RSP] : state->registers.value[VP_ESP];
    if (state->flags & VP_VCPU_USER)
        copy_stack(index, state->page_root, sp, stack_bytes);
    else if (plan && snapshot->task && plan->stack_size)
        copy_kernel_stacks(index, scratch, plan, sp, stack_bytes);
    else
        copy_stack(index, kernel, sp, USUAL_KERNEL_STACK);
    return 0;
}
