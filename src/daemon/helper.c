#include "daemon/helper.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/ending.h"
#include "base/file.h"
#include "base/sandbox.h"
#include "base/socket.h"

void vp_helper_start(struct vp_helper *helper, struct vp_metrics *metrics, int kept,
                     void (*run)(const void *context, int link), const void *context)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return;
    vp_metrics_share(metrics, true);
    pid_t pid = fork();
    if (pid == 0) {
        static const int ignored[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGUSR2, SIGXFSZ};
        for (size_t i = 0; i < VP_COUNT(ignored); i++)
            signal(ignored[i], SIG_IGN);
        vp_close_all_but((int[]){STDERR_FILENO, ends[1], kept}, 3);
        run(context, ends[1]);
        _exit(0);
    }
    vp_metrics_share(metrics, false);
    close(ends[1]);
    if (pid > 0)
        *helper = (struct vp_helper){pid, ends[0]};
    else
        close(ends[0]);
}

void vp_helper_tell(const struct vp_helper *helper, enum vp_helper_order order)
{
    if (helper->pid)
        send(helper->link, &(char){(char)order}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void vp_helper_dismiss(const struct vp_helper *helper)
{
    if (helper->pid)
        shutdown(helper->link, SHUT_WR);
}

static void collect(struct vp_helper *helper, int flags, bool killed)
{
    int status = 0;
    char how[64];
    if (!helper->pid || waitpid(helper->pid, &status, flags) == 0)
        return;
    if (killed ? vp_crashed(status) : WIFSIGNALED(status))
        fprintf(stderr, "virtprof: the daemon's helper, process %d, %s\n", (int)helper->pid,
                vp_how_it_ended(how, status));
    close(helper->link);
    *helper = (struct vp_helper){0};
}

bool vp_helper_runs(struct vp_helper *helper)
{
    collect(helper, WNOHANG, false);
    return helper->pid != 0;
}

void vp_helper_await(struct vp_helper *helper, uint64_t deadline)
{
    bool late = helper->pid && !vp_wait_readable(helper->link, deadline);
    if (late)
        kill(helper->pid, SIGKILL);
    collect(helper, 0, late);
}
