#include <signal.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "cli/files/convert.h"
#include "cli/view/page.h"
#include "daemon/http.h"
#include "daemon/listener.h"
#include "history/folder.h"
#include "query/naming.h"

#define DEFAULT_SPAN (3600 * VP_SECOND)

struct settings {
    struct vp_input input;
    const char *folder, *address;
};

#define AT(field) offsetof(struct settings, field)

static const struct vp_option options[] = {
    {"dir", 0, VP_OPTION_TEXT, AT(folder), "DIR", .help = "the daemon's folder"},
    {"port", 0, VP_OPTION_TEXT, AT(address), "PORT",
     .help = "on 127.0.0.1, or as [::1]:PORT (default 7171; 0 is any that is free)"},
    {.kind = VP_OPTION_GROUP, .offset = AT(input), .group = vp_input_options},
    {0},
};

static struct vp_history outline_of(const char *folder)
{
    struct vp_history history = {0};
    VP_SCOPED(vp_paths_free) vp_paths paths = {0};
    vp_folder_list(folder, &paths);
    vp_history_choose(&history, &paths, VP_ALL_TIME);
    return history;
}

/* Finds the field to blame, where the text alone is at fault. `first` is that of the range's start. */
static bool check_range(struct vp_range_form *form, enum vp_range_field first, struct vp_err *err)
{
    const char *since = form->values[first], *until = form->values[first + 1];
    uint64_t now = vp_clock(CLOCK_REALTIME);
    struct vp_period period;
    form->faulty_field = first;
    if (!vp_period_parse(since, NULL, now, &period, err))
        return false;
    form->faulty_field = first + 1;
    return vp_period_parse(since, until, now, &period, err);
}

static bool open_range(const struct settings *settings, struct vp_range_form *form, enum vp_range_field first,
                       bool all_events, struct vp_input *input, struct vp_err *err)
{
    const char *path = settings->input.path;
    if (!check_range(form, first, err))
        return false;
    form->faulty_field = first;
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode) && !vp_is_profile_folder(path))
        return vp_fail(err, VP_E_GONE, "start virtprof daemon with this folder as its --dir, then press Show",
                       "%s has no profile yet", path);
    *input = (struct vp_input){.path = path,
                               .since = form->values[first],
                               .until = form->values[first + 1],
                               .inlines = settings->input.inlines,
                               .native = settings->input.native,
                               .saves_native = true,
                               .filter.all_events = all_events};
    VP_EACH (folder, &settings->input.symbol_folders)
        vp_vec_push(&input->symbol_folders, *folder);
    VP_EACH (mapping, &settings->input.mappings.lists)
        vp_vec_push(&input->mappings.lists, *mapping);
    VP_EACH (file, &settings->input.mappings.files)
        vp_vec_push(&input->mappings.files, *file);
    return vp_input_open(input, err);
}

/* Writes nothing if it fails. */
static bool write_view(FILE *out, const struct settings *settings, struct vp_range_form *form,
                       struct vp_err *err)
{
    bool compares = form->values[VP_FIELD_OLD_SINCE] || form->values[VP_FIELD_OLD_UNTIL];
    VP_SCOPED(vp_input_free) struct vp_input new = {0};
    VP_SCOPED(vp_input_free) struct vp_input old = {0};
    if (!open_range(settings, form, VP_FIELD_SINCE, !compares, &new, err) ||
        (compares && !open_range(settings, form, VP_FIELD_OLD_SINCE, false, &old, err)))
        return false;
    if (compares)
        vp_profiles_pool_unpaired(&old.profile, &new.profile);
    vp_write_page_of(out, compares ? &old : NULL, &new,
                     (struct vp_page){.title = settings->input.path, .form = form});
    return true;
}

static int answer(const void *context, const struct vp_http_request *request, FILE *body, const char **type)
{
    static const char *const names[VP_FIELDS] = {"since", "until", "old-since", "old-until"};
    const struct settings *settings = context;
    if (strcmp(request->path, "/") != 0) {
        fputs("There is only /.\n", body);
        return 404;
    }
    VP_SCOPED(vp_history_free) struct vp_history history = outline_of(settings->input.path);
    char oldest[32], recent[32];
    struct vp_range_form form = {.oldest = history.first_start ? vp_moment_text(oldest, history.first_start)
                                                               : NULL};
    for (unsigned field = 0; field < VP_FIELDS; field++)
        form.values[field] = vp_http_parameter(request, names[field]);
    if (!request->has_query) {
        const char *since = settings->input.since, *until = settings->input.until;
        bool is_long = history.last_start - history.first_start > DEFAULT_SPAN;
        form.values[VP_FIELD_SINCE] =
            !since && !until && is_long ? vp_moment_text(recent, history.last_start - DEFAULT_SPAN) : since;
        form.values[VP_FIELD_UNTIL] = until;
    }
    *type = "text/html; charset=utf-8";
    struct vp_err err = {0};
    if (write_view(body, settings, &form, &err))
        return 200;
    form.fault = &err;
    vp_write_page(body, &(struct vp_page){.title = settings->input.path, .form = &form});
    /* A range without samples is an answer, as it is for the other views. */
    return err.kind == VP_E_USAGE ? 400 : err.kind == VP_E_SYSTEM ? 500 : 200;
}

static int listen_for(struct settings *settings, char **arguments, struct vp_err *err)
{
    VP_FREED vp_words paths = {0};
    struct vp_input *input = &settings->input;
    bool fine = vp_parse_options_and_words(&vp_command_serve, arguments, settings, &paths, err);
    size_t count = paths.count + (input->path != NULL) + (settings->folder != NULL);
    input->path = paths.count ? paths.at[0] : settings->folder ? settings->folder : input->path;
    fine = fine &&
           (count == 1 ||
            vp_fail(err, VP_E_USAGE, "as in: virtprof serve /var/lib/virtprof", "serve takes one folder")) &&
           vp_period_parse(input->since, input->until, vp_clock(CLOCK_REALTIME), &input->period, err) &&
           (access(input->path, R_OK) == 0 ||
            vp_fail_errno(err, "name the daemon's folder, as the user who runs it", "cannot open %s",
                          input->path)) &&
           vp_http_load("save a page with virtprof export --format html", err);
    char bound[80];
    int listener = fine ? vp_listen(settings->address, true, bound, err) : -1;
    if (listener >= 0)
        vp_say("serving %s at http://%s/ (Ctrl-C stops)", input->path, bound);
    return listener;
}

static void stop(int number)
{
    (void)number;
    _exit(VP_EXIT_OK);
}

static int run(char **arguments)
{
    struct settings settings = {.address = "7171"};
    struct vp_err err;
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    VP_CLOSED int listener = listen_for(&settings, arguments, &err);
    bool served = listener >= 0 &&
                  vp_http_serve(listener, -1, &(struct vp_http_service){answer, &settings, true}, &err);
    vp_input_free(&settings.input);
    return served ? VP_EXIT_OK : vp_print_error(&err);
}

const struct vp_command vp_command_serve = {
    .name = "serve",
    .summary = "show a daemon's history in a browser, on this machine only",
    .usage = "DIR [--port PORT] [--since TIME] [--until TIME]",
    .description = "The page starts with the last hour, and takes any range, or two to compare.\n",
    .examples = "  sudo virtprof serve /var/lib/virtprof\n"
                "  ssh -L 7171:localhost:7171 rack7 sudo virtprof serve /var/lib/virtprof\n",
    .options = options,
    .run = run,
};
