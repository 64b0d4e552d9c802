#include "source/socket_identity.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/file.h"
#include "base/text.h"
#include "source/kvm/vmm.h"

/* A proxy, or systemd, may listen on the sockets of many guests, and so says nothing of which one this is. */
static bool is_vmm(uint32_t pid)
{
    struct vp_proc_status status;
    struct vp_vmm vmm = {.pid = pid};
    return (vp_proc_status(pid, pid, &status) && vp_starts_with(status.name, "qemu-")) ||
           vp_vmm_is_qemu(pid) || (vp_vmm_count(&vmm) && vmm.vcpus > 0);
}

/* The kernel's number for the socket that listens on this path; 0 unless there is exactly one. */
static uint64_t listening_socket(const char *path)
{
    enum { FLAGS = 3, INODE = 6, FIELDS, LISTENS = 0x10000 };
    VP_FREED char *table = vp_read_text("/proc/net/unix", 64 * VP_MIB);
    uint64_t inode = 0, matches = 0;
    for (char *rest = table, *line; (line = vp_next_line(&rest));) {
        uint64_t fields[FIELDS];
        for (size_t i = 0; i < FIELDS; i++)
            fields[i] = strtoull(line + (*line == ':'), &line, i == INODE ? 10 : 16);
        if ((fields[FLAGS] & LISTENS) && *line == ' ' && strcmp(line + 1, path) == 0) {
            inode = fields[INODE];
            matches++;
        }
    }
    return matches == 1 ? inode : 0;
}

static bool has_socket(uint32_t pid, uint64_t inode)
{
    VP_FREED char *path = vp_format("/proc/%u/fd", pid);
    VP_FREED char *wanted = vp_format("socket:[%llu]", (unsigned long long)inode);
    DIR *folder = opendir(path);
    bool found = false;
    for (const struct dirent *entry; folder && !found && (entry = readdir(folder));) {
        char link[64] = "";
        found =
            readlinkat(dirfd(folder), entry->d_name, link, sizeof link - 1) > 0 && strcmp(link, wanted) == 0;
    }
    if (folder)
        closedir(folder);
    return found;
}

/* 0 if no VMM is at the other end. The kernel names the process that began to listen, but libvirt does that
 * itself, and then hands the socket to QEMU. */
static uint32_t vmm_behind(int connection)
{
    struct ucred peer = {0};
    getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    if (peer.pid > 0 && is_vmm((uint32_t)peer.pid))
        return (uint32_t)peer.pid;
    struct sockaddr_un address = {0};
    getpeername(connection, (struct sockaddr *)&address, &(socklen_t){sizeof address - 1});
    uint64_t inode = address.sun_path[0] == '/' ? listening_socket(address.sun_path) : 0;
    VP_FREED vp_ids pids = {0};
    if (inode)
        vp_proc_processes(&pids);
    uint32_t vmm = 0;
    VP_EACH (pid, &pids)
        if (!vmm && has_socket(*pid, inode) && is_vmm(*pid))
            vmm = *pid;
    return vmm;
}

/* -1 if the socket has no room for another client. By its descriptor, since its path may be too long. */
static int connect_at_once(int handle)
{
    VP_CLOSED int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", handle);
    return fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0 ? vp_fd_move(&fd) : -1;
}

/* If it cannot connect at once, the guest's source will try, and say why not. */
void vp_identify_by_socket(struct vp_guest_spec *spec, const char *path)
{
    struct stat status;
    VP_CLOSED int handle = open(path, O_PATH | O_CLOEXEC);
    if (handle < 0 || fstat(handle, &status) != 0 || !S_ISSOCK(status.st_mode))
        return;
    spec->identity.device = status.st_dev;
    spec->identity.inode = status.st_ino;
    spec->connection = connect_at_once(handle);
    spec->is_connected = spec->connection >= 0;
    spec->identity.pid = spec->is_connected ? vmm_behind(spec->connection) : 0;
}
