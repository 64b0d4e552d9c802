/* oprofiled: keeps a session's settings and mappings, and runs a recorder for as long as it is to sample. */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/trust.h"
#include "compat/oprofile/daemon.h"
#include "compat/oprofile/recording.h"
#include "compat/oprofile/session.h"
#include "record/control.h"
#include "source/xen/xen.h"

#define STATISTICS_INTERVAL (600 * VP_SECOND)
#define CLIENT_PATIENCE VP_SECOND
/* In the session directory, which is the working directory. */
#define CURRENT "samples/current"
#define LOG "samples/oprofiled.log"
#define ADDED_MAPPINGS ".added-mappings"
#define RECORDER_PIPE ".recorder-pipe"

static struct daemon {
    struct op_settings settings;
    struct op_recording recording;
    struct vp_control pipe;
    struct op_statistics since_launch, of_session; /* of the finished profiles */
    FILE *log;
    int lock, listener, signals, added;
    bool ending;
} the_daemon;

static void write_log(struct daemon *daemon, const char *prefix, const char *text)
{
    VP_FREED char *safe = vp_text_printable(text);
    fprintf(daemon->log, "%s%s\n", prefix, safe);
    fflush(daemon->log);
}

static bool open_log(struct daemon *daemon, struct vp_err *err)
{
    int fd = vp_open_in_place(LOG, O_RDWR | O_APPEND, 0644);
    if (fd < 0)
        return vp_fail_errno(err, NULL, "cannot write %s/" LOG, op_session_dir(&daemon->settings));
    if (daemon->log)
        fclose(daemon->log);
    daemon->log = vp_allocated(fdopen(fd, "a"));
    return true;
}

static void complain(const struct vp_err *bad)
{
    write_log(&the_daemon, "virtprof: ", op_keep("%s; %s", bad->cause, bad->remedy));
}

static bool start_into(struct daemon *daemon, const char *session, struct vp_err *err)
{
    if (daemon->recording.recorder.child.pid)
        return true;
    VP_SCOPED(vp_ranges_free) struct vp_ranges ranges = {0};
    struct vp_plan target = {.scope = VP_PERF_SYSTEM, .ranges = &ranges, .control_path = RECORDER_PIPE};
    /* The mappings that were added later come last, so that they win. */
    return (access("mappings", F_OK) != 0 || vp_ranges_read(&ranges, "mappings", complain, err)) &&
           vp_ranges_read(&ranges, ADDED_MAPPINGS, complain, err) &&
           op_recording_start(&daemon->recording, &daemon->settings, &target, session, fileno(daemon->log),
                              err);
}

static void stop(struct daemon *daemon)
{
    if (!daemon->recording.recorder.child.pid)
        return;
    char how[64];
    if (!op_recording_stop(&daemon->recording, fileno(daemon->log)))
        write_log(daemon, "",
                  op_keep("the recorder has failed: it %s; its samples up to the last second are kept",
                          vp_how_it_ended(how, daemon->recording.recorder.child.status)));
    daemon->since_launch.dumps++;
    op_statistics_add(&daemon->since_launch, daemon->recording.profile);
    op_statistics_add(&daemon->of_session, daemon->recording.profile);
    op_statistics_save(&daemon->of_session, CURRENT);
    free(daemon->recording.profile);
}

static void mark_dump(void)
{
    VP_CLOSED int fd = vp_open_in_place("complete_dump", O_WRONLY | O_TRUNC, 0644);
    vp_write_all(fd, "1\n", 2);
}

/* NULL resets it. */
static bool replace_session(struct daemon *daemon, const char *name, bool *saved, struct vp_err *err)
{
    bool was_sampling = daemon->recording.recorder.child.pid != 0;
    if (name && !op_session_check_name(".", name, err))
        return false;
    stop(daemon);
    bool replaced = !name || op_session_save(".", name, saved, err);
    if (!name)
        op_session_clear(CURRENT);
    if (replaced) {
        vp_vec_free(&daemon->of_session.cpus);
        daemon->of_session = (struct op_statistics){0};
    }
    return (!was_sampling || start_into(daemon, CURRENT, err)) && replaced;
}

