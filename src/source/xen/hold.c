#include "source/xen/hold.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "source/xen/guard.h"

enum { DONE = 0, NOT_DONE = 1 };
#define WAKE_INTERVAL (200 * VP_MILLISECOND)

static void prepare(const struct vp_xen *xen, struct vp_xen_call *call, uint32_t command, uint16_t domain)
{
    /* The outcome first, and by itself: we may die between any two stores. */
    call->entry.result = NOT_DONE;
    atomic_signal_fence(memory_order_seq_cst);
    call->entry.op = VP_XEN_DOMCTL;
    call->entry.arguments[0] = (uintptr_t)&call->domctl;
    call->domctl = (struct vp_xen_domctl){command, xen->domctl_version, domain, .width = 0};
}

static bool perform(const struct vp_xen *xen, struct vp_xen_call *call)
{
    return vp_xen_call(xen, VP_XEN_MULTICALL, (uintptr_t)&call->entry, 1) && call->entry.result == DONE;
}

bool vp_xen_hold(const struct vp_xen_holder *holder, const struct vp_xen *xen, uint16_t domain)
{
    if (holder->guard < 0)
        return false;
    prepare(xen, &xen->page->pause, VP_XEN_PAUSE, domain);
    prepare(xen, &xen->page->unpause, VP_XEN_UNPAUSE, domain);
    return perform(xen, &xen->page->pause);
}

void vp_xen_let_go(const struct vp_xen *xen)
{
    if (xen->page->pause.entry.result == DONE && xen->page->unpause.entry.result == NOT_DONE)
        perform(xen, &xen->page->unpause);
}

bool vp_xen_holder_start(struct vp_xen_holder *holder, const struct vp_xen *xen, struct vp_err *err)
{
    xen->page->pause.entry.result = NOT_DONE;
    holder->guard = vp_xen_guard_start(xen, vp_xen_let_go, -1, err);
    if (holder->guard < 0)
        return false;
    /* If we had to wait for a CPU in mid-hold, or were stopped there, so would the domain be. */
    sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){.sched_priority = 1});
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    struct itimerspec often = {vp_timespec(WAKE_INTERVAL), vp_timespec(WAKE_INTERVAL)};
    return (timer_create(CLOCK_MONOTONIC, &event, &holder->waker) == 0 &&
            timer_settime(holder->waker, 0, &often, NULL) == 0) ||
           vp_fail_errno(err, "raise the limit on pending signals (ulimit -i)", "cannot set a timer");
}
