/* opcontrol: stores settings, and starts and commands the daemon. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "compat/oprofile/daemon.h"
#include "compat/oprofile/events.h"
#include "compat/oprofile/session.h"
#include "object/ranges.h"

enum action {
    NONE,
    INIT,
    DEINIT,
    SETUP,
    START_DAEMON,
    START,
    DUMP,
    STOP,
    SHUTDOWN,
    RESET,
    SAVE,
    STATUS,
    LIST,
    VERSION,
    HELP,
    ACTIONS
};

static const char *const actions[ACTIONS][2] = {
    [INIT] = {"--init"},
    [DEINIT] = {"--deinit"},
    [SETUP] = {"--setup"},
    [START_DAEMON] = {"--start-daemon"},
    [START] = {"--start", "-s"},
    [DUMP] = {"--dump", "-d"},
    [STOP] = {"--stop", "-t"},
    [SHUTDOWN] = {"--shutdown", "-h"},
    [RESET] = {"--reset"},
    [SAVE] = {"--save"},
    [STATUS] = {"--status"},
    [LIST] = {"--list-events", "-l"},
    [VERSION] = {"--version", "-v"},
    [HELP] = {"--help", "-?"},
};

struct control {
    enum action action;
    const char *name;
    const char *stored, *pending; /* daemonrc, and what waits for the daemon's end */
    struct op_settings old, settings;
    struct vp_ranges mappings;
    bool changed, moved; /* any setting but the session directory; that one */
    bool only_at_start;
    const char *session_dir; /* the daemon's, if there is one */
    int daemon;
};

static enum action action_of(const char *option)
{
    for (enum action action = INIT; action < ACTIONS; action++)
        if (strcmp(option, actions[action][0]) == 0 ||
            (actions[action][1] && strcmp(option, actions[action][1]) == 0))
            return action;
    return NONE;
}

/* A web page or a word processor makes an en or em dash of two hyphens, or of one. */
static const char *without_long_dash(const char *word)
{
    if (!vp_starts_with(word, "\xe2\x80\x93") && !vp_starts_with(word, "\xe2\x80\x94"))
        return word;
    word += 3 + (word[3] == '-');
    return op_keep("%s%s", strcspn(word, "=") == 1 ? "-" : "--", word);
}

static bool take_action(struct control *control, enum action action, const char *option, const char *value,
                        struct vp_err *err)
{
    if (control->action > SETUP && action == SETUP)
        return true;
    if (control->action != NONE && control->action != SETUP && control->action != action && action < STATUS)
        return vp_fail(err, VP_E_USAGE, NULL, "Option \"%s\" not valid with other options.", option);
    control->action = action;
    control->name = value;
    return action != SAVE || value ||
           vp_fail(err, VP_E_USAGE, NULL, "No value given for option --save. See opcontrol --help");
}

static bool take_option(struct control *control, const char *option, const char *value, struct vp_err *err)
{
    bool moves = strcmp(option, "--session-dir") == 0;
    if (action_of(option))
        return take_action(control, action_of(option), option, value, err);
    if (strcmp(option, "--add-mapping") == 0)
        return vp_ranges_parse_list(&control->mappings, value ? value : "", err);
    if (!op_is_setting(option))
        return vp_fail(err, VP_E_USAGE, NULL, "Unknown option \"%s\". See opcontrol --help", option);
    bool at_start = strstr(option, "domain") || strstr(option, "passive") || strstr(option, "verbose") ||
                    strcmp(option, "-V") == 0;
    control->only_at_start |= at_start;
    control->moved |= moves;
    control->changed |= !moves && !at_start;
    return op_settings_set(&control->settings, option, value, err);
}

static bool parse(struct control *control, char **words, struct vp_err *err)
{
    while (*words && control->action < STATUS) {
        VP_FREED char *option = vp_strdup(without_long_dash(*words++));
        char *given = option;
        strsep(&given, "=");
        const char *value = given && *given ? op_keep("%s", given) : NULL;
        if (!value && *words && without_long_dash(*words)[0] != '-')
            value = *words++;
        if (!take_option(control, option, value, err))
            return false;
    }
    enum action action = control->action;
    bool starts = action == START || action == START_DAEMON;
    if (action < STATUS && !starts &&
        (control->only_at_start || (control->changed && action != NONE && action != SETUP)))
        return vp_fail(err, VP_E_USAGE,
                       "settings go alone or with a start, and domains and --verbose with a start",
                       "Option \"%s\" not valid with other options.", actions[action ? action : SETUP][0]);
    return action != SETUP || control->changed || control->moved ||
           vp_fail(err, VP_E_USAGE, NULL, "No options specified for --setup.");
}

