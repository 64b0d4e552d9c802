#include <errno.h>
#include <stdarg.h>

#include "base/child.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/command.h"
#include "record/workload.h"

void vp_show_progress(const char *line)
{
    static bool shown;
    if (line || shown)
        fprintf(stderr, "\r\033[K%s", line ? line : "");
    shown = line != NULL;
}

void vp_say(const char *format, ...)
{
    vp_show_progress(NULL);
    char text[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    /* Room for every byte as an escape, so that telling of a success cannot run out of memory. */
    uint8_t room[4 * sizeof text];
    struct vp_buffer printable = {.at = room, .capacity = sizeof room};
    vp_text_escape(&printable, text, strlen(text));
    fprintf(stderr, "virtprof: %.*s\n", (int)printable.count, (const char *)room);
}

int vp_print_error(const struct vp_err *err)
{
    vp_say("%s", err->cause);
    if (err->remedy[0]) {
        VP_FREED char *remedy = vp_text_printable(err->remedy);
        fprintf(stderr, "  %s\n", remedy);
    }
    return err->kind == VP_E_USAGE ? VP_EXIT_USAGE : VP_EXIT_FAILURE;
}

void vp_say_if_crashed(const struct vp_workload *workload)
{
    char how[64];
    if (vp_crashed(workload->child.status))
        vp_say("%s %s", workload->program, vp_how_it_ended(how, workload->child.status));
}

bool vp_say_if_never_started(const struct vp_workload *workload)
{
    struct vp_err why;
    bool never = vp_workload_never_started(workload, &why);
    if (never)
        vp_print_error(&why);
    return never;
}

int vp_finish_stdout(int status)
{
    if (vp_flush_stdout())
        return status;
    if (errno != EPIPE)
        vp_say("cannot write to standard output: %s", strerror(errno));
    return status == VP_EXIT_OK ? VP_EXIT_FAILURE : status;
}

void vp_err_unknown(struct vp_err *err, const char *what, const char *typed, const char *const *choices,
                    size_t count)
{
    struct vp_suggestion suggestion = {.typed = typed};
    VP_SCOPED(vp_buffer_free) struct vp_buffer list = {0};
    for (size_t i = 0; i < count; i++) {
        vp_suggest(&suggestion, choices[i]);
        vp_buffer_printf(&list, "%s%s", i ? ", " : "", choices[i]);
    }
    VP_FREED char *remedy = suggestion.best ? vp_format("did you mean '%s'?", suggestion.best)
                                            : vp_format("choose from: %s", vp_buffer_text(&list));
    vp_err_set(err, VP_E_USAGE, remedy, "unknown %s '%s'", what, typed);
}
