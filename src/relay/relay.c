#include "relay/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "guest/guest.h"
#include "store/follow.h"

/* A worker has shorter limits of its own: these are for one that hangs. */
#define READY_LIMIT (210 * VP_SECOND)           /* longer than the probe's own limit */
#define DISCOVERED_READY_LIMIT (15 * VP_SECOND) /* the others do not wait for it any longer */
#define EXIT_LIMIT (2 * VP_SECOND)
#define STOP_LIMIT (20 * VP_SECOND)
enum { MAX_NOTES = 100, READS_PER_DRAIN = 16 };

struct verdict {
    struct vp_err err; /* VP_E_NONE: ready */
    char name[sizeof((struct vp_source *)0)->name];
};

struct relay {
    struct vp_source source;
    const struct vp_guest_spec *spec;
    const struct vp_sink *sink;
    struct vp_child worker; /* its link is the control socket */
    struct vp_follower *follower;
    VP_VEC(struct vp_frame) frames;
    VP_VEC(uint32_t) inner;                       /* our numbers for its machines, from its second on */
    const struct vp_hypervisor_image *hypervisor; /* set once it has been sent counted samples */
    uint32_t last_event;                          /* the highest among those */
    unsigned notes;
    uint64_t opened, stop_deadline;
    bool has_verdict;
    struct verdict verdict;
};

int vp_relay_connect(const struct vp_guest_spec *spec, const char *path, const char *remedy,
                     struct vp_err *err)
{
    return spec->is_connected ? spec->connection : vp_connect_unix(path, remedy, err);
}

void vp_relay_ready(struct vp_relay_link link, const char *name)
{
    struct verdict verdict = {0};
    snprintf(verdict.name, sizeof verdict.name, "%s", name);
    send(link.control, &verdict, sizeof verdict, MSG_NOSIGNAL);
}

void vp_relay_refuse(struct vp_relay_link link, const struct vp_err *err)
{
    send(link.control, &(struct verdict){.err = *err}, sizeof(struct verdict), MSG_NOSIGNAL);
}

static void emit(const struct relay *relay, struct vp_event event)
{
    event.machine = relay->source.machine;
    vp_emit(relay->sink, &event);
}

/* A guest of a hypervisor that itself runs as our guest. */
static void on_inner_machine(struct relay *relay, uint32_t number, struct vp_machine machine)
{
    if (number - 1 == relay->inner.count && number <= VP_MAX_INNER_MACHINES)
        vp_vec_push(&relay->inner, (*relay->spec->machines)++);
    VP_FREED char *name = vp_format("%s/%.16s", relay->source.name, machine.name);
    machine.name = name;
    machine.kind = relay->spec->hypervisor->hypervisor->name;
    machine.frequency = relay->spec->frequency;
    if (number <= relay->inner.count)
        vp_emit(relay->sink, &(struct vp_event){.kind = VP_EVENT_MACHINE,
                                                .machine = relay->inner.at[number - 1],
                                                .description = machine});
}

static void on_machine(void *context, uint32_t number, const struct vp_machine *machine)
{
    struct relay *relay = context;
    struct vp_machine renamed = *machine;
    renamed.name = relay->source.name;
    renamed.kind = relay->spec->kind->name;
    if (number == 0)
        emit(relay, (struct vp_event){.kind = VP_EVENT_MACHINE, .description = renamed});
    else if (relay->spec->hypervisor && relay->spec->machines)
        on_inner_machine(relay, number, *machine);
}

static uint32_t our_number(const struct relay *relay, uint32_t machine)
{
    return machine - 1 < relay->inner.count ? relay->inner.at[machine - 1] : relay->source.machine;
}

/* A wait becomes as many samples as the guest's clock would have taken meanwhile. */
static void count_wait(const struct relay *relay, struct vp_sample *wait)
{
    const struct vp_guest_spec *spec = relay->spec;
    wait->event = spec->wait_event;
    if (spec->waits == VP_WAITS_LISTED)
        return;
    uint64_t interval = VP_SECOND / spec->frequency, time = VP_MIN(wait->weight, vp_now() - relay->opened);
    wait->repeats = VP_MAX((time + interval / 2) / interval, 1u) - 1;
    wait->weight = time / (wait->repeats + 1);
}

