#include "daemon/pusher.h"

#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <zlib.h>

#include "base/file.h"
#include "base/socket.h"
#include "base/trust.h"
#include "daemon/helper.h"
#include "daemon/sender.h"
#include "daemon/spool.h"
#include "query/dispatch.h"
#include "query/loader.h"

/* When the daemon stops. What is left then waits in the folder. */
#define LAST_PATIENCE (5 * VP_SECOND)

struct pusher {
    const struct vp_pusher_orders *orders;
    int link, cursor;
    uint64_t window, position; /* all before this has been answered for */
    uint64_t realtime;         /* of that window */
    uint64_t give_up_at;       /* once it has been told to finish */
    uint64_t cpu_counted;
    bool dismissed, failing;
    char warning[VP_ANSWER_TEXT]; /* the server's last */
    struct vp_sender sender;
};

static size_t count_pending(const struct pusher *pusher, vp_spool_files *files)
{
    vp_spool_list(pusher->orders->folder, pusher->window ? pusher->window - 1 : 0, files);
    for (size_t i = 0; i < files->count; i++) {
        VP_CLOSED int fd = vp_open_regular(files->at[i].path, &(struct stat){0});
        if (fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) != 0)
            return pusher->orders->metrics->pending = i;
    }
    return pusher->orders->metrics->pending = files->count;
}

/* True if an order came by then. */
static bool listen_until(struct pusher *pusher, uint64_t deadline)
{
    uint64_t cpu = vp_clock(CLOCK_PROCESS_CPUTIME_ID);
    pusher->orders->metrics->cpu_time += cpu - pusher->cpu_counted;
    pusher->cpu_counted = cpu;
    char orders[256];
    if (!vp_wait_readable(pusher->link, deadline))
        return false;
    ssize_t count = read(pusher->link, orders, sizeof orders);
    pusher->dismissed |= count <= 0;
    if (count > 0 && memchr(orders, VP_HELPER_FINISH, (size_t)count))
        pusher->give_up_at = vp_now() + LAST_PATIENCE;
    return true;
}

static char *cursor_path(const struct pusher *pusher)
{
    const struct vp_destination *to = pusher->orders->destination;
    VP_FREED char *key = vp_format("%s %s", to->url, to->access.tenant ? to->access.tenant : "");
    return vp_format("%s/.pushed-%s-%08lx", pusher->orders->folder, to->kind_name,
                     crc32(0, (const Bytef *)key, (uInt)strlen(key)));
}

/* The pusher of a daemon that was killed may still await an answer: the lock is its own until then. */
static void open_cursor(struct pusher *pusher)
{
    VP_FREED char *path = cursor_path(pusher);
    pusher->cursor = vp_open_in_place(path, O_RDWR, 0600);
    while (pusher->cursor >= 0 && flock(pusher->cursor, LOCK_EX | LOCK_NB) != 0 && !pusher->dismissed)
        listen_until(pusher, vp_now() + 100 * VP_MILLISECOND);
    char text[48] = "", *rest;
    if (pread(pusher->cursor, text, sizeof text - 1, 0) <= 0)
        return;
    pusher->window = strtoull(text, &rest, 10);
    pusher->position = strtoull(rest, NULL, 10);
}

/* The folder may have been deleted or replaced. What we remember is newer than any file there. */
static void follow_folder(struct pusher *pusher)
{
    VP_FREED char *path = cursor_path(pusher);
    VP_CLOSED int fresh = vp_is_file_at(pusher->cursor, path) ? -1 : vp_open_in_place(path, O_RDWR, 0600);
    if (fresh >= 0 && flock(fresh, LOCK_EX | LOCK_NB) == 0) {
        vp_fd_drop(&pusher->cursor);
        pusher->cursor = vp_fd_move(&fresh);
    }
}

/* In place and at one size, which takes no new room on the disk. */
static bool save_cursor(struct pusher *pusher)
{
    follow_folder(pusher);
    char text[48];
    int length =
        snprintf(text, sizeof text, "%020" PRIu64 " %020" PRIu64 "\n", pusher->window, pusher->position);
    return pwrite(pusher->cursor, text, (size_t)length, 0) == length && fdatasync(pusher->cursor) == 0;
}

static bool is_expired(const struct pusher *pusher)
{
    uint64_t max_age = pusher->orders->destination->max_age;
    return max_age && pusher->realtime + max_age < vp_clock(CLOCK_REALTIME);
}

