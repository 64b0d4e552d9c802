#include "record/child.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"

/* What exec would say, as far as that can be known without running anything. */
static int lookup_error(const char *program)
{
    if (strchr(program, '/'))
        return access(program, X_OK) == 0 ? 0 : errno;
    const char *path = getenv("PATH");
    VP_FREED char *folders = vp_strdup(path ? path : "/bin:/usr/bin");
    int error = ENOENT;
    for (char *rest = folders, *folder; *program && error && (folder = strsep(&rest, ":"));) {
        VP_FREED char *candidate = vp_format("%s/%s", *folder ? folder : ".", program);
        if (access(candidate, F_OK) == 0)
            error = access(candidate, X_OK) == 0 ? 0 : EACCES;
    }
    return error;
}

static bool cannot_run(struct vp_child *child, int error, struct vp_err *err)
{
    bool missing = error == ENOENT || error == ENOTDIR;
    child->failed_to_start = true;
    child->status = missing ? VP_EXIT_NOT_FOUND : VP_EXIT_NOT_EXECUTABLE;
    if (missing)
        return vp_fail(err, VP_E_GONE, "check its name and PATH; a program in this folder needs ./ before it",
                       "command not found: %s", child->program);
    errno = error;
    return vp_fail_errno(err, "check that it is a program, and executable", "cannot run %s", child->program);
}

bool vp_child_fork(struct vp_child *child, char *const *argv, struct vp_err *err)
{
    *child = (struct vp_child){.link = -1, .program = argv[0], .status = 1};
    int error = lookup_error(argv[0]), link[2];
    if (error)
        return cannot_run(child, error, err);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link) != 0)
        return vp_fail_errno(err, NULL, "cannot start %s", argv[0]);
    pid_t pid = fork();
    if (pid == 0) {
        close(link[0]);
        char go;
        if (vp_read_all(link[1], &go, 1)) {
            execvp(argv[0], argv);
            error = errno;
            vp_write_all(link[1], &error, sizeof error);
        }
        _exit(VP_EXIT_NOT_FOUND);
    }
    close(link[1]);
    child->link = link[0];
    child->pid = VP_MAX(pid, 0);
    return pid > 0 || vp_fail_errno(err, NULL, "cannot start %s", argv[0]);
}

bool vp_child_release(struct vp_child *child, struct vp_err *err)
{
    int error = 0;
    bool failed =
        send(child->link, "", 1, MSG_NOSIGNAL) == 1 && vp_read_all(child->link, &error, sizeof error);
    vp_fd_drop(&child->link);
    if (!failed)
        return true;
    vp_child_ended(child, true);
    return cannot_run(child, error, err);
}

bool vp_child_ended(struct vp_child *child, bool wait)
{
    int status = 0;
    if (child->pid && TEMP_FAILURE_RETRY(waitpid(child->pid, &status, wait ? 0 : WNOHANG)) != 0) {
        child->pid = 0;
        child->status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    }
    return child->pid == 0;
}

void vp_child_abandon(struct vp_child *child)
{
    if (child->link < 0)
        return;
    shutdown(child->link, SHUT_RDWR);
    vp_fd_drop(&child->link);
    vp_child_ended(child, true);
}