static void on_sample(void *context, const struct vp_sample *sample)
{
    struct relay *relay = context;
    struct vp_sample ours = *sample;
    ours.machine = our_number(relay, sample->machine);
    relay->frames.count = 0;
    for (size_t i = 0; i < sample->depth; i++) {
        bool in_hypervisor = relay->hypervisor && sample->frames[i].mode == VP_MODE_HYPERVISOR;
        vp_vec_push(&relay->frames, in_hypervisor
                                        ? vp_hypervisor_frame(relay->hypervisor, sample->frames[i].address, 0)
                                        : sample->frames[i]);
        relay->frames.at[i].machine = ours.machine;
    }
    ours.event = sample->event <= relay->last_event ? sample->event : 0;
    if (relay->spec->waits == VP_WAITS_UNWANTED || relay->spec->kind->sampling == VP_SAMPLED_FROM_INSIDE)
        ours.wait = (struct vp_wait){0};
    else if (sample->wait.kind != VP_WAIT_NONE)
        count_wait(relay, &ours);
    ours.frames = relay->frames.at;
    emit(relay, (struct vp_event){.kind = VP_EVENT_SAMPLE, .time = sample->time, .sample = &ours});
}

static void on_lost(void *context, const struct vp_lost *lost)
{
    const struct relay *relay = context;
    struct vp_lost ours = *lost;
    ours.machine = our_number(relay, lost->machine);
    vp_emit_lost(relay->sink, ours);
}

static void on_note(void *context, const struct vp_note *note)
{
    struct relay *relay = context;
    if (relay->notes >= MAX_NOTES)
        return;
    if (++relay->notes < MAX_NOTES)
        vp_emit_note(relay->sink, relay->source.machine, note->text, note->remedy);
    else
        vp_emit_note(relay->sink, relay->source.machine, "further messages about this guest are left out",
                     "");
}

static void on_late_name(void *context, const struct vp_late_name *name)
{
    emit(context, (struct vp_event){.kind = VP_EVENT_LATE_NAME, .late_name = *name});
}

static void on_cost(void *context, const struct vp_cost *cost)
{
    const struct relay *relay = context;
    struct vp_event event = {.kind = VP_EVENT_COST, .cost = *cost};
    event.cost.machine = relay->source.machine;
    emit(relay, event);
}

static void take_name(struct relay *relay, const char *own)
{
    const char *target = vp_base_name(relay->spec->target);
    if (relay->spec->name || own[0])
        snprintf(relay->source.name, sizeof relay->source.name, "%s",
                 relay->spec->name ? relay->spec->name : own);
    else
        snprintf(relay->source.name, sizeof relay->source.name, "%.*s", (int)(1 + strcspn(target + 1, ".")),
                 target);
}

static void await_exit(struct relay *relay)
{
    for (uint64_t deadline = vp_now() + VP_SECOND; !vp_child_peek(&relay->worker) && vp_now() < deadline;)
        usleep(1000);
}

/* What ended the worker, or else its reader, whose signal it passes on as its exit status. */
static const char *cause_of_death(struct relay *relay, char out[static 64])
{
    await_exit(relay);
    int signal = vp_shell_status(relay->worker.status) - 128;
    return signal > 0 ? vp_how_it_ended(out, W_EXITCODE(0, signal)) : "has died";
}

/* A dying worker's descriptors close before its status is known, and its reader may finish in between. */
static bool worker_was_killed(struct relay *relay)
{
    if (!relay->stop_deadline && relay->spec->waits != VP_WAITS_LISTED)
        await_exit(relay);
    return vp_child_peek(&relay->worker) && WIFSIGNALED(relay->worker.status);
}

static bool await_verdict(struct relay *relay, uint64_t deadline)
{
    struct verdict *verdict = &relay->verdict;
    if (relay->has_verdict || !vp_wait_readable(relay->worker.link, deadline))
        return relay->has_verdict;
    char how[64];
    if (recv(relay->worker.link, verdict, sizeof *verdict, 0) != sizeof *verdict)
        vp_err_set(&verdict->err, VP_E_SYSTEM, NULL, "the helper for %s:%s %s", relay->spec->kind->name,
                   relay->spec->target, cause_of_death(relay, how));
    verdict->err.cause[sizeof verdict->err.cause - 1] = verdict->err.remedy[sizeof verdict->err.remedy - 1] =
        0;
    verdict->name[sizeof verdict->name - 1] = 0;
    return relay->has_verdict = true;
}

