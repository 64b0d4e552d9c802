#include "source/kvm/guest.h"

#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/file.h"
#include "relay/budget.h"
#include "relay/probe.h"
#include "source/kvm/exits.h"
#include "source/kvm/intake.h"
#include "source/kvm/stops.h"
#include "source/kvm/worker.h"
#include "unwind/arch.h"

#define ACCOUNT_INTERVAL (150 * VP_MILLISECOND)
#define SURVEY_INTERVAL (500 * VP_MILLISECOND)
#define LEAST_RING (4 * VP_MIB)
#define MOST_RING (64 * VP_MIB)

struct guest {
    struct vp_source source;
    struct vp_kvm_host *host;
    struct vp_kvm_orders orders;
    struct vp_source *relay;
    const struct vp_sink *sink;
    struct vp_sink from_reader, from_host;
    struct vp_kvm_intake intake;
    struct vp_kvm_threads threads;
    struct vp_kvm_exit_totals exits;
    struct vp_kvm_survey survey;
    uint64_t accounted, surveyed;
    uint64_t met;               /* when its threads were last looked for */
    struct vp_kvm_claim counts; /* as last collected, or as we keep them where there is no BPF */
    struct vp_kvm_claim reported;
    uint64_t vcpu_samples; /* of the main counter, on the vCPUs' threads, that did not go to the reader */
    uint32_t timer_thread;
    bool claimed, stopped;
};

static const struct vp_kvm_handles *handles_of(const struct guest *guest)
{
    return guest->orders.has_programs ? &guest->orders.handles : NULL;
}

/* The first that sees guests. */
static const struct vp_kvm_counter *main_counter(const struct guest *guest)
{
    return &guest->host->counters.at[guest->threads.event];
}

static void on_reader_event(void *context, const struct vp_event *event)
{
    struct guest *guest = context;
    struct vp_event own = *event;
    if (event->kind == VP_EVENT_MACHINE)
        own.description.name = guest->source.name;
    if (event->kind == VP_EVENT_SAMPLE && event->sample->wait.kind == VP_WAIT_NONE)
        vp_kvm_intake_take(&guest->intake, *event->sample);
    else
        vp_emit(guest->sink, &own);
}

static bool is_in_user_code(const struct vp_sample *sample)
{
    return vp_kvm_cpu.guests->is_user_code(sample->frames[0].address, sample->mode == VP_MODE_USER);
}

static void pass_address(struct guest *guest, const struct vp_sample *sample)
{
    uint64_t pc = sample->frames[0].address;
    bool user = is_in_user_code(sample);
    struct {
        struct vp_vcpu_state state;
        uint8_t nothing_captured[offsetof(struct vp_snapshot, bytes) - sizeof(struct vp_vcpu_state)];
    } snapshot = {.state = {.time = sample->time,
                            .weight = vp_kvm_tag(VP_KVM_SAMPLE, (uint8_t)sample->event, sample->weight),
                            .registers.abi = vp_host_cpu.abi,
                            .vcpu = vp_kvm_thread_meet(&guest->threads, sample->task.tid, VP_NO_CPU)->vcpu,
                            .flags = VP_VCPU_PC_ONLY | VP_VCPU_BATCHED | (user ? VP_VCPU_USER : 0)}};
    vp_register_set(&snapshot.state.registers, vp_arch_of(vp_host_cpu.abi)->pc, pc);
    if (vp_bpf_ring_put(&guest->orders.ring, &snapshot, sizeof snapshot))
        guest->counts.sent++;
    else
        guest->counts.ring_full++;
}

