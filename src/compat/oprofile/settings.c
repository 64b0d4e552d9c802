#include "compat/oprofile/settings.h"

#include <fcntl.h>
#include <limits.h>

#include "base/conf.h"
#include "base/file.h"
#include "base/text.h"
#include "compat/oprofile/events.h"

enum kind { NUMBER, TEXT, PATH, RANGE, IDS };

static const struct key {
    const char *stored, *options[3];
    enum kind kind;
} keys[OP_KEYS] = {
    [OP_CALLGRAPH] = {"CALLGRAPH", {"--callgraph", "-c"}, NUMBER},
    [OP_IMAGE_FILTER] = {"IMAGE_FILTER", {"--image", "-i"}, TEXT},
    [OP_VMLINUX] = {"VMLINUX", {"--vmlinux"}, PATH},
    [OP_KERNEL_RANGE] = {"KERNEL_RANGE", {"--kernel-range"}, RANGE},
    [OP_SESSION] = {"SESSION_DIR", {"--session-dir"}, PATH},
    [OP_BUFFER] = {"BUF_SIZE", {"--buffer-size"}, NUMBER},
    [OP_WATERSHED] = {"BUF_WATERSHED", {"--buffer-watershed"}, NUMBER},
    [OP_CPU_BUFFER] = {"CPU_BUF_SIZE", {"--cpu-buffer-size"}, NUMBER},
    [OP_XEN] = {"XENIMAGE", {"--xen", "--xen-image"}, PATH},
    [OP_XEN_RANGE] = {"XEN_RANGE", {"--xen-range"}, RANGE},
    [OP_ACTIVE] = {NULL, {"--active-domains"}, IDS},
    [OP_PASSIVE] = {NULL, {"--passive-domains", "--domains"}, IDS},
    [OP_PASSIVE_IMAGES] = {NULL, {"--passive-images", "--domain-images"}, TEXT},
    [OP_VERBOSE] = {NULL, {"--verbose", "-V"}, TEXT},
    [OP_IGNORED] = {NULL, {"--note-table-size", "--s390hwsampbufsize"}, NUMBER},
};
static const char *const separations[] = {"LIB", "KERNEL", "THREAD", "CPU"};

static bool is_one_of(const char *word, const char *first, const char *second)
{
    return strcmp(word, first) == 0 || (second && strcmp(word, second) == 0);
}

static enum op_key key_of(const char *option)
{
    enum op_key key = 0;
    while (key < OP_KEYS && !is_one_of(option, keys[key].options[0], keys[key].options[1]))
        key++;
    return key;
}

static bool is_event_option(const char *option)
{
    return is_one_of(option, "--event", "-e") || strcmp(option, "--events") == 0;
}

bool op_is_setting(const char *option)
{
    return key_of(option) < OP_KEYS || is_event_option(option) || is_one_of(option, "--separate", "-p") ||
           is_one_of(option, "--no-vmlinux", "--no-xen");
}

static bool add_events(struct op_settings *settings, const char *list, struct vp_err *err)
{
    settings->event_count = settings->events_given ? settings->event_count : 0;
    settings->events_given = true;
    VP_FREED char *copy = vp_strdup(list);
    for (char *rest = copy, *word; (word = strsep(&rest, ", \t"));) {
        struct op_event event;
        if (!*word || strcasecmp(word, "default") == 0)
            continue;
        if (!op_event_parse(word, true, &event, err))
            return false;
        const char *text = op_event_text(&event);
        for (size_t i = 0; i < settings->event_count; i++)
            if (strcmp(settings->events[i], text) == 0)
                return vp_fail(err, VP_E_USAGE, NULL, "All events must be distinct, and %s is given twice",
                               text);
        if (settings->event_count == OP_MAX_EVENTS)
            return vp_fail(err, VP_E_USAGE, NULL,
                           "Not enough hardware counters: at most %d events can be recorded", OP_MAX_EVENTS);
        settings->events[settings->event_count++] = text;
    }
    return true;
}

