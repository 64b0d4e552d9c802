#include "daemon/supervisor.h"

#include <sys/prctl.h>

#include "base/clock.h"
#include "base/file.h"
#include "daemon/http.h"
#include "daemon/listener.h"
#include "daemon/pusher.h"

#define SAVE_INTERVAL (4 * VP_SECOND + VP_SECOND / 2)
#define STOP_LIMIT (15 * VP_SECOND)

static int answer_scrape(const void *metrics, const struct vp_http_request *request, FILE *body,
                         const char **type)
{
    if (strcmp(request->path, "/metrics") != 0) {
        fputs("See /metrics.\n", body);
        return 404;
    }
    *type = "text/plain; version=0.0.4; charset=utf-8";
    vp_metrics_print(body, metrics);
    return 200;
}

static int serve_metrics(void *context, int link)
{
    const struct vp_supervisor *helpers = context;
    prctl(PR_SET_NAME, "virtprof-metrics");
    struct vp_err err;
    if (vp_http_serve(helpers->listener, link,
                      &(struct vp_http_service){answer_scrape, helpers->metrics, false}, &err))
        return 0;
    helpers->say("%s%s%s", err.cause, *err.remedy ? "; " : "", err.remedy);
    return 1;
}

static bool move_listener(struct vp_supervisor *helpers, const char *address, struct vp_err *err)
{
    if (address && helpers->address && strcmp(address, helpers->address) == 0)
        return true;
    char bound[80];
    int listener =
        address && vp_http_load("use --metrics-file", err) ? vp_listen(address, false, bound, err) : -1;
    if (address && listener < 0)
        return false;
    vp_helper_await(&helpers->server, 0);
    vp_fd_drop(&helpers->listener);
    free(helpers->address);
    helpers->listener = listener;
    helpers->address = address ? vp_strdup(address) : NULL;
    if (address)
        helpers->say("metrics are at http://%s/metrics", bound);
    return true;
}

bool vp_supervisor_configure(struct vp_supervisor *helpers, const struct vp_helper_settings *settings,
                             struct vp_err *err)
{
    if ((settings->metrics_file && !vp_metrics_save(helpers->metrics, settings->metrics_file, err) &&
         err->kind != VP_E_SYSTEM /* a full disk */) ||
        !move_listener(helpers, settings->metrics_address, err))
        return false;
    for (size_t i = 0; i < VP_MAX_DESTINATIONS; i++) {
        vp_helper_dismiss(&helpers->pushers[i]);
        helpers->dismissed[i] = true;
    }
    return true;
}

static void start_pusher(struct vp_supervisor *helpers, const struct vp_helper_settings *settings, size_t i)
{
    struct vp_push_metrics *metrics = &helpers->metrics->push[i];
    helpers->dismissed[i] = false;
    if (i >= settings->destination_count) {
        metrics->kind[0] = 0;
        return;
    }
    const struct vp_destination *destination = &settings->destinations[i];
    snprintf(metrics->kind, sizeof metrics->kind, "%s", destination->kind_name);
    snprintf(metrics->server, sizeof metrics->server, "%s", destination->server);
    vp_helper_start(
        &helpers->pushers[i], helpers->metrics, -1, vp_pusher_run,
        &(struct vp_pusher_orders){settings->folder, destination, settings->labels, metrics, helpers->say});
}

static void save_metrics(struct vp_supervisor *helpers, const char *path)
{
    struct vp_err err;
    bool failed = path && !vp_metrics_save(helpers->metrics, path, &err);
    if (failed && !helpers->cannot_save)
        helpers->say("%s", err.cause);
    helpers->cannot_save = failed;
    helpers->saved = vp_now();
}

void vp_supervisor_tend(struct vp_supervisor *helpers, const struct vp_helper_settings *settings)
{
    for (size_t i = 0; i < VP_MAX_DESTINATIONS; i++) {
        if (!vp_helper_runs(&helpers->pushers[i]))
            start_pusher(helpers, settings, i);
        else if (helpers->windows_told != helpers->metrics->windows)
            vp_helper_tell(&helpers->pushers[i], VP_HELPER_LOOK);
    }
    helpers->windows_told = helpers->metrics->windows;
    if (helpers->listener >= 0 && !vp_helper_runs(&helpers->server))
        vp_helper_start(&helpers->server, helpers->metrics, helpers->listener, serve_metrics, helpers);
    if (vp_now() - helpers->saved >= SAVE_INTERVAL)
        save_metrics(helpers, settings->metrics_file);
}

void vp_supervisor_end(struct vp_supervisor *helpers, const struct vp_helper_settings *settings,
                       bool push_rest)
{
    uint64_t deadline = vp_now() + STOP_LIMIT;
    for (size_t i = 0; i < VP_MAX_DESTINATIONS; i++) {
        struct vp_child *pusher = &helpers->pushers[i];
        if (!push_rest)
            vp_helper_dismiss(pusher);
        if (!push_rest || helpers->dismissed[i])
            vp_helper_await(pusher, deadline);
        if (push_rest && !vp_helper_runs(pusher))
            start_pusher(helpers, settings, i);
        vp_helper_tell(pusher, VP_HELPER_FINISH);
    }
    for (size_t i = 0; i < VP_MAX_DESTINATIONS; i++)
        vp_helper_await(&helpers->pushers[i], deadline);
    if (push_rest)
        save_metrics(helpers, settings->metrics_file);
    vp_helper_await(&helpers->server, 0);
    vp_fd_drop(&helpers->listener);
    free(helpers->address);
}