/* Of a vCPU that the programs did not know yet. Only they can write to the reader's ring. */
static void emit_address(struct guest *guest, const struct vp_sample *sample, uint32_t vcpu)
{
    char name[24] = "[vcpu]";
    if (vcpu != VP_NO_CPU)
        snprintf(name, sizeof name, "[vcpu %u]", vcpu);
    uint32_t machine = guest->source.machine;
    uint8_t mode = is_in_user_code(sample) ? VP_MODE_USER : VP_MODE_KERNEL;
    struct vp_frame frame = {.address = sample->frames[0].address,
                             .machine = machine,
                             .mode = mode,
                             .unnamed = VP_UNNAMED_VCPU_NEW};
    struct vp_sample own = {.time = sample->time,
                            .weight = sample->weight,
                            .machine = machine,
                            .cpu = vcpu,
                            .event = sample->event,
                            .mode = mode,
                            .end =
                                guest->orders.spec.stack_bytes ? VP_END_NO_VCPU_STATE : VP_END_NOT_RECORDED,
                            .task = {VP_NO_TASK, VP_NO_TASK, name, name, ""},
                            .frames = &frame,
                            .depth = 1};
    vp_emit_sample(guest->sink, &own);
}

static void find_threads(struct guest *guest)
{
    const struct vp_kvm_handles *handles = handles_of(guest);
    guest->met = vp_now();
    if (!handles)
        vp_kvm_threads_search(&guest->threads);
    if (!handles || !vp_kvm_survey(handles, guest->orders.vmm.pid, &guest->survey))
        return;
    VP_EACH (vcpu, &guest->survey.vcpus) {
        struct vp_kvm_vcpu entry;
        if (vcpu->timer_thread && !guest->timer_thread)
            vp_map_put_pointer(&guest->host->owners, guest->timer_thread = vcpu->timer_thread,
                               &guest->from_host);
        if (vcpu->tid == 0)
            continue;
        /* Its first exit would tell the programs of it, but that may be the first sample. */
        bool is_new = !vp_kvm_thread_find(&guest->threads, vcpu->tid);
        if (is_new && !vp_bpf_get(handles->vcpus, &vcpu->tid, &entry))
            vp_bpf_put(handles->vcpus, &vcpu->tid,
                       &(struct vp_kvm_vcpu){.address = vcpu->address, .pid = guest->orders.vmm.pid});
        struct vp_kvm_thread *thread = vp_kvm_thread_meet(&guest->threads, vcpu->tid, vcpu->state.vcpu);
        thread->awaits_pages = vcpu->awaited_pages > 0;
        thread->known_since = is_new ? vp_now() : thread->known_since;
    }
}

static void on_host_sample(void *context, const struct vp_event *event)
{
    struct guest *guest = context;
    const struct vp_sample *sample = event->sample;
    const struct vp_kvm_counter *counter = &guest->host->counters.at[sample->event];
    bool has_programs = handles_of(guest) && !counter->without_programs;
    bool by_perf_in_guest = sample->frames[0].unnamed == VP_UNNAMED_IN_GUEST;
    if (by_perf_in_guest && handles_of(guest) && sample->time > guest->met &&
        !vp_kvm_thread_find(&guest->threads, sample->task.tid))
        find_threads(guest);
    bool is_tick = counter->facts.is_clock || counter->replaced;
    /* Only an interrupt can come in a guest, and perf is sure of that only for an NMI. */
    bool is_in_doubt = is_tick || (counter->facts.is_hardware && vp_kvm_cpu.hides_host_work);
    bool after_exit =
        by_perf_in_guest &&
        (is_in_doubt ? !handles_of(guest) && vp_kvm_threads_tick_is_hosts(&guest->threads, sample)
                     : !counter->facts.is_hardware);
    const struct vp_kvm_thread *thread = vp_kvm_thread_find(&guest->threads, sample->task.tid);
    uint32_t vcpu = thread ? thread->vcpu : VP_NO_CPU;
    /* The programs have taken what was truly in the guest, if they knew the thread. */
    bool was_known = has_programs && thread && sample->time >= thread->known_since;
    bool in_guest = by_perf_in_guest && !was_known && !after_exit;
    if (!vp_side_admits(counter->facts.side, in_guest))
        return;
    if (thread && (!in_guest || handles_of(guest)) && sample->event == guest->threads.event) {
        guest->vcpu_samples++;
        vp_kvm_threads_see(&guest->threads, sample->time, sample->weight);
    }
    if (!in_guest)
        vp_kvm_join_work(&guest->intake.join, sample, vcpu, thread && has_programs);
    else if (handles_of(guest))
        emit_address(guest, sample, vcpu);
    else
        pass_address(guest, sample);
}