static bool on_failure(void *context, const struct vp_send_failure *failure)
{
    struct pusher *pusher = context;
    const struct vp_pusher_orders *orders = pusher->orders;
    if (failure->verdict == VP_ACCEPTED_WITH_WARNING) {
        /* It is likely to say the same of every window. */
        if (strcmp(pusher->warning, failure->answer->text) != 0)
            orders->say("%s warns: %s", orders->destination->url, failure->answer->text);
        memcpy(pusher->warning, failure->answer->text, sizeof pusher->warning);
        return true;
    }
    if (!failure->delay) {
        orders->say("%s has refused a part of window %" PRIu64 " for good: %s", orders->destination->url,
                    pusher->window, failure->answer->text);
        return true;
    }
    if ((failure->attempts & (failure->attempts - 1)) == 0)
        orders->say("cannot push to %s: %s; the windows are kept, and the next attempt is in %.0f s",
                    orders->destination->url, failure->answer->text, vp_seconds(failure->delay));
    pusher->failing = true;
    uint64_t due = vp_now() + failure->delay, allowed = vp_now() + failure->answer->retry_after;
    for (bool finishing = pusher->give_up_at; !pusher->dismissed;) {
        if (pusher->give_up_at && !finishing)
            due = allowed; /* the server may be back */
        if (pusher->give_up_at && due > pusher->give_up_at)
            pusher->dismissed = true;
        else if (!listen_until(pusher, due))
            break;
        VP_SCOPED(vp_spool_files_free) vp_spool_files files = {0};
        count_pending(pusher, &files);
    }
    return !pusher->dismissed && !is_expired(pusher);
}

static bool on_advance(void *context, size_t position)
{
    struct pusher *pusher = context;
    pusher->position = position;
    save_cursor(pusher);
    if (pusher->failing)
        pusher->orders->say("%s answers again", pusher->orders->destination->url);
    pusher->failing = false;
    listen_until(pusher, 0);
    return !pusher->dismissed;
}

static void push_window(struct pusher *pusher, const struct vp_spool_file *file)
{
    const struct vp_pusher_orders *orders = pusher->orders;
    if (file->number != pusher->window) {
        orders->metrics->expired += pusher->window ? file->number - pusher->window : 0;
        pusher->window = file->number;
        pusher->position = 0;
    }
    struct vp_err err;
    VP_SCOPED(vp_profile_free) struct vp_profile profile = {0};
    VP_CLOSED int fd = vp_open_regular(file->path, &(struct stat){0});
    bool readable = fd >= 0 && vp_profile_read(&profile, fd, &err), sent = false;
    vp_profile_hide_dispatch(&profile);
    pusher->realtime = profile.start_realtime;
    if (fd >= 0 && !readable)
        orders->say("%s is not pushed: %s", file->path, err.cause);
    if (readable && !is_expired(pusher))
        sent = vp_send_profile(&pusher->sender, &profile, (size_t)pusher->position);
    if (!sent && pusher->dismissed)
        return;
    orders->metrics->expired += !sent;
    orders->metrics->pending -= orders->metrics->pending > 0;
    pusher->window++;
    pusher->position = 0;
    save_cursor(pusher);
}

/* False if there was nothing to push. */
static bool push_pending(struct pusher *pusher)
{
    VP_SCOPED(vp_spool_files_free) vp_spool_files files = {0};
    size_t count = count_pending(pusher, &files);
    uint64_t expired = pusher->orders->metrics->expired;
    for (size_t i = 0; i < count && !pusher->dismissed; i++)
        push_window(pusher, &files.at[i]);
    if (pusher->orders->metrics->expired > expired)
        pusher->orders->say("%" PRIu64
                            " windows were too old for %s, or were deleted before they could be sent",
                            pusher->orders->metrics->expired - expired, pusher->orders->destination->url);
    malloc_trim(0);
    return count > 0;
}

/* Somebody has emptied the folder but for the cursor, and the numbers have begun anew. */
static void rewind_if_ahead(struct pusher *pusher)
{
    VP_FREED char *last = vp_read_textf(64, "%s/" VP_LOCK_FILE, pusher->orders->folder);
    if (last && *last && pusher->window > strtoull(last, NULL, 10) + 1)
        pusher->window = pusher->position = 0;
}

int vp_pusher_run(void *context, int link)
{
    const struct vp_pusher_orders *orders = context;
    struct pusher pusher = {.orders = orders, .link = link};
    prctl(PR_SET_NAME, "virtprof-push");
    struct vp_err err;
    pusher.sender =
        (struct vp_sender){orders->destination, orders->labels, vp_client_new(orders->destination, &err),
                           orders->metrics,     on_failure,     on_advance,
                           .context = &pusher};
    if (!pusher.sender.client) {
        orders->say("%s; %s", err.cause, err.remedy);
        orders->metrics->failures++;
        while (!pusher.dismissed && !pusher.give_up_at)
            listen_until(&pusher, UINT64_MAX);
        return 1;
    }
    open_cursor(&pusher);
    rewind_if_ahead(&pusher);
    if (!pusher.dismissed && !save_cursor(&pusher))
        orders->say("cannot note in %s what has been pushed: %s", orders->folder, strerror(errno));
    while (!pusher.dismissed) {
        if (push_pending(&pusher))
            continue;
        if (pusher.give_up_at)
            break;
        listen_until(&pusher, UINT64_MAX);
    }
    if (pusher.give_up_at && orders->metrics->pending)
        orders->say("%" PRIu64
                    " windows are not pushed to %s yet; the next daemon on this folder will do that",
                    orders->metrics->pending, orders->destination->url);
    vp_client_free(pusher.sender.client);
    return 0;
}
