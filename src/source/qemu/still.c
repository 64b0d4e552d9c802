#include "source/qemu/still.h"

#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"

/* All zero if the kernel does not count. */
static struct vp_schedstat read_account(pid_t process, pid_t thread)
{
    struct vp_schedstat account;
    return vp_proc_schedstat((uint32_t)process, (uint32_t)thread, &account) ? account
                                                                            : (struct vp_schedstat){0};
}

enum vp_thread_place vp_still_begin(struct vp_stillness *still, pid_t process, pid_t thread)
{
    struct vp_schedstat account = read_account(process, thread);
    still->arrivals = account.arrivals;
    still->waited = account.waited;
    VP_FREED char *status = vp_read_textf(64 * VP_KIB, "/proc/%d/task/%d/status", process, thread);
    if (!status || still->arrivals == 0)
        return VP_THREAD_MAY_RUN;
    if (strstr(status, "\nState:\tT"))
        return VP_THREAD_STOPPED;
    uint64_t departures = vp_number_after(status, "\nvoluntary_ctxt_switches:", 10) +
                          vp_number_after(status, "\nnonvoluntary_ctxt_switches:", 10);
    /* It cannot have left more often than it came, unless it has run between our two reads. */
    if (departures > still->arrivals + still->missed && vp_still_end(still, process, thread))
        still->missed = departures - still->arrivals;
    if (departures != still->arrivals + still->missed)
        return VP_THREAD_MAY_RUN;
    return strstr(status, "\nState:\tR") ? VP_THREAD_QUEUED : VP_THREAD_ASLEEP;
}

bool vp_still_end(const struct vp_stillness *still, pid_t process, pid_t thread)
{
    return read_account(process, thread).arrivals == still->arrivals;
}
