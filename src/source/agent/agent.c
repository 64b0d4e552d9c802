#include "source/agent/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/sandbox.h"
#include "base/socket.h"
#include "base/text.h"
#include "relay/relay.h"
#include "source/agent/lines.h"
#include "source/socket_identity.h"
#include "store/follow.h"
#include "store/writer.h"

#define HELLO_LIMIT (8 * VP_SECOND)
#define START_LIMIT (60 * VP_SECOND) /* it reads its kernel's symbols, perhaps under emulation */
#define STOP_LIMIT (5 * VP_SECOND)
#define STALL (5 * VP_SECOND)
#define TICK (250 * VP_MILLISECOND)
enum { FIRST_PINGS = 8, MAX_CPUS = 4096, MAX_LATE_NAMES_A_SAMPLE = 32 };

struct session {
    const struct vp_guest_spec *spec;
    struct vp_relay_link link;
    struct vp_lines agent;
    struct vp_writer *writer;
    struct vp_follower *follower;
    uint64_t offset;               /* added to the agent's times */
    uint64_t round_trip, measured; /* of the ping that gave it, and when */
    uint64_t began, stopped;       /* samples outside are not part of the recording */
    uint64_t heard, pinged, budget_spent, late_names;
    uint32_t cpus;
    uint64_t cycles_per_second, clock_since; /* of its event; see struct vp_counter */
    bool described, said_stalled;
};

static int listen_on_vsock(const char *port_text, struct vp_err *err)
{
    uint64_t port;
    if (!vp_parse_number(port_text, 0, UINT32_MAX - 1, &port)) {
        vp_err_set(err, VP_E_USAGE, "write agent:vsock:PORT", "'%s' is not a port", port_text);
        return -1;
    }
    VP_CLOSED int listener = socket(AF_VSOCK, SOCK_STREAM, 0);
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_port = (unsigned)port, .svm_cid = VMADDR_CID_ANY};
    int fd = -1;
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, 1) != 0)
        vp_err_set_errno(err, "load the module vhost_vsock, and use a free port",
                         "cannot listen on vsock port %s", port_text);
    else if (!vp_wait_readable(listener, vp_now() + HELLO_LIMIT) || (fd = accept(listener, NULL, NULL)) < 0)
        vp_err_set(err, VP_E_GONE, "in the guest, run: virtprof-agent --vsock PORT",
                   "no agent connected to vsock port %s", port_text);
    return fd;
}

static int connect_to_agent(const struct vp_guest_spec *spec, char name[static 64], struct vp_err *err)
{
    const char *target = spec->target;
    if (spec->via)
        return spec->via->open_channel(vp_via_target(spec), VP_AGENT_PORT, name, err);
    if (vp_starts_with(target, "vsock:"))
        return listen_on_vsock(target + strlen("vsock:"), err);
    return vp_relay_connect(spec, target + strlen("unix:"),
                            "give the socket of the guest's virtio-serial port", err);
}

/* The agent read its clock about halfway through the round trip. The quickest trip bounds the error best,
 * but its worth fades as the two clocks drift apart. */
static void on_clock(void *context, uint64_t sent, uint64_t agent_time)
{
    struct session *session = context;
    uint64_t now = vp_now(), trip = now - sent;
    if (sent > now || (session->measured && trip > session->round_trip + (now - session->measured) / 2000))
        return;
    session->offset = sent + trip / 2 - agent_time;
    session->round_trip = trip;
    session->measured = now;
}

static bool shake_hands(struct session *session, struct vp_err *err)
{
    static const char remedy[] =
        "start virtprof-agent in the guest, as root, and let no other client use the socket";
    struct vp_lines *agent = &session->agent;
    uint64_t deadline = vp_now() + HELLO_LIMIT, nonce = vp_hash_mix(vp_hash_seed, deadline), numbers[2];
    VP_FREED char *ready = vp_format(VP_AGENT_READY "%" PRIu64, nonce);
    const char *line = vp_lines_send(agent, "\n" VP_AGENT_HELLO "%" PRIu64, nonce) ? "" : NULL;
    while (line && !vp_ends_with(line, ready))
        line = vp_now() < deadline ? vp_lines_next(agent, deadline) : NULL;
    if (!line)
        return vp_fail(err, VP_E_GONE, remedy, "no agent answers on %s", session->spec->target);
    for (int i = 0; i < FIRST_PINGS; i++) {
        if (!vp_lines_send(agent, "ping %" PRIu64, vp_now()) ||
            !vp_line_is(vp_lines_next(agent, vp_now() + STALL), "pong", numbers, 2))
            return vp_fail(err, VP_E_CORRUPT, remedy, "the agent on %s does not answer a ping",
                           session->spec->target);
        on_clock(session, numbers[0], numbers[1]);
    }
    vp_lines_send(agent, "start %u %u", session->spec->frequency, session->spec->stack_bytes);
    line = vp_lines_next(agent, vp_now() + HELLO_LIMIT);
    return vp_line_is(line, "ok", NULL, 0) ||
           vp_fail(err, VP_E_SYSTEM, NULL, "the agent on %s cannot record: %s", session->spec->target,
                   vp_line_is(line, "error", NULL, 0) ? line + strlen("error") + (line[5] != 0)
                                                      : "it gave no reason");
}

