#include <string.h>

#include "cli/command.h"

static const struct vp_command *const commands[] = {
    &vp_command_record, &vp_command_top,     &vp_command_stacks, &vp_command_report, &vp_command_annotate,
    &vp_command_info,   &vp_command_script,  &vp_command_export, &vp_command_diff,   &vp_command_import,
    &vp_command_merge,  &vp_command_archive, &vp_command_guests, &vp_command_stat,   &vp_command_list,
    &vp_command_doctor, &vp_command_daemon,  &vp_command_push,   &vp_command_serve,
};

static void print_overview(FILE *out)
{
    fputs("virtprof: a sampling profiler for Linux hosts and their guests\n\n"
          "Usage: virtprof COMMAND [OPTION]...\n\nCommands:\n",
          out);
    for (size_t i = 0; i < VP_COUNT(commands); i++)
        fprintf(out, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nExamples:\n"
          "  virtprof record -- make -j8\n"
          "  sudo virtprof record --all-guests --duration 10 --html flame.html\n"
          "  virtprof report\n\n"
          "'virtprof COMMAND --help' describes a command; 'virtprof --version' prints the release.\n",
          out);
}

static const struct vp_command *find_command(const char *name, struct vp_err *err)
{
    static const char *const flags[] = {"--help", "--version"};
    const char *names[VP_COUNT(commands)];
    for (size_t i = 0; i < VP_COUNT(commands); i++) {
        names[i] = commands[i]->name;
        if (strcmp(name, names[i]) == 0)
            return commands[i];
    }
    if (name[0] == '-')
        vp_err_unknown(err, "option", name, flags, VP_COUNT(flags));
    else
        vp_err_unknown(err, "command", name, names, VP_COUNT(commands));
    return NULL;
}

static int dispatch(char **words)
{
    if (strcmp(words[0], "--version") == 0 || strcmp(words[0], "version") == 0) {
        puts("virtprof " VP_VERSION);
        return VP_EXIT_OK;
    }
    bool help =
        strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0 || strcmp(words[0], "help") == 0;
    if (help && !words[1]) {
        print_overview(stdout);
        return VP_EXIT_OK;
    }
    struct vp_err err;
    const struct vp_command *command = find_command(words[help], &err);
    if (!command)
        return vp_print_error(&err);
    if (!help)
        return command->run(words + 1);
    vp_print_help(command, stdout);
    return VP_EXIT_OK;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return VP_EXIT_USAGE;
    }
    return vp_finish_stdout(dispatch(argv + 1));
}
