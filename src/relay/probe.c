#include "relay/probe.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/socket.h"
#include "disk/fetcher.h"
#include "guest/counted.h"
#include "guest/system.h"
#include "relay/broker.h"
#include "relay/budget.h"
#include "relay/messages.h"
#include "relay/reader.h"

#define WARM_UP_LIMIT (180 * VP_SECOND) /* seconds are usual, but an overloaded host may take minutes */
#define MAX_WARM_UPS 8
#define FINISH_LIMIT (15 * VP_SECOND)
#define MAX_QUEUED (8 * VP_MIB)
/* A snapshot is best named while its process lives, and to be woken for each would cost the vCPU. */
#define BUSY_POLL (10 * VP_MILLISECOND)
#define QUIET_POLL (40 * VP_MILLISECOND)

#define LOOK_INTERVAL (30 * VP_MILLISECOND)
enum { LOOKS_AT_ONCE = 4 };

static const struct vp_capture_program no_program;

struct vcpu {
    bool present;                       /* at the last try; otherwise it has no samples to lose */
    struct vp_capture_program *program; /* NULL until the reader has sent one */
    uint64_t lost[VP_LOSS_COUNT];       /* not yet reported */
    struct vp_budget budget;
};

struct probe {
    const struct vp_hv_ops *ops;
    const struct vp_guest_spec *spec;
    struct vp_relay_link link;
    struct vp_hv *hv;
    struct vp_child reader, fetcher;
    int messages, requests;
    struct vp_buffer queue;
    size_t sent; /* of the queue */
    enum { WARMING_UP, READY, SAMPLING, FINISHING, DONE } phase;
    unsigned warm_ups;
    uint64_t period, next_sample, next_poll, next_report, deadline, random;
    uint64_t paused_time, next_look;
    uint32_t looked_at; /* the last vCPU */
    unsigned pause_percent;
    uint64_t skipped; /* samples that the budget forbade, and whose weight later ones have taken */
    bool has_run;
    bool started;        /* by the recorder, which need not wait for us to be ready */
    struct vp_cost cost; /* not yet reported */
    uint64_t cpu_reported;
    struct vcpu vcpus[VP_MAX_VCPUS];
    struct vp_snapshot snapshot;
};

static void queue(struct probe *probe, enum vp_message_kind kind, const void *payload, size_t length)
{
    vp_buffer_put(&probe->queue, &(struct vp_message_header){kind, (uint32_t)length},
                  sizeof(struct vp_message_header));
    vp_buffer_put(&probe->queue, payload, length);
}