static bool prepare(struct vp_source *source, struct vp_err *err)
{
    struct relay *relay = (struct relay *)source;
    if (relay->spec->discovered) {
        await_verdict(relay, relay->opened + DISCOVERED_READY_LIMIT);
        return true;
    }
    if (!await_verdict(relay, vp_now() + READY_LIMIT))
        return vp_fail(err, VP_E_SYSTEM, NULL, "the helper for %s:%s did not get ready",
                       relay->spec->kind->name, relay->spec->target);
    if (!relay->spec->name)
        take_name(relay, relay->verdict.name);
    *err = relay->verdict.err;
    return err->kind == VP_E_NONE;
}

static void describe(struct vp_source *source, const struct vp_sink *sink)
{
    struct relay *relay = (struct relay *)source;
    relay->sink = sink;
    on_machine(relay, 0,
               &(struct vp_machine){.release = "", .method = "", .frequency = relay->spec->frequency});
    if (relay->spec->waits == VP_WAITS_RECORDED && relay->spec->kind->sampling == VP_SAMPLED_FROM_INSIDE)
        vp_emit_note(sink, source->machine, "its agent does not record waits",
                     "for those, give the guest by its hypervisor too, each with a name=");
}

static void start(struct vp_source *source)
{
    send(((struct relay *)source)->worker.link, "", 1, MSG_NOSIGNAL);
}

void vp_relay_start_without_holds(struct vp_source *source)
{
    send(((struct relay *)source)->worker.link, "\1", 1, MSG_NOSIGNAL);
}

static void end(struct relay *relay, const char *trouble)
{
    if (trouble)
        vp_emit_notef(relay->sink, relay->source.machine, "", "its part of the profile ends early: %s",
                      trouble);
    vp_fd_drop(&relay->source.fd);
    shutdown(relay->worker.link, SHUT_WR);
    relay->source.ended = true;
}

static void end_by_death(struct relay *relay)
{
    char how[64];
    VP_FREED char *trouble = vp_format("the process that read it %s", cause_of_death(relay, how));
    end(relay, trouble);
}

static void drain(struct vp_source *source, const struct vp_sink *sink)
{
    (void)sink;
    struct relay *relay = (struct relay *)source;
    if (await_verdict(relay, 0) && relay->verdict.err.kind != VP_E_NONE) {
        vp_emit_notef(relay->sink, source->machine, relay->verdict.err.remedy, "it is not recorded: %s",
                      relay->verdict.err.cause);
        end(relay, NULL);
    }
    for (int i = 0; i < READS_PER_DRAIN && !source->ended; i++) {
        uint8_t bytes[65536];
        struct vp_err err;
        ssize_t count = read(source->fd, bytes, sizeof bytes);
        /* A worker that gives up says why first: that is for the next drain. */
        if (count < 0 || (count == 0 && !relay->has_verdict))
            break;
        if (!vp_follower_feed(relay->follower, bytes, (size_t)count, &err))
            end(relay, err.cause);
        else if (vp_follower_complete(relay->follower) ? worker_was_killed(relay) : count == 0)
            end_by_death(relay);
        else if (vp_follower_complete(relay->follower))
            end(relay, NULL);
    }
    if (!source->ended && relay->stop_deadline && vp_now() > relay->stop_deadline)
        end(relay, "the process that read it did not finish");
}

static void stop(struct vp_source *source, const struct vp_sink *sink)
{
    (void)sink;
    struct relay *relay = (struct relay *)source;
    shutdown(relay->worker.link, SHUT_WR);
    relay->stop_deadline = vp_now() + STOP_LIMIT;
}

