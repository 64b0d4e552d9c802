#include <inttypes.h>
#include <signal.h>

#include "base/text.h"
#include "cli/daemon/push_options.h"
#include "cli/view/input.h"
#include "daemon/sender.h"

struct settings {
    struct vp_input input;
    struct vp_push_options push;
    uint64_t retry_for;
};

#define AT(field) offsetof(struct settings, field)

static const struct vp_option options[] = {
    {.kind = VP_OPTION_GROUP, .offset = AT(push), .group = vp_push_option_table},
    {"retry-for", 0, VP_OPTION_SECONDS, AT(retry_for), "SECS",
     .help = "how long to keep trying a server that is down or busy (default 30)"},
    {.kind = VP_OPTION_GROUP, .offset = AT(input), .group = vp_input_options},
    {0},
};

struct attempt {
    const struct vp_destination *destination;
    uint64_t retry_for, answered;
    struct vp_err *err;
};

static bool on_failure(void *context, const struct vp_send_failure *failure)
{
    const struct attempt *attempt = context;
    long status = failure->answer->status;
    if (failure->verdict <= VP_PARTLY_REJECTED) {
        vp_say("%s %s: %s", attempt->destination->url,
               failure->verdict == VP_PARTLY_REJECTED ? "has rejected a part" : "warns",
               failure->answer->text);
        return true;
    }
    if (!failure->delay || failure->verdict == VP_SET_UP_WRONG ||
        vp_now() + failure->delay > attempt->answered + attempt->retry_for)
        return vp_fail(attempt->err, VP_E_SYSTEM,
                       failure->verdict == VP_SET_UP_WRONG || (status >= 401 && status <= 405)
                           ? "check the URL, --tenant and --auth-file"
                       : failure->verdict == VP_TRY_AGAIN
                           ? "check the URL and --ca-file, or raise --retry-for"
                       : attempt->destination->kind == VP_PYROSCOPE
                           ? "by default, Pyroscope takes no profile older than an hour"
                           : NULL,
                       "cannot push to %s: %s", attempt->destination->url, failure->answer->text);
    vp_say("%s: %s; trying again in %.0f s", attempt->destination->url, failure->answer->text,
           vp_seconds(failure->delay));
    struct timespec delay = vp_timespec(failure->delay);
    nanosleep(&delay, NULL);
    return true;
}

static bool on_advance(void *context, size_t position)
{
    (void)position;
    ((struct attempt *)context)->answered = vp_now();
    return true;
}

static bool push_to(struct settings *settings, const struct vp_destination *destination, struct vp_err *err)
{
    struct vp_push_metrics sent = {0};
    struct attempt attempt = {destination, settings->retry_for, vp_now(), err};
    struct vp_sender sender = {
        destination, &settings->push.labels, vp_client_new(destination, err), &sent, on_failure,
        on_advance,  .context = &attempt};
    bool done = sender.client && vp_send_profile(&sender, &settings->input.profile, 0);
    vp_client_free(sender.client);
    char size[24];
    if (sent.requests > 0)
        vp_say("%s has taken %s %" PRIu64 " request%s (%s)", destination->url,
               done && !sent.rejected ? "the profile in"
               : done                 ? "a part of"
                                      : "only",
               sent.requests, sent.requests == 1 ? "" : "s", vp_text_size(size, sent.bytes));
    if (done && sent.rejected > 0)
        return vp_fail(err, VP_E_SYSTEM, NULL,
                       "%s has rejected some of the profile, which is not to be sent again",
                       destination->url);
    return done && (sent.requests > 0 ||
                    vp_fail(err, VP_E_GONE, "see virtprof info",
                            "%s has nothing to push: no sample, or idle ones alone", settings->input.path));
}

static bool prepare(struct settings *settings, char **arguments, struct vp_err *err)
{
    VP_FREED vp_words files = {0};
    bool parsed = vp_parse_options_and_words(&vp_command_push, arguments, settings, &files, err);
    size_t count = files.count + (settings->input.path != NULL);
    settings->input.path = files.count ? files.at[0] : settings->input.path;
    if (!parsed || !vp_push_options_parse(&settings->push, err))
        return false;
    if (count > 1 || settings->push.destinations.count == 0)
        return vp_fail(err, VP_E_USAGE,
                       "as in: virtprof push virtprof.data --push pyroscope=http://localhost:4040",
                       "push takes one profile and a server");
    struct vp_profile *profile = &settings->input.profile;
    if (!vp_input_open(&settings->input, err))
        return false;
    /* An imported one may have no date. */
    if (!profile->start_realtime)
        profile->start_realtime = vp_clock(CLOCK_REALTIME) - (profile->end - profile->start);
    return true;
}

static int run(char **arguments)
{
    struct settings settings = {.retry_for = 30 * VP_SECOND};
    struct vp_err err;
    signal(SIGPIPE, SIG_IGN);
    bool ready = prepare(&settings, arguments, &err);
    int status = ready ? VP_EXIT_OK : vp_print_error(&err);
    /* For pprof, the profile loses its threads, which OpenTelemetry keeps. */
    for (int of_pprof = 0; ready && of_pprof <= 1; of_pprof++)
        VP_EACH (destination, &settings.push.destinations)
            if ((destination->kind != VP_OTLP) == of_pprof && !push_to(&settings, destination, &err))
                status = vp_print_error(&err);
    vp_input_free(&settings.input);
    vp_push_options_free(&settings.push);
    return status;
}

const struct vp_command vp_command_push = {
    .name = "push",
    .summary = "send a profile to Pyroscope, Parca or an OpenTelemetry collector",
    .usage = "FILE --push KIND=URL [OPTION]...",
    .description = "After a URL and commas may come that server's own tenant=, auth-file= and ca-file=.\n",
    .examples = "  virtprof push virtprof.data --push pyroscope=http://localhost:4040 --label env=test\n"
                "  virtprof push virtprof.data --push parca=https://parca.example --auth-file token\n",
    .options = options,
    .run = run,
};
