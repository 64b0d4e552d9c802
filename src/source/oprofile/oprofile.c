#include "source/oprofile/oprofile.h"

#include <inttypes.h>

#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"

enum { MAX_FILE = 1 << 30, MAX_EVENTS = 256, MAX_COMPLAINTS = 20 };

struct session {
    const struct vp_sink *sink;
    size_t folder_length;
    char *abi;
    struct vp_op_binaries binaries;
    struct vp_intern events;
    unsigned complaints;
};

static bool find_counter(struct session *session, const struct vp_op_path *path, uint32_t *number)
{
    VP_FREED char *name = vp_format("%s%s", path->event, path->callee.kind ? VP_OP_ARCS : "");
    VP_FREED char *spec = vp_format("%s:%" PRIu64 ":%" PRIu32, path->event, path->period, path->mask);
    VP_FREED char *key = vp_format("%s %s", name, spec);
    bool added;
    *number = vp_intern(&session->events, key, strlen(key), &added);
    if (added && *number < MAX_EVENTS)
        vp_emit(session->sink,
                &(struct vp_event){.kind = VP_EVENT_COUNTER,
                                   .counter = {*number, {name, spec, "", .period = path->period}}});
    return *number < MAX_EVENTS;
}

static char *folder_of_regions(const char *file, bool of_callee)
{
    const char *from = of_callee ? strstr(file, "/{cg}/") : file, *tag = from ? strstr(from, "{anon:") : NULL;
    return vp_format("%.*s", tag ? (int)(strchrnul(tag, '/') - file) : 0, file);
}

static void emit_samples(struct session *session, const char *where, const struct vp_op_path *path,
                         struct vp_op_file *file, uint32_t counter)
{
    VP_FREED char *folder = folder_of_regions(where, false), *callee_folder = folder_of_regions(where, true);
    struct vp_op_binary *image =
        vp_op_binary_get(&session->binaries, &path->image, file->is_kernel, file->modified, folder);
    struct vp_op_binary *callee =
        path->callee.kind
            ? vp_op_binary_get(&session->binaries, &path->callee, file->callee_is_kernel, 0, callee_folder)
            : NULL;
    uint64_t key;
    for (uint32_t count; vp_op_file_next(file, &key, &count);) {
        struct vp_frame frames[2] = {
            vp_op_binary_frame(image, (callee ? key >> 32 : key) + file->anon_start)};
        if (callee) {
            frames[1] = frames[0];
            frames[0] = vp_op_binary_frame(callee, (uint32_t)key + file->callee_anon_start);
        }
        struct vp_sample sample = {
            .weight = path->period,
            .cpu = path->cpu,
            .event = counter,
            .mode = frames[0].mode,
            .end = VP_END_NOT_RECORDED,
            .task = {path->tgid, path->tid, path->app.name, vp_base_name(path->app.name), ""},
            .frames = frames,
            .depth = callee ? 2 : 1,
            .repeats = (uint64_t)count - 1};
        if (count > 0)
            vp_emit_sample(session->sink, &sample);
    }
}

static bool read_file(struct session *session, const char *where, bool arcs, struct vp_err *err)
{
    VP_FREED char *text = vp_strdup(where + session->folder_length + 1);
    struct vp_op_path path;
    if (vp_ends_with(text, ".jo") || (strstr(text, "/{cg}/") != NULL) != arcs)
        return true;
    if (!vp_op_path_parse(text, &path))
        return vp_fail(err, VP_E_CORRUPT, NULL, "its path is not that of a sample file");
    struct stat status;
    VP_CLOSED int fd = vp_open_regular(where, &status);
    struct vp_bytes all = vp_bytes_of_fd(fd, fd < 0 ? 0 : (uint64_t)status.st_size);
    VP_FREED uint8_t *bytes = fd < 0 ? NULL : vp_bytes_copy(&all, 0, all.size, MAX_FILE);
    struct vp_op_file file;
    uint32_t counter;
    if (!bytes)
        return vp_fail(err, VP_E_DENIED, NULL, "it cannot be read, or is over 1 GiB");
    if (!vp_op_file_parse(&file, bytes, (size_t)all.size, session->abi, err))
        return false;
    if (!find_counter(session, &path, &counter))
        return vp_fail(err, VP_E_UNSUPPORTED, NULL, "there are over %d events", MAX_EVENTS);
    emit_samples(session, where, &path, &file, counter);
    return true;
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static void read_tree(struct session *session, const char *folder, bool arcs)
{
    VP_FREED char *root = vp_format("%s/{root}", folder), *kern = vp_format("%s/{kern}", folder);
    FTS *tree = vp_tree_open((char *[]){root, kern, NULL}, 0, by_name);
    struct vp_err err;
    for (const FTSENT *entry; (entry = vp_tree_next(tree));) {
        if (entry->fts_info != FTS_F || read_file(session, entry->fts_path, arcs, &err))
            continue;
        if (session->complaints++ < MAX_COMPLAINTS)
            vp_emit_notef(session->sink, 0, err.remedy, "%s is left out: %s", entry->fts_path, err.cause);
    }
    if (tree)
        fts_close(tree);
}

static void read_losses(const struct session *session, const char *folder, const char *name, uint32_t cpu,
                        int64_t *count)
{
    VP_FREED char *path = vp_format("%s/stats/%s", folder, name);
    struct stat status;
    *count = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? vp_read_number(path, 0) : -1;
    if (*count > 0)
        vp_emit_lost(session->sink,
                     (struct vp_lost){.count = (uint64_t)*count, .cpu = cpu, .cause = VP_LOSS_RING_FULL});
}

bool vp_op_session_exists(const char *folder)
{
    VP_FREED char *root = vp_format("%s/{root}", folder), *kern = vp_format("%s/{kern}", folder);
    return access(root, F_OK) == 0 || access(kern, F_OK) == 0;
}

void vp_op_session_read(const char *folder, const struct vp_op_places *places, const struct vp_sink *sink)
{
    VP_FREED char *abi = vp_format("%s/../../abi", folder), *ours = vp_format("%s/settings", folder);
    struct stat status;
    struct session session = {sink, strlen(folder),
                              stat(abi, &status) == 0 && S_ISREG(status.st_mode) ? vp_read_text(abi, VP_MIB)
                                                                                 : NULL,
                              .binaries = {.places = places, .sink = sink}};
    vp_emit(sink, &(struct vp_event){.kind = VP_EVENT_MACHINE,
                                     .description = {"host", "host", "", VP_OP_METHOD, 0, 0}});
    /* Samples come first: they are the first event, and they tell each binary's time. */
    read_tree(&session, folder, false);
    read_tree(&session, folder, true);
    /* Once our own daemon has written to the session, the statistics are those of its profiles. */
    int64_t lost = access(ours, F_OK) == 0 ? -1 : 0;
    if (lost == 0)
        read_losses(&session, folder, "event_lost_overflow", VP_NO_CPU, &(int64_t){0});
    for (uint32_t cpu = 0; lost >= 0; cpu++) {
        VP_FREED char *name = vp_format("cpu%" PRIu32 "/sample_lost_overflow", cpu);
        read_losses(&session, folder, name, cpu, &lost);
    }
    vp_op_binaries_free(&session.binaries);
    vp_intern_free(&session.events);
    free(session.abi);
}
