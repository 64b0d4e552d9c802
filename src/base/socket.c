#include "base/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/remedy.h"

static bool connect_to(int fd, int handle, const char *path, const char *remedy, struct vp_err *err)
{
    struct stat status;
    if (handle < 0 || fstat(handle, &status) != 0)
        return vp_fail_errno(err, remedy, "cannot find the socket %s", path);
    if (!S_ISSOCK(status.st_mode))
        return vp_fail(err, VP_E_CORRUPT, remedy, "%s is not a socket", path);
    /* By its descriptor, since the path may be longer than an address can be. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", handle);
    if (fd >= 0 &&
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){3, 0}, sizeof(struct timeval)) == 0 &&
        connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return true;
    if (errno == EAGAIN)
        return vp_fail(err, VP_E_SYSTEM, remedy, "%s is busy with another client", path);
    if (errno == ECONNREFUSED)
        return vp_fail(err, VP_E_GONE, remedy, "nothing listens on %s: has the guest quit?", path);
    return vp_fail_errno(err,
                         errno == EACCES ? VP_NEEDS_ROOT("run as the socket's owner, or as root") : remedy,
                         "cannot connect to %s", path);
}

int vp_connect_unix(const char *path, const char *remedy, struct vp_err *err)
{
    VP_CLOSED int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    VP_CLOSED int handle = open(path, O_PATH | O_CLOEXEC);
    return connect_to(fd, handle, path, remedy, err) ? vp_fd_move(&fd) : -1;
}

int vp_open_uevents(void)
{
    VP_CLOSED int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_KOBJECT_UEVENT);
    struct sockaddr_nl from_kernel = {.nl_family = AF_NETLINK, .nl_groups = 1};
    return fd >= 0 && bind(fd, (struct sockaddr *)&from_kernel, sizeof from_kernel) == 0 ? vp_fd_move(&fd)
                                                                                         : -1;
}

bool vp_wait_readable(int fd, uint64_t deadline)
{
    for (;;) {
        struct timespec timeout = vp_until(deadline);
        int ready = ppoll(&(struct pollfd){fd, POLLIN, 0}, 1, deadline == UINT64_MAX ? NULL : &timeout, NULL);
        if (ready >= 0 || errno != EINTR)
            return ready > 0;
    }
}

/* One byte, with room for one descriptor. */
struct parcel {
    char byte;
    struct iovec content;
    struct msghdr message;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void init_parcel(struct parcel *parcel)
{
    *parcel = (struct parcel){.content = {&parcel->byte, 1}};
    parcel->message = (struct msghdr){.msg_iov = &parcel->content,
                                      .msg_iovlen = 1,
                                      .msg_control = parcel->control,
                                      .msg_controllen = sizeof parcel->control};
}

void vp_send_fd(int socket, int fd)
{
    struct parcel parcel;
    init_parcel(&parcel);
    struct cmsghdr *rights = (struct cmsghdr *)parcel.control;
    *rights =
        (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    if (fd < 0)
        parcel.message.msg_controllen = 0;
    sendmsg(socket, &parcel.message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

int vp_receive_fd(int socket)
{
    struct parcel parcel;
    init_parcel(&parcel);
    int fd = -1;
    if (TEMP_FAILURE_RETRY(recvmsg(socket, &parcel.message, 0)) == 1 && CMSG_FIRSTHDR(&parcel.message))
        memcpy(&fd, CMSG_DATA((struct cmsghdr *)parcel.control), sizeof fd);
    return fd;
}
