#include "record/recorder.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "host/generator.h"
#include "record/batch.h"
#include "record/load.h"
#include "record/totals.h"
#include "store/writer.h"
#include "stream/event_log.h"
#include "stream/wait.h"

#define TICK (200 * VP_MILLISECOND)
#define FLUSH_INTERVAL VP_SECOND
#define LAST_READING (30 * VP_SECOND) /* of long perf maps, once the recording is over */
#define LULL (3 * VP_MILLISECOND)
enum { NEEDLESS_ROUNDS = 4, SAMPLES_WORTH_A_ROUND = 32 };
#define CHILD_GRACE (2 * VP_SECOND)

struct recorder {
    const struct vp_recorder_options *options;
    struct vp_sink sink;
    struct vp_writer *writer;
    struct vp_tracker *tracker;
    struct vp_batch *batch;
    unsigned threads; /* that unwind */
    struct vp_host_generators *generators;
    struct vp_load load;
    struct vp_jits *jits;
    struct vp_instances *instances;
    struct vp_host_code *code;
    struct vp_buffer event_log;
    vp_machine_totals machines;
    struct vp_progress *totals;
    struct vp_err *err;
    int signals;
    uint64_t began, flushed, shown, searched, cpu_reported;
    uint64_t rotation_due;    /* 0: the rotating output has ended the recording */
    unsigned needless_rounds; /* in a row */
    bool stopping, failed, flush_now, published;
};

static void save_event(struct recorder *recorder, const struct vp_event *event)
{
    if (event)
        vp_event_log_encode(&recorder->event_log, event);
    if (event && recorder->event_log.count < VP_MIB)
        return;
    if (!recorder->failed &&
        !vp_write_all(recorder->options->event_log, recorder->event_log.at, recorder->event_log.count))
        recorder->failed = !vp_fail_errno(recorder->err, NULL, "cannot write the event log");
    recorder->event_log.count = 0;
}

static void store(struct recorder *recorder, const struct vp_event *event)
{
    vp_machine_totals_add(&recorder->machines, event);
    if (recorder->writer)
        vp_writer_event(recorder->writer, event);
    else
        vp_emit(&recorder->options->rotating->sink, event);
}

static void write_sample(struct recorder *recorder, const struct vp_sample *sample)
{
    store(recorder, &(struct vp_event){.kind = VP_EVENT_SAMPLE, .sample = sample});
    recorder->totals->samples += vp_samples_in(sample);
}

static void print_state(struct recorder *recorder)
{
    fprintf(stderr,
            "virtprof: state after %.1f s: %" PRIu64 " samples, %" PRIu64 " lost, %" PRIu64
            " bytes written\n",
            vp_seconds(recorder->totals->elapsed), recorder->totals->samples, recorder->totals->lost,
            recorder->totals->bytes);
    vp_machine_totals_print(&recorder->machines, stderr);
    VP_EACH (source, recorder->options->sources)
        if ((*source)->print_state)
            (*source)->print_state(*source, stderr);
}

static void take_raw_sample(void *context, const struct vp_event *event, const struct vp_unwound *unwound)
{
    struct recorder *recorder = context;
    struct vp_sample sample;
    vp_tracker_resolve(recorder->tracker, event, unwound, &sample);
    if (event->raw.owner) {
        vp_emit(event->raw.owner, &(struct vp_event){.kind = VP_EVENT_SAMPLE, .sample = &sample});
        return;
    }
    if (!recorder->options->replays)
        vp_host_code_attach(recorder->code, vp_tracker_space(recorder->tracker), &event->raw, &sample);
    write_sample(recorder, &sample);
}

static void take_note(struct recorder *recorder, const struct vp_event *event)
{
    store(recorder, event);
    if (recorder->options->display.note && event->machine < recorder->machines.count)
        recorder->options->display.note(recorder->options->display.context,
                                        recorder->machines.at[event->machine].name, &event->note);
}