static void on_machine(void *context, uint32_t number, const struct vp_machine *machine)
{
    struct session *session = context;
    struct vp_machine ours = *machine;
    ours.method = session->spec->via ? "active domain, by virtprof-agent" : "virtprof-agent";
    if (number == 0) {
        vp_writer_machine(session->writer, 0, &ours);
        session->cpus = VP_MIN(machine->cpus, (uint32_t)MAX_CPUS);
        session->described = true;
    }
}

/* Twice what all its CPUs could honestly give: a flood must not fill the host's disk. */
static bool is_over_budget(const struct session *session)
{
    uint64_t seconds = session->began ? (vp_now() - session->began) / VP_SECOND + 2 : 2;
    return session->budget_spent > 2 * seconds * session->spec->frequency * VP_MAX(session->cpus, 1u) + 1000;
}

static void on_counter(void *context, uint32_t number, const struct vp_counter *counter)
{
    struct session *session = context;
    if (number != 0)
        return;
    session->clock_since = vp_counter_is_clock(counter) ? counter->since : UINT64_MAX;
    session->cycles_per_second = counter->per_second ? counter->per_second : session->cycles_per_second;
}

/* The guest may count cycles, whatever the host does. Its weights are stored as time, like a timer's. */
static uint64_t nanoseconds_of(const struct session *session, const struct vp_sample *sample)
{
    if (sample->time >= session->clock_since)
        return sample->weight;
    if (!session->cycles_per_second)
        return VP_SECOND / session->spec->frequency;
    return (uint64_t)VP_MIN((double)sample->weight / (double)session->cycles_per_second * VP_SECOND, 0x1p62);
}

static void on_sample(void *context, const struct vp_sample *sample)
{
    struct session *session = context;
    struct vp_sample ours = *sample;
    ours.time += session->offset;
    ours.weight = nanoseconds_of(session, sample);
    if (!session->began || ours.time < session->began || (session->stopped && ours.time > session->stopped))
        return;
    uint64_t now = vp_now();
    bool ours_to_keep = sample->event == 0 && sample->machine == 0 && ours.time < now + VP_SECOND;
    for (size_t i = 0; i < sample->depth; i++)
        ours_to_keep &= sample->frames[i].machine == 0;
    session->budget_spent++;
    if (is_over_budget(session))
        return;
    if (ours_to_keep)
        vp_writer_sample(session->writer, &ours);
    else
        vp_writer_lost(session->writer, &(struct vp_lost){now, 1, 0, VP_NO_CPU, VP_LOSS_BAD_RECORD});
}

static void on_lost(void *context, const struct vp_lost *lost)
{
    struct session *session = context;
    session->budget_spent++;
    if (session->began && !is_over_budget(session))
        vp_writer_lost(session->writer, &(struct vp_lost){vp_now(), VP_MIN(lost->count, UINT32_MAX), 0,
                                                          lost->cpu, lost->cause});
}

static void note(struct session *session, const char *text, const char *remedy)
{
    vp_writer_note(session->writer, &(struct vp_note){0, text, remedy});
}

static void on_note(void *context, const struct vp_note *theirs)
{
    note(context, theirs->text, theirs->remedy);
}

static void on_late_name(void *context, const struct vp_late_name *name)
{
    struct session *session = context;
    if (++session->late_names <= MAX_LATE_NAMES_A_SAMPLE * session->budget_spent)
        vp_writer_late_name(session->writer, name);
}

static void on_cost(void *context, const struct vp_cost *cost)
{
    struct session *session = context;
    session->budget_spent++;
    if (!is_over_budget(session))
        vp_writer_cost(session->writer, &(struct vp_cost){.cpu_time = VP_MIN(cost->cpu_time, START_LIMIT)});
}

/* False, with the reason, once the stream is over. VP_E_NONE is its proper end. */
static bool read_stream(struct session *session, struct vp_err *err)
{
    struct vp_buffer *input = &session->agent.input;
    if (input->count == 0 && vp_read_some(session->agent.fd, input, 64 * VP_KIB) <= 0)
        return vp_fail(err, VP_E_GONE, NULL, "its agent disconnected");
    bool sound = vp_follower_feed(session->follower, input->at, input->count, err);
    input->count = 0;
    session->heard = vp_now();
    if (!sound)
        return vp_fail(err, VP_E_CORRUPT, NULL, "its agent sent nonsense (%s)", err->cause);
    if (is_over_budget(session))
        return vp_fail(err, VP_E_CORRUPT, NULL, "its agent sent far more samples than were asked for");
    return !vp_follower_complete(session->follower) ||
           vp_fail(err, session->stopped ? VP_E_NONE : VP_E_GONE, NULL, "its agent was stopped");
}

