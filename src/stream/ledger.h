/* ledger.h: the reasons for which a sample is lost, a frame has no name or a stack ends early.
 * The numbers are stored in profiles and the keys are JSON keys: only ever append. */
#pragma once

#include "base/stack_end.h"

enum vp_loss {
    VP_LOSS_RING_FULL,
    VP_LOSS_THROTTLED,
    VP_LOSS_SAMPLER_LATE,
    VP_LOSS_READER_BEHIND,
    VP_LOSS_VCPU_UNREADABLE,
    VP_LOSS_BAD_RECORD,
    VP_LOSS_HYPERVISOR_RING_FULL,
    VP_LOSS_BY_HARDWARE,
    VP_LOSS_NOT_WRITTEN,
    VP_LOSS_BY_KERNEL,
    VP_LOSS_UNSAMPLED,
    VP_LOSS_IN_KERNEL,
    VP_LOSS_TASK_LIST_CHANGED,
    VP_LOSS_TASK_LIST_CORRUPT,
    VP_LOSS_TOO_MANY_TASKS,
    VP_LOSS_COUNT
};

static inline bool vp_loss_is_of_tasks(unsigned loss)
{
    return loss >= VP_LOSS_TASK_LIST_CHANGED && loss <= VP_LOSS_TOO_MANY_TASKS;
}

enum vp_unnamed {
    VP_NAMED,
    VP_UNNAMED_NO_MAPPING,
    VP_UNNAMED_NO_SYMBOL,
    VP_UNNAMED_FILE_UNREADABLE,
    VP_UNNAMED_ANONYMOUS_CODE,
    VP_UNNAMED_KERNEL_HIDDEN,
    VP_UNNAMED_GUEST_KERNEL_UNKNOWN,
    VP_UNNAMED_GUEST_LAYOUT_UNKNOWN,
    VP_UNNAMED_NOT_IN_GUEST_MEMORY,
    VP_UNNAMED_GUEST_TASK_GONE,
    VP_UNNAMED_GUEST_CORRUPT,
    VP_UNNAMED_GUEST_UNREADABLE,
    VP_UNNAMED_NESTED_GUEST,
    VP_UNNAMED_IN_GUEST,
    VP_UNNAMED_GUEST_READ_LATE,
    VP_UNNAMED_NOT_IMPORTED,
    VP_UNNAMED_GUEST_ADDRESS_ONLY,
    VP_UNNAMED_HYPERVISOR_UNKNOWN,
    VP_UNNAMED_TASK_UNKNOWN,
    VP_UNNAMED_VCPU_NEW,
    VP_UNNAMED_NOT_ON_GUEST_DISK,
    VP_UNNAMED_GUEST_DISK_FAILED,
    VP_UNNAMED_GUEST_DISK_SLOW,
    VP_UNNAMED_FUNCTION_GONE,
    VP_UNNAMED_FOREIGN_CODE,
    VP_UNNAMED_SYMBOLS_DAMAGED,
    VP_UNNAMED_COUNT
};

struct vp_reason {
    const char *key;
    const char *meaning; /* completes "12 samples: ..." */
    const char *remedy;  /* NULL only if it is no fault */
};

#define VP_NO_REMEDY "nothing can be done"
#define VP_BY_CHANCE VP_NO_REMEDY ", and a few are usual"
/* -F and -c exclude each other, so advice on the rate names both. */
#define VP_LOWER_RATE "lower the rate (-F or -c)"
#define VP_RAISE_RATE "raise the rate (-F or -c)"
#define VP_KNOWN_RUNTIMES "use a version that runtimes.md lists, in the manual that man virtprof points to"

/* A number from a later release gives the reason "other". */
const struct vp_reason *vp_loss_reason(unsigned loss);
const struct vp_reason *vp_unnamed_reason(unsigned unnamed);
const struct vp_reason *vp_stack_end_reason(unsigned end);