static void on_event(void *context, const struct vp_event *event)
{
    struct recorder *recorder = context;
    const struct vp_recorder_display *display = &recorder->options->display;
    if (recorder->options->event_log >= 0 && event->machine == 0 &&
        !(event->kind == VP_EVENT_RAW_SAMPLE && event->raw.owner))
        save_event(recorder, event);
    switch (event->kind) {
    case VP_EVENT_RAW_SAMPLE:
        if (!vp_batch_add(recorder->batch, event))
            take_raw_sample(recorder, event, NULL);
        break;
    case VP_EVENT_SAMPLE:
        write_sample(recorder, event->sample);
        break;
    case VP_EVENT_COUNTER:
        store(recorder, event);
        if (display->counter && !event->surveyed)
            display->counter(display->context, &event->counter.description);
        break;
    case VP_EVENT_LOST:
        store(recorder, event);
        recorder->totals->lost += event->lost.count;
        break;
    case VP_EVENT_NOTE:
        take_note(recorder, event);
        break;
    case VP_EVENT_MACHINE:
    case VP_EVENT_COST:
    case VP_EVENT_EXITS:
    case VP_EVENT_LATE_NAME:
        store(recorder, event);
        break;
    case VP_EVENT_CLOCK:
        store(recorder, event);
        recorder->flush_now = true;
        break;
    default:
        if (event->kind == VP_EVENT_MAP)
            recorder->needless_rounds = 0;
        vp_batch_make_way(recorder->batch, event);
        vp_tracker_apply(recorder->tracker, event);
    }
}

static void set_process_program(void *context, uint64_t pid, const struct vp_process_program *program)
{
    const struct recorder *recorder = context;
    VP_EACH (source, recorder->options->sources)
        if ((*source)->set_process_program)
            (*source)->set_process_program(*source, (uint32_t)pid, program);
}

static void write_own_cost(struct recorder *recorder)
{
    uint64_t cpu =
        vp_clock(CLOCK_PROCESS_CPUTIME_ID) + vp_parser_cpu_time(vp_tracker_parser(recorder->tracker));
    if (recorder->machines.count > 0)
        store(recorder,
              &(struct vp_event){.kind = VP_EVENT_COST, .cost.cpu_time = cpu - recorder->cpu_reported});
    recorder->cpu_reported = cpu;
}

static void update_totals(struct recorder *recorder, uint64_t now)
{
    recorder->totals->bytes = recorder->writer ? vp_writer_bytes(recorder->writer) : 0;
    if (!recorder->stopping)
        recorder->totals->elapsed = now - recorder->began;
}

static void publish(struct recorder *recorder)
{
    const struct vp_recorder_options *options = recorder->options;
    if (options->event_log >= 0)
        save_event(recorder, NULL);
    for (size_t i = 0; i < VP_COUNT(options->drafts) && !recorder->failed; i++)
        recorder->failed = options->drafts[i] && !vp_output_publish(options->drafts[i], recorder->err);
    recorder->published = true;
}

static void flush_if_due(struct recorder *recorder, uint64_t now)
{
    if (recorder->failed || (now - recorder->flushed < FLUSH_INTERVAL - TICK / 2 && !recorder->flush_now))
        return;
    write_own_cost(recorder);
    recorder->failed =
        recorder->writer &&
        !vp_writer_flush(recorder->writer, recorder->began + recorder->totals->elapsed, recorder->err);
    recorder->flushed = now;
    recorder->flush_now = false;
    /* The samples of a command that has just failed to start are not worth an earlier profile. */
    struct vp_workload *workload = recorder->options->workload;
    if (!recorder->published && recorder->totals->samples > 0 && !recorder->stopping &&
        !(workload && vp_workload_ended(workload, false)))
        publish(recorder);
}

/* True if one of them asks us to stop. */
static bool read_signals(struct recorder *recorder)
{
    const struct vp_workload *workload = recorder->options->workload;
    bool stop = false;
    struct signalfd_siginfo signal;
    while (read(recorder->signals, &signal, sizeof signal) == sizeof signal) {
        if (signal.ssi_signo == SIGUSR2)
            print_state(recorder);
        const struct vp_rotating_output *rotating =
            signal.ssi_signo == SIGHUP ? recorder->options->rotating : NULL;
        if (rotating)
            rotating->hang_up(rotating->sink.context);
        if (rotating || signal.ssi_signo == SIGCHLD || signal.ssi_signo == SIGUSR2)
            continue;
        stop = true;
        /* The terminal has sent its Ctrl-C to the command too; a kill has reached only us. */
        if (workload && workload->child.pid && signal.ssi_code != SI_KERNEL)
            kill(workload->child.pid, (int)signal.ssi_signo);
    }
    return stop;
}

