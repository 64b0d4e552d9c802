#include "source/xen/guard.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/child.h"
#include "base/file.h"

struct guard {
    const struct vp_xen *xen;
    void (*clean_up)(const struct vp_xen *xen);
    int kept, link;
};

static int stand_guard(void *context, int no_link)
{
    (void)no_link;
    const struct guard *guard = context;
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    VP_CLOSED int score = open("/proc/self/oom_score_adj", O_WRONLY);
    vp_write_all(score, "-1000", strlen("-1000"));
    char byte = 0;
    if (vp_write_all(guard->link, &byte, 1))
        while (vp_read_all(guard->link, &byte, 1)) {
        }
    guard->clean_up(guard->xen);
    return 0;
}

/* This process exits at once, so that the guard is nobody's child. */
static int start_orphan(void *context, int link)
{
    struct guard *guard = context;
    guard->link = link;
    struct vp_child_options options = {.what = "the guard",
                                       .name = "xen-guard",
                                       .run = stand_guard,
                                       .context = guard,
                                       VP_KEPT(link, guard->xen->fd, guard->kept),
                                       .own_session = true};
    return !vp_child_start(&(struct vp_child){0}, &options, &(struct vp_err){0});
}

int vp_xen_guard_start(const struct vp_xen *xen, void (*clean_up)(const struct vp_xen *xen), int kept,
                       struct vp_err *err)
{
    struct vp_child parent;
    struct vp_child_options options = {.what = "the guard",
                                       .run = start_orphan,
                                       .context = &(struct guard){xen, clean_up, kept, -1},
                                       .link_type = SOCK_STREAM,
                                       VP_KEPT(xen->fd, kept)};
    bool started = vp_child_start(&parent, &options, err) && vp_child_ended(&parent, true);
    madvise(xen->page, sizeof *xen->page, MADV_DONTFORK);
    if (started && vp_read_all(parent.link, &(char){0}, 1))
        return parent.link;
    vp_fd_drop(&parent.link);
    vp_err_set(err, VP_E_SYSTEM, "raise the limits on processes and open files",
               "cannot start the process that cleans up in Xen");
    return -1;
}
