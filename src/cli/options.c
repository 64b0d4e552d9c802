#include <inttypes.h>

#include "base/clock.h"
#include "base/conf.h"
#include "base/text.h"
#include "cli/command.h"

static const char *invocation(const struct vp_command *command)
{
    static char text[64];
    snprintf(text, sizeof text, "%s%s", command->standalone ? "" : "virtprof ", command->name);
    return text;
}

enum { HELP_COLUMN = 26 };

typedef VP_VEC(struct vp_option) option_list;

struct parser {
    const struct vp_command *command;
    option_list options;
    char **next;
    char *settings;
    char see_help[64];
    struct vp_err *err;
};

static const struct vp_option help_option = {.name = "help", .letter = 'h', .help = "show this help"};

/* Groups stay in the list, before their members, for the sake of their headings. */
static void flatten(option_list *out, const struct vp_option *table, size_t offset)
{
    for (; table && (table->name || table->group); table++) {
        vp_vec_push(out, *table);
        out->at[out->count - 1].offset += offset;
        flatten(out, table->group, offset + table->offset);
    }
}

static void print_option(const struct vp_option *option, FILE *out)
{
    int width = option->letter ? fprintf(out, "  -%c, ", option->letter) : fprintf(out, "      ");
    width += fprintf(out, "--%s %s", option->name, option->value ? option->value : "");
    if (width >= HELP_COLUMN) {
        fputc('\n', out);
        width = 0;
    }
    fprintf(out, "%*s%s\n", HELP_COLUMN - width, "", option->help);
}

void vp_print_help(const struct vp_command *command, FILE *out)
{
    fprintf(out, "%s: %s\n\nUsage: %s %s\n", invocation(command), command->summary, invocation(command),
            command->usage);
    if (command->description)
        fprintf(out, "\n%s", command->description);
    fputs("\nOptions:\n", out);
    print_option(&help_option, out);
    VP_FREED option_list options = {0};
    flatten(&options, command->options, 0);
    VP_EACH (option, &options) {
        if (!option->group)
            print_option(option, out);
        else if (option->help)
            fprintf(out, "\n%s:\n", option->help);
    }
    fprintf(out, "\nExamples:\n%s", command->examples);
}

static bool store_number(struct parser *parser, const struct vp_option *option, const char *value,
                         uint64_t *field)
{
    if (vp_parse_number(value, option->least, option->most ? option->most : UINT64_MAX, field))
        return true;
    VP_FREED char *bound = option->most ? vp_format("to %" PRIu64, option->most) : vp_strdup("up");
    return vp_fail(parser->err, VP_E_USAGE, parser->see_help,
                   "--%s takes a whole number from %" PRIu64 " %s, not '%s'", option->name, option->least,
                   bound, value);
}

static bool store_time(struct parser *parser, const struct vp_option *option, const char *value,
                       uint64_t *field)
{
    uint64_t unit = option->kind == VP_OPTION_AGE ? 0 : option->unit ? option->unit : VP_SECOND;
    if (vp_parse_duration(value, unit, field))
        return *field >= option->least || vp_fail(parser->err, VP_E_USAGE, parser->see_help,
                                                  "--%s takes a length of time from %gs up, not '%s'",
                                                  option->name, vp_seconds(option->least), value);
    if (vp_parse_seconds(value, field))
        return vp_fail(parser->err, VP_E_USAGE, "add one of " VP_TIME_UNITS ", as in 12h or 30d",
                       "--%s %s needs a unit: it could mean seconds, minutes, hours or days", option->name,
                       value);
    return vp_fail(parser->err, VP_E_USAGE, "the units are " VP_TIME_UNITS,
                   "--%s takes a length of time such as 0.5s, 10min or 1h30m, not '%s'", option->name, value);
}

static char *size_text(uint64_t bytes)
{
    size_t power = 0;
    for (; bytes >= 1024 && bytes % 1024 == 0 && power < 4; power++)
        bytes /= 1024;
    return vp_format("%" PRIu64 "%c", bytes, "BKMGT"[power]);
}

static bool store_size(struct parser *parser, const struct vp_option *option, const char *value,
                       uint64_t *field)
{
    if (vp_parse_size(value, option->unit ? option->unit : 1, field) && *field >= option->least &&
        (!option->most || *field <= option->most))
        return true;
    VP_FREED char *least = size_text(option->least);
    VP_FREED char *most = size_text(option->most);
    VP_FREED char *remedy = vp_format("the units are K, M, G and T, as in 512K or 8MiB; a number alone is %s",
                                      option->unit ? "KiB" : "bytes");
    return vp_fail(parser->err, VP_E_USAGE, remedy, "--%s takes a size from %s %s%s, not '%s'", option->name,
                   least, option->most ? "to " : "up", option->most ? most : "", value);
}

static bool takes_path(const struct vp_option *option)
{
    return strcmp(option->value, "FILE") == 0 || strcmp(option->value, "DIR") == 0 ||
           strcmp(option->value, "PATH") == 0;
}