static void account(struct guest *guest)
{
    const struct vp_routed_counter *first = &main_counter(guest)->facts;
    bool in_time = first->is_clock || main_counter(guest)->replaced;
    double speed = in_time ? 1 : vp_kvm_threads_speed(&guest->threads, first->per_nanosecond);
    if (first->interval && first->side == VP_BOTH_SIDES && guest->orders.spec.waits != VP_WAITS_LISTED)
        vp_kvm_threads_account(&guest->threads, first->interval, (uint64_t)((double)first->interval * speed),
                               guest->orders.spec.stack_bytes > 0, guest->stopped, guest->sink);
}

static void emit_lost(const struct guest *guest, uint64_t count, enum vp_loss cause)
{
    if (count > 0)
        vp_emit_lost(guest->sink, (struct vp_lost){vp_now(), count, guest->source.machine, VP_NO_CPU, cause});
}

static void emit_kicks(const struct guest *guest)
{
    const struct vp_kvm_claim *now = &guest->counts, *before = &guest->reported;
    uint32_t machine = guest->source.machine;
    struct vp_cost cost = {.machine = machine,
                           .pause_time = now->kicked_time - before->kicked_time,
                           .pauses = now->kicks - before->kicks,
                           .skipped = now->passed_over - before->passed_over};
    if (cost.pauses || cost.skipped)
        vp_emit(guest->sink, &(struct vp_event){.kind = VP_EVENT_COST, .machine = machine, .cost = cost});
    if (before->passed_over < VP_SKIPS_WORTH_A_NOTE && now->passed_over >= VP_SKIPS_WORTH_A_NOTE) {
        VP_FREED char *text = vp_budget_note(vp_pause_percent(guest->orders.spec.pause_percent));
        vp_emit_note(guest->sink, machine, text, VP_BUDGET_REMEDY);
    }
}

static void collect(struct guest *guest)
{
    const struct vp_kvm_handles *handles = handles_of(guest);
    find_threads(guest);
    if (handles) {
        vp_kvm_exits_collect(&guest->exits, handles, &guest->threads, guest->sink);
        vp_bpf_get(handles->claims, &guest->orders.vmm.pid, &guest->counts);
    }
    emit_lost(guest, guest->counts.ring_full - guest->reported.ring_full, VP_LOSS_RING_FULL);
    emit_lost(guest, guest->counts.unreadable - guest->reported.unreadable, VP_LOSS_VCPU_UNREADABLE);
    emit_kicks(guest);
    guest->reported = guest->counts;
}

/* The VMM's samples are the host's again. */
static void release(struct guest *guest)
{
    const struct vp_kvm_handles *handles = handles_of(guest);
    if (!guest->claimed)
        return;
    guest->claimed = false;
    vp_map_remove(&guest->host->owners, guest->orders.vmm.pid);
    if (guest->timer_thread)
        vp_map_remove(&guest->host->owners, guest->timer_thread);
    if (handles) {
        vp_bpf_remove(handles->kicks, &guest->orders.vmm.pid);
        vp_bpf_remove(handles->claims, &guest->orders.vmm.pid);
        vp_bpf_remove(handles->rings, &guest->orders.vmm.pid);
        VP_EACH (thread, &guest->threads.all)
            vp_bpf_remove(handles->vcpus, &thread->tid);
    }
    vp_bpf_ring_unmap(&guest->orders.ring);
}

static bool prepare(struct vp_source *source, struct vp_err *err)
{
    struct guest *guest = (struct guest *)source;
    return guest->relay->ops->prepare(guest->relay, err);
}

static void say_what_is_missing(struct guest *guest)
{
    const struct vp_err *why = &guest->host->why_not;
    uint32_t machine = guest->source.machine;
    if (guest->orders.spec.waits == VP_WAITS_LISTED)
        return;
    if (!handles_of(guest) && vp_kvm_protects_guests())
        vp_emit_notef(guest->sink, machine, why->remedy,
                      "it may be a protected guest, whose memory must not be read, so its samples have only "
                      "addresses: %s",
                      why->cause);
    else if (!handles_of(guest))
        vp_emit_notef(guest->sink, machine, why->remedy, "%sits exits are not counted, since %s",
                      guest->orders.may_stop
                          ? ""
                          : "its samples have only addresses and the kernel's function names, and ",
                      why->cause);
    else if (!vp_kvm_has_all_registers() && guest->orders.spec.stack_bytes && !guest->orders.may_stop)
        vp_emit_note(guest->sink, machine,
                     "its samples have tasks and functions, but stacks only in programs with frame pointers, "
                     "since on this CPU the stack pointer takes a stop of the vCPU",
                     "for all stacks, leave out --no-hold");
}

