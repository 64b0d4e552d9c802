#include "relay/vcpu_thread.h"

#include "base/file.h"
#include "base/text.h"

struct vp_standstill vp_explain_wait(struct vp_quotas *quotas, struct vp_host_neighbours *neighbours,
                                     uint32_t tid, uint32_t cpu, uint64_t wait)
{
    struct vp_standstill out = {.mode = VP_MODE_THROTTLED};
    if (vp_quotas_blame(quotas, tid, wait, out.cause))
        return out;
    out.mode = VP_MODE_STEAL;
    vp_host_neighbours_blame(neighbours, quotas->pid, tid, cpu, wait, out.cause);
    return out;
}

/* Only root may read a kernel stack. For others, a thread that sleeps in no system call is in a fault. */
struct vp_standstill vp_explain_sleep(uint32_t pid, uint32_t tid)
{
    struct vp_standstill out = {.mode = VP_MODE_HOST_BLOCKED};
    VP_FREED char *stack = vp_read_textf(64 * VP_KIB, "/proc/%u/task/%u/stack", pid, tid);
    VP_FREED char *call = stack ? NULL : vp_read_textf(256, "/proc/%u/task/%u/syscall", pid, tid);
    VP_FREED char *function = vp_read_textf(256, "/proc/%u/task/%u/wchan", pid, tid);
    const char *what = stack && strstr(stack, "do_swap_page") ? "swap"
                       : (stack && strstr(stack, "handle_mm_fault")) || (call && vp_starts_with(call, "-1"))
                           ? "a page fault"
                           : "the VMM";
    bool is_named = function && *function && strcmp(function, "0") != 0;
    snprintf(out.cause, sizeof out.cause, "[%s%s%.80s]", what, is_named ? ", in " : "",
             is_named ? function : "");
    return out;
}