static bool set_separation(struct op_settings *settings, const char *list, struct vp_err *err)
{
    static const struct {
        const char *name;
        unsigned bits;
    } kinds[] = {{"none", 0},
                 {"lib", OP_SEPARATE_LIB},
                 {"library", OP_SEPARATE_LIB},
                 {"kernel", OP_SEPARATE_LIB | OP_SEPARATE_KERNEL},
                 {"thread", OP_SEPARATE_THREAD},
                 {"cpu", OP_SEPARATE_CPU},
                 {"all", 15}};
    VP_FREED char *copy = vp_strdup(list);
    settings->separate = 0;
    for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
        size_t i = 0;
        while (i < VP_COUNT(kinds) && strcasecmp(vp_trim(word), kinds[i].name) != 0)
            i++;
        if (i == VP_COUNT(kinds))
            return vp_fail(err, VP_E_USAGE, "choose from none, library, kernel, thread, cpu and all",
                           "invalid --separate= argument: %s", word);
        settings->separate |= kinds[i].bits;
    }
    return true;
}

static bool is_range(const char *text)
{
    char *end;
    uint64_t start = strtoull(text, &end, 16);
    return end > text && *end == ',' && strtoull(end + 1, &end, 16) > start && !*end;
}

static bool set_value(struct op_settings *settings, enum op_key key, const char *value, struct vp_err *err)
{
    static const char *const forms[] = {
        [NUMBER] = "a number", [RANGE] = "START,END in hexadecimal", [IDS] = "domains' numbers, with commas"};
    enum kind kind = keys[key].kind;
    uint64_t number;
    char here[PATH_MAX];
    if (strchr(value, '\n'))
        return vp_fail(err, VP_E_USAGE, NULL, "the value of %s has a line break", keys[key].options[0]);
    if ((kind == NUMBER && !vp_parse_number(value, 0, UINT64_MAX, &number)) ||
        (kind == RANGE && !is_range(value)) || (kind == IDS && value[strspn(value, "0123456789, ")]))
        return vp_fail(err, VP_E_USAGE, NULL, "%s takes %s, not \"%s\"", keys[key].options[0], forms[kind],
                       value);
    value = kind == PATH ? vp_expand_home(value) : value;
    bool relative =
        kind == PATH && value[0] != '/' && strcmp(value, "none") != 0 && getcwd(here, sizeof here);
    settings->values[key] = relative ? op_keep("%s/%s", here, value) : op_keep("%s", value);
    return true;
}

bool op_settings_set(struct op_settings *settings, const char *option, const char *value, struct vp_err *err)
{
    if (is_one_of(option, "--no-vmlinux", "--no-xen"))
        return set_value(settings, strcmp(option, "--no-xen") == 0 ? OP_XEN : OP_VMLINUX, "none", err);
    enum op_key key = key_of(option);
    if ((!value || !*value) && key != OP_VERBOSE)
        return vp_fail(err, VP_E_USAGE, NULL, "No value given for option %s. See opcontrol --help", option);
    if (key == OP_KEYS)
        return is_event_option(option) ? add_events(settings, value, err)
                                       : set_separation(settings, value, err);
    if (key == OP_VMLINUX && strcmp(value, "none") != 0 && access(vp_expand_home(value), F_OK) != 0)
        return vp_fail(err, VP_E_GONE, "the kernel's names need no file: use --no-vmlinux",
                       "The specified vmlinux file \"%s\" doesn't exist", value);
    return set_value(settings, key, value && *value ? value : "all", err);
}

void op_settings_options(const struct op_settings *settings, op_words *out)
{
    for (size_t key = 0; key < OP_KEYS; key++)
        if (settings->values[key])
            vp_vec_push(out, op_keep("%s=%s", keys[key].options[0], settings->values[key]));
    for (size_t i = 0; i < settings->event_count; i++)
        vp_vec_push(out, op_keep("--event=%s", settings->events[i]));
    unsigned bits = settings->separate;
    vp_vec_push(out,
                op_keep("--separate=none%s%s%s%s", bits & OP_SEPARATE_LIB ? ",library" : "",
                        bits & OP_SEPARATE_KERNEL ? ",kernel" : "",
                        bits & OP_SEPARATE_THREAD ? ",thread" : "", bits & OP_SEPARATE_CPU ? ",cpu" : ""));
}

