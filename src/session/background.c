#include "session/background.h"

#include "base/file.h"

#define NAME "virtprof"

struct job {
    const struct vp_background_options *options;
    struct vp_background_report report;
    int link;
};

static void send_report(const struct job *job)
{
    send(job->link, &job->report, sizeof job->report, MSG_NOSIGNAL);
}

static void report_start(void *context)
{
    struct job *job = context;
    job->report.started = true;
    send_report(job);
}

static bool record(struct job *job, struct vp_session *session, struct vp_err *err)
{
    struct vp_recorder_options options = vp_session_recorder_options(session);
    options.output = job->options->output;
    options.command_line = job->options->command_line;
    options.started = report_start;
    options.started_context = job;
    return vp_record(&options, &(struct vp_progress){0}, err);
}

static int run(void *context, int link)
{
    struct job job = {.options = context, .link = link};
    if (job.options->detached) {
        signal(SIGHUP, SIG_IGN);
        /* pidof and killall go by argv[0], and must find the parent alone. */
        size_t room = strlen(program_invocation_name);
        memset(program_invocation_name, 0, room);
        snprintf(program_invocation_name, room + 1, NAME);
    }
    struct vp_err err;
    VP_SCOPED(vp_session_free)
    struct vp_session *session = vp_session_new(job.options->plan, job.options->say, &err);
    bool recorded = session && vp_session_open(session, &err) && record(&job, session, &err);
    if (!recorded)
        job.report.err = err;
    close(job.options->output);
    if (session)
        job.report.workload = session->workload;
    send_report(&job);
    return !recorded;
}

bool vp_background_start(struct vp_background *background, const struct vp_background_options *options,
                         struct vp_err *err)
{
    *background = (struct vp_background){0};
    struct vp_child_options how = {.what = "the recorder",
                                   .name = NAME,
                                   .run = run,
                                   .context = (void *)options,
                                   .link_type = SOCK_SEQPACKET,
                                   .stdio = options->stdio,
                                   VP_KEPT(options->output),
                                   .keeps_inherited = options->plan->command != NULL,
                                   .death_signal = SIGTERM,
                                   .own_session = options->detached};
    return vp_child_start(&background->child, &how, err);
}

static bool take_report(struct vp_background *background, int flags)
{
    return TEMP_FAILURE_RETRY(
               recv(background->child.link, &background->report, sizeof background->report, flags)) > 0;
}

bool vp_background_await(struct vp_background *background)
{
    return take_report(background, 0) && background->report.started;
}

void vp_background_finish(struct vp_background *background)
{
    if (!background->child.pid)
        return;
    vp_child_ended(&background->child, true);
    while (take_report(background, MSG_DONTWAIT)) {
    }
    vp_fd_drop(&background->child.link);
}
