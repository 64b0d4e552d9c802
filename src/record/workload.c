#include "record/workload.h"

#include <errno.h>
#include <fcntl.h>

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

static bool has_dos_line_endings(const struct vp_workload *workload, struct vp_err *err)
{
    return vp_fail(
        err, VP_E_CORRUPT, "convert it with dos2unix, or with: sed -i 's/\\r$//' FILE",
        "cannot run %s: its lines end in CR LF, and the carriage return is taken for part of its #! line",
        workload->program);
}

static bool cannot_run(struct vp_workload *workload, int error, struct vp_err *err)
{
    bool missing = error == ENOENT || error == ENOTDIR;
    workload->failed_to_start = true;
    workload->status = missing ? VP_EXIT_NOT_FOUND : VP_EXIT_NOT_EXECUTABLE;
    /* exec has the same errors for the interpreter as for the program. */
    VP_FREED char *path = find_program(workload->program);
    VP_FREED char *line = path ? interpreter_line(path) : NULL;
    if (line && strchr(line, '\r'))
        return has_dos_line_endings(workload, err);
    errno = error;
    if (line)
        return vp_fail_errno(err, "install it, or mend the script's first line",
                             "cannot run %s, the interpreter of %s", strsep(&(char *){line}, " \t"),
                             workload->program);
    if (missing && path)
        return vp_fail(err, VP_E_GONE, "readelf -l names it; the program may be for another C library or CPU",
                       "cannot run %s: its interpreter, the dynamic loader, is missing", workload->program);
    if (missing)
        return vp_fail(err, VP_E_GONE, "check its name and PATH; a program in this folder needs ./ before it",
                       "command not found: %s", workload->program);
    return vp_fail_errno(err, "check that it is a program, and executable", "cannot run %s",
                         workload->program);
}

static int exec_when_released(void *context, int link)
{
    char *const *argv = context;
    if (vp_read_all(link, &(char){0}, 1)) {
        execvp(argv[0], argv);
        vp_write_all(link, &(int){errno}, sizeof(int));
    }
    return VP_EXIT_NOT_FOUND;
}

bool vp_workload_fork(struct vp_workload *workload, char *const *argv, const int *stdio, struct vp_err *err)
{
    *workload = (struct vp_workload){.program = argv[0], .status = 1};
    VP_FREED char *path = find_program(argv[0]);
    if (!path)
        return cannot_run(workload, errno, err);
    vp_protect_input(path);
    struct vp_child_options options = {.what = argv[0],
                                       .run = exec_when_released,
                                       .context = (void *)argv,
                                       .link_type = SOCK_STREAM,
                                       .stdio = stdio ? stdio : VP_OUR_STDIO,
                                       .keeps_inherited = true};
    return workload->held = vp_child_start(&workload->child, &options, err);
}

bool vp_workload_release(struct vp_workload *workload, struct vp_err *err)
{
    int error = 0;
    VP_CLOSED int link = vp_fd_move(&workload->child.link);
    workload->held = false;
    if (send(link, "", 1, MSG_NOSIGNAL) != 1 || !vp_read_all(link, &error, sizeof error))
        return true;
    vp_workload_ended(workload, true);
    return cannot_run(workload, error, err);
}

bool vp_workload_ended(struct vp_workload *workload, bool wait)
{
    if (workload->child.pid && vp_child_ended(&workload->child, wait))
        workload->status = vp_shell_status(workload->child.status);
    return workload->child.pid == 0;
}

bool vp_workload_never_started(const struct vp_workload *workload, struct vp_err *err)
{
    uint64_t cpu_time =
        vp_nanoseconds_of(workload->child.usage.ru_utime) + vp_nanoseconds_of(workload->child.usage.ru_stime);
    if (!workload->program || workload->child.pid || workload->status == 0 || cpu_time > FAILED_START_TIME)
        return false;
    VP_FREED char *path = find_program(workload->program);
    VP_FREED char *line = path ? interpreter_line(path) : NULL;
    if (line && strchr(line, '\r'))
        return !has_dos_line_endings(workload, err);
    if (workload->status != VP_EXIT_NOT_FOUND && workload->status != VP_EXIT_NOT_EXECUTABLE)
        return false;
    return !vp_fail(err, VP_E_GONE, "an interpreter, a library or a command that it needs may be missing",
                    "%s ended at once with status %d", workload->program, workload->status);
}

void vp_workload_abandon(struct vp_workload *workload)
{
    if (!workload->held)
        return;
    workload->held = false;
    vp_fd_drop(&workload->child.link);
    vp_workload_ended(workload, true);
}
