#include "cli/daemon/settings.h"

#include "base/conf.h"
#include "base/text.h"
#include "store/collision.h"

#define AT(member) .offset = offsetof(struct vp_daemon_settings, member)

const struct vp_option vp_daemon_options[] = {
    {"dir", 0, VP_OPTION_TEXT, AT(helpers.folder), "DIR", .help = "the folder for the windows"},
    {"config", 0, VP_OPTION_TEXT, AT(config), "FILE",
     .help = "lines of 'option = value'; SIGHUP reads it again"},
    {"window", 0, VP_OPTION_SECONDS, AT(limits.window), "SECS", "the length of each profile (default 60)",
     .least = VP_SECOND / 10},
    {"max-size", 0, VP_OPTION_SIZE, AT(limits.max_bytes), "BYTES", "of all windows, as in 500M (default 1G)",
     .least = 32 * VP_KIB},
    {"max-age", 0, VP_OPTION_AGE, AT(limits.max_age), "TIME",
     "of a window, with its unit, as in 12h (default 7d)", .least = VP_SECOND},
    {"max-overhead", 0, VP_OPTION_TEXT, AT(max_overhead), "PERCENT",
     .help = "of one CPU: lower the rate to stay within it"},
    {"metrics", 0, VP_OPTION_TEXT, AT(helpers.metrics_address), "[ADDRESS:]PORT",
     .help = "serve /metrics for Prometheus (on 127.0.0.1 by default)"},
    {"metrics-file", 0, VP_OPTION_TEXT, AT(helpers.metrics_file), "FILE",
     .help = "keep the same text in this file"},
    {.kind = VP_OPTION_GROUP, AT(push), .group = vp_push_option_table, .help = "Pushing"},
    {.kind = VP_OPTION_GROUP,
     AT(record),
     .group = vp_record_options,
     .help =
         "Recording (here all rates are 19 Hz by default, and -o, --save-events and --replay do not apply)"},
    {0},
};

static const struct vp_option *find_option(const struct vp_option *table, const char *name)
{
    for (; table->name || table->group; table++) {
        const struct vp_option *found = table->group                     ? find_option(table->group, name)
                                        : strcmp(table->name, name) == 0 ? table
                                                                         : NULL;
        if (found)
            return found;
    }
    return NULL;
}

static bool is_one_of(const char *value, const char *const words[static 4])
{
    for (size_t i = 0; value && i < 4; i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

static bool apply_line(struct vp_daemon_settings *settings, char *text, struct vp_err *err)
{
    static const char *const yes[] = {"true", "yes", "on", "1"}, *const no[] = {"false", "no", "off", "0"};
    struct vp_setting line;
    if (!vp_conf_split(text, &line, err))
        return false;
    if (!*line.name)
        return true;
    line.name += vp_starts_with(line.name, "--") && line.name[2] ? 2 : 0;
    const struct vp_option *option = find_option(vp_daemon_options, line.name);
    if (strcmp(line.name, "help") == 0 || strcmp(line.name, "config") == 0)
        return vp_fail(err, VP_E_USAGE, NULL, "%s is for the command line", line.name);
    bool is_flag = option && option->kind == VP_OPTION_FLAG;
    if (is_flag && is_one_of(line.value, no))
        return true;
    /* The value of an unknown option stays out of the message: it may be a secret in the wrong place. */
    bool bare = !option || !line.value || (is_flag && is_one_of(line.value, yes));
    VP_FREED char *made = bare ? vp_format("--%s", line.name) : vp_format("--%s=%s", line.name, line.value);
    char *word = vp_arena_copy(&settings->record.copies, made, strlen(made));
    if (find_option(vp_record_options, line.name))
        vp_buffer_string(&settings->recording_lines, word);
    return vp_parse_options(&vp_command_daemon, (char *[]){word, NULL}, settings, NULL, err);
}

static bool read_config(struct vp_daemon_settings *settings, const char *path, struct vp_err *err)
{
    VP_FREED char *text = vp_conf_read(path, VP_MIB, err);
    if (!text)
        return false;
    unsigned number = 1;
    for (char *rest = text, *line; (line = vp_next_line(&rest)); number++)
        if (!apply_line(settings, line, err))
            return vp_fail(err, err->kind, err->remedy, "%s:%u: %s", path, number, err->cause);
    return true;
}

static bool check(struct vp_daemon_settings *settings, struct vp_err *err)
{
    const struct vp_plan *plan = &settings->record.plan;
    struct vp_rotation_limits *limits = &settings->limits;
    if (!settings->helpers.folder || !*settings->helpers.folder)
        return vp_fail(err, VP_E_USAGE, "as in: virtprof daemon --dir /var/lib/virtprof",
                       "the daemon needs --dir");
    if (*settings->record.output || settings->record.save_events || plan->replay)
        return vp_fail(err, VP_E_USAGE, "the windows go into --dir",
                       "-o, --save-events and --replay are for record");
    if (settings->config && settings->helpers.metrics_file &&
        vp_same_output(settings->config, settings->helpers.metrics_file))
        return vp_fail(err, VP_E_USAGE, "give it another name", "--metrics-file would replace %s",
                       settings->config);
    if (settings->max_overhead && !vp_parse_percent(settings->max_overhead, &limits->budget))
        return vp_fail(err, VP_E_USAGE, "as in --max-overhead 0.5",
                       "--max-overhead takes a percentage above 0, not '%s'", settings->max_overhead);
    const char *event = plan->event_count ? plan->events[0] : "";
    if (limits->budget > 0 && (plan->period || plan->event_count > 1 || strcmp(event, "off-cpu") == 0))
        return vp_fail(err, VP_E_USAGE, "record one event, at a rate (-F)",
                       "--max-overhead does not go with -c, --off-cpu or several events");
    if (!vp_push_options_parse(&settings->push, err))
        return false;
    settings->helpers.destinations = settings->push.destinations.at;
    settings->helpers.destination_count = settings->push.destinations.count;
    settings->helpers.labels = &settings->push.labels;
    return vp_plan_check(plan, err);
}

static struct vp_daemon_settings *new_settings(void)
{
    struct vp_daemon_settings *settings = vp_new(struct vp_daemon_settings);
    settings->record = (struct vp_record_settings){
        .plan = {.default_frequency = VP_DAEMON_FREQUENCY, .awaits_guests = true},
        .everything_by_default = true,
        .output = "",
    };
    settings->limits = (struct vp_rotation_limits){
        .window = 60 * VP_SECOND, .max_bytes = 1024 * VP_MIB, .max_age = 7 * (86400 * VP_SECOND)};
    return settings;
}

struct vp_daemon_settings *vp_daemon_settings_read(char **arguments, struct vp_err *err)
{
    struct vp_daemon_settings *typed = new_settings(), *settings = new_settings();
    bool fine = vp_parse_options(&vp_command_daemon, arguments, typed, &(char **){NULL}, err) &&
                (!typed->config || read_config(settings, typed->config, err)) &&
                vp_record_settings_parse(&settings->record, &vp_command_daemon, arguments, err) &&
                check(settings, err);
    vp_daemon_settings_free(typed);
    if (!fine)
        vp_daemon_settings_free(settings);
    return fine ? settings : NULL;
}

void vp_daemon_settings_free(struct vp_daemon_settings *settings)
{
    if (!settings)
        return;
    vp_record_settings_free(&settings->record);
    vp_push_options_free(&settings->push);
    vp_buffer_free(&settings->recording_lines);
    free(settings);
}