/* `value` is what was attached to the option, or NULL. */
static bool store(struct parser *parser, const struct vp_option *option, const char *value)
{
    void *field = parser->settings + option->offset;
    if (option->kind == VP_OPTION_FLAG) {
        *(bool *)field = true;
        return !value ||
               vp_fail(parser->err, VP_E_USAGE, parser->see_help, "--%s takes no value", option->name);
    }
    if (!value && (!*parser->next || strcmp(*parser->next, "--") == 0))
        return vp_fail(parser->err, VP_E_USAGE, parser->see_help, "--%s needs a value: %s", option->name,
                       option->value);
    if (!value)
        value = *parser->next++;
    /* A shell leaves the ~ of --dir=~/x alone, and a file has no shell. */
    if (takes_path(option))
        value = vp_expand_home(value);
    switch (option->kind) {
    case VP_OPTION_NUMBER:
        return store_number(parser, option, value, field);
    case VP_OPTION_SECONDS:
    case VP_OPTION_AGE:
        return store_time(parser, option, value, field);
    case VP_OPTION_SIZE:
        return store_size(parser, option, value, field);
    case VP_OPTION_LIST:
        vp_vec_push((vp_words *)field, value);
        return true;
    default:
        *(const char **)field = value;
        return true;
    }
}

static _Noreturn void show_help(const struct parser *parser)
{
    vp_print_help(parser->command, stdout);
    exit(vp_finish_stdout(VP_EXIT_OK));
}

static bool unknown_option(struct parser *parser, const char *word, const char *name)
{
    struct vp_suggestion suggestion = {.typed = name};
    vp_suggest(&suggestion, help_option.name);
    VP_EACH (option, &parser->options)
        if (option->name)
            vp_suggest(&suggestion, option->name);
    VP_FREED char *remedy =
        suggestion.best ? vp_format("did you mean '--%s'?", suggestion.best) : vp_strdup(parser->see_help);
    return vp_fail(parser->err, VP_E_USAGE, remedy, "%s has no option '%s'", parser->command->name, word);
}

static const struct vp_option *find_option(const struct parser *parser, const char *name, char letter)
{
    VP_EACH (option, &parser->options)
        if (option->name && (name ? strcmp(option->name, name) == 0 : option->letter == letter))
            return option;
    return NULL;
}

static bool parse_long(struct parser *parser, const char *word)
{
    VP_FREED char *name = vp_strdup(word + 2);
    const char *equals = strchr(word, '=');
    *strchrnul(name, '=') = 0;
    if (strcmp(name, help_option.name) == 0)
        show_help(parser);
    const struct vp_option *option = find_option(parser, name, 0);
    return option ? store(parser, option, equals ? equals + 1 : NULL) : unknown_option(parser, word, name);
}

static bool parse_letters(struct parser *parser, const char *word)
{
    /* "-pid" is a slip for "--pid", not -p with the value "id". */
    if (word[2] && find_option(parser, word + 1, 0))
        return unknown_option(parser, word, word + 1);
    for (const char *letter = word + 1; *letter; letter++) {
        if (*letter == help_option.letter)
            show_help(parser);
        const struct vp_option *option = find_option(parser, NULL, *letter);
        if (!option)
            return unknown_option(parser, word, word + 1);
        if (option->kind != VP_OPTION_FLAG)
            return store(parser, option, letter[1] ? letter + 1 : NULL);
        if (!store(parser, option, NULL))
            return false;
    }
    return true;
}

bool vp_parse_options(const struct vp_command *command, char **arguments, void *settings, char ***rest,
                      struct vp_err *err)
{
    struct parser parser = {.command = command, .next = arguments, .settings = settings, .err = err};
    snprintf(parser.see_help, sizeof parser.see_help, "see '%s --help'", invocation(command));
    flatten(&parser.options, command->options, 0);
    bool ok = true;
    while (ok && *parser.next && (*parser.next)[0] == '-' && (*parser.next)[1]) {
        const char *word = *parser.next++;
        if (strcmp(word, "--") == 0)
            break;
        ok = word[1] == '-' ? parse_long(&parser, word) : parse_letters(&parser, word);
    }
    if (ok && !rest && *parser.next)
        ok = vp_fail(err, VP_E_USAGE,
                     find_option(&parser, "input", 0) ? "to read a profile, write -i FILE" : parser.see_help,
                     "%s does not take the argument '%s'", command->name, *parser.next);
    if (rest)
        *rest = parser.next;
    vp_vec_free(&parser.options);
    return ok;
}

bool vp_parse_options_and_words(const struct vp_command *command, char **arguments, void *settings,
                                vp_words *words, struct vp_err *err)
{
    for (char **rest; *arguments; arguments = rest) {
        if (!vp_parse_options(command, arguments, settings, &rest, err))
            return false;
        bool options_ended = rest > arguments && strcmp(rest[-1], "--") == 0;
        for (bool more = *rest; more; more = options_ended && *rest)
            vp_vec_push(words, *rest++);
    }
    return true;
}

bool vp_parse_pid_lists(const vp_words *lists, vp_ids *out, struct vp_err *err)
{
    VP_EACH (list, lists) {
        VP_FREED char *copy = vp_strdup(*list);
        for (char *rest = copy, *word; (word = strsep(&rest, ", \n"));) {
            uint64_t pid;
            if (*word && !vp_parse_number(word, 1, INT32_MAX, &pid))
                return vp_fail(err, VP_E_USAGE, "give numbers, as in -p 12,34 or -p \"$(pidof NAME)\"",
                               "'%s' is not a process id", word);
            if (*word)
                vp_vec_push(out, (uint32_t)pid);
        }
    }
    return lists->count == 0 || out->count > 0 ||
           vp_fail(err, VP_E_USAGE, "is the program running?", "-p lists no process");
}