/* Before the samples that they are for. */
static void read_names(struct recorder *recorder)
{
    vp_host_generators_listen(recorder->generators);
    vp_jits_poll(recorder->jits);
    if (recorder->options->control)
        vp_control_drain(recorder->options->control, &recorder->sink);
}

/* Calls one of the source's operations that emit. */
static void listen_to(struct recorder *recorder, struct vp_source *source,
                      void (*emit)(struct vp_source *source, const struct vp_sink *sink))
{
    emit(source, &recorder->sink);
    vp_batch_keep_or_finish(recorder->batch);
    if (source->release)
        source->release(source);
}

static void fit_threads_to_load(struct recorder *recorder)
{
    unsigned threads = recorder->options->threads ? recorder->options->threads
                       : recorder->load.heavy     ? vp_usual_threads()
                                                  : 1;
    if (threads == recorder->threads)
        return;
    if (recorder->batch)
        vp_batch_finish(recorder->batch);
    vp_batch_free(recorder->batch);
    recorder->batch = vp_batch_new(threads, &recorder->load, recorder->tracker, take_raw_sample, recorder);
    recorder->threads = threads;
}

/* Waits for news until `deadline`, and drains every source. True if a signal asks us to stop. */
static bool run_round(struct recorder *recorder, uint64_t deadline)
{
    const struct vp_recorder_options *options = recorder->options;
    enum { OWN_FDS = 3 };
    VP_FREED struct pollfd *fds = vp_alloc(options->sources->count + OWN_FDS, sizeof *fds);
    fds[0] = (struct pollfd){recorder->signals, POLLIN, 0};
    fds[1] = (struct pollfd){vp_host_generators_fd(recorder->generators), POLLIN, 0};
    fds[2] = (struct pollfd){options->control ? options->control->fd : -1, POLLIN, 0};
    uint64_t due = vp_jits_poll(recorder->jits);
    due = VP_MIN(due, vp_batch_due(recorder->batch));
    due = VP_MIN(due, vp_instances_due(recorder->instances, vp_now()));
    deadline = VP_MIN(deadline, due);
    for (size_t i = 0; i < options->sources->count; i++) {
        const struct vp_source *source = options->sources->at[i];
        fds[i + OWN_FDS] = (struct pollfd){source->ended ? -1 : source->fd, POLLIN, 0};
        if (!source->ended && source->fd < 0)
            deadline = 0;
    }
    /* The kernel wakes us for each new or ended thread, as it must for a mapping. Take a storm of them in
     * batches. */
    if (recorder->needless_rounds >= NEEDLESS_ROUNDS) {
        struct timespec lull = vp_until(VP_MIN(deadline, vp_now() + LULL));
        ppoll(fds, OWN_FDS, &lull, NULL);
    }
    struct timespec timeout = vp_until(deadline);
    ppoll(fds, options->sources->count + OWN_FDS, &timeout, NULL);
    uint64_t samples_before = recorder->totals->samples;
    recorder->needless_rounds++;
    read_names(recorder);
    for (size_t i = 0; i < options->sources->count; i++)
        if (!options->sources->at[i]->ended)
            listen_to(recorder, options->sources->at[i], options->sources->at[i]->ops->drain);
    uint64_t now = vp_now();
    if (now >= deadline)
        vp_batch_finish(recorder->batch);
    if (now >= deadline || recorder->totals->samples - samples_before >= SAMPLES_WORTH_A_ROUND)
        recorder->needless_rounds = 0;
    const struct vp_err *failure = vp_parser_take_failure(vp_tracker_parser(recorder->tracker));
    if (failure)
        vp_emit_note(&recorder->sink, 0, failure->cause, failure->remedy);
    vp_load_update(&recorder->load, now);
    fit_threads_to_load(recorder);
    update_totals(recorder, now);
    flush_if_due(recorder, now);
    if (options->display.progress && now - recorder->shown >= TICK) {
        options->display.progress(recorder->totals);
        recorder->shown = now;
    }
    return fds[0].revents && read_signals(recorder);
}

static bool all_ended(const struct vp_recorder_options *options)
{
    for (size_t i = 0; i < options->sources->count; i++)
        if (!options->sources->at[i]->ended && !options->sources->at[i]->serves)
            return false;
    return true;
}