static bool take_line(struct op_settings *settings, char *line, uint64_t *chosen, struct vp_err *err)
{
    struct vp_setting setting;
    /* OProfile had a shell read the file. */
    line = vp_trim(line);
    if (!vp_conf_split(line + (vp_starts_with(line, "export ") ? strlen("export ") : 0), &setting, err))
        return false;
    const char *name = setting.name, *value = setting.value;
    if (!value || !*value)
        return true;
    for (size_t key = 0; key < OP_KEYS; key++)
        if (keys[key].stored && strcasecmp(name, keys[key].stored) == 0)
            return set_value(settings, key, value, err);
    for (size_t i = 0; i < VP_COUNT(separations); i++) {
        uint64_t on;
        if (strcasecmp(name, op_keep("SEPARATE_%s", separations[i])) != 0)
            continue;
        if (!vp_parse_number(value, 0, 1, &on))
            return vp_fail(err, VP_E_USAGE, NULL, "%s takes 0 or 1, not \"%s\"", name, value);
        settings->separate = (settings->separate & ~(1u << i)) | (unsigned)on << i;
    }
    if (strncasecmp(name, "CHOSEN_EVENTS", strlen("CHOSEN_EVENTS")) == 0 &&
        settings->event_count < OP_MAX_EVENTS)
        settings->events[settings->event_count++] = op_keep("%s", value);
    uint64_t count = *chosen;
    if (strcasecmp(name, "NR_CHOSEN") == 0 && !vp_parse_number(value, 0, OP_MAX_EVENTS, &count))
        return vp_fail(err, VP_E_USAGE, NULL, "%s takes a number up to %d, not \"%s\"", name, OP_MAX_EVENTS,
                       value);
    *chosen = count;
    return true;
}

bool op_settings_read(struct op_settings *settings, const char *path)
{
    struct stat status;
    struct vp_err err;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    VP_FREED char *text = vp_conf_read(path, VP_MIB, &err);
    if (!text)
        op_say("warning: %s; %s", err.cause, err.remedy);
    uint64_t chosen = OP_MAX_EVENTS;
    unsigned number = 1;
    for (char *rest = text, *line; (line = vp_next_line(&rest)); number++)
        if (!take_line(settings, line, &chosen, &err))
            op_say("warning: %s, line %u is skipped: %s", path, number, err.cause);
    settings->event_count = VP_MIN(settings->event_count, (size_t)chosen);
    return text != NULL;
}

/* In quotes only where it would not be read back without. */
static void write_value(FILE *out, const char *name, const char *value)
{
    static const char *const quotes[] = {"", "\"", "'"};
    for (size_t i = 0; i < VP_COUNT(quotes); i++) {
        const char *line = op_keep("%s=%s%s%s", name, quotes[i], value, quotes[i]);
        VP_FREED char *copy = vp_strdup(line);
        struct vp_setting read;
        if (i + 1 == VP_COUNT(quotes) ||
            (vp_conf_split(copy, &read, &(struct vp_err){0}) && strcmp(read.value, value) == 0)) {
            fprintf(out, "%s\n", line);
            return;
        }
    }
}

bool op_settings_write(const struct op_settings *settings, const char *path, struct vp_err *err)
{
    struct vp_output output;
    if (!vp_output_open(&output, path, (struct vp_output_style){0666, .whole = true}, err))
        return false;
    FILE *out = vp_output_stream(&output);
    for (size_t i = 0; i < settings->event_count; i++)
        fprintf(out, "CHOSEN_EVENTS_%zu=%s\n", i, settings->events[i]);
    fprintf(out, "NR_CHOSEN=%zu\n", settings->event_count);
    for (size_t i = 0; i < VP_COUNT(separations); i++)
        fprintf(out, "SEPARATE_%s=%u\n", separations[i], settings->separate >> i & 1);
    for (size_t key = 0; key < OP_KEYS; key++)
        if (keys[key].stored && settings->values[key])
            write_value(out, keys[key].stored, settings->values[key]);
    return vp_output_close(&output, err);
}

const char *op_setting(const struct op_settings *settings, enum op_key key)
{
    const char *value = settings->values[key];
    return value && strcmp(value, "none") != 0 && !(key == OP_IMAGE_FILTER && strcmp(value, "all") == 0)
               ? value
               : NULL;
}

uint64_t op_setting_number(const struct op_settings *settings, enum op_key key)
{
    return settings->values[key] ? strtoull(settings->values[key], NULL, 10) : 0;
}

const char *op_session_dir(const struct op_settings *settings)
{
    return settings->values[OP_SESSION] ? settings->values[OP_SESSION] : OP_SESSION_DIR;
}
