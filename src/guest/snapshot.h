/* snapshot.h: what a hypervisor's back end delivers: one vCPU at one moment, and access to RAM.
 * These are plain data without pointers, since they cross into the sandbox. */
#pragma once

#include <stddef.h>

#include "base/registers.h"

struct vp_guest_memory {
    /* Fills all of `out` from guest-physical RAM, or fails. Never touches a device. */
    bool (*read)(void *context, uint64_t address, void *out, size_t count);
    void *context;
};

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
    uint64_t page_root;            /* CR3, as it is */
    uint64_t gdt_base;             /* 0 if not known; tells Linux's number for this CPU */
    uint32_t vcpu, paging, flags;
    uint32_t apic_id_plus_one; /* 0 if not known; tells that number where there is no GDT */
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