static bool obey(struct daemon *daemon, const char *request, bool from_root, const char **answer,
                 struct vp_err *err)
{
    bool saved = true;
    if (op_setting(&daemon->settings, OP_VERBOSE))
        write_log(daemon, "request: ", request);
    if (strcmp(request, "status") == 0) {
        *answer = daemon->recording.recorder.child.pid ? "running" : "paused";
    } else if (strcmp(request, "dump") == 0) {
        daemon->since_launch.dumps++;
        mark_dump(); /* the caller waits for the samples itself, so that nobody can hold us up */
    } else if (!from_root) {
        return vp_fail(err, VP_E_DENIED, NULL, "only root may do that");
    } else if (strcmp(request, "start") == 0) {
        return start_into(daemon, CURRENT, err) &&
               (*answer = daemon->recording.timer_reason ? daemon->recording.timer_reason : "");
    } else if (strcmp(request, "stop") == 0 || strcmp(request, "shutdown") == 0) {
        stop(daemon);
        mark_dump();
        daemon->ending = strcmp(request, "shutdown") == 0;
    } else if (strcmp(request, "reset") == 0 || vp_starts_with(request, "save ")) {
        return replace_session(daemon, *request == 's' ? request + strlen("save ") : NULL, &saved, err) &&
               (*answer = saved ? "" : "nothing");
    } else {
        return vp_fail(err, VP_E_USAGE, NULL, "unknown request");
    }
    return true;
}