static bool is_over(struct recorder *recorder)
{
    const struct vp_recorder_options *options = recorder->options;
    for (size_t i = 0; i < options->sources->count; i++)
        if (options->sources->at[i]->finishes)
            return true;
    if (recorder->failed || recorder->rotation_due == 0 || (all_ended(options) && !options->find_sources) ||
        (options->workload && vp_workload_ended(options->workload, false)))
        return true;
    return options->duration && recorder->totals->elapsed >= options->duration;
}

static void describe_sources(struct recorder *recorder, size_t first)
{
    const vp_sources *sources = recorder->options->sources;
    for (size_t i = first; i < sources->count; i++)
        if (sources->at[i]->ops->describe)
            listen_to(recorder, sources->at[i], sources->at[i]->ops->describe);
}

static void start_sources(const vp_sources *sources, size_t first)
{
    for (size_t i = first; i < sources->count; i++) {
        sources->at[i]->started = true;
        if (sources->at[i]->ops->start)
            sources->at[i]->ops->start(sources->at[i]);
    }
}

static void add_new_sources(struct recorder *recorder)
{
    const struct vp_recorder_options *options = recorder->options;
    if (!options->find_sources || vp_now() - recorder->searched < VP_SECOND)
        return;
    options->find_sources(options->context);
    size_t known = options->sources->count;
    while (known > 0 && !options->sources->at[known - 1]->started)
        known--;
    describe_sources(recorder, known);
    start_sources(options->sources, known);
    recorder->searched = vp_now();
}

static void record_until_over(struct recorder *recorder)
{
    const struct vp_recorder_options *options = recorder->options;
    uint64_t end = options->duration ? recorder->began + options->duration : UINT64_MAX;
    while (!recorder->totals->interrupted && !is_over(recorder)) {
        add_new_sources(recorder);
        uint64_t deadline = VP_MIN(vp_now() + TICK, end);
        recorder->totals->interrupted = run_round(recorder, VP_MIN(deadline, recorder->rotation_due));
        if (options->rotating)
            recorder->rotation_due =
                options->rotating->tend(options->rotating->sink.context, vp_now(),
                                        &(struct vp_per_file){recorder->jits, recorder->code});
    }
}

static void stop_sources(struct recorder *recorder)
{
    const struct vp_recorder_options *options = recorder->options;
    recorder->stopping = true;
    read_names(recorder);
    for (size_t i = 0; i < options->sources->count; i++)
        if (!options->sources->at[i]->ended)
            listen_to(recorder, options->sources->at[i], options->sources->at[i]->ops->stop);
    /* Each source bounds how long it takes over this. */
    while (!all_ended(options))
        run_round(recorder, vp_now() + TICK);
    vp_batch_finish(recorder->batch);
}

static void settle_child(struct recorder *recorder)
{
    struct vp_workload *workload = recorder->options->workload;
    if (!workload || recorder->failed || vp_workload_ended(workload, false))
        return;
    if (!recorder->totals->interrupted)
        kill(workload->child.pid, SIGTERM);
    for (uint64_t deadline = vp_now() + CHILD_GRACE;
         !vp_workload_ended(workload, false) && vp_now() < deadline;) {
        struct timespec timeout = vp_until(deadline);
        ppoll(&(struct pollfd){recorder->signals, POLLIN, 0}, 1, &timeout, NULL);
        read_signals(recorder);
    }
    if (!recorder->totals->interrupted || workload->child.pid)
        workload->status = 0;
}

