#include "disk/export.h"

#include <fcntl.h>
#include <sys/un.h>

#include "base/file.h"
#include "base/text.h"
#include "disk/beside.h"

enum { ACTIVATED_FD = 3, FIRST_FREE_FD = 4 };

struct launch {
    const struct vp_disk *disk;
    int listener, plugin;
};

static int inheritable(int fd)
{
    int copy = fcntl(fd, F_DUPFD, FIRST_FREE_FD);
    close(fd);
    return copy;
}

/* Every link is spelt out, and the last has a null backing, so that no name in a header is followed. */
static void describe_chain(struct vp_buffer *out, const struct vp_disk *disk)
{
    vp_buffer_printf(out, "json:");
    for (size_t i = 0; i < disk->length; i++) {
        const struct vp_disk_image *image = disk->chain[i];
        vp_buffer_printf(out,
                         "{\"driver\":\"%s\",\"file\":{\"driver\":\"%s\",\"filename\":\"" VP_CONFINED_IMAGE
                         "%d\",\"locking\":\"off\",\"cache\":{\"direct\":%s}}%s",
                         image->is_qcow2 ? "qcow2" : "raw", image->is_device ? "host_device" : "file",
                         inheritable(image->fd), image->is_direct ? "true" : "false",
                         !image->is_qcow2       ? ""
                         : i + 1 < disk->length ? ",\"backing\":"
                                                : ",\"backing\":null");
    }
    for (size_t i = 0; i < disk->length; i++)
        vp_buffer_printf(out, "}");
    vp_buffer_put(out, "", 1);
}

/* The socket is handed over as systemd would. */
static int become_server(void *context, int link)
{
    (void)link;
    const struct launch *launch = context;
    struct vp_buffer chain = {0};
    describe_chain(&chain, launch->disk);
    char *environment[] = {vp_format("LD_PRELOAD=/proc/self/fd/%d", inheritable(launch->plugin)),
                           vp_format("LISTEN_PID=%d", getpid()), "LISTEN_FDS=1", NULL};
    dup2(inheritable(launch->listener), ACTIVATED_FD);
    execvpe("qemu-nbd", (char *[]){"qemu-nbd", "--read-only", (char *)chain.at, NULL}, environment);
    dprintf(STDERR_FILENO, "cannot run qemu-nbd: %m\n");
    return 1;
}

/* The name is gone again, and was in a private folder, so nobody else can connect. */
static int connect_to_new_listener(int listener)
{
    char folder[] = "/tmp/virtprof-XXXXXX";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!mkdtemp(folder))
        return -1;
    snprintf(address.sun_path, sizeof address.sun_path, "%s/nbd", folder);
    int client = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0 || listen(listener, 1) != 0 ||
        connect(client, (struct sockaddr *)&address, sizeof address) != 0)
        vp_fd_drop(&client);
    unlink(address.sun_path);
    rmdir(folder);
    return client;
}

int vp_export_start(struct vp_child *child, const struct vp_disk *disk, int log, struct vp_err *err)
{
    VP_FREED char *plugin_path = vp_find_beside("virtprof-confine.so", err);
    if (!plugin_path)
        return -1;
    VP_CLOSED int plugin = open(plugin_path, O_RDONLY | O_CLOEXEC);
    VP_CLOSED int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    VP_CLOSED int client = plugin >= 0 ? connect_to_new_listener(listener) : -1;
    if (client < 0) {
        vp_err_set_errno(err, "make /tmp writable, and raise the limit on open files",
                         "cannot start qemu-nbd");
        return -1;
    }
    int kept[VP_MAX_CHAIN + 2] = {plugin, listener};
    for (size_t i = 0; i < disk->length; i++)
        kept[i + 2] = disk->chain[i]->fd;
    struct vp_child_options options = {.what = "qemu-nbd",
                                       .run = become_server,
                                       .context = &(struct launch){disk, listener, plugin},
                                       .stdio = (const int[]){-1, -1, log},
                                       .kept = kept,
                                       .kept_count = disk->length + 2,
                                       .death_signal = SIGKILL};
    return vp_child_start(child, &options, err) ? vp_fd_move(&client) : -1;
}