static void serve(struct daemon *daemon)
{
    VP_CLOSED int client = accept4(daemon->listener, NULL, NULL, SOCK_CLOEXEC);
    struct ucred peer;
    char request[OP_MAX_MESSAGE] = "";
    if (client < 0 || getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0 ||
        !vp_wait_readable(client, vp_now() + CLIENT_PATIENCE) ||
        recv(client, request, sizeof request - 1, 0) <= 0)
        return;
    struct vp_err err;
    const char *answer = "";
    bool done = obey(daemon, request, peer.uid == geteuid(), &answer, &err);
    VP_FREED char *text = done ? vp_format("+%s", answer)
                               : vp_format("-%s%s%s", err.cause, *err.remedy ? "; " : "", err.remedy);
    send(client, text, strlen(text), MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* Kept for the recorders to come, and passed to the one that runs. */
static void on_mapping(void *context, const struct vp_event *event)
{
    struct daemon *daemon = context;
    if (event->kind == VP_EVENT_NOTE) {
        write_log(daemon, OP_PIPE ": ", event->note.text);
        return;
    }
    const struct vp_range *range = &event->range;
    VP_FREED char *line = range->removed ? vp_format("remove_mapping %s\n", range->name)
                                         : vp_format("add_mapping %s 0x%" PRIx64 " 0x%" PRIx64 "\n",
                                                     range->name, range->start, range->end);
    VP_CLOSED int recorder = daemon->recording.recorder.child.pid
                                 ? open(RECORDER_PIPE, O_WRONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC)
                                 : -1;
    if (recorder >= 0 && fcntl(recorder, F_SETFL, 0) == 0)
        vp_write_all(recorder, line, strlen(line));
    vp_write_all(daemon->added, line, strlen(line));
}

static void take_signal(struct daemon *daemon)
{
    struct signalfd_siginfo signal;
    struct vp_err err;
    if (read(daemon->signals, &signal, sizeof signal) != sizeof signal)
        return;
    if ((signal.ssi_signo == SIGUSR1 && !start_into(daemon, CURRENT, &err)) ||
        (signal.ssi_signo == SIGHUP && !open_log(daemon, &err)))
        write_log(daemon, "", err.cause);
    daemon->ending |= signal.ssi_signo == SIGTERM || signal.ssi_signo == SIGINT;
    if (signal.ssi_signo == SIGUSR2 ||
        (daemon->recording.recorder.child.pid && vp_child_peek(&daemon->recording.recorder.child)))
        stop(daemon);
}

static void log_statistics(struct daemon *daemon)
{
    struct op_statistics so_far = daemon->since_launch;
    memset(&so_far.cpus, 0, sizeof so_far.cpus);
    VP_EACH (cpu, &daemon->since_launch.cpus)
        vp_vec_push(&so_far.cpus, *cpu);
    if (daemon->recording.recorder.child.pid)
        op_statistics_add(&so_far, daemon->recording.profile);
    op_statistics_print(&so_far, daemon->log, false);
    vp_vec_free(&so_far.cpus);
}

static void run(struct daemon *daemon)
{
    for (uint64_t due = vp_now() + STATISTICS_INTERVAL; !daemon->ending;) {
        struct pollfd fds[] = {
            {daemon->listener, POLLIN, 0}, {daemon->signals, POLLIN, 0}, {daemon->pipe.fd, POLLIN, 0}};
        struct timespec timeout = vp_until(due);
        ppoll(fds, VP_COUNT(fds), &timeout, NULL);
        vp_control_drain(&daemon->pipe, &(struct vp_sink){on_mapping, daemon});
        if (fds[1].revents)
            take_signal(daemon);
        if (fds[0].revents)
            serve(daemon);
        if (vp_now() >= due) {
            log_statistics(daemon);
            due = vp_now() + STATISTICS_INTERVAL;
        }
    }
    stop(daemon);
    log_statistics(daemon);
    fprintf(daemon->log, "oprofiled stopped %s", ctime(&(time_t){time(NULL)}));
    fflush(daemon->log);
}

/* An active domain records itself, with its own opcontrol. */
static bool check_active_domains(const struct op_settings *settings, struct vp_err *err)
{
    VP_FREED op_words ids = {0};
    VP_FREED vp_found_guests found = {0};
    op_split(&ids, settings->values[OP_ACTIVE] ? settings->values[OP_ACTIVE] : "");
    if (ids.count > 0)
        vp_xen_kind.discover(&found);
    const char *missing = NULL;
    VP_EACH (id, &ids) {
        bool exists = strcmp(*id, "0") == 0 && found.count > 0;
        VP_EACH (domain, &found)
            exists |= strcmp(domain->target, *id) == 0;
        missing = exists ? missing : *id;
    }
    return !missing || vp_fail(err, VP_E_GONE, "run this in dom0, and see xl list",
                               "there is no domain %s to be active", missing);
}

/* So that no daemon starts that could record nothing. */
static bool rehearse(struct daemon *daemon, struct vp_err *err)
{
    static const char session[] = "samples/.rehearsal";
    bool works = check_active_domains(&daemon->settings, err) && start_into(daemon, session, err);
    op_recording_stop(&daemon->recording, fileno(daemon->log));
    free(daemon->recording.profile);
    op_session_clear(session);
    rmdir(session);
    return works;
}

static bool take_directory(struct daemon *daemon, struct vp_err *err)
{
    const char *folder = op_session_dir(&daemon->settings);
    if (!op_make_folders(op_keep("%s/samples", folder)) || chdir(folder) != 0 ||
        (daemon->lock = vp_open_in_place("lock", O_RDWR, 0644)) < 0)
        return vp_fail_errno(err, NULL, "cannot use %s", folder);
    if (fcntl(daemon->lock, F_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0)
        return vp_fail(err, VP_E_DENIED, "end it with opcontrol --shutdown",
                       "a daemon is already running in %s", folder);
    if (ftruncate(daemon->lock, 0) != 0 || dprintf(daemon->lock, "%d", getpid()) < 0)
        return vp_fail_errno(err, NULL, "cannot write %s/lock", folder);
    return true;
}

static bool open_channels(struct daemon *daemon, struct vp_err *err)
{
    VP_CLOSED int here = open(".", O_PATH | O_CLOEXEC);
    struct sockaddr_un address = op_daemon_address(here);
    const char *const leftovers[] = {address.sun_path, OP_PIPE, ADDED_MAPPINGS, RECORDER_PIPE};
    for (size_t i = 0; i < VP_COUNT(leftovers); i++)
        unlink(leftovers[i]);
    daemon->added = open(ADDED_MAPPINGS, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    daemon->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    /* Anyone may ask for a dump. chmod would follow a link that took the socket's place. */
    mode_t mask = umask(0111);
    bool bound =
        daemon->added >= 0 && bind(daemon->listener, (struct sockaddr *)&address, sizeof address) == 0;
    umask(mask);
    if (!bound || listen(daemon->listener, 64) != 0)
        return vp_fail_errno(err, NULL, "cannot listen in %s", op_session_dir(&daemon->settings));
    return vp_control_open(&daemon->pipe, OP_PIPE, err);
}

static bool set_up(struct daemon *daemon, struct vp_err *err)
{
    sigset_t handled = vp_block_signals((int[]){SIGUSR1, SIGUSR2, SIGHUP, SIGTERM, SIGINT, SIGCHLD, 0});
    signal(SIGPIPE, SIG_IGN);
    daemon->signals = signalfd(-1, &handled, SFD_CLOEXEC);
    if (!take_directory(daemon, err))
        return false;
    if (open_log(daemon, err) && open_channels(daemon, err) && rehearse(daemon, err))
        return true;
    unlink("lock");
    return false;
}

static bool parse(struct op_settings *settings, char **words, struct vp_err *err)
{
    for (; *words; words++) {
        VP_FREED char *option = vp_strdup(*words);
        char *value = option;
        strsep(&value, "=");
        if (!op_is_setting(option))
            return vp_fail(err, VP_E_USAGE, "it takes opcontrol's settings, as OPTION=VALUE",
                           "Unknown option \"%s\"", option);
        if (!op_settings_set(settings, option, value, err))
            return false;
    }
    return true;
}

static int live(void *context, int ready)
{
    struct daemon *daemon = context;
    struct vp_err err;
    if (!set_up(daemon, &err))
        return op_print_error(&err);
    fprintf(daemon->log, "oprofiled started %skernel pointer size: %zu\n", ctime(&(time_t){time(NULL)}),
            sizeof(void *));
    fflush(daemon->log);
    /* A caller that reads our output must see its end. */
    VP_CLOSED int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    vp_write_all(ready, "", 1);
    close(ready);
    run(daemon);
    vp_control_close(&daemon->pipe);
    unlink("oprofiled.socket");
    unlink(ADDED_MAPPINGS);
    unlink("lock");
    return 0;
}

/* Returns once the daemon is ready, or has said why it cannot be. */
int op_daemon_main(int argc, char **argv)
{
    struct vp_err err;
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return op_print_version(stdout);
    if (argc == 2 && strcmp(argv[1], "--help") == 0)
        return op_print_help(stdout);
    if (!parse(&the_daemon.settings, argv + 1, &err))
        return op_print_error(&err);
    struct vp_child child;
    struct vp_child_options options = {.what = "the daemon",
                                       .run = live,
                                       .context = &the_daemon,
                                       .link_type = SOCK_STREAM,
                                       .stdio = VP_OUR_STDIO,
                                       .own_session = true};
    if (!vp_child_start(&child, &options, &err))
        return op_print_error(&err);
    if (vp_read_all(child.link, &(char){0}, 1))
        return 0;
    vp_child_ended(&child, true);
    char how[64];
    return WIFSIGNALED(child.status) ? op_error("the daemon %s", vp_how_it_ended(how, child.status)) : 1;
}
