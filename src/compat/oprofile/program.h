/* program.h: what OProfile's programs share. Every failure is status 1. */
#pragma once

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "store/output.h"

#define OP_SESSION_DIR "/var/lib/oprofile"
#define OP_OWN_SESSION_DIR "oprofile_data"

typedef VP_VEC(const char *) op_words;

extern const char *op_program;

/* One line on stderr, made safe for a terminal. */
void op_say(const char *format, ...) VP_PRINTF(1);
/* These print "PROGRAM error: ...", and return 1. */
int op_error(const char *format, ...) VP_PRINTF(1);
int op_print_error(const struct vp_err *err);
int op_print_version(FILE *out);
int op_print_help(FILE *out);
/* For wrong usage: one line of the help on stderr. Returns 1. */
int op_print_usage(void);

/* getopt_long, whose complaints are made safe for a terminal. */
int op_next_option(int argc, char **argv, const char *letters, const struct option *options);

/* The path of one of our executables, for the caller to free. */
char *op_sibling(const char *name);
/* Appends the parts of a list with commas. They are never freed. */
void op_split(op_words *words, const char *list);
/* A copy that lasts as long as the program. */
const char *op_keep(const char *format, ...) VP_PRINTF(1);
bool op_make_folders(const char *path);
/* A file that is written whole, and the folders above it. */
bool op_open_in_tree(struct vp_output *output, const char *path, mode_t mode, struct vp_err *err) VP_MUST_USE;

int op_control_main(int argc, char **argv);
int op_daemon_main(int argc, char **argv);
int op_perf_main(int argc, char **argv);
int op_count_main(int argc, char **argv);
int op_report_main(int argc, char **argv);
int op_annotate_main(int argc, char **argv);
int op_archive_main(int argc, char **argv);
int op_gprof_main(int argc, char **argv);
int op_help_main(int argc, char **argv);
