#include "cli/view/input.h"

#include <errno.h>
#include <fcntl.h>

#include "base/clock.h"
#include "base/file.h"
#include "cli/files/convert.h"
#include "object/cache.h"
#include "query/inlines.h"
#include "query/loader.h"
#include "query/naming.h"
#include "store/format.h"
#include "view/text/text.h"

#define AT(field) offsetof(struct vp_input, field)
#define FILTER(key, flag, placeholder, text)                                                                 \
    {                                                                                                        \
        .name = (flag), .kind = VP_OPTION_LIST, .offset = AT(filter.patterns[key]), .value = (placeholder),  \
        .help = (text)                                                                                       \
    }

const struct vp_option vp_period_options[] = {
    {"since", 0, VP_OPTION_TEXT, AT(since), "TIME", .help = "from then on: 10m, 02:00, 2026-03-14T02:00:30Z"},
    {"until", 0, VP_OPTION_TEXT, AT(until), "TIME", .help = "up to then"},
    {0},
};

const struct vp_option vp_input_options[] = {
    {"input", 'i', VP_OPTION_TEXT, AT(path), "FILE",
     .help = "a profile, folder, archive, or a file that import reads (default virtprof.data; - is stdin)"},
    {.kind = VP_OPTION_GROUP, .group = vp_period_options},
    {"symbols", 0, VP_OPTION_LIST, AT(symbol_folders), "DIR",
     .help = "look here too for binaries and debug files, by build id; may be repeated"},
    {"inline", 0, VP_OPTION_FLAG, AT(inlines), .help = "show inlined functions as frames, from DWARF"},
    {"native", 0, VP_OPTION_FLAG, AT(native), .help = VP_NATIVE_HELP},
    {.kind = VP_OPTION_GROUP, .offset = AT(mappings), .group = vp_mapping_options},
    {0},
};

const struct vp_option vp_filter_options[] = {
    FILTER(VP_KEY_MACHINE, "machine", "NAME", "host, or a guest's name"),
    FILTER(VP_KEY_PROCESS, "process", "NAME", "processes of this name"),
    FILTER(VP_KEY_PID, "pid", "PID", "this process"),
    FILTER(VP_KEY_THREAD, "thread", "NAME|TID", "threads of this name or id"),
    FILTER(VP_KEY_CGROUP, "cgroup", "PATH", "this cgroup and those below it"),
    FILTER(VP_KEY_CPU, "cpu", "LIST", "these CPUs, as in 0-3,8"),
    FILTER(VP_KEY_EVENT, "event", "NAME", "this event"),
    FILTER(VP_KEY_WAIT, "wait", "KIND", "waits of this kind: io, lock, kernel, stopped, cpu, sleep or idle"),
    FILTER(VP_KEY_IMAGE, "image", "NAME|PATH", "stacks that pass through this file"),
    FILTER(VP_KEY_SYMBOL, "symbol", "NAME", "stacks that pass through this function"),
    {"time", 0, VP_OPTION_TEXT, AT(filter.time), "START,END",
     .help = "seconds since the recording began; either may be left out"},
    {0},
};

static bool check_folders(const vp_words *folders, struct vp_err *err)
{
    VP_EACH (folder, folders) {
        VP_CLOSED int fd = open(*folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0)
            return vp_fail_errno(err, "give a folder that holds binaries or debug files", "--symbols %s",
                                 *folder);
    }
    return true;
}

static void complain(const char *text)
{
    vp_say("%s", text);
}

bool vp_input_prepare_search(struct vp_input *input, struct vp_err *err)
{
    if (!check_folders(&input->symbol_folders, err))
        return false;
    /* perf record keeps a copy of each binary here. */
    input->perf_cache = getenv("HOME") ? vp_format("%s/.debug", getenv("HOME")) : NULL;
    if (input->perf_cache && access(input->perf_cache, X_OK) == 0)
        vp_vec_push(&input->symbol_folders, input->perf_cache);
    input->search = (struct vp_search){input->symbol_folders.at, input->symbol_folders.count,
                                       .download = vp_debuginfod_download, .open_cached = vp_cache_open,
                                       .complain = complain};
    return true;
}

static bool load_profile(struct vp_input *input, struct vp_feed *feed, struct vp_err *err)
{
    struct vp_loader *loader = vp_loader_new(&input->profile);
    bool ok = true;
    for (size_t held; ok && (held = vp_feed_fill(feed, 1)) > 0; vp_feed_skip(feed, held))
        ok = vp_loader_feed(loader, vp_feed_bytes(feed), held, err);
    ok = ok && vp_feed_check(feed, err);
    if (ok)
        vp_loader_settle(loader);
    vp_loader_free(loader);
    return ok;
}

