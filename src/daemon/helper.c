#include "daemon/helper.h"

#include <sys/wait.h>

#include "base/socket.h"

void vp_helper_start(struct vp_child *helper, struct vp_metrics *metrics, int kept,
                     int (*run)(void *context, int link), void *context)
{
    struct vp_child_options options = {.what = "the daemon's helper",
                                       .run = run,
                                       .context = context,
                                       .link_type = SOCK_STREAM,
                                       .stdio = VP_OUR_STDERR,
                                       VP_KEPT(kept),
                                       .ignores_signals = true};
    vp_metrics_share(metrics, true);
    /* The daemon tries again at its next window. */
    if (!vp_child_start(helper, &options, &(struct vp_err){0}))
        *helper = (struct vp_child){0};
    vp_metrics_share(metrics, false);
}

void vp_helper_tell(const struct vp_child *helper, enum vp_helper_order order)
{
    if (helper->pid)
        send(helper->link, &(char){(char)order}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void vp_helper_dismiss(const struct vp_child *helper)
{
    if (helper->pid)
        shutdown(helper->link, SHUT_WR);
}

static void collect(struct vp_child *helper, bool wait, bool killed)
{
    int pid = helper->pid;
    char how[64];
    if (!pid || !vp_child_ended(helper, wait))
        return;
    if (killed ? vp_crashed(helper->status) : WIFSIGNALED(helper->status))
        fprintf(stderr, "virtprof: the daemon's helper, process %d, %s\n", pid,
                vp_how_it_ended(how, helper->status));
    close(helper->link);
    *helper = (struct vp_child){0};
}

bool vp_helper_runs(struct vp_child *helper)
{
    collect(helper, false, false);
    return helper->pid != 0;
}

void vp_helper_await(struct vp_child *helper, uint64_t deadline)
{
    bool late = helper->pid && !vp_wait_readable(helper->link, deadline);
    if (late)
        kill(helper->pid, SIGKILL);
    collect(helper, true, late);
}
