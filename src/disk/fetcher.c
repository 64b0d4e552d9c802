#include "disk/fetcher.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/socket.h"
#include "disk/session.h"
#include "object/cache.h"
#include "object/search.h"

#define LONGEST_IDLE (500 * VP_MILLISECOND)
#define LONGEST_SESSION (5 * VP_SECOND)

struct fetcher {
    const struct vp_fetcher_options *options;
    int process; /* the VMM's folder in /proc, which no later process with its id will have */
    struct vp_disk_session session;
    int last_copy;
    uint64_t cpu_reported;
};

static struct vp_disk_answer copy_from_disk(struct fetcher *fetcher, const struct vp_disk_request *request)
{
    const struct vp_fetcher_options *options = fetcher->options;
    if (vp_now() - fetcher->session.began > LONGEST_SESSION)
        vp_disk_session_end(&fetcher->session);
    if (!fetcher->session.began) {
        struct vp_disks disks;
        vp_disks_find(options->source, fetcher->process, options->only_named, &disks);
        vp_disk_session_begin(&fetcher->session, &disks);
        vp_disks_close(&disks);
    }
    uint64_t room;
    fetcher->last_copy = vp_cache_new_file(&room);
    return vp_disk_session_copy(&fetcher->session, request, fetcher->last_copy,
                                VP_MIN(room, VP_MAX_DISK_FILE));
}

static int open_debug_file(const struct fetcher *fetcher, const struct vp_build_id *build_id)
{
    const char *const *root = &fetcher->options->root;
    struct vp_search search = {root, *root != NULL, .download = vp_debuginfod_download};
    return vp_search_open(&search, &(struct vp_image){.path = "", .build_id = *build_id}, 0);
}

static uint64_t cpu_time(const struct fetcher *fetcher)
{
    struct rusage reaped;
    getrusage(RUSAGE_CHILDREN, &reaped);
    return vp_clock(CLOCK_PROCESS_CPUTIME_ID) + vp_disk_session_cpu_time(&fetcher->session) +
           (uint64_t)(reaped.ru_utime.tv_sec + reaped.ru_stime.tv_sec) * VP_SECOND +
           (uint64_t)(reaped.ru_utime.tv_usec + reaped.ru_stime.tv_usec) * VP_MICROSECOND;
}

static void answer_request(struct fetcher *fetcher, const struct vp_disk_request *request, int link)
{
    struct vp_disk_answer answer = {.status = VP_DISK_NOT_WANTED};
    VP_CLOSED int copy = -1;
    vp_fd_drop(&fetcher->last_copy);
    if (request->action == VP_FROM_DISK && fetcher->options->source) {
        answer = copy_from_disk(fetcher, request);
        copy = answer.status <= VP_DISK_COPIED_OLDER ? dup(fetcher->last_copy) : -1;
    } else if (request->action == VP_FROM_ELSEWHERE || fetcher->options->source) {
        copy = request->action == VP_FROM_ELSEWHERE
                   ? open_debug_file(fetcher, &request->build_id)
                   : vp_cache_open(&request->build_id, request->is_debug_file);
        answer.status = copy >= 0 ? VP_DISK_COPIED : VP_DISK_NO_FILE;
    }
    uint64_t used = VP_MAX(cpu_time(fetcher), fetcher->cpu_reported);
    answer.cpu_time = used - fetcher->cpu_reported;
    fetcher->cpu_reported = used;
    send(link, &answer, sizeof answer, MSG_NOSIGNAL);
    vp_send_fd(link, copy);
}

static int serve(void *context, int link)
{
    struct fetcher fetcher = {context, -1, .last_copy = -1};
    if (fetcher.options->source && fetcher.options->source->pid)
        fetcher.process = vp_openf(O_RDONLY | O_DIRECTORY, "/proc/%u", fetcher.options->source->pid);
    for (struct vp_disk_request request;;) {
        if (fetcher.session.began && !vp_wait_readable(link, vp_now() + LONGEST_IDLE))
            vp_disk_session_end(&fetcher.session);
        if (TEMP_FAILURE_RETRY(recv(link, &request, sizeof request, 0)) != sizeof request)
            break;
        if (request.action == VP_KEEP_LAST)
            vp_cache_keep(fetcher.last_copy, &request.build_id, request.is_debug_file);
        else
            answer_request(&fetcher, &request, link);
    }
    vp_disk_session_end(&fetcher.session);
    return 0;
}

bool vp_fetcher_start(struct vp_child *child, const struct vp_fetcher_options *options, struct vp_err *err)
{
    uint64_t limit;
    return vp_cache_limit(&limit, err) &&
           vp_child_start(child,
                          &(struct vp_child_options){"the process that fetches the guest's files",
                                                     "virtprof-fetch", serve, (void *)options,
                                                     .link_type = SOCK_SEQPACKET, .death_signal = SIGKILL},
                          err);
}
