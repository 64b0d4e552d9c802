#include "compat/oprofile/program.h"

#include <limits.h>
#include <stdarg.h>

#include "base/file.h"
#include "base/intern.h"
#include "base/text.h"
#include "base/trust.h"

const char *op_program;
static struct vp_intern kept;

#define FORMATTED(name, format)                                                                              \
    va_list args;                                                                                            \
    va_start(args, format);                                                                                  \
    VP_FREED char *(name) = vp_vformat(format, args);                                                        \
    va_end(args)

void op_say(const char *format, ...)
{
    FORMATTED(text, format);
    VP_FREED char *safe = vp_text_printable(text);
    fprintf(stderr, "%s\n", safe);
}

int op_error(const char *format, ...)
{
    FORMATTED(text, format);
    op_say("%s error: %s", op_program, text);
    return 1;
}

const char *op_keep(const char *format, ...)
{
    FORMATTED(text, format);
    return vp_intern_string(&kept, text);
}

int op_print_error(const struct vp_err *err)
{
    return op_error("%s%s%s", err->cause, *err->remedy ? "; " : "", err->remedy);
}

int op_print_version(FILE *out)
{
    fprintf(out, "%s: oprofile 1.4.0 compatible, from virtprof " VP_VERSION "\n", op_program);
    return 0;
}

int op_next_option(int argc, char **argv, const char *letters, const struct option *options)
{
    char complaint[1024] = "";
    FILE *real = stderr;
    stderr = vp_allocated(fmemopen(complaint, sizeof complaint - 1, "w"));
    int letter = getopt_long(argc, argv, letters, options, NULL);
    fclose(stderr);
    stderr = real;
    if (*complaint)
        op_say("%.*s", (int)strlen(complaint) - vp_ends_with(complaint, "\n"), complaint);
    return letter;
}

char *op_sibling(const char *name)
{
    char own[PATH_MAX] = "";
    if (readlink("/proc/self/exe", own, sizeof own - 1) <= 0)
        return vp_strdup(name);
    return vp_format("%.*s%s", (int)(vp_base_name(own) - own), own, name);
}

void op_split(op_words *words, const char *list)
{
    VP_FREED char *copy = vp_strdup(list);
    for (char *rest = copy, *word; (word = strsep(&rest, ","));)
        if (*(word = vp_trim(word)))
            vp_vec_push(words, op_keep("%s", word));
}

bool op_make_folders(const char *path)
{
    VP_CLOSED int folder = vp_make_folder(path, 0755);
    return folder >= 0;
}

bool op_open_in_tree(struct vp_output *output, const char *path, mode_t mode, struct vp_err *err)
{
    VP_FREED char *folder = vp_format("%.*s", (int)(vp_base_name(path) - path), path);
    return (op_make_folders(folder) || vp_fail_errno(err, NULL, "cannot write %s", path)) &&
           vp_output_open(output, path, (struct vp_output_style){.mode = mode, .whole = true}, err);
}
