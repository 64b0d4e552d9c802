#include "history/folder.h"

#include <dirent.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/text.h"
#include "query/loader.h"
#include "query/merge.h"

void vp_folder_list(const char *folder, vp_paths *out)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, versionsort);
    if (count < 0)
        vp_end_if_out_of_memory();
    for (int i = 0; i < count; i++) {
        if (entries[i]->d_name[0] != '.' && vp_ends_with(entries[i]->d_name, ".data"))
            vp_vec_push(out, vp_format("%s/%s", folder, entries[i]->d_name));
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
}

void vp_paths_free(vp_paths *paths)
{
    VP_EACH (path, paths)
        free(*path);
    vp_vec_free(paths);
}

bool vp_folder_has_samples(const char *folder)
{
    VP_SCOPED(vp_paths_free) vp_paths profiles = {0};
    vp_folder_list(folder, &profiles);
    return profiles.count > 0 || vp_op_session_exists(folder);
}

char *vp_folder_with_samples(const char *folder, bool *is_archive)
{
    static const char *const within[] = {"/samples/current", "/current", "/var/lib/oprofile/samples/current"};
    for (size_t i = 0; i < VP_COUNT(within); i++) {
        char *session = vp_format("%s%s", folder, within[i]);
        *is_archive = i == VP_COUNT(within) - 1;
        if (vp_folder_has_samples(session))
            return session;
        free(session);
    }
    *is_archive = false;
    return vp_strdup(folder);
}

static void write_event(void *writer, const struct vp_event *event)
{
    vp_writer_event(writer, event);
}

static int convert_session(const char *folder, const struct vp_op_places *places, struct vp_err *err)
{
    VP_CLOSED int memory = memfd_create("session", MFD_CLOEXEC);
    struct vp_writer *writer = vp_writer_new(memory, true);
    vp_writer_begin(writer, 0, 0, "OProfile");
    vp_op_session_read(folder, places, &(struct vp_sink){write_event, writer});
    bool written = vp_writer_finish(writer, 0, err);
    vp_writer_free(writer);
    return written && lseek(memory, 0, SEEK_SET) == 0 ? vp_fd_move(&memory) : -1;
}

static int open_part(const char *path, const struct vp_op_places *places, struct vp_err *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return convert_session(path, places, err);
    int fd = vp_open_regular(path, &status);
    if (fd < 0)
        vp_err_set_errno(err,
                         errno == EACCES ? "a profile is readable only by the user who recorded it" : NULL,
                         "cannot open %s", path);
    return fd;
}

struct joining {
    const struct vp_op_places *places;
    struct vp_period period;
    struct vp_history history;
    struct vp_merge merge;
    bool begun;
};

static bool add_part(struct joining *joining, const char *path, struct vp_err *err)
{
    VP_CLOSED int fd = open_part(path, joining->places, err);
    VP_SCOPED(vp_profile_free) struct vp_profile part = {0};
    if (fd < 0)
        return err->kind == VP_E_GONE &&
               lstat(path, &(struct stat){0}) != 0; /* a daemon has just deleted it */
    bool is_open = vp_window_is_open(fd);
    if (!vp_profile_read(&part, fd, err))
        return vp_fail(err, err->kind, err->remedy, "%s: %s", path, err->cause);
    part.finished |= is_open;
    if (!vp_profile_crop(&part, joining->period))
        return true;
    vp_history_even_out(&joining->history, &part);
    struct vp_merge *merge = &joining->merge;
    if (!joining->begun)
        vp_merge_begin(merge, part.start_realtime);
    joining->begun = true;
    part.start_realtime = VP_MAX(part.start_realtime, merge->realtime); /* the clock may have been set back */
    return vp_merge_add(merge, &part, NULL, true, err);
}

static void explain_none(const char *folder, const struct vp_history *history, struct vp_err *err)
{
    char first[32], last[32];
    VP_FREED char *remedy =
        vp_format("its profiles begin from %s to %s", vp_moment_text(first, history->first_start),
                  vp_moment_text(last, history->last_start));
    vp_err_set(err, VP_E_GONE, history->first_start ? remedy : NULL, "%s has nothing of that time", folder);
}

static int join(struct joining *joining, const char *folder, const vp_paths *parts, struct vp_err *err)
{
    VP_CLOSED int memory = memfd_create("folder", MFD_CLOEXEC);
    struct vp_merge *merge = &joining->merge;
    *merge = (struct vp_merge){.writer = vp_writer_new(memory, true), .command = folder};
    VP_SCOPED(vp_paths_free) vp_paths faults = {0};
    VP_EACH (part, parts)
        if (!add_part(joining, *part, err))
            vp_vec_push(&faults, vp_format("a profile is left out: %s", err->cause));
    for (size_t i = 0; merge->machines.keys.count > 0 && i < faults.count; i++)
        vp_writer_note(merge->writer, &(struct vp_note){0, faults.at[i], ""});
    if (!joining->begun && faults.count == 0)
        explain_none(folder, &joining->history, err);
    bool joined = joining->begun && vp_merge_finish(merge, err);
    vp_writer_free(merge->writer);
    vp_merge_free(merge);
    return joined && lseek(memory, 0, SEEK_SET) == 0 ? vp_fd_move(&memory) : -1;
}

int vp_folders_join(const char *const *folders, size_t count, const struct vp_op_places *places,
                    struct vp_period period, struct vp_err *err)
{
    VP_SCOPED(vp_paths_free) vp_paths parts = {0};
    for (size_t i = 0; i < count; i++) {
        vp_folder_list(folders[i], &parts);
        if (vp_op_session_exists(folders[i]))
            vp_vec_push(&parts, vp_strdup(folders[i]));
    }
    vp_err_set(err, VP_E_GONE, "give a folder of *.data files, or an OProfile session or archive",
               "there is no profile in %s", count ? folders[0] : "it");
    if (parts.count == 0)
        return -1;
    if (parts.count == 1 && vp_period_is_all(period)) {
        VP_CLOSED int only = open_part(parts.at[0], places, err);
        if (only < 0 || !vp_window_is_open(only))
            return vp_fd_move(&only);
    }
    struct joining joining = {.places = places, .period = period};
    vp_history_choose(&joining.history, &parts, period);
    int joined = join(&joining, folders[0], &parts, err);
    vp_history_free(&joining.history);
    return joined;
}
