/* command.h: what a command is made of, and how it talks to the user. */
#pragma once

#include <stdio.h>

#include "base/proc.h"

enum { VP_EXIT_OK = 0, VP_EXIT_FAILURE = 1, VP_EXIT_USAGE = 2 };

typedef VP_VEC(const char *) vp_words;

enum vp_option_kind {
    VP_OPTION_FLAG,    /* bool */
    VP_OPTION_TEXT,    /* const char *; the last one wins. A FILE, DIR or PATH may begin with ~. */
    VP_OPTION_LIST,    /* vp_words, one for each time it is given; the command frees it */
    VP_OPTION_NUMBER,  /* uint64_t within [least, most]; most 0 is no bound */
    VP_OPTION_SECONDS, /* uint64_t nanoseconds, at least `least` */
    VP_OPTION_AGE,     /* the same, but its unit must be given */
    VP_OPTION_SIZE,    /* uint64_t bytes within [least, most] */
    VP_OPTION_GROUP,   /* no option itself: the table `group`, with offsets counted from `offset` */
};

/* A table of these ends with an entry of all zeros. */
struct vp_option {
    const char *name; /* without the dashes */
    char letter;      /* 0: none */
    enum vp_option_kind kind;
    size_t offset;     /* of its field in the command's settings */
    const char *value; /* what --help calls the value; NULL for a flag */
    const char *help;  /* for a group, its heading or NULL */
    uint64_t least, most;
    const struct vp_option *group;
    uint64_t unit; /* of a time or a size that is typed without one; 0: seconds, or bytes */
};

struct vp_command {
    const char *name;
    bool standalone;         /* a program of that name, not a command of virtprof */
    const char *summary;     /* one line, in the list of commands */
    const char *usage;       /* what follows the name */
    const char *description; /* whole lines; may be NULL */
    const char *examples;    /* whole lines */
    const struct vp_option *options;
    /* `arguments` follow the command's name and end with NULL. Returns the exit status. */
    int (*run)(char **arguments);
};

/* Fills `settings` from the options, which end at "--" or at the first other word. *rest is set to the
 * words after them, ending with NULL; if `rest` is NULL, such words are wrong usage.
 * --help prints the help and exits. */
bool vp_parse_options(const struct vp_command *command, char **arguments, void *settings, char ***rest,
                      struct vp_err *err) VP_MUST_USE;
/* The same for a command whose other words may come before, between and after its options. */
bool vp_parse_options_and_words(const struct vp_command *command, char **arguments, void *settings,
                                vp_words *words, struct vp_err *err) VP_MUST_USE;
/* The values of -p, into an empty list. */
bool vp_parse_pid_lists(const vp_words *lists, vp_ids *out, struct vp_err *err) VP_MUST_USE;
void vp_print_help(const struct vp_command *command, FILE *out);

/* A usage error for a word that is none of `choices`: it suggests the nearest, or else lists them. */
void vp_err_unknown(struct vp_err *err, const char *what, const char *typed, const char *const *choices,
                    size_t count);

/* One line on stderr, after "virtprof: ", made safe for a terminal. */
void vp_say(const char *format, ...) VP_PRINTF(1);
/* A line of progress on a terminal's stderr. The next one, or a message, replaces it; NULL erases it. */
void vp_show_progress(const char *line);
/* Prints the cause and the remedy, and returns the exit status that goes with them. */
int vp_print_error(const struct vp_err *err);
struct vp_workload;
/* For a command that has ended. The second tells whether it said so. */
void vp_say_if_crashed(const struct vp_workload *workload);
bool vp_say_if_never_started(const struct vp_workload *workload);
/* The exit status once stdout is flushed: a failed write turns success into failure. */
int vp_finish_stdout(int status);

extern const struct vp_command vp_command_record, vp_command_report, vp_command_info, vp_command_script,
    vp_command_export, vp_command_guests;
extern const struct vp_command vp_command_annotate, vp_command_archive, vp_command_diff, vp_command_import,
    vp_command_merge, vp_command_top, vp_command_stacks;
extern const struct vp_command vp_command_doctor, vp_command_list, vp_command_stat;
extern const struct vp_command vp_command_daemon, vp_command_push, vp_command_serve;