static bool load_archive(struct vp_input *input, struct vp_feed *feed, struct vp_err *err)
{
    if (!vp_feed_make_seekable(feed, err))
        return false;
    input->archive = vp_tar_read(fcntl(feed->fd, F_DUPFD_CLOEXEC, 0), feed->size);
    input->search.open_archived = vp_tar_open;
    input->search.archive = &input->archive;
    VP_CLOSED int fd = vp_tar_open(&input->archive, VP_ARCHIVED_PROFILE);
    if (fd < 0)
        return vp_fail(err, VP_E_CORRUPT, "make one with virtprof archive",
                       "a tar file with no whole profile in it");
    if (input->archive.cut)
        vp_say("%s is cut short, and lacks some of its files", input->path);
    return vp_profile_read(&input->profile, fd, err);
}

static bool load(struct vp_input *input, struct vp_err *err)
{
    VP_CLOSED int fd = vp_is_profile_folder(input->path)
                           ? vp_open_profile_folder(input->path, &input->search, input->period, err)
                           : vp_open_input(input->path, err);
    if (fd < 0)
        return false;
    VP_SCOPED(vp_feed_free) struct vp_feed feed = vp_feed_on(fd);
    vp_feed_unzip(&feed);
    size_t held = vp_feed_fill(&feed, VP_KIB);
    if (!feed.error && !(feed.cut && held == 0) &&
        memcmp(vp_feed_bytes(&feed), VP_FILE_MAGIC, VP_MIN(held, strlen(VP_FILE_MAGIC))) == 0)
        return load_profile(input, &feed, err) || vp_blame_input(input->path, err);
    if (vp_tar_recognises(vp_feed_bytes(&feed), held))
        return load_archive(input, &feed, err) || vp_blame_input(input->path, err);
    struct vp_import_totals totals;
    VP_CLOSED int imported = vp_import_to_memory(
        input->path, &feed, (struct vp_import_options){.search = &input->search}, false, &totals, err);
    return imported >= 0 &&
           (vp_profile_read(&input->profile, imported, err) || vp_blame_input(input->path, err));
}

static bool crop(struct vp_input *input, struct vp_err *err)
{
    struct vp_profile *profile = &input->profile;
    if (vp_period_is_all(input->period) || vp_profile_crop(profile, input->period))
        return true;
    char from[32], to[32];
    VP_FREED char *span =
        vp_format("it runs from %s to %s", vp_moment_text(from, profile->start_realtime),
                  vp_moment_text(to, profile->start_realtime + profile->end - profile->start));
    return vp_fail(err, VP_E_GONE, profile->start_realtime ? span : "it has no date: use --time",
                   "%s has nothing of that time", input->path);
}

static void prepare_views(struct vp_input *input)
{
    vp_print_incomplete(stderr, VP_MESSAGE_PREFIX, &input->profile);
    vp_profile_resolve(&input->profile, &input->search);
    vp_profile_apply_ranges(&input->profile, &input->mappings.ranges);
    if (input->inlines)
        vp_profile_expand_inlines(&input->profile, &input->search);
    if (!input->native && input->saves_native)
        input->native_stacks = vp_native_stacks_save(&input->profile);
    if (!input->native)
        vp_profile_hide_dispatch(&input->profile);
    input->labels = (struct vp_labels){.profile = &input->profile, .search = &input->search};
    input->selection = vp_select(&input->labels, &input->filter);
}

bool vp_input_open(struct vp_input *input, struct vp_err *err)
{
    if (!input->path)
        input->path = "virtprof.data";
    if (!vp_filter_check(&input->filter, err) || !vp_input_prepare_search(input, err) ||
        !vp_period_parse(input->since, input->until, vp_clock(CLOCK_REALTIME), &input->period, err) ||
        !vp_mappings_parse(&input->mappings, err) || !load(input, err) || !crop(input, err))
        return false;
    prepare_views(input);
    return true;
}

bool vp_input_open_descriptor(struct vp_input *input, int fd, struct vp_err *err)
{
    if (!vp_profile_read(&input->profile, fd, err))
        return false;
    prepare_views(input);
    return true;
}

bool vp_input_explain_if_empty(const struct vp_input *input)
{
    if (!vp_selection_is_empty(&input->selection))
        return false;
    if (input->profile.samples.count == 0) {
        VP_SCOPED(vp_account_free) struct vp_account account = vp_account_build(&input->profile);
        vp_print_why_empty(stderr, VP_MESSAGE_PREFIX, &input->profile, &account);
    } else {
        struct vp_err why;
        vp_selection_explain(&input->selection, &input->filter, &why);
        vp_print_error(&why);
    }
    return true;
}

void vp_input_free(struct vp_input *input)
{
    vp_selection_free(&input->selection);
    vp_labels_free(&input->labels);
    vp_profile_free(&input->profile);
    vp_native_stacks_free(&input->native_stacks);
    vp_filter_free(&input->filter);
    vp_vec_free(&input->symbol_folders);
    free(input->perf_cache);
    if (input->search.archive)
        vp_fd_drop(&input->archive.fd);
    vp_tar_free(&input->archive);
    vp_mappings_free(&input->mappings);
}
