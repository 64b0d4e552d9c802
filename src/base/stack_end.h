/* stack_end.h: why a stack ends where it does. Unwinders produce it and the ledger counts it, and neither
 * may include the other. The numbers are stored in profiles: only ever append. */
#pragma once

#include <stdbool.h>

enum vp_stack_end {
    VP_END_COMPLETE,
    VP_END_NOT_RECORDED,
    VP_END_NO_UNWIND_INFO,
    VP_END_COPY_TOO_SHORT,
    VP_END_BAD_FRAME,
    VP_END_NO_MAPPING,
    VP_END_TOO_DEEP,
    VP_END_NO_USER_STATE,
    VP_END_GUEST_NOT_HELD,
    VP_END_GUEST_UNKNOWN,
    VP_END_GUEST_TASK_GONE,
    VP_END_NOT_IN_GUEST_MEMORY,
    VP_END_OTHER_STACK,
    VP_END_NO_FRAME_POINTER,
    VP_END_NO_VCPU_STATE,
    VP_END_HYPERVISOR_GAVE_NO_MORE,
    VP_END_IMPORTED_TRUNCATED,
    VP_END_NOT_ON_GUEST_DISK,
    VP_END_GUEST_DISK_FAILED,
    VP_END_GUEST_DISK_SLOW,
    /* The native frames reach the root, but a runtime's own are missing. */
    VP_END_RUNTIME_UNKNOWN,
    VP_END_RUNTIME_NOT_COPIED,
    VP_END_RUNTIME_UNREADABLE,
    /* A runtime's frame could not be stepped over. */
    VP_END_RUNTIME_BAD_FRAME,
    /* Of a task that waits, or is listed with those that do. */
    VP_END_TASK_MOVED,
    VP_END_TASK_RUNS,
    VP_END_TASK_DENIED,
    VP_END_FOREIGN_CODE, /* of an instruction set that has no ABI here */
    VP_END_COUNT
};

static inline bool vp_end_lacks_runtime_frames(unsigned end)
{
    return end >= VP_END_RUNTIME_UNKNOWN && end <= VP_END_RUNTIME_UNREADABLE;
}
