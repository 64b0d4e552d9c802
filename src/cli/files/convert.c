#include "cli/files/convert.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "history/folder.h"
#include "store/collision.h"
#include "store/output.h"

#define PROGRESS_INTERVAL (250 * VP_MILLISECOND)

bool vp_is_terminal(int fd)
{
    const char *terminal = getenv("TERM");
    return isatty(fd) && !(terminal && strcmp(terminal, "dumb") == 0);
}

bool vp_wants_colour(void)
{
    const char *no_colour = getenv("NO_COLOR");
    return vp_is_terminal(STDOUT_FILENO) && !(no_colour && *no_colour);
}

int vp_open_input(const char *path, struct vp_err *err)
{
    int fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                    : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd >= 0)
        vp_protect_input(path);
    else
        vp_err_set_errno(err,
                         errno == EACCES ? "a profile is readable only by the user who recorded it"
                                         : "name a profile with -i FILE, or make one with virtprof record",
                         "cannot open %s", path);
    return fd;
}

bool vp_blame_input(const char *path, struct vp_err *err)
{
    return vp_fail(err, err->kind, err->remedy, "%s: %s", strcmp(path, "-") == 0 ? "standard input" : path,
                   err->cause);
}

static uint64_t progress_due;

static void show_progress(uint64_t done, uint64_t size)
{
    if (vp_now() < progress_due)
        return;
    char so_far[24], whole[24];
    VP_FREED char *share = size >= done ? vp_format(" of %s (%.0f%%)", vp_text_size(whole, size),
                                                    100.0 * (double)done / (double)size)
                                        : NULL;
    VP_FREED char *line = vp_format("importing: %s%s", vp_text_size(so_far, done), share ? share : "");
    vp_show_progress(line);
    progress_due = vp_now() + PROGRESS_INTERVAL;
}

void vp_say_import_note(const struct vp_note *note)
{
    vp_say("%s%s%s", note->text, *note->remedy ? "; " : "", note->remedy);
}

int vp_import_to_memory(const char *path, struct vp_feed *feed, struct vp_import_options options,
                        bool compress, struct vp_import_totals *totals, struct vp_err *err)
{
    const struct vp_importer *importer = vp_importer_for(feed, err);
    /* One that is compressed is for keeping, and may be long. */
    VP_CLOSED int memory = compress ? vp_open_spool() : memfd_create("profile", MFD_CLOEXEC);
    bool ok =
        (memory >= 0 || vp_fail_errno(err, NULL, "cannot be read")) && vp_feed_check(feed, err) && importer;
    if (ok) {
        progress_due = vp_now() + PROGRESS_INTERVAL;
        feed->progress = vp_is_terminal(STDERR_FILENO) ? show_progress : NULL;
        struct vp_writer *writer = vp_writer_new(memory, compress);
        ok = vp_import(importer, feed, &options, writer, totals, err);
        vp_writer_free(writer);
        lseek(memory, 0, SEEK_SET);
    }
    vp_show_progress(NULL);
    return ok || vp_blame_input(path, err) ? vp_fd_move(&memory) : -1;
}

bool vp_is_profile_folder(const char *path)
{
    VP_FREED char *folder = vp_folder_with_samples(path, &(bool){0});
    return vp_folder_has_samples(folder);
}

int vp_open_profile_folder(const char *path, const struct vp_search *search, struct vp_period period,
                           struct vp_err *err)
{
    bool is_archive;
    VP_FREED char *folder = vp_folder_with_samples(path, &is_archive);
    vp_protect_input(folder);
    return vp_folders_join(&(const char *){folder}, 1,
                           &(struct vp_op_places){is_archive ? path : NULL, search}, period, err);
}

bool vp_save_profile(int memory, const char *path, struct vp_err *err)
{
    VP_SCOPED(vp_output_drop) struct vp_output output = {.fd = -1};
    return vp_output_open(&output, path, (struct vp_output_style){VP_PROFILE_STYLE, .whole = true}, err) &&
           (vp_copy_range(output.fd, memory, 0, (uint64_t)lseek(memory, 0, SEEK_END)) ||
            vp_fail_errno(err, "free some space, or write elsewhere with -o", "cannot write %s", path)) &&
           vp_output_close(&output, err);
}

bool vp_write_view(const char *path, bool binary, const char *const *inputs, size_t input_count,
                   void (*write)(FILE *out, const void *context), const void *context, struct vp_err *err)
{
    if (!path || strcmp(path, "-") == 0) {
        write(stdout, context);
        return true;
    }
    for (size_t i = 0; i < input_count; i++)
        vp_protect_input(inputs[i]);
    struct vp_output_style style = {VP_VIEW_STYLE, .binary = binary};
    struct vp_output output;
    if (!vp_output_open(&output, path, style, err))
        return false;
    write(vp_output_stream(&output), context);
    return vp_output_close(&output, err);
}