static void free_relay(struct vp_source *source)
{
    struct relay *relay = (struct relay *)source;
    /* Its end of the link closes when it has put the hypervisor back as it was, and exited. */
    vp_fd_drop(&source->fd);
    shutdown(relay->worker.link, SHUT_WR);
    await_verdict(relay, vp_now() + EXIT_LIMIT);
    vp_wait_readable(relay->worker.link, vp_now() + EXIT_LIMIT);
    /* Safe at any moment: the kernel lets a held vCPU go when its tracer dies. */
    kill(-relay->worker.pid, SIGKILL);
    vp_child_stop(&relay->worker, SIGKILL);
    close(relay->worker.link);
    vp_follower_free(relay->follower);
    vp_vec_free(&relay->inner);
    vp_vec_free(&relay->frames);
    free(relay);
}

const struct vp_guest_spec *vp_relay_spec(const struct vp_source *source)
{
    return source->ops->drain == drain ? ((const struct relay *)source)->spec : NULL;
}

static void set_frequency(struct vp_source *source, uint32_t frequency)
{
    send(((struct relay *)source)->worker.link, &frequency, sizeof frequency, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool vp_relay_send_counted(struct vp_source *source, const struct vp_hypervisor_image *hypervisor,
                           const void *samples, size_t size)
{
    struct relay *relay = (struct relay *)source;
    struct vp_counted counted;
    for (struct vp_cursor c = vp_cursor_on(samples, size); vp_counted_next(&c, &counted);)
        relay->last_event = VP_MAX(relay->last_event, counted.event);
    relay->hypervisor = hypervisor;
    return send(relay->worker.link, samples, size, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)size;
}

struct job {
    const struct vp_guest_spec *spec;
    vp_relay_worker *worker;
    int output;
};

static int run_worker(void *context, int control)
{
    const struct job *job = context;
    job->worker(job->spec, (struct vp_relay_link){control, job->output});
    return 0;
}

/* It has a session of its own, since Ctrl-Z must not stop a process that holds a vCPU. It outlives the
 * recorder for as long as it takes to put the hypervisor back as it was. */
static bool start_worker(struct vp_child *child, struct job job, struct vp_err *err)
{
    const struct vp_guest_spec *spec = job.spec;
    VP_FREED char *what = vp_format("a helper for %s", spec->target);
    VP_FREED int *kept = vp_alloc(spec->kept_count + 2, sizeof *kept);
    kept[0] = job.output;
    kept[1] = spec->is_connected ? spec->connection : -1;
    for (size_t i = 0; i < spec->kept_count; i++)
        kept[i + 2] = spec->kept_fds[i];
    struct vp_child_options options = {.what = what,
                                       .run = run_worker,
                                       .context = &job,
                                       .link_type = SOCK_SEQPACKET,
                                       .kept = kept,
                                       .kept_count = spec->kept_count + 2,
                                       .own_session = true,
                                       .ignores_signals = true};
    return vp_child_start(child, &options, err);
}

struct vp_source *vp_relay_open(const struct vp_guest_spec *spec, vp_relay_worker *worker, uint32_t machine,
                                struct vp_err *err)
{
    static const struct vp_source_ops ops = {prepare, describe, start, drain, stop, free_relay};
    static const struct vp_follow_ops follow = {.machine = on_machine,
                                                .sample = on_sample,
                                                .lost = on_lost,
                                                .note = on_note,
                                                .cost = on_cost,
                                                .late_name = on_late_name};
    int output[2];
    if (pipe2(output, O_CLOEXEC) != 0)
        return vp_fail_errno_null(err, "raise the limits on processes and open files",
                                  "cannot start a helper for %s", spec->target);
    VP_CLOSED int ours = output[0];
    VP_CLOSED int theirs = output[1];
    fcntl(ours, F_SETFL, O_NONBLOCK);
    struct vp_child child;
    if (!start_worker(&child, (struct job){spec, worker, theirs}, err))
        return NULL;
    struct relay *relay = vp_new(struct relay);
    relay->source = (struct vp_source){.ops = &ops, .machine = machine, .fd = vp_fd_move(&ours)};
    if (spec->kind->sampling == VP_SAMPLED_BY_PAUSES) {
        relay->source.set_frequency = set_frequency;
        relay->source.frequency = spec->frequency;
    }
    relay->spec = spec;
    relay->opened = vp_now();
    take_name(relay, "");
    relay->worker = child;
    relay->follower = vp_follower_new(&follow, relay, false);
    return &relay->source;
}
