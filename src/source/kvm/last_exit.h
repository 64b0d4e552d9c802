/* last_exit.h: whether a vCPU's thread is in its guest, and why it last left, without BPF. KVM's tracepoints
 * write to a ring that is never drained, and that is read from its newest record back. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

/* Where the tracepoints have their fields. */
struct vp_kvm_tracepoints {
    uint32_t entry, exit; /* their ids */
    uint32_t vcpu_at;     /* only where vCPUs can be stopped */
    uint32_t reason_at, pc_at;
};

bool vp_kvm_tracepoints_find(struct vp_kvm_tracepoints *out) VP_MUST_USE;

struct vp_kvm_exit_watch {
    struct vp_kvm_tracepoints format;
    int entries, exits;
    const uint8_t *pages; /* NULL if it is not open */
    size_t size;          /* of the ring */
    uint64_t opened;
};

bool vp_kvm_exit_watch_open(struct vp_kvm_exit_watch *watch, struct vp_kvm_tracepoints format, uint32_t tid)
    VP_MUST_USE;
/* One that keeps only the exits for interrupts, of about the last second. */
bool vp_kvm_interrupt_watch_open(struct vp_kvm_exit_watch *watch, struct vp_kvm_tracepoints format,
                                 uint32_t tid) VP_MUST_USE;
void vp_kvm_exit_watch_close(struct vp_kvm_exit_watch *watch);

struct vp_kvm_last_exit {
    uint64_t progress; /* changes with each entry and exit */
    bool in_guest;     /* it has entered again since */
    uint32_t cpu;      /* the host's */
    uint32_t id, reason;
    uint64_t pc; /* 0, or always the same, if the guest's registers are encrypted */
};

/* False until the thread has both entered and left. */
bool vp_kvm_last_exit(const struct vp_kvm_exit_watch *watch, struct vp_kvm_last_exit *out);

/* For a watch of interrupts. Perf also calls a tick the guest's if it came after an exit of another
 * kind. This is true if the tick at that time and address is known to be such a one. */
bool vp_kvm_tick_followed_exit(const struct vp_kvm_exit_watch *watch, uint64_t time, uint64_t pc);
