#include "source/xen/hold.h"

#include <sched.h>
#include <signal.h>

#include "base/clock.h"
#include "source/xen/guard.h"

#define WAKE_INTERVAL (200 * VP_MILLISECOND)

static void prepare(const struct vp_xen *xen, struct vp_xen_call *call, uint32_t command, uint16_t domain)
{
    vp_xen_prepare(call, VP_XEN_DOMCTL, (uintptr_t)&call->domctl, 0);
    call->domctl = (struct vp_xen_domctl){command, xen->domctl_version, domain, .width = 0};
}

static bool set_waker(const struct vp_xen_holder *holder)
{
    struct itimerspec often = {vp_timespec(WAKE_INTERVAL), vp_timespec(WAKE_INTERVAL)};
    return timer_settime(holder->waker, 0, &often, NULL) == 0;
}

bool vp_xen_hold(const struct vp_xen_holder *holder, const struct vp_xen *xen, uint16_t domain)
{
    /* Since Linux 6.13 a timer whose signal has no handler fires only once, so each hold sets it anew. */
    if (holder->guard < 0 || !set_waker(holder))
        return false;
    prepare(xen, &xen->page->take, VP_XEN_PAUSE, domain);
    prepare(xen, &xen->page->give_back, VP_XEN_UNPAUSE, domain);
    return vp_xen_perform(xen, &xen->page->take);
}

void vp_xen_let_go(const struct vp_xen *xen)
{
    if (vp_xen_owes(xen))
        vp_xen_perform(xen, &xen->page->give_back);
}

bool vp_xen_holder_start(struct vp_xen_holder *holder, const struct vp_xen *xen, struct vp_err *err)
{
    holder->guard = vp_xen_guard_start(xen, vp_xen_let_go, -1, err);
    if (holder->guard < 0)
        return false;
    /* If we had to wait for a CPU in mid-hold, or were stopped there, so would the domain be. */
    sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){.sched_priority = 1});
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    return (timer_create(CLOCK_MONOTONIC, &event, &holder->waker) == 0 && set_waker(holder)) ||
           vp_fail_errno(err, "raise the limit on pending signals (ulimit -i)", "cannot set a timer");
}
