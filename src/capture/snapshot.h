/* snapshot.h: one CPU at one moment: its registers, and the memory that was copied at that moment.
 * A snapshot is plain data without pointers, so that it can cross into the sandbox or be saved. */
#pragma once

#include <stddef.h>

#include "base/registers.h"
#include "base/stack_window.h"

enum { VP_PAGING_WIDTHS = 32 };

enum vp_paging {
    VP_PAGING_OFF,
    VP_PAGING_32,
    VP_PAGING_PAE,
    VP_PAGING_4_LEVEL,
    VP_PAGING_5_LEVEL,
    VP_PAGING_ARM64 = 32, /* the first of many: for each format of its entries, each width of an address */
    VP_PAGING_END = VP_PAGING_ARM64 + 5 * VP_PAGING_WIDTHS,
};

enum vp_vcpu_flag {
    VP_VCPU_USER = 1,            /* it runs at the user's privilege level */
    VP_VCPU_HELD = 2,            /* it stands still until the capture ends, so its stack can be copied */
    VP_VCPU_PC_LAGS = 4,         /* see vp_unwind_input */
    VP_VCPU_NESTED = 8,          /* the registers belong to the guest's own guest */
    VP_VCPU_HALTED = 16,         /* known to wait for an interrupt; otherwise the code at the pc tells */
    VP_VCPU_WARM_UP = 32,        /* no sample: taken only so that the kernel can be found */
    VP_VCPU_ENCRYPTED = 64,      /* the hypervisor says that the guest's memory is encrypted */
    VP_VCPU_WAITING = 128,       /* it could run, but has no CPU */
    VP_VCPU_OLD_ROOT = 256,      /* `page_root` may be any that maps the kernel, and is not the task's */
    VP_VCPU_PC_ONLY = 512,       /* nothing but the pc and the privilege level is of that moment */
    VP_VCPU_BATCHED = 1024,      /* `time` is no earlier than the end of the capture: see vp_shared_lines */
    VP_VCPU_NO_STACKS = 2048,    /* only the task is wanted */
    VP_VCPU_NO_REGISTERS = 4096, /* its thread sleeps, and all that is wanted is why */
    VP_VCPU_FOREIGN_CODE =
        8192, /* it runs code of an instruction set that has no ABI here, such as AArch32 */
};

/* Of code that has just taken an exception: registers that wait in the CPU's system registers until the
 * kernel has saved them. At other times they hold anything. All zero if the CPU has no such thing. */
struct vp_parked_registers {
    uint64_t pc, sp, link;
};

struct vp_vcpu_state {
    uint64_t time, weight;
    struct vp_registers registers; /* the pc is linear: a code segment's base is included */
    uint64_t page_root;            /* the register that points to the page tables, with its flag bits */
    uint64_t cpu_hint;             /* a register that tells the guest's number for this CPU; 0 if not known */
    uint32_t vcpu, paging, flags;
    uint32_t hardware_id_plus_one; /* the firmware's id for this CPU, for when there is no hint; or 0 */
    uint64_t kernel_root;          /* where the upper half of the addresses has tables of its own; else 0 */
    struct vp_parked_registers parked;
};

/* The root of the tables that translate that address. */
static inline uint64_t vp_vcpu_root_for(const struct vp_vcpu_state *state, uint64_t address)
{
    return address >> 63 && state->kernel_root ? state->kernel_root : state->page_root;
}

/* Is `page_root` what the vCPU had at that moment? */
static inline bool vp_vcpu_has_own_root(const struct vp_vcpu_state *state)
{
    return !(state->flags & (VP_VCPU_OLD_ROOT | VP_VCPU_PC_ONLY));
}

enum { VP_MAX_VCPUS = 4096, VP_MAX_RANGES = 2048, VP_SNAPSHOT_BYTES = 512 * 1024 };

/* In a snapshot's bytes, each range is aligned to 8, and is followed by what was copied. */
struct vp_copied_range {
    uint64_t address, length;
};

/* Large, but only the first vp_snapshot_size() bytes matter. */
struct vp_snapshot {
    struct vp_vcpu_state state;
    uint64_t task; /* the kernel's current task at that moment; 0 if it was not read */
    uint32_t byte_count, range_count;
    uint64_t last_range; /* where it lies in `bytes` */
    uint8_t bytes[VP_SNAPSHOT_BYTES];
};

static inline size_t vp_snapshot_size(const struct vp_snapshot *snapshot)
{
    return offsetof(struct vp_snapshot, bytes) + snapshot->byte_count;
}

/* What was copied, as a list; NULL if nothing was. The snapshot need not be trusted. */
const struct vp_stack_window *vp_snapshot_windows(const struct vp_snapshot *snapshot,
                                                  struct vp_stack_window windows[VP_MAX_RANGES]);

/* The rest is for writing a snapshot, in C or in BPF. */

/* Keeps the compiler from checking one copy of a value and using another, which BPF's verifier refuses. */
#define VP_CHECKED_AS_IT_IS(value) __asm__ volatile("" : "+r"(value))

static inline void vp_snapshot_clear(struct vp_snapshot *snapshot)
{
    snapshot->task = snapshot->last_range = 0;
    snapshot->byte_count = snapshot->range_count = 0;
}

static inline struct vp_copied_range *vp_snapshot_range_at(struct vp_snapshot *snapshot, uint64_t offset)
{
    return (struct vp_copied_range *)(snapshot->bytes + (offset & (VP_SNAPSHOT_BYTES - sizeof(uint64_t))));
}

/* Where in the snapshot's bytes a copy from `address` is to go; at least VP_SNAPSHOT_BYTES if it is full. */
static inline uint64_t vp_snapshot_place(struct vp_snapshot *snapshot, uint64_t address)
{
    const struct vp_copied_range *last = vp_snapshot_range_at(snapshot, snapshot->last_range);
    if (snapshot->range_count > 0 && last->address + last->length == address)
        return snapshot->byte_count;
    return snapshot->range_count < VP_MAX_RANGES ? (snapshot->byte_count + 7) / 8 * 8 + sizeof *last
                                                 : VP_SNAPSHOT_BYTES;
}

/* Takes in the `length` bytes that have been copied to that place. Returns `length`. */
static inline uint64_t vp_snapshot_extend(struct vp_snapshot *snapshot, uint64_t place, uint64_t address,
                                          uint64_t length)
{
    if (length == 0)
        return 0;
    if (place != snapshot->byte_count) {
        /* The padding may still hold bytes of another guest's snapshot. */
        vp_snapshot_range_at(snapshot, snapshot->byte_count)->address &=
            (UINT64_C(1) << snapshot->byte_count % 8 * 8) - 1;
        snapshot->last_range = place - sizeof(struct vp_copied_range);
        snapshot->range_count++;
        *vp_snapshot_range_at(snapshot, snapshot->last_range) = (struct vp_copied_range){address, 0};
    }
    vp_snapshot_range_at(snapshot, snapshot->last_range)->length += length;
    snapshot->byte_count = (uint32_t)(place + length);
    return length;
}

/* `room` is how many of the snapshot's bytes may be used. */
static inline void vp_snapshot_note(struct vp_snapshot *snapshot, uint64_t room, uint64_t address,
                                    uint64_t value)
{
    uint64_t place = vp_snapshot_place(snapshot, address);
    VP_CHECKED_AS_IT_IS(place);
    if (place > VP_SNAPSHOT_BYTES - sizeof value || place + sizeof value > room)
        return;
    __builtin_memcpy(snapshot->bytes + place, &value, sizeof value);
    vp_snapshot_extend(snapshot, place, address, sizeof value);
}