static bool keep_time(struct session *session, struct vp_err *err)
{
    uint64_t now = vp_now();
    if (session->stopped)
        return now - VP_MAX(session->heard, session->stopped) < STOP_LIMIT &&
                       now - session->stopped < 3 * STOP_LIMIT
                   ? true
                   : vp_fail(err, VP_E_GONE, NULL, "its agent stalled, and its last samples are missing");
    if (now - session->heard > STALL && !session->said_stalled) {
        session->said_stalled = true;
        note(session, "its agent has stalled for 5 s", "is the guest paused or overloaded?");
    }
    if (now - session->pinged >= VP_SECOND) {
        session->pinged = now;
        vp_lines_send(&session->agent, "ping %" PRIu64, now);
    }
    return true;
}

static void pass_stream_on(struct session *session)
{
    struct vp_err err;
    for (bool going = true; going;) {
        struct pollfd fds[] = {{session->agent.fd, POLLIN, 0},
                               {session->stopped ? -1 : session->link.control, POLLIN, 0}};
        struct timespec timeout = vp_timespec(TICK);
        ppoll(fds, 2, &timeout, NULL);
        if (fds[1].revents && vp_read_all(session->link.control, &(char){0}, 1)) {
            session->began = vp_now();
        } else if (fds[1].revents) {
            session->stopped = vp_now();
            vp_lines_send(&session->agent, "stop");
        }
        going = (!fds[0].revents || read_stream(session, &err)) && keep_time(session, &err) &&
                vp_writer_flush(session->writer, vp_now(), &err);
    }
    if (err.kind != VP_E_NONE) {
        VP_FREED char *text = vp_format("its part of the profile ends early: %s", err.cause);
        note(session, text, "");
    }
    vp_writer_cost(session->writer, &(struct vp_cost){.cpu_time = vp_clock(CLOCK_PROCESS_CPUTIME_ID)});
    if (!vp_writer_finish(session->writer, vp_now(), &err))
        _exit(1);
}

static bool await_description(struct session *session, struct vp_err *err)
{
    for (uint64_t deadline = vp_now() + START_LIMIT; !session->described;) {
        if (session->agent.input.count == 0 &&
            (vp_now() > deadline || !vp_wait_readable(session->agent.fd, deadline)))
            return vp_fail(err, VP_E_GONE, NULL, "the agent on %s did not start to record",
                           session->spec->target);
        if (!read_stream(session, err))
            return vp_fail(err, VP_E_CORRUPT, NULL, "cannot record %s: %s", session->spec->target,
                           err->cause);
    }
    return true;
}

static void work(const struct vp_guest_spec *spec, struct vp_relay_link link)
{
    static const struct vp_follow_ops ops = {.machine = on_machine,
                                             .counter = on_counter,
                                             .sample = on_sample,
                                             .lost = on_lost,
                                             .note = on_note,
                                             .cost = on_cost,
                                             .late_name = on_late_name,
                                             .clock = on_clock};
    struct vp_err err;
    char name[64] = "";
    struct session session = {.spec = spec, .link = link, .agent.fd = connect_to_agent(spec, name, &err)};
    prctl(PR_SET_NAME, "virtprof-reader");
    session.writer = vp_writer_new(link.output, false);
    session.follower = vp_follower_new(&ops, &session, true);
    vp_writer_machine(session.writer, 0,
                      &(struct vp_machine){"", "", "", "virtprof-agent", 0, spec->frequency});
    vp_writer_counter(session.writer, 0, &(struct vp_counter){"", "", "", .frequency = spec->frequency});
    /* Not blocking: an agent that does not read must not hold us up. */
    if (session.agent.fd >= 0)
        fcntl(session.agent.fd, F_SETFL, O_NONBLOCK);
    if (session.agent.fd >= 0 && vp_sandbox_enter(0, &err) && shake_hands(&session, &err) &&
        await_description(&session, &err)) {
        vp_relay_ready(link, name);
        pass_stream_on(&session);
    } else {
        vp_relay_refuse(link, &err);
    }
    vp_follower_free(session.follower);
    vp_writer_free(session.writer);
    vp_buffer_free(&session.agent.input);
}

static struct vp_source *open_guest(const struct vp_guest_spec *spec, uint32_t machine, struct vp_err *err)
{
    if (spec->waits == VP_WAITS_LISTED)
        return vp_fail_null(err, VP_E_USAGE,
                            "give the guest by its hypervisor, or run virtprof stacks -p in it",
                            "an agent cannot list its guest's tasks");
    return vp_relay_open(spec, work, machine, err);
}

static void identify(struct vp_guest_spec *spec)
{
    if (spec->via)
        spec->via->identify(spec);
    else if (vp_starts_with(spec->target, "unix:"))
        vp_identify_by_socket(spec, spec->target + strlen("unix:"));
}

const struct vp_guest_kind vp_agent_kind = {
    .name = "agent", .sampling = VP_SAMPLED_FROM_INSIDE, .open = open_guest, .identify = identify};
