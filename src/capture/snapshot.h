/* snapshot.h: one CPU at one moment: its registers, and the memory that was copied at that moment.
 * A snapshot is plain data without pointers, so that it can cross into the sandbox or be saved. */
#pragma once

#include <stddef.h>

#include "base/registers.h"
#include "base/stack_window.h"

enum vp_paging { VP_PAGING_OFF, VP_PAGING_32, VP_PAGING_PAE, VP_PAGING_4_LEVEL, VP_PAGING_5_LEVEL };

enum vp_vcpu_flag {
    VP_VCPU_USER = 1,       /* it runs at the user's privilege level */
    VP_VCPU_HELD = 2,       /* it stands still until the capture ends, so its stack can be copied */
    VP_VCPU_PC_LAGS = 4,    /* see vp_unwind_input */
    VP_VCPU_NESTED = 8,     /* the registers belong to the guest's own guest */
    VP_VCPU_HALTED = 16,    /* known to wait for an interrupt; otherwise the code at the pc tells */
    VP_VCPU_WARM_UP = 32,   /* no sample: taken only so that the kernel can be found */
    VP_VCPU_ENCRYPTED = 64, /* the hypervisor says that the guest's memory is encrypted */
    VP_VCPU_WAITING = 128,  /* it could run, but has no CPU */
    VP_VCPU_OLD_ROOT = 256, /* `page_root` may be any that maps the kernel, and is not the task's */
    VP_VCPU_PC_ONLY = 512,  /* nothing but the pc and the privilege level is of that moment */
    VP_VCPU_BATCHED = 1024, /* `time` is no earlier than the end of the capture: see vp_shared_lines */
};

struct vp_vcpu_state {
    uint64_t time, weight;
    struct vp_registers registers; /* the pc is linear: a code segment's base is included */
    uint64_t page_root;            /* the register that points to the page tables, with its flag bits */
    uint64_t cpu_hint;             /* a register that tells the guest's number for this CPU; 0 if not known */
    uint32_t vcpu, paging, flags;
    uint32_t hardware_id_plus_one; /* the firmware's id for this CPU, for when there is no hint; or 0 */
};

enum { VP_MAX_VCPUS = 4096, VP_MAX_CAPTURES = 8, VP_MAX_CAPTURE_BYTES = 192 * 1024 };

struct vp_capture {
    uint64_t address;        /* virtual */
    uint32_t offset, length; /* in the snapshot's bytes */
};

/* Only the first vp_snapshot_size() bytes matter. */
struct vp_snapshot {
    struct vp_vcpu_state state;
    uint64_t task; /* the kernel's current task at that moment; 0 if it was not read */
    uint32_t capture_count, byte_count;
    struct vp_capture captures[VP_MAX_CAPTURES];
    uint8_t bytes[VP_MAX_CAPTURE_BYTES];
};

static inline size_t vp_snapshot_size(const struct vp_snapshot *snapshot)
{
    return offsetof(struct vp_snapshot, bytes) + snapshot->byte_count;
}

/* What was copied, as a list; NULL if nothing was. The snapshot need not be trusted. */
const struct vp_stack_window *vp_snapshot_windows(const struct vp_snapshot *snapshot,
                                                  struct vp_stack_window windows[VP_MAX_CAPTURES]);
