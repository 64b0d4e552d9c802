#include "record/workload.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "store/collision.h"

/* An interpreter or the dynamic loader uses less CPU time than this to give up. */
#define FAILED_START_TIME (50 * VP_MILLISECOND)

/* The file that exec would run, for the caller to free; or NULL, with the errno that exec would give. */
static char *find_program(const char *program)
{
    if (strchr(program, '/'))
        return access(program, X_OK) == 0 ? vp_strdup(program) : NULL;
    const char *path = getenv("PATH");
    VP_FREED char *folders = vp_strdup(path ? path : "/bin:/usr/bin");
    int error = ENOENT;
    for (char *rest = folders, *folder; *program && (folder = strsep(&rest, ":"));) {
        VP_FREED char *candidate = vp_format("%s/%s", *folder ? folder : ".", program);
        if (access(candidate, X_OK) == 0)
            return vp_strdup(candidate);
        error = access(candidate, F_OK) == 0 ? EACCES : error;
    }
    errno = error;
    return NULL;
}

/* What follows a script's #!, for the caller to free; NULL if it is no script. */
static char *interpreter_line(const char *path)
{
    char start[256] = "";
    struct stat status;
    VP_CLOSED int fd = vp_open_regular(path, &status);
    if (fd < 0 || read(fd, start, sizeof start - 1) < 2 || memcmp(start, "#!", 2) != 0)
        return NULL;
    const char *line = start + 2 + strspn(start + 2, " \t");
    return vp_format("%.*s", (int)strcspn(line, "\n"), line);
}

static bool has_dos_line_endings(const struct vp_workload *child, struct vp_err *err)
{
    return vp_fail(
        err, VP_E_CORRUPT, "convert it with dos2unix, or with: sed -i 's/\\r$//' FILE",
        "cannot run %s: its lines end in CR LF, and the carriage return is taken for part of its #! line",
        child->program);
}

static bool cannot_run(struct vp_workload *child, int error, struct vp_err *err)
{
    bool missing = error == ENOENT || error == ENOTDIR;
    child->failed_to_start = true;
    child->status = missing ? VP_EXIT_NOT_FOUND : VP_EXIT_NOT_EXECUTABLE;
    /* exec has the same errors for the interpreter as for the program. */
    VP_FREED char *path = find_program(child->program);
    VP_FREED char *line = path ? interpreter_line(path) : NULL;
    if (line && strchr(line, '\r'))
        return has_dos_line_endings(child, err);
    errno = error;
    if (line)
        return vp_fail_errno(err, "install it, or mend the script's first line",
                             "cannot run %s, the interpreter of %s", strsep(&(char *){line}, " \t"),
                             child->program);
    if (missing && path)
        return vp_fail(err, VP_E_GONE, "readelf -l names it; the program may be for another C library or CPU",
                       "cannot run %s: its interpreter, the dynamic loader, is missing", child->program);
    if (missing)
        return vp_fail(err, VP_E_GONE, "check its name and PATH; a program in this folder needs ./ before it",
                       "command not found: %s", child->program);
    return vp_fail_errno(err, "check that it is a program, and executable", "cannot run %s", child->program);
}

bool vp_workload_fork(struct vp_workload *child, char *const *argv, struct vp_err *err)
{
    *child = (struct vp_workload){.link = -1, .program = argv[0], .status = 1};
    int link[2];
    VP_FREED char *path = find_program(argv[0]);
    if (!path)
        return cannot_run(child, errno, err);
    vp_protect_input(path);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link) != 0)
        return vp_fail_errno(err, NULL, "cannot start %s", argv[0]);
    pid_t pid = fork();
    if (pid == 0) {
        close(link[0]);
        char go;
        if (vp_read_all(link[1], &go, 1)) {
            execvp(argv[0], argv);
            int error = errno;
            vp_write_all(link[1], &error, sizeof error);
        }
        _exit(VP_EXIT_NOT_FOUND);
    }
    close(link[1]);
    child->link = link[0];
    child->pid = VP_MAX(pid, 0);
    return pid > 0 || vp_fail_errno(err, NULL, "cannot start %s", argv[0]);
}

bool vp_workload_release(struct vp_workload *child, struct vp_err *err)
{
    int error = 0;
    bool failed =
        send(child->link, "", 1, MSG_NOSIGNAL) == 1 && vp_read_all(child->link, &error, sizeof error);
    vp_fd_drop(&child->link);
    if (!failed)
        return true;
    vp_workload_ended(child, true);
    return cannot_run(child, error, err);
}

bool vp_workload_ended(struct vp_workload *child, bool wait)
{
    int status = 0;
    if (child->pid &&
        TEMP_FAILURE_RETRY(wait4(child->pid, &status, wait ? 0 : WNOHANG, &child->usage)) != 0) {
        child->pid = 0;
        child->wait_status = status;
        child->status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    }
    return child->pid == 0;
}

bool vp_workload_never_started(const struct vp_workload *child, struct vp_err *err)
{
    uint64_t cpu_time = vp_nanoseconds_of(child->usage.ru_utime) + vp_nanoseconds_of(child->usage.ru_stime);
    if (!child->program || child->pid || child->status == 0 || cpu_time > FAILED_START_TIME)
        return false;
    VP_FREED char *path = find_program(child->program);
    VP_FREED char *line = path ? interpreter_line(path) : NULL;
    if (line && strchr(line, '\r'))
        return !has_dos_line_endings(child, err);
    if (child->status != VP_EXIT_NOT_FOUND && child->status != VP_EXIT_NOT_EXECUTABLE)
        return false;
    return !vp_fail(err, VP_E_GONE, "an interpreter, a library or a command that it needs may be missing",
                    "%s ended at once with status %d", child->program, child->status);
}

void vp_workload_abandon(struct vp_workload *child)
{
    if (child->link < 0)
        return;
    shutdown(child->link, SHUT_RDWR);
    vp_fd_drop(&child->link);
    vp_workload_ended(child, true);
}
