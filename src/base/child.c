#include "base/child.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

static bool is_kept(const struct vp_child_options *options, int fd)
{
    for (size_t i = 0; i < options->kept_count; i++)
        if (options->kept[i] == fd)
            return true;
    return false;
}

static void set_descriptors(const struct vp_child_options *options, int link, int report)
{
    int null = open("/dev/null", O_RDWR);
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        int from = options->stdio && options->stdio[fd] >= 0 ? options->stdio[fd] : null;
        if (fd != link && fd != report && !is_kept(options, fd) && dup2(from, fd) < 0)
            close(fd);
    }
    if (null > STDERR_FILENO || (null >= 0 && options->stdio && options->stdio[null] == null))
        close(null);
    errno = 0;
    DIR *folder = opendir("/proc/self/fd");
    vp_end_if_out_of_memory(); /* rather than keep the parent's descriptors */
    uint64_t number;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (!vp_parse_number(entry->d_name, STDERR_FILENO + 1, INT32_MAX, &number))
            continue;
        int fd = (int)number;
        if (fd != dirfd(folder) && fd != link && fd != report && !is_kept(options, fd) &&
            !(options->keeps_inherited && !(fcntl(fd, F_GETFD) & FD_CLOEXEC)))
            close(fd);
    }
    if (folder)
        closedir(folder);
}

/* A failure goes to the parent on `report`. Closing that with nothing written means success. */
static _Noreturn void become_child(const struct vp_child_options *options, pid_t parent, int link, int report)
{
    static const int stopping[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGTSTP, SIGUSR2, SIGXFSZ};
    for (size_t i = 0; options->ignores_signals && i < VP_COUNT(stopping); i++)
        signal(stopping[i], SIG_IGN);
    vp_before_out_of_memory = NULL; /* it is the parent's */
    if (options->own_session)
        setsid();
    if (options->name)
        prctl(PR_SET_NAME, options->name);
    /* The parent may have died before the signal was set. */
    if (options->death_signal && prctl(PR_SET_PDEATHSIG, options->death_signal) == 0 && getppid() != parent)
        _exit(1);
    set_descriptors(options, link, report);
    struct vp_err err = {0};
    if (options->argv) {
        execvp(options->argv[0], (char *const *)options->argv);
        vp_err_set_errno(&err, NULL, "cannot run %s", options->argv[0]);
    } else if (!options->sandbox || options->sandbox(options->allowed_ioctl, &err)) {
        vp_fd_drop(&report);
        _exit(options->run(options->context, link));
    }
    vp_write_all(report, &err, sizeof err);
    _exit(1);
}

bool vp_child_start(struct vp_child *child, const struct vp_child_options *options, struct vp_err *err)
{
    int link[2] = {-1, -1}, report[2] = {-1, -1};
    pid_t parent = getpid(), pid = -1;
    bool may_fail = options->argv || options->sandbox;
    if ((!options->link_type || socketpair(AF_UNIX, options->link_type | SOCK_CLOEXEC, 0, link) == 0) &&
        (!may_fail || pipe2(report, O_CLOEXEC) == 0) && (pid = fork()) == 0) {
        vp_fd_drop(&report[0]);
        vp_fd_drop(&link[0]);
        become_child(options, parent, link[1], report[1]);
    }
    vp_fd_drop(&link[1]);
    vp_fd_drop(&report[1]);
    VP_CLOSED int failure = report[0];
    *child = (struct vp_child){.pid = VP_MAX(pid, 0), .link = link[0]};
    if (pid < 0)
        vp_err_set_errno(err, "raise the limits on processes and open files", "cannot start %s",
                         options->what);
    else if (!may_fail || !vp_read_all(failure, err, sizeof *err))
        return true;
    vp_child_ended(child, true);
    vp_fd_drop(&child->link);
    return false;
}

bool vp_child_ended(struct vp_child *child, bool wait)
{
    if (child->pid &&
        TEMP_FAILURE_RETRY(wait4(child->pid, &child->status, wait ? 0 : WNOHANG, &child->usage)) != 0)
        child->pid = 0;
    return child->pid == 0;
}

bool vp_child_peek(struct vp_child *child)
{
    siginfo_t end = {0};
    if (!child->pid || waitid(P_PID, (id_t)child->pid, &end, WEXITED | WNOHANG | WNOWAIT) != 0)
        return true;
    if (end.si_pid)
        child->status = end.si_code == CLD_EXITED ? W_EXITCODE(end.si_status, 0) : end.si_status;
    return end.si_pid != 0;
}

uint64_t vp_child_cpu_time(const struct vp_child *child)
{
    clockid_t clock;
    return child->pid && clock_getcpuclockid(child->pid, &clock) == 0 ? vp_clock(clock) : 0;
}

void vp_child_stop(struct vp_child *child, int signal)
{
    if (child->pid)
        kill(child->pid, signal);
    vp_child_ended(child, true);
}

int vp_shell_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

bool vp_crashed(int wait_status)
{
    int number = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE ||
           number == SIGABRT || number == SIGTRAP || number == SIGSYS;
}

const char *vp_how_it_ended(char out[static 64], int wait_status)
{
    if (!WIFSIGNALED(wait_status)) {
        snprintf(out, 64, "exited with status %d", WEXITSTATUS(wait_status));
        return out;
    }
    int number = WTERMSIG(wait_status);
    const char *name = sigabbrev_np(number);
    snprintf(out, 64, "%s signal %d (SIG%s)", vp_crashed(wait_status) ? "crashed with" : "was killed by",
             number, name ? name : "RT");
    return out;
}

sigset_t vp_block_signals(const int *numbers)
{
    sigset_t set;
    sigemptyset(&set);
    for (; *numbers; numbers++)
        sigaddset(&set, *numbers);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return set;
}