static void begin(struct recorder *recorder)
{
    const struct vp_recorder_options *options = recorder->options;
    if (options->timer_frequency)
        store(recorder, &(struct vp_event){.kind = VP_EVENT_COUNTER,
                                           .counter.description = {"cpu-clock", "cpu-clock", "",
                                                                   .frequency = options->timer_frequency}});
    if (options->timer_frequency && options->timer_has_waits)
        store(recorder, &(struct vp_event){.kind = VP_EVENT_COUNTER,
                                           .counter = {1,
                                                       {VP_OFF_CPU_EVENT, VP_OFF_CPU_EVENT, "",
                                                        .frequency = options->timer_frequency}}});
    describe_sources(recorder, 0);
    for (size_t i = 0; options->ranges && i < options->ranges->list.count; i++)
        on_event(recorder, &(struct vp_event){.kind = VP_EVENT_RANGE, .range = options->ranges->list.at[i]});
    recorder->began = recorder->flushed = recorder->searched = vp_now();
    recorder->load = vp_load_start(recorder->began, options->urgent);
    if (options->rotating) {
        recorder->failed =
            !options->rotating->begin(options->rotating->sink.context, recorder->began, recorder->err);
    } else {
        vp_writer_begin(recorder->writer, recorder->began, vp_clock(CLOCK_REALTIME), options->command_line);
        recorder->failed = !vp_writer_flush(recorder->writer, recorder->began, recorder->err);
        recorder->totals->bytes = vp_writer_bytes(recorder->writer);
    }
    if (options->verbose)
        print_state(recorder);
    start_sources(options->sources, 0);
    if (!recorder->failed && options->started)
        options->started(options->started_context);
    if (!recorder->failed && options->workload)
        recorder->failed = !vp_workload_release(options->workload, recorder->err);
}

bool vp_record(const struct vp_recorder_options *options, struct vp_progress *totals, struct vp_err *err)
{
    sigset_t handled, before;
    sigemptyset(&handled);
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGCHLD, SIGUSR2};
    struct sigaction hangup;
    sigaction(SIGHUP, NULL, &hangup);
    for (size_t i = 0; i < VP_COUNT(numbers); i++)
        if (numbers[i] != SIGHUP || hangup.sa_handler != SIG_IGN || options->rotating) /* nohup */
            sigaddset(&handled, numbers[i]);
    sigprocmask(SIG_BLOCK, &handled, &before);
    /* A full disk or a closed pipe is an error to report, not a way to die. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    VP_CLOSED int signals = signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
    if (signals < 0)
        return vp_fail_errno(err, "raise the limit on open files (ulimit -n)", "cannot watch for signals");

    *totals = (struct vp_progress){0};
    struct recorder recorder = {.options = options, .totals = totals, .err = err, .signals = signals};
    recorder.sink = (struct vp_sink){on_event, &recorder};
    recorder.rotation_due = UINT64_MAX;
    recorder.writer = options->rotating ? NULL : vp_writer_new(options->output, true);
    if (options->repeats)
        recorder.cpu_reported = vp_clock(CLOCK_PROCESS_CPUTIME_ID);
    recorder.generators = vp_host_generators_new(!options->spares_jvms);
    recorder.jits = vp_jits_new(&recorder.sink);
    recorder.instances =
        vp_instances_new(&recorder.sink, (struct vp_program_sink){set_process_program, &recorder});
    recorder.tracker = vp_tracker_new(&(struct vp_tracker_options){
        .live = !options->replays,
        .reads_cgroups = options->rotating != NULL,
        .jits = options->replays ? NULL : recorder.jits,
        .new_generator = vp_host_generator_new,
        .context = recorder.generators,
        .instances = options->replays || options->no_stacks ? NULL : recorder.instances});
    recorder.code = vp_host_code_new();
    fit_threads_to_load(&recorder);
    vp_buffer_put(&recorder.event_log, VP_EVENT_LOG_MAGIC, strlen(VP_EVENT_LOG_MAGIC));

    begin(&recorder);
    record_until_over(&recorder);
    stop_sources(&recorder);
    vp_jits_finish(recorder.jits, LAST_READING);
    if (options->event_log >= 0)
        save_event(&recorder, NULL);
    write_own_cost(&recorder);
    recorder.failed =
        recorder.failed ||
        (recorder.writer && !vp_writer_finish(recorder.writer, recorder.began + totals->elapsed, err));
    update_totals(&recorder, 0);
    if (options->verbose)
        print_state(&recorder);
    settle_child(&recorder);

    vp_machine_totals_free(&recorder.machines);
    vp_buffer_free(&recorder.event_log);
    vp_batch_free(recorder.batch);
    vp_tracker_free(recorder.tracker);
    vp_instances_free(recorder.instances);
    vp_jits_free(recorder.jits);
    vp_host_generators_free(recorder.generators);
    vp_host_code_free(recorder.code);
    vp_writer_free(recorder.writer);
    /* The mask stays if all went well, so that a second Ctrl-C cannot cut short the closing of the file. */
    if (recorder.failed)
        sigprocmask(SIG_SETMASK, &before, NULL);
    return !recorder.failed;
}