static void send_queued(struct probe *probe)
{
    ssize_t count = probe->sent == probe->queue.count
                        ? 0
                        : send(probe->messages, probe->queue.at + probe->sent,
                               probe->queue.count - probe->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    probe->sent += count > 0 ? (size_t)count : 0;
    if (probe->sent >= probe->queue.count / 2) {
        vp_buffer_consume(&probe->queue, probe->sent);
        probe->sent = 0;
    }
    if (probe->phase == FINISHING && probe->queue.count == 0)
        shutdown(probe->messages, SHUT_WR);
}

static void on_note(void *context, const char *text, const char *remedy)
{
    VP_FREED char *both = vp_format("%.900s%c%.900s", text, 0, remedy);
    size_t first = strlen(both) + 1;
    queue(context, VP_MESSAGE_NOTE, both, first + strlen(both + first) + 1);
}

static void set_program(struct probe *probe, uint32_t vcpu, const struct vp_capture_program *program)
{
    struct vcpu *own = &probe->vcpus[vcpu];
    own->program = own->program ? own->program : vp_new(struct vp_capture_program);
    *own->program = *program;
    if (probe->ops->set_program)
        probe->ops->set_program(probe->hv, vcpu, program);
}

static void set_process_program(struct probe *probe, uint64_t key, const struct vp_process_program *program)
{
    if (vp_process_programs_set(&probe->hv->processes, key, program) && probe->ops->set_process_program)
        probe->ops->set_process_program(probe->hv, key, program);
}

static void on_reset(void *context)
{
    struct probe *probe = context;
    for (uint32_t i = 0; i < probe->hv->vcpus; i++)
        set_program(probe, i, &no_program);
    queue(probe, VP_MESSAGE_RESET, NULL, 0);
}

static void on_changed(void *context)
{
    struct probe *probe = context;
    if (!probe->hv)
        return;
    struct vp_message_machine machine = {.vcpus = probe->hv->vcpus,
                                         .absent_vcpus = probe->hv->absent_vcpus,
                                         .memory_handle = probe->hv->memory_handle,
                                         .ram = probe->hv->ram};
    snprintf(machine.method, sizeof machine.method, "%s", probe->hv->method);
    queue(probe, VP_MESSAGE_MACHINE, &machine, sizeof machine);
}

static bool is_behind(const struct probe *probe)
{
    return probe->queue.count - probe->sent > MAX_QUEUED;
}

static void count_skipped(struct probe *probe, uint64_t count)
{
    if (probe->skipped < VP_SKIPS_WORTH_A_NOTE && probe->skipped + count >= VP_SKIPS_WORTH_A_NOTE) {
        VP_FREED char *text = vp_budget_note(probe->pause_percent);
        on_note(probe, text, VP_BUDGET_REMEDY);
    }
    probe->skipped += count;
    probe->cost.skipped += count;
}

/* For the hold that the back end has just reported, if any, of `count` vCPUs of which `running` ran. */
static void charge(struct probe *probe, uint32_t first, uint32_t count, uint32_t running)
{
    uint64_t length = probe->hv->held_for, now = vp_now();
    if (length == 0)
        return;
    for (uint32_t i = first; i < first + count; i++)
        vp_budget_charge(&probe->vcpus[i].budget, probe->pause_percent, now, length);
    probe->cost.pause_time += running * length;
    probe->cost.pauses += running;
    probe->hv->held_for = 0;
}

static const struct vp_capture_program *program_of(const struct probe *probe, uint32_t vcpu)
{
    return probe->vcpus[vcpu].program ? probe->vcpus[vcpu].program : &no_program;
}

static void queue_snapshot(struct probe *probe, uint32_t vcpu, uint64_t time)
{
    probe->snapshot.state.time = time;
    probe->snapshot.state.vcpu = vcpu;
    if (vp_mode_stands_still(probe->hv->standstill.mode))
        queue(probe, VP_MESSAGE_STANDSTILL, &probe->hv->standstill, sizeof probe->hv->standstill);
    probe->hv->standstill.mode = VP_MODE_USER;
    queue(probe, VP_MESSAGE_SNAPSHOT, &probe->snapshot, vp_snapshot_size(&probe->snapshot));
}

static enum vp_hv_result take_snapshot(struct probe *probe, uint32_t number, uint32_t flags)
{
    struct vcpu *vcpu = &probe->vcpus[number];
    struct vp_snapshot *snapshot = &probe->snapshot;
    uint64_t time = vp_now(), weight = probe->hv->period = probe->period;
    probe->hv->may_hold = vp_budget_allows(&vcpu->budget, probe->pause_percent, time);
    bool adds_stacks = probe->ops->hold && !flags;
    enum vp_hv_result result = (adds_stacks ? probe->ops->hold : probe->ops->snapshot)(
        probe->hv, number, program_of(probe, number), snapshot);
    charge(probe, number, 1, 1);
    vcpu->present = result != VP_HV_ABSENT && !probe->ops->hold;
    vcpu->lost[VP_LOSS_VCPU_UNREADABLE] += result == VP_HV_FAILED && !flags;
    if (result == VP_HV_OVER_BUDGET && !flags)
        vp_budget_skip(&vcpu->budget, weight);
    /* Only a held sample is like the skipped ones: to give their time to an idle one would inflate idle. */
    if (result == VP_HV_TAKEN_HELD) {
        count_skipped(probe, vcpu->budget.skips);
        weight = vp_budget_weigh(&vcpu->budget, weight);
    } else if (result != VP_HV_TAKEN) {
        return result;
    }
    snapshot->state.weight = adds_stacks ? snapshot->state.weight : weight;
    snapshot->state.flags |= flags;
    queue_snapshot(probe, number, time);
    return result;
}

static void take_snapshots(struct probe *probe, uint32_t flags)
{
    bool in_round = probe->ops->begin_round && !is_behind(probe);
    if (in_round) {
        /* A pause of the whole guest is charged to every vCPU, so the first's budget is that of all. */
        probe->hv->may_hold = vp_budget_allows(&probe->vcpus[0].budget, probe->pause_percent, vp_now());
        probe->ops->begin_round(probe->hv);
    }
    uint32_t held = 0;
    for (uint32_t i = 0; i < probe->hv->vcpus; i++) {
        if (is_behind(probe))
            probe->vcpus[i].lost[VP_LOSS_READER_BEHIND] += probe->vcpus[i].present;
        else
            held += take_snapshot(probe, i, flags) == VP_HV_TAKEN_HELD;
    }
    if (in_round) {
        probe->ops->end_round(probe->hv);
        charge(probe, 0, probe->hv->vcpus, held);
    }
}

/* From half a period to one and a half, so that samples cannot fall in step with the guest's timer. */
static uint64_t jittered(struct probe *probe, uint64_t period)
{
    probe->random = vp_hash_mix(probe->random, vp_hash_seed);
    return period / 2 + probe->random % period;
}

static void sample_if_due(struct probe *probe, uint64_t now)
{
    if (now < probe->next_sample)
        return;
    /* One late sample is made up for; to take more in a burst would all but repeat it. */
    uint64_t late = (now - probe->next_sample) / probe->period, missed = late > 1 ? late - 1 : 0;
    probe->next_sample += missed * probe->period + jittered(probe, probe->period);
    if (!probe->hv->running && probe->spec->waits != VP_WAITS_LISTED) {
        probe->paused_time += (missed + 1) * probe->period;
        return;
    }
    /* A guest may be paused while it is being built. */
    if (!probe->has_run && probe->spec->discovered)
        probe->paused_time = 0;
    probe->has_run = true;
    for (uint32_t i = 0; missed > 0 && i < probe->hv->vcpus; i++)
        probe->vcpus[i].lost[VP_LOSS_SAMPLER_LATE] += probe->vcpus[i].present ? missed : 0;
    take_snapshots(probe, 0);
}

/* What is left waits with the back end, which counts what it has no room for. */
static void pass_snapshots_on(struct probe *probe, size_t most_queued)
{
    const struct vp_snapshot *snapshot;
    bool any = false;
    while (probe->queue.count - probe->sent <= most_queued && (snapshot = probe->ops->next(probe->hv))) {
        queue(probe, VP_MESSAGE_SNAPSHOT, snapshot, vp_snapshot_size(snapshot));
        any = true;
    }
    probe->next_poll = vp_now() + jittered(probe, any ? BUSY_POLL : QUIET_POLL);
}

/* It goes with the polls, so that an idle guest costs no more wake-ups. */
static void look_at_sleepers(struct probe *probe, uint64_t now)
{
    if (!probe->ops->look || now < probe->next_look || is_behind(probe))
        return;
    probe->next_look = now + LOOK_INTERVAL;
    for (uint32_t i = 0; i < VP_MIN(probe->hv->vcpus, (uint32_t)LOOKS_AT_ONCE); i++) {
        uint32_t vcpu = probe->looked_at = (probe->looked_at + 1) % probe->hv->vcpus;
        if (probe->ops->look(probe->hv, vcpu, program_of(probe, vcpu), &probe->snapshot))
            queue_snapshot(probe, vcpu, now);
    }
}

static void report(struct probe *probe, uint64_t now)
{
    for (uint32_t i = 0; i < probe->hv->vcpus; i++) {
        for (unsigned cause = 0; cause < VP_LOSS_COUNT; cause++) {
            uint64_t *count = &probe->vcpus[i].lost[cause];
            if (*count > 0)
                queue(probe, VP_MESSAGE_LOST, &(struct vp_lost){now, *count, 0, i, cause},
                      sizeof(struct vp_lost));
            *count = 0;
        }
    }
    probe->cost.cpu_time = vp_clock(CLOCK_PROCESS_CPUTIME_ID) - probe->cpu_reported;
    probe->cpu_reported += probe->cost.cpu_time;
    queue(probe, VP_MESSAGE_COST, &probe->cost, sizeof probe->cost);
    probe->cost = (struct vp_cost){0};
    probe->next_report = now + VP_SECOND;
}

static void finish(struct probe *probe)
{
    if (probe->ops->next)
        pass_snapshots_on(probe, 10 * MAX_QUEUED);
    if (probe->paused_time > 0) {
        VP_FREED char *text =
            vp_format("it was paused for %.1f s, which has no samples", vp_seconds(probe->paused_time));
        on_note(probe, text,
                "virtprof never resumes a guest: do that with its monitor's cont, or xl unpause");
    }
    /* No sample will come to take the weight of the last ones that were skipped. */
    for (uint32_t i = 0; i < probe->hv->vcpus && !probe->ops->hold; i++)
        probe->vcpus[i].lost[VP_LOSS_SAMPLER_LATE] += probe->vcpus[i].budget.skips;
    report(probe, vp_now());
    probe->phase = FINISHING;
    probe->deadline = vp_now() + FINISH_LIMIT;
}

static void refuse(struct probe *probe, const struct vp_err *err)
{
    vp_relay_refuse(probe->link, err);
    probe->phase = DONE;
}

static void answer_read(struct probe *probe, uint64_t address, uint32_t length)
{
    uint8_t answer[1 + VP_MAX_REQUESTED_READ];
    answer[0] = length <= VP_MAX_REQUESTED_READ &&
                probe->hv->memory.read(probe->hv->memory.context, address, answer + 1, length);
    send(probe->requests, answer, answer[0] ? 1 + length : 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* The reader finds the kernel from these, so that the first real sample is as good as the last. */
static void warm_up(struct probe *probe)
{
    probe->warm_ups++;
    take_snapshots(probe, VP_VCPU_WARM_UP);
    queue(probe, VP_MESSAGE_WARMED_UP, NULL, 0);
}

static void on_ready(struct probe *probe, const struct vp_err *refusal, bool in_vain)
{
    /* The page tables may have been those of a process that ended during the search. */
    if (in_vain && probe->warm_ups < MAX_WARM_UPS) {
        warm_up(probe);
        return;
    }
    probe->phase = READY;
    probe->deadline = UINT64_MAX;
    if (refusal->kind == VP_E_NONE)
        vp_relay_ready(probe->link, probe->hv->name);
    else
        refuse(probe, refusal);
}

static void serve_reader(struct probe *probe)
{
    struct vp_request request;
    if (recv(probe->requests, &request, sizeof request, 0) != sizeof request) {
        probe->phase = DONE;
    } else if (request.kind == VP_REQUEST_PROGRAM && request.capture.vcpu < VP_MAX_VCPUS) {
        set_program(probe, request.capture.vcpu, &request.capture.program);
    } else if (request.kind == VP_REQUEST_PROCESS_PROGRAM) {
        set_process_program(probe, request.process.key, &request.process.program);
    } else if (request.kind == VP_REQUEST_READ) {
        answer_read(probe, request.read.address, request.read.length);
    } else if (request.kind == VP_REQUEST_MEMORY) {
        vp_send_fd(probe->requests, probe->hv->memory_fd);
    } else if (request.kind == VP_REQUEST_READY && probe->phase == WARMING_UP) {
        on_ready(probe, &request.ready.refusal, request.ready.in_vain);
    }
}

static void obey_recorder(struct probe *probe)
{
    uint8_t packet[VP_MAX_COUNTED_BYTES];
    ssize_t size = TEMP_FAILURE_RETRY(recv(probe->link.control, packet, sizeof packet, 0));
    struct vp_counted counted;
    if (size <= 0) {
        finish(probe);
    } else if (size == 1) {
        probe->started = true;
        probe->hv->holds_unwanted = packet[0] != 0;
    } else if (size == sizeof(uint32_t)) {
        probe->period = VP_SECOND / VP_MAX(vp_load(packet, sizeof(uint32_t)), 1u);
    } else if (!is_behind(probe)) {
        queue(probe, VP_MESSAGE_COUNTED, packet, (size_t)size);
    } else {
        for (struct vp_cursor c = vp_cursor_on(packet, (size_t)size); vp_counted_next(&c, &counted);)
            probe->vcpus[counted.vcpu % VP_MAX_VCPUS].lost[VP_LOSS_READER_BEHIND]++;
    }
}

static void follow_guest(struct probe *probe)
{
    struct vp_err err;
    if (probe->phase >= FINISHING || probe->ops->update(probe->hv, &err))
        return;
    if (probe->phase == WARMING_UP) {
        refuse(probe, &err);
    } else {
        on_note(probe, err.cause, err.remedy);
        finish(probe);
    }
}

static bool keeps_time(const struct probe *probe)
{
    return !probe->ops->next || probe->hv->holds;
}

static void run_round(struct probe *probe)
{
    bool listening = probe->phase < FINISHING;
    struct pollfd fds[] = {
        {probe->requests, POLLIN, 0},
        {listening ? probe->link.control : -1, POLLIN, 0},
        {listening ? probe->hv->event_fd : -1, POLLIN, 0},
        {probe->queue.count > 0 ? probe->messages : -1, POLLOUT, 0},
    };
    uint64_t wake = probe->phase != SAMPLING ? VP_MIN(probe->deadline, vp_now() + VP_SECOND)
                                             : VP_MIN(keeps_time(probe) ? probe->next_sample : UINT64_MAX,
                                                      probe->ops->next ? probe->next_poll : UINT64_MAX);
    struct timespec timeout = vp_until(wake);
    ppoll(fds, VP_COUNT(fds), &timeout, NULL);
    if (fds[0].revents)
        serve_reader(probe);
    if (fds[1].revents && probe->phase < FINISHING)
        obey_recorder(probe);
    follow_guest(probe);
    uint64_t now = vp_now();
    if (probe->phase == READY && probe->started) {
        probe->phase = SAMPLING;
        queue(probe, VP_MESSAGE_STARTED, NULL, 0);
        probe->next_sample = now + jittered(probe, probe->period) / 2;
    }
    if (probe->phase == SAMPLING) {
        if (keeps_time(probe))
            sample_if_due(probe, now);
        if (probe->ops->next && now >= probe->next_poll) {
            pass_snapshots_on(probe, MAX_QUEUED);
            look_at_sleepers(probe, now);
        }
        if (now >= probe->next_report && probe->queue.count <= MAX_QUEUED)
            report(probe, now);
    }
    send_queued(probe);
    if (now > probe->deadline && probe->phase == WARMING_UP) {
        struct vp_err err;
        vp_err_set(&err, VP_E_SYSTEM, "try again when this machine is less busy",
                   "looking for the guest's kernel took too long");
        refuse(probe, &err);
    } else if (now > probe->deadline) {
        probe->phase = DONE;
    }
}

static bool reads_no_disk(const struct vp_guest_spec *spec)
{
    return spec->disk_count == 1 && strcmp(spec->disks[0], "none") == 0;
}

static bool start_fetcher(struct probe *probe, struct vp_err *err)
{
    const struct vp_guest_spec *spec = probe->spec;
    VP_SCOPED(vp_disk_source_free) struct vp_disk_source source = {0};
    if (probe->ops->list_disks && !reads_no_disk(spec))
        probe->ops->list_disks(probe->hv, &source);
    if (spec->disk_count > 0)
        vp_disk_source_free(&source);
    for (size_t i = 0; i < spec->disk_count; i++)
        vp_disk_source_add(&source, spec->disks[i], NULL, false);
    struct vp_fetcher_options options = {reads_no_disk(spec) ? NULL : &source, spec->disk_count > 0,
                                         spec->root};
    return vp_fetcher_start(&probe->fetcher, &options, err);
}

static bool start_reader(struct probe *probe, int kernel, int hypervisor, struct vp_err *err)
{
    int messages[2], requests[2], files[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, messages) != 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET, 0, requests) != 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET, 0, files) != 0)
        return vp_fail_errno(err, "raise the limits on processes and open files",
                             "cannot start the process that reads the guest");
    struct vp_reader_fds fds = {messages[1],
                                requests[1],
                                files[1],
                                probe->fetcher.link,
                                probe->link.output,
                                probe->ops->mapper ? -1 : probe->hv->memory_fd,
                                kernel,
                                hypervisor};
    if (!vp_reader_start(&probe->reader, probe->spec, fds, probe->ops->mapper, err))
        return false;
    close(messages[1]);
    close(requests[1]);
    close(files[1]);
    close(probe->fetcher.link);
    close(probe->link.output);
    probe->messages = messages[0];
    probe->requests = requests[0];
    vp_broker_start(files[0], probe->spec->root);
    return true;
}

