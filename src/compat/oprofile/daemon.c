#include "compat/oprofile/daemon.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/file.h"

struct sockaddr_un op_daemon_address(int session_dir)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/oprofiled.socket", session_dir);
    return address;
}

int op_daemon_pid(const char *session_dir)
{
    struct stat status;
    VP_CLOSED int fd = vp_open_regular(op_keep("%s/lock", session_dir), &status);
    struct flock lock = {.l_type = F_RDLCK};
    return fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

bool op_daemon_ask(const char *session_dir, const char *request, const char **answer, struct vp_err *err)
{
    VP_CLOSED int folder = open(session_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    VP_CLOSED int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = op_daemon_address(folder);
    char text[OP_MAX_MESSAGE] = "";
    if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0 ||
        send(fd, request, strlen(request), MSG_NOSIGNAL) < 0 ||
        TEMP_FAILURE_RETRY(recv(fd, text, sizeof text - 1, 0)) <= 0)
        return vp_fail(err, VP_E_GONE, op_keep("see %s/samples/oprofiled.log", session_dir),
                       "the daemon does not answer");
    if (answer)
        *answer = op_keep("%s", text + 1);
    return text[0] == '+' || vp_fail(err, VP_E_SYSTEM, NULL, "%s", text + 1);
}