static void print_settings(const struct op_settings *settings)
{
    static const char *const kinds[] = {" library", " kernel", " thread", " cpu"};
    static const struct {
        enum op_key key;
        const char *label;
    } buffers[] = {{OP_BUFFER, "Buffer size"},
                   {OP_WATERSHED, "CPU buffer watershed"},
                   {OP_CPU_BUFFER, "CPU buffer size"}};
    printf("Session-dir: %s\n", op_session_dir(settings));
    for (size_t i = 0; i < settings->event_count; i++)
        printf("Event %zu: %s\n", i, settings->events[i]);
    printf("Separate options:%s", settings->separate ? "" : " none");
    for (size_t i = 0; i < VP_COUNT(kinds); i++)
        fputs(settings->separate >> i & 1 ? kinds[i] : "", stdout);
    const char *vmlinux = op_setting(settings, OP_VMLINUX), *images = op_setting(settings, OP_IMAGE_FILTER);
    printf("\nvmlinux file: %s\nImage filter: %s\nCall-graph depth: %" PRIu64 "\n",
           vmlinux ? vmlinux : "none", images ? images : "none", op_setting_number(settings, OP_CALLGRAPH));
    for (size_t i = 0; i < VP_COUNT(buffers); i++) {
        uint64_t size = op_setting_number(settings, buffers[i].key);
        if (size)
            printf("%s: %" PRIu64 "%s\n", buffers[i].label, size,
                   buffers[i].key == OP_CPU_BUFFER && size > OP_MAX_CPU_BUFFER
                       ? op_keep(" (clamped to %d)", OP_MAX_CPU_BUFFER)
                       : "");
    }
}

static bool print_status(const struct control *control, struct vp_err *err)
{
    const char *state;
    if (control->daemon && !op_daemon_ask(control->session_dir, "status", &state, err))
        return false;
    if (control->daemon)
        printf("Daemon %s: pid %d\n", state, control->daemon);
    else
        puts("Daemon not running");
    print_settings(&control->old);
    return true;
}

static bool store(const struct control *control, struct vp_err *err)
{
    if (!control->changed && !control->moved)
        return true;
    if (op_setting_number(&control->settings, OP_CPU_BUFFER) > OP_MAX_CPU_BUFFER &&
        control->settings.values[OP_CPU_BUFFER] != control->old.values[OP_CPU_BUFFER])
        op_say("note: the CPU buffer size is clamped to %d samples", OP_MAX_CPU_BUFFER);
    if (control->daemon)
        puts("The profiling daemon is currently active, so changes to the configuration\n"
             "will be used the next time you restart oprofile after a --shutdown or --deinit.");
    return op_settings_write(&control->settings, control->daemon ? control->pending : control->stored, err);
}

static bool launch_daemon(struct control *control, struct vp_err *err)
{
    const struct op_settings *settings = &control->settings;
    if (settings->event_count == 0)
        printf("Using default event: %s\n", op_default_event());
    if (op_setting(settings, OP_VERBOSE)) {
        puts("Parameters used:");
        print_settings(settings);
    }
    printf("Using 2.6+ OProfile kernel interface.\n%sUsing log file %s/samples/oprofiled.log\n",
           op_setting(settings, OP_VMLINUX) ? "Reading module info.\n" : "", control->session_dir);
    fflush(stdout);
    VP_FREED op_words words = {0};
    VP_FREED char *path = op_sibling("oprofiled");
    vp_vec_push(&words, path);
    op_settings_options(settings, &words);
    vp_vec_push(&words, NULL);
    struct vp_child child;
    struct vp_child_options options = {.what = "oprofiled", .argv = words.at, .stdio = VP_OUR_STDIO};
    if (!vp_child_start(&child, &options, err))
        child.status = W_EXITCODE(op_print_error(err), 0);
    vp_child_ended(&child, true);
    char how[64];
    if (child.status != 0)
        return vp_fail(err, VP_E_SYSTEM, NULL, "Couldn't start oprofiled.%s",
                       WIFSIGNALED(child.status) ? op_keep(" It %s.", vp_how_it_ended(how, child.status))
                                                 : "");
    puts("Daemon started.");
    return true;
}