static bool open_options(const struct vp_guest_spec *spec, int *kernel, int *hypervisor, struct vp_err *err)
{
    struct stat status;
    if (spec->kernel && (*kernel = vp_open_regular(spec->kernel, &status)) < 0)
        return vp_fail_errno(err, "give a vmlinux, a vmlinuz, a System.map or an ELF program",
                             "cannot read kernel=%s", spec->kernel);
    if (spec->hypervisor && (*hypervisor = vp_open_regular(spec->hypervisor_path, &status)) < 0) {
        char remedy[64];
        snprintf(remedy, sizeof remedy, "give the file %s", spec->hypervisor->hypervisor->file);
        return vp_fail_errno(err, remedy, "cannot read %s=%s", spec->hypervisor->hypervisor->name,
                             spec->hypervisor_path);
    }
    if (spec->root && (stat(spec->root, &status) != 0 || !S_ISDIR(status.st_mode)))
        return vp_fail(err, VP_E_GONE, "give a folder that holds a copy of the guest's files",
                       "root=%s is not a folder", spec->root);
    for (size_t i = 0; i < spec->disk_count && !reads_no_disk(spec); i++)
        if (!vp_disk_image_check(spec->disks[i], err))
            return false;
    return true;
}

static void run(const struct vp_guest_spec *spec, struct vp_relay_link link)
{
    const struct vp_hv_ops *ops = spec->kind->hv;
    VP_FREED struct probe *probe = vp_new(struct probe);
    probe->ops = ops;
    probe->spec = spec;
    probe->link = link;
    probe->period = VP_SECOND / (ops->hold ? spec->hold_frequency : spec->frequency);
    probe->pause_percent = vp_pause_percent(spec->pause_percent);
    probe->random = vp_now();
    probe->deadline = vp_now() + WARM_UP_LIMIT;
    prctl(PR_SET_NAME, "virtprof-probe");
    struct vp_err err;
    VP_CLOSED int kernel = -1;
    VP_CLOSED int hypervisor = -1;
    if (!open_options(spec, &kernel, &hypervisor, &err) ||
        !(probe->hv =
              ops->attach(spec, &(struct vp_hv_listener){on_note, on_reset, on_changed, probe}, &err)) ||
        !start_fetcher(probe, &err) || !start_reader(probe, kernel, hypervisor, &err)) {
        refuse(probe, &err);
        return;
    }
    on_changed(probe);
    warm_up(probe);
    while (probe->phase != DONE)
        run_round(probe);
    kill(probe->reader.pid, SIGKILL);
    struct vp_process_programs processes = probe->hv->processes;
    ops->detach(probe->hv);
    vp_process_programs_free(&processes);
    kill(probe->fetcher.pid, SIGKILL);
    vp_buffer_free(&probe->queue);
    for (size_t i = 0; i < VP_MAX_VCPUS; i++)
        free(probe->vcpus[i].program);
    /* As a shell would, for the recorder to tell if the reader's stream is cut short. */
    vp_child_ended(&probe->reader, true);
    _exit(vp_shell_status(probe->reader.status));
}

struct vp_source *vp_probe_open(const struct vp_guest_spec *spec, uint32_t machine, struct vp_err *err)
{
    return vp_relay_open(spec, run, machine, err);
}