static void describe(struct vp_source *source, const struct vp_sink *sink)
{
    struct guest *guest = (struct guest *)source;
    guest->sink = guest->intake.pool.sink = sink;
    for (uint32_t i = (uint32_t)guest->host->counters.count; i-- > 0;)
        if (!guest->host->counters.at[i].facts.misses_guests)
            guest->threads.event = i;
    guest->relay->ops->describe(guest->relay, &guest->from_reader);
    say_what_is_missing(guest);
    if (handles_of(guest))
        vp_bpf_put(handles_of(guest)->claims, &guest->orders.vmm.pid, &(struct vp_kvm_claim){0});
    find_threads(guest);
    vp_map_put_pointer(&guest->host->owners, guest->orders.vmm.pid, &guest->from_host);
}

static void start(struct vp_source *source)
{
    struct guest *guest = (struct guest *)source;
    guest->intake.started = guest->accounted = guest->surveyed = vp_now();
    if (handles_of(guest))
        vp_kvm_exits_collect(&guest->exits, handles_of(guest), &guest->threads, NULL);
    account(guest);
    if (main_counter(guest)->facts.follows_time)
        guest->relay->ops->start(guest->relay);
    else
        vp_relay_start_without_holds(guest->relay);
}

static void emit_unsampled(const struct guest *guest, uint64_t count, uint64_t interval)
{
    struct vp_image image = {0};
    struct vp_frame frame;
    struct vp_sample row = vp_unsampled_time(guest->source.machine, VP_LOSS_UNSAMPLED, &image, &frame);
    row.time = guest->intake.started + (guest->accounted - guest->intake.started) / 2;
    row.weight = count * interval;
    row.event = guest->threads.event;
    emit_lost(guest, count, VP_LOSS_UNSAMPLED);
    vp_emit_sample(guest->sink, &row);
}

/* At the end, for what nothing else has counted: samples that the reader never took from its ring, and time
 * without any. The kernel does not say when a late timer skips periods, nor when it drops a sample that has
 * interrupted another BPF program. */
static void count_missing(const struct guest *guest)
{
    uint64_t unread = guest->reported.sent - VP_MIN(guest->intake.received, guest->reported.sent);
    emit_lost(guest, unread, VP_LOSS_READER_BEHIND);
    const struct vp_routed_counter *first = &main_counter(guest)->facts;
    double due =
        first->is_clock && first->interval ? (double)guest->threads.ran / (double)first->interval : 0;
    double seen = (double)(guest->vcpu_samples + guest->intake.main_samples + guest->reported.ring_full +
                           guest->reported.unreadable + unread);
    if (seen >= 0.95 * due - 2 * sqrt(due))
        return;
    if (!guest->orders.spec.endless) /* the daemon may have turned the events off for some of the time */
        emit_unsampled(guest, (uint64_t)(due - seen), first->interval);
    vp_emit_notef(guest->sink, guest->source.machine, VP_LOWER_RATE,
                  "its samples cover only %.0f%% of the time that its vCPUs ran, since the host's "
                  "timer missed ticks, as it does in a busy virtual machine",
                  100 * seen / due);
}

static void drain(struct vp_source *source, const struct vp_sink *sink)
{
    (void)sink;
    struct guest *guest = (struct guest *)source;
    guest->relay->ops->drain(guest->relay, &guest->from_reader);
    source->fd = guest->relay->fd;
    source->ended = guest->relay->ended;
    uint64_t now = vp_now();
    if (!guest->stopped && (source->ended || now - guest->surveyed >= SURVEY_INTERVAL)) {
        collect(guest);
        guest->surveyed = now;
    }
    if (source->ended) {
        vp_kvm_intake_settle(&guest->intake, true);
        count_missing(guest);
        release(guest);
    } else if (!guest->stopped && now - guest->accounted >= ACCOUNT_INTERVAL) {
        account(guest);
        vp_kvm_intake_settle(&guest->intake, false);
        guest->accounted = now;
    }
}

