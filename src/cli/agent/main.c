/* virtprof-agent: records the machine that it runs on, whenever the host asks, and streams the profile to
 * it. docs/internals/agent-protocol.md has the protocol. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>
#include <termios.h>

#include <linux/vm_sockets.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/remedy.h"
#include "base/text.h"
#include "cli/command.h"
#include "session/session.h"
#include "source/agent/lines.h"

#define RETRY_INTERVAL (200 * VP_MILLISECOND)
#define SILENCE_LIMIT (30 * VP_SECOND)

struct settings {
    const char *port;
    uint64_t vsock, cid;
    bool once;
};

/* The host's orders during a recording, as one more source. */
struct orders {
    struct vp_source source;
    struct vp_lines *host;
    uint64_t heard;
    bool greeted; /* by a new host: the line is still to be answered */
};

static void drain_orders(struct vp_source *source, const struct vp_sink *sink)
{
    struct orders *orders = (struct orders *)source;
    uint64_t token;
    for (const char *line; !source->finishes && (line = vp_lines_next(orders->host, 0));) {
        orders->heard = vp_now();
        if (vp_line_is(line, "ping", &token, 1))
            vp_emit(sink, &(struct vp_event){.kind = VP_EVENT_CLOCK, .time = vp_now(), .token = token});
        orders->greeted = vp_starts_with(line, VP_AGENT_HELLO);
        source->finishes = orders->greeted || vp_line_is(line, "stop", NULL, 0);
    }
    /* A Xen console stays open when the host goes: only its pings cease. */
    source->finishes |= orders->host->closed ||
                        (orders->heard && vp_now() - orders->heard > SILENCE_LIMIT && isatty(source->fd));
}

static void stop_orders(struct vp_source *source, const struct vp_sink *sink)
{
    (void)sink;
    source->ended = true;
}

static void free_nothing(struct vp_source *source)
{
    (void)source;
}

/* False if a signal has asked the agent to end. */
static bool record(struct orders *orders, uint64_t frequency, uint64_t stack_bytes)
{
    struct vp_plan plan = {.scope = VP_PERF_SYSTEM,
                           .frequency = VP_MAX(frequency, 1u),
                           .stack_bytes = stack_bytes,
                           .no_stacks = stack_bytes == 0,
                           .no_bpf = true};
    struct vp_err err;
    VP_SCOPED(vp_session_free) struct vp_session *session = vp_session_new(&plan, vp_say, &err);
    if (!session || !vp_session_open(session, &err)) {
        vp_lines_send(orders->host, "error %s%s%s", err.cause, *err.remedy ? "; " : "", err.remedy);
        return true;
    }
    vp_lines_send(orders->host, "ok");
    vp_vec_push(&session->sources, &orders->source);
    struct vp_recorder_options recording = vp_session_recorder_options(session);
    recording.output = orders->host->fd;
    recording.command_line = "virtprof-agent";
    recording.urgent = false;
    recording.repeats = true;
    recording.display = (struct vp_recorder_display){0}; /* The host shows the notes. */
    struct vp_progress totals = {0};
    sigset_t mask;
    sigprocmask(SIG_SETMASK, NULL, &mask);
    if (!vp_record(&recording, &totals, &err))
        vp_say("the host went away: %s", err.cause);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    return !totals.interrupted;
}

/* Answers one host until it goes. False if the agent should end. */
static bool serve(struct vp_lines *host, bool once)
{
    static const struct vp_source_ops ops = {
        .drain = drain_orders, .stop = stop_orders, .free = free_nothing};
    uint64_t numbers[2];
    for (const char *line = vp_lines_next(host, UINT64_MAX); line;) {
        struct orders orders = {.source = {.ops = &ops, .fd = host->fd}, .host = host};
        if (vp_starts_with(line, VP_AGENT_HELLO))
            vp_lines_send(host, VP_AGENT_READY "%s", line + strlen(VP_AGENT_HELLO));
        else if (vp_line_is(line, "ping", numbers, 1))
            vp_lines_send(host, "pong %" PRIu64 " %" PRIu64, numbers[0], vp_now());
        else if (vp_line_is(line, "start", numbers, 2) && (!record(&orders, numbers[0], numbers[1]) || once))
            return false;
        line = orders.greeted ? host->line : vp_lines_next(host, UINT64_MAX);
    }
    return true;
}

