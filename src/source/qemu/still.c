#include "source/qemu/still.h"

#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"

/* 0 if the kernel does not count them. */
static uint64_t read_arrivals(pid_t process, pid_t thread)
{
    struct vp_schedstat account;
    return vp_proc_schedstat((uint32_t)process, (uint32_t)thread, &account) ? account.arrivals : 0;
}

enum vp_thread_place vp_still_begin(struct vp_stillness *still, pid_t process, pid_t thread)
{
    still->arrivals = read_arrivals(process, thread);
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
    return departures == still->arrivals + still->missed ? VP_THREAD_OFF_CPU : VP_THREAD_MAY_RUN;
}

bool vp_still_end(const struct vp_stillness *still, pid_t process, pid_t thread)
{
    return read_arrivals(process, thread) == still->arrivals;
}