static void stop(struct vp_source *source, const struct vp_sink *sink)
{
    (void)sink;
    struct guest *guest = (struct guest *)source;
    guest->stopped = true;
    account(guest);
    collect(guest);
    guest->relay->ops->stop(guest->relay, &guest->from_reader);
}

static void free_guest(struct vp_source *source)
{
    struct guest *guest = (struct guest *)source;
    release(guest);
    if (guest->relay)
        guest->relay->ops->free(guest->relay);
    if (guest->orders.may_stop) /* in case its probe was killed */
        vp_kvm_sync_put_back(guest->orders.vmm.pid);
    vp_kvm_intake_free(&guest->intake);
    vp_kvm_survey_free(&guest->survey);
    vp_kvm_threads_free(&guest->threads);
    free(guest);
}

/* Room for about half a second of samples with stacks. */
static bool open_ring(struct guest *guest, struct vp_err *err)
{
    struct vp_kvm_orders *orders = &guest->orders;
    size_t size = LEAST_RING;
    while (size < MOST_RING && size < (uint64_t)orders->spec.frequency * orders->vmm.vcpus * 8 * VP_KIB)
        size *= 2;
    VP_CLOSED int fd = orders->has_programs ? vp_bpf_new_ring(size) : -1;
    if (orders->has_programs ? fd >= 0 && vp_bpf_ring_map(&orders->ring, fd, size) &&
                                   vp_bpf_put(orders->handles.rings, &orders->vmm.pid, &fd)
                             : vp_bpf_ring_map(&orders->ring, -1, LEAST_RING))
        return true;
    return vp_fail_errno(err, "record fewer guests, or lower -F", "cannot make a buffer for its samples");
}

struct vp_source *vp_kvm_guest_open(const struct vp_guest_spec *spec, const struct vp_vmm *vmm,
                                    uint32_t machine, struct vp_err *err)
{
    static const struct vp_source_ops ops = {prepare, describe, start, drain, stop, free_guest};
    struct vp_kvm_host *host = (struct vp_kvm_host *)spec->router;
    struct guest *guest = vp_new(struct guest);
    *guest = (struct guest){
        .source = {.ops = &ops, .machine = machine},
        .host = host,
        .orders = {.spec = *spec,
                   .vmm = *vmm,
                   .has_programs = host->programs.bpf != NULL,
                   .handles = host->programs.handles},
        .from_reader = {on_reader_event, guest},
        .from_host = {on_host_sample, guest},
        .threads = {.pid = vmm->pid, .machine = machine, .neighbours = &host->neighbours},
        .claimed = true,
    };
    host->neighbours.namer = spec->namer;
    snprintf(guest->source.name, sizeof guest->source.name, "%s", spec->name ? spec->name : vmm->name);
    /* Without BPF a hold gives the task too, so it is wanted even without stacks. */
    guest->orders.may_stop = !spec->no_hold && vp_kvm_cpu.sync &&
                             (!handles_of(guest) || (spec->stack_bytes && !vp_kvm_has_all_registers()));
    guest->orders.method = vp_kvm_method_for(vmm, guest->orders.has_programs, guest->orders.may_stop);
    vp_kvm_intake_open(&guest->intake, host, &guest->orders, &guest->threads);
    guest->orders.spec.kept_fds = (const int *)&guest->orders.handles;
    guest->orders.spec.kept_count = handles_of(guest) ? sizeof(struct vp_kvm_handles) / sizeof(int) : 0;
    if (!open_ring(guest, err) || !(guest->relay = vp_probe_open(&guest->orders.spec, machine, err))) {
        free_guest(&guest->source);
        return NULL;
    }
    vp_bpf_ring_withhold(&guest->orders.ring);
    guest->source.fd = guest->relay->fd;
    return &guest->source;
}