/* There may be no udev to make a link with the port's name. */
static char *find_port(void)
{
    DIR *folder = opendir("/sys/class/virtio-ports");
    char *found = NULL;
    for (const struct dirent *entry; folder && !found && (entry = readdir(folder));) {
        VP_FREED char *name = vp_read_textf(4096, "/sys/class/virtio-ports/%s/name", entry->d_name);
        if (name && strcmp(name, VP_AGENT_PORT "\n") == 0)
            found = vp_format("/dev/%s", entry->d_name);
    }
    if (folder)
        closedir(folder);
    return found;
}

static int serve_port(const struct settings *settings, struct vp_err *err)
{
    static const char remedy[] =
        "add -device virtserialport,name=" VP_AGENT_PORT " to QEMU and load virtio_console; or use --vsock";
    VP_FREED char *path = settings->port ? vp_strdup(settings->port) : find_port();
    VP_CLOSED int fd = path ? open(path, O_RDWR | O_NOCTTY | O_CLOEXEC) : -1;
    if (!path)
        vp_err_set(err, VP_E_GONE, remedy, "there is no virtio-serial port named " VP_AGENT_PORT);
    else if (fd < 0)
        vp_err_set_errno(err, VP_REMEDY("run the agent as root, and only once", "run the agent only once"),
                         "cannot open %s", path);
    if (fd < 0)
        return vp_print_error(err);
    struct termios terminal;
    bool is_terminal = tcgetattr(fd, &terminal) == 0;
    if (is_terminal) {
        struct termios raw = terminal;
        cfmakeraw(&raw);
        tcsetattr(fd, TCSANOW, &raw);
    }
    /* The port reads as ended for as long as no host is connected. */
    struct vp_lines host = {.fd = fd};
    for (; serve(&host, settings->once); host.closed = false)
        usleep(RETRY_INTERVAL / VP_MICROSECOND);
    vp_buffer_free(&host.input);
    if (is_terminal)
        tcsetattr(fd, TCSADRAIN, &terminal);
    return VP_EXIT_OK;
}

static int serve_vsock(const struct settings *settings, struct vp_err *err)
{
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_port = (unsigned)settings->vsock, .svm_cid = (unsigned)settings->cid};
    for (bool going = true; going; usleep(RETRY_INTERVAL / VP_MICROSECOND)) {
        VP_CLOSED int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (fd < 0) {
            vp_err_set_errno(err, "load the module vmw_vsock_virtio_transport", "cannot use vsock");
            return vp_print_error(err);
        }
        struct vp_lines host = {.fd = fd};
        going = connect(fd, (struct sockaddr *)&address, sizeof address) != 0 || serve(&host, settings->once);
        vp_buffer_free(&host.input);
    }
    return VP_EXIT_OK;
}

#define AT(member) .offset = offsetof(struct settings, member)

static const struct vp_option options[] = {
    {"port", 0, VP_OPTION_TEXT, AT(port), "DEVICE",
     .help = "the serial port or Xen console (default: the one named " VP_AGENT_PORT ")"},
    {"vsock", 0, VP_OPTION_NUMBER, AT(vsock), "PORT", "connect to this vsock port of the host instead",
     .least = 1, .most = UINT32_MAX - 1},
    {"cid", 0, VP_OPTION_NUMBER, AT(cid), "CID", "the host's vsock address (default 2)", .least = 1,
     .most = UINT32_MAX - 1},
    {"once", 0, VP_OPTION_FLAG, AT(once), .help = "exit after one recording"},
    {0},
};

int main(int argc, char **argv)
{
    static const struct vp_command command = {
        .name = "virtprof-agent",
        .standalone = true,
        .summary = "record this guest whenever its host asks",
        .usage = "[OPTION]...",
        .examples =
            "  virtprof-agent &               # on the host: virtprof record --guest agent:unix:SOCKET\n"
            "  virtprof-agent --vsock 5000 &  # on the host: virtprof record --guest agent:vsock:5000\n",
        .options = options,
    };
    if (argc == 2 && strcmp(argv[1], "--version") == 0) {
        puts("virtprof-agent " VP_VERSION);
        return vp_finish_stdout(VP_EXIT_OK);
    }
    struct settings settings = {.cid = VMADDR_CID_HOST};
    struct vp_err err;
    if (!vp_parse_options(&command, argv + 1, &settings, NULL, &err))
        return vp_print_error(&err);
    signal(SIGPIPE, SIG_IGN);
    return settings.vsock ? serve_vsock(&settings, &err) : serve_port(&settings, &err);
}