static bool send_mappings(const struct control *control, struct vp_err *err)
{
    if (control->mappings.list.count == 0)
        return true;
    VP_CLOSED int pipe =
        open(op_keep("%s/" OP_PIPE, control->session_dir), O_WRONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    if (pipe < 0 || fcntl(pipe, F_SETFL, 0) != 0)
        return vp_fail(err, VP_E_GONE, "add --start", "--add-mapping needs a daemon");
    VP_EACH (range, &control->mappings.list)
        dprintf(pipe, "add_mapping %s 0x%" PRIx64 " 0x%" PRIx64 "\n", range->name, range->start, range->end);
    return true;
}

static bool start(struct control *control, struct vp_err *err)
{
    const char *note;
    const struct op_settings *settings = &control->settings;
    if (control->daemon && (settings->values[OP_ACTIVE] || settings->values[OP_PASSIVE]))
        op_say("note: the daemon is already running, and keeps the domains that it was launched with");
    if (!store(control, err) || (!control->daemon && !launch_daemon(control, err)) ||
        !send_mappings(control, err))
        return false;
    if (control->action == START_DAEMON)
        return true;
    if (!op_daemon_ask(control->session_dir, "start", &note, err))
        return false;
    if (*note)
        op_say("note: %s", note);
    puts("Profiler running.");
    return true;
}

static bool stop(const struct control *control, struct vp_err *err)
{
    bool ends = control->action != STOP;
    if (!control->daemon) {
        if (control->action != DEINIT)
            op_say("Daemon not running");
        return true;
    }
    printf("Stopping profiling.\n%s", ends ? "Killing daemon.\n" : "");
    if (!op_daemon_ask(control->session_dir, ends ? "shutdown" : "stop", NULL, err))
        return false;
    for (uint64_t deadline = vp_now() + 60 * VP_SECOND;
         ends && op_daemon_pid(control->session_dir) && vp_now() < deadline;)
        usleep(5000);
    return true;
}

static bool replace_session(const struct control *control, struct vp_err *err)
{
    const char *answer = "";
    bool saves = control->action == SAVE, saved = true;
    if (control->daemon && !op_daemon_ask(control->session_dir,
                                          saves ? op_keep("save %s", control->name) : "reset", &answer, err))
        return false;
    if (control->daemon)
        puts("Signalling daemon... done");
    else if (!saves)
        op_session_clear(op_keep("%s/samples/current", control->session_dir));
    else if (!op_session_save(control->session_dir, control->name, &saved, err))
        return false;
    if (!saved || *answer)
        op_say("%s/samples/current doesn't exist: nothing to save", control->session_dir);
    return true;
}

static bool act(struct control *control, struct vp_err *err)
{
    switch (control->action) {
    case STATUS:
        return print_status(control, err);
    case START:
    case START_DAEMON:
        return start(control, err);
    case DUMP:
        if (!control->daemon)
            return vp_fail(err, VP_E_GONE, NULL,
                           "Unable to complete dump of oprofile data: is the oprofile daemon running?");
        op_session_await_flush(op_keep("%s/samples/current", control->session_dir));
        return op_daemon_ask(control->session_dir, "dump", NULL, err);
    case DEINIT:
        return stop(control, err) && (op_say("Unloading oprofile module"), true);
    case STOP:
    case SHUTDOWN:
        return stop(control, err);
    case RESET:
    case SAVE:
        return replace_session(control, err);
    case INIT:
        return true;
    default:
        return store(control, err) && send_mappings(control, err);
    }
}

/* One opcontrol at a time, for as long as this process lives. */
static void load_settings(struct control *control)
{
    const char *home = getenv("HOME"), *folder = op_keep("%s/.oprofile", home && *home ? home : "/root");
    if (geteuid() == 0 && op_make_folders(folder))
        flock(open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC), LOCK_EX);
    control->stored = op_keep("%s/daemonrc", folder);
    control->pending = op_keep("%s/daemonrc_new", folder);
    op_settings_read(&control->old, control->stored);
    if (!op_daemon_pid(op_session_dir(&control->old)) && rename(control->pending, control->stored) == 0) {
        control->old = (struct op_settings){0};
        op_settings_read(&control->old, control->stored);
    }
    if (!op_settings_read(&control->settings, control->pending))
        control->settings = control->old;
}

int op_control_main(int argc, char **argv)
{
    static struct control control;
    struct vp_err err;
    load_settings(&control);
    if (!parse(&control, argv + 1, &err)) {
        op_say("%s%s%s", err.cause, *err.remedy ? "; " : "", err.remedy);
        return 1;
    }
    if (argc == 1 || control.action == HELP)
        return op_print_help(stderr);
    if (control.action == VERSION)
        return op_print_version(stdout);
    if (control.action == LIST)
        return op_help_main(1, (char *[]){"ophelp", NULL});
    if (geteuid() != 0 && control.action != DUMP && control.action != STATUS) {
        op_say("Normal users are limited to either '--dump' or '--list-events'.");
        return 1;
    }
    /* With any action but a start, --session-dir says which daemon is meant. */
    bool acts_there = control.moved && control.action > START;
    control.session_dir = op_session_dir(acts_there ? &control.settings : &control.old);
    if (!(control.daemon = op_daemon_pid(control.session_dir)) && !acts_there)
        control.daemon = op_daemon_pid(control.session_dir = op_session_dir(&control.settings));
    return act(&control, &err) ? 0 : op_print_error(&err);
}
