#include "disk/session.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "disk/beside.h"
#include "disk/export.h"

#define ANSWER_LIMIT (60 * VP_SECOND)

/* A qcow2 disk's descriptor is a socket to its server. */
struct handover {
    const char *program;
    int fds[VP_MAX_DISKS];
    const char *names[VP_MAX_DISKS];
    size_t count;
};

static int become_helper(void *context, int link)
{
    const struct handover *disks = context;
    const char *arguments[2 * VP_MAX_DISKS + 2] = {disks->program};
    for (size_t i = 0; i < disks->count; i++) {
        fcntl(disks->fds[i], F_SETFD, 0);
        arguments[2 * i + 1] = vp_format("%d", disks->fds[i]);
        arguments[2 * i + 2] = disks->names[i];
    }
    dup2(link, STDIN_FILENO);
    execv(disks->program, (char *const *)arguments);
    return 127;
}

static int open_disk(struct vp_disk_session *session, const struct vp_disk *disk)
{
    if (!disk->chain[0]->is_qcow2)
        return dup(disk->chain[0]->fd);
    struct vp_child server;
    int socket = vp_export_start(&server, disk, session->log, &session->trouble);
    if (socket >= 0)
        vp_vec_push(&session->servers, server);
    return socket;
}

void vp_disk_session_begin(struct vp_disk_session *session, const struct vp_disks *disks)
{
    *session = (struct vp_disk_session){vp_now(), .helper.link = -1, .log = memfd_create("log", MFD_CLOEXEC),
                                        .trouble = disks->trouble};
    if (disks->all.count == 0 && session->trouble.kind == VP_E_NONE)
        vp_err_set(&session->trouble, VP_E_GONE, "add disk=IMAGE or root=DIR to --guest",
                   "none of its disks was found among this machine's files and devices");
    VP_FREED char *program = disks->all.count > 0 ? vp_find_beside("virtprof-disk", &session->trouble) : NULL;
    struct handover handover = {.program = program};
    for (size_t i = 0; program && i < disks->all.count; i++) {
        const struct vp_disk *disk = &disks->all.at[i];
        handover.names[handover.count] = disk->chain[disk->length - 1]->path;
        handover.fds[handover.count] = open_disk(session, disk);
        handover.count += handover.fds[handover.count] >= 0;
    }
    struct vp_child_options options = {.what = "virtprof-disk",
                                       .run = become_helper,
                                       .context = &handover,
                                       .link_type = SOCK_SEQPACKET,
                                       .stdio = (const int[]){-1, -1, session->log},
                                       .kept = handover.fds,
                                       .kept_count = handover.count,
                                       .death_signal = SIGKILL};
    if (handover.count > 0)
        (void)!vp_child_start(&session->helper, &options, &session->trouble);
    for (size_t i = 0; i < handover.count; i++)
        close(handover.fds[i]);
}

/* The first line that any of the processes has written. */
static bool explain_by_log(const struct vp_disk_session *session, struct vp_err *out)
{
    char said[400] = "";
    if (pread(session->log, said, sizeof said - 1, 0) <= 0)
        return false;
    said[strcspn(said, "\n")] = 0;
    /* qemu-nbd quotes the whole chain, which is of no use to anyone. */
    char *chain = strstr(said, "'json:"), *after = chain ? strstr(chain, "}': ") : NULL;
    vp_err_set(out, VP_E_SYSTEM,
               vp_starts_with(said, "cannot run qemu-nbd")
                   ? "install qemu-utils, which some systems call qemu-img"
                   : "add disk=IMAGE or root=DIR to --guest",
               "one of its disks cannot be read: %s", after ? after + strlen("}': ") : said);
    return true;
}

static struct vp_disk_answer give_up(struct vp_disk_session *session, bool hung)
{
    struct vp_disk_answer answer = {.status = VP_DISK_FAILED};
    char how[64];
    vp_child_stop(&session->helper, SIGKILL);
    if (!explain_by_log(session, &answer.trouble))
        vp_err_set(&answer.trouble, VP_E_CORRUPT,
                   "check the guest's file systems, or add root=DIR to --guest",
                   "the process that read its disks %s",
                   hung ? "gave no answer" : vp_how_it_ended(how, session->helper.status));
    vp_disk_session_end(session);
    return answer;
}

struct vp_disk_answer vp_disk_session_copy(struct vp_disk_session *session,
                                           const struct vp_disk_request *request, int out, uint64_t most)
{
    struct vp_disk_answer answer = {VP_DISK_NO_DISK, .trouble = session->trouble};
    int link = session->helper.link;
    if (!session->helper.pid)
        return answer;
    send(link, &(struct vp_disk_order){*request, most}, sizeof(struct vp_disk_order), MSG_NOSIGNAL);
    vp_send_fd(link, out);
    bool hung = !vp_wait_readable(link, vp_now() + ANSWER_LIMIT);
    if (hung || recv(link, &answer, sizeof answer, 0) != sizeof answer ||
        answer.status >= VP_DISK_STATUS_COUNT)
        return give_up(session, hung);
    answer.trouble.cause[sizeof answer.trouble.cause - 1] = 0;
    answer.trouble.remedy[sizeof answer.trouble.remedy - 1] = 0;
    if (answer.status == VP_DISK_NO_DISK && !explain_by_log(session, &answer.trouble) &&
        session->trouble.kind != VP_E_NONE)
        answer.trouble = session->trouble;
    return answer;
}

uint64_t vp_disk_session_cpu_time(const struct vp_disk_session *session)
{
    uint64_t total = vp_child_cpu_time(&session->helper);
    VP_EACH (server, &session->servers)
        total += vp_child_cpu_time(server);
    return total;
}

void vp_disk_session_end(struct vp_disk_session *session)
{
    if (!session->began)
        return;
    vp_child_stop(&session->helper, SIGKILL);
    vp_fd_drop(&session->helper.link);
    VP_EACH (server, &session->servers)
        vp_child_stop(server, SIGKILL);
    vp_vec_free(&session->servers);
    vp_fd_drop(&session->log);
    session->began = 0;
}
