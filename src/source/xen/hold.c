#include "source/xen/hold.h"

#include <sched.h>

#include "base/clock.h"
#include "source/xen/guard.h"

static void prepare(const struct vp_xen *xen, struct vp_xen_call *call, uint32_t command, uint16_t domain)
{
    vp_xen_prepare(call, VP_XEN_DOMCTL, (uintptr_t)&call->domctl, 0);
    call->domctl = (struct vp_xen_domctl){command, xen->domctl_version, domain, .width = 0};
}

/* If we had to wait for a CPU in mid-hold, so would the domain: so take a real-time priority if we may. Kept
 * between holds, that priority would let a probe that cannot keep its rate starve all of dom0. */
static void set_urgent(bool urgent)
{
    sched_setscheduler(0, urgent ? SCHED_FIFO : SCHED_OTHER, &(struct sched_param){.sched_priority = urgent});
}

bool vp_xen_hold(const struct vp_xen_holder *holder, const struct vp_xen *xen, uint16_t domain)
{
    if (holder->guard < 0 || !vp_watchdog_arm(&holder->watchdog, true))
        return false;
    prepare(xen, &xen->page->take, VP_XEN_PAUSE, domain);
    prepare(xen, &xen->page->give_back, VP_XEN_UNPAUSE, domain);
    set_urgent(true);
    bool held = vp_xen_perform(xen, &xen->page->take);
    if (!held) {
        vp_watchdog_arm(&holder->watchdog, false);
        set_urgent(false);
    }
    return held;
}

static void give_back(const struct vp_xen *xen)
{
    if (vp_xen_owes(xen))
        vp_xen_perform(xen, &xen->page->give_back);
}

uint64_t vp_xen_let_go(const struct vp_xen_holder *holder, const struct vp_xen *xen)
{
    give_back(xen);
    uint64_t now = vp_now();
    vp_watchdog_arm(&holder->watchdog, false);
    set_urgent(false);
    return now;
}

bool vp_xen_holder_start(struct vp_xen_holder *holder, const struct vp_xen *xen, struct vp_err *err)
{
    holder->guard = vp_xen_guard_start(xen, give_back, -1, err);
    if (holder->guard < 0)
        return false;
    return vp_watchdog_init(&holder->watchdog) ||
           vp_fail_errno(err, "raise the limit on pending signals (ulimit -i)", "cannot set a timer");
}
