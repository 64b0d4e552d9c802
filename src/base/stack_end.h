/* stack_end.h: why a stack ends where it does. Unwinders produce it and the ledger counts it, and neither
 * may include the other. The numbers are stored in profiles: only ever append. */
#pragma once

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
    VP_END_COUNT
};
