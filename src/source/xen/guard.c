#include "source/xen/guard.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/sandbox.h"

static _Noreturn void stand_guard(const struct vp_xen *xen, void (*clean_up)(const struct vp_xen *xen),
                                  int link, int kept)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "xen-guard");
    VP_CLOSED int score = open("/proc/self/oom_score_adj", O_WRONLY);
    vp_write_all(score, "-1000", strlen("-1000"));
    vp_close_all_but((int[]){link, xen->fd, kept}, 3);
    char byte = 0;
    if (vp_write_all(link, &byte, 1))
        while (vp_read_all(link, &byte, 1)) {
        }
    clean_up(xen);
    _exit(0);
}

int vp_xen_guard_start(const struct vp_xen *xen, void (*clean_up)(const struct vp_xen *xen), int kept,
                       struct vp_err *err)
{
    int ends[2] = {-1, -1};
    pid_t parent = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
    if (parent == 0) {
        if (fork() == 0)
            stand_guard(xen, clean_up, ends[1], kept);
        _exit(0);
    }
    vp_fd_drop(&ends[1]);
    if (parent > 0)
        waitpid(parent, NULL, 0);
    vp_xen_keep_from_children(xen);
    char byte;
    if (parent > 0 && vp_read_all(ends[0], &byte, 1))
        return ends[0];
    vp_fd_drop(&ends[0]);
    vp_err_set(err, VP_E_SYSTEM, "raise the limits on processes and open files",
               "cannot start the process that cleans up in Xen");
    return -1;
}
