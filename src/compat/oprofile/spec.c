#include "compat/oprofile/spec.h"

#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>

#include "base/file.h"
#include "base/text.h"
#include "compat/oprofile/daemon.h"
#include "compat/oprofile/session.h"
#include "history/folder.h"
#include "object/cache.h"
#include "query/dispatch.h"
#include "query/loader.h"
#include "query/naming.h"
#include "store/collision.h"

static int take_merge(struct op_options *options, const char *list)
{
    static const struct {
        const char *name;
        unsigned bits;
    } kinds[] = {{"cpu", OP_MERGE_CPU},
                 {"lib", OP_MERGE_LIB},
                 {"library", OP_MERGE_LIB},
                 {"tid", OP_MERGE_TID},
                 {"tgid", OP_MERGE_TID | OP_MERGE_TGID},
                 {"unitmask", OP_MERGE_MASK},
                 {"all", 31}};
    VP_FREED char *copy = vp_strdup(list);
    for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
        size_t i = 0;
        while (i < VP_COUNT(kinds) && strcmp(word, kinds[i].name) != 0)
            i++;
        if (i == VP_COUNT(kinds))
            return op_error("unknown merge option: %s; choose from cpu, lib, tid, tgid, unitmask and all",
                            word);
        options->merge |= kinds[i].bits;
    }
    return -1;
}

static int take_image_paths(struct op_options *options, const char *list)
{
    struct stat status;
    op_split(&options->image_paths, list);
    VP_EACH (folder, &options->image_paths)
        if (stat(*folder, &status) != 0 || !S_ISDIR(status.st_mode))
            return op_error("%s isn't a valid directory", *folder);
    return -1;
}

int op_take_option(struct op_options *options, int letter)
{
    char *end;
    switch (letter) {
    case OP_OPTION_SESSION_DIR:
        options->session_dir = optarg;
        return -1;
    case 'p':
        return take_image_paths(options, optarg);
    case 'R':
        options->root = optarg;
        return -1;
    case 'V':
        return -1;
    case 'v':
        return op_print_version(stdout);
    case 'i':
    case 'e':
        op_split(letter == 'i' ? &options->include_symbols : &options->exclude_symbols, optarg);
        return -1;
    case 't':
        options->threshold = strtod(optarg, &end);
        return end > optarg && (!*end || strcmp(end, "%") == 0) && options->threshold >= 0 &&
                       options->threshold <= 100
                   ? -1
                   : op_error("illegal threshold value: %s; the allowed range is 0 to 100", optarg);
    case 'm':
        return take_merge(options, optarg);
    case 'x':
        options->exclude_dependent = true;
        return -1;
    case 'D':
        options->mangled = strcmp(optarg, "none") == 0;
        return options->mangled || strcmp(optarg, "normal") == 0 || strcmp(optarg, "smart") == 0
                   ? -1
                   : op_error("invalid option --demangle=%s; choose from none, normal and smart", optarg);
    default:
        return letter == '?' && optopt != '?' ? op_print_usage() : op_print_help(stdout);
    }
}

static void add_word(struct op_spec *spec, const char *word)
{
    static const char *const tags[] = {
        "archive:", "session:", "session-exclude:", "image:", "image-exclude:", "lib-image:",
        "event:",   "count:",   "unit-mask:",       "cpu:",   "tgid:",          "tid:"};
    size_t tag = 0;
    while (tag < VP_COUNT(tags) && !vp_starts_with(word, tags[tag]))
        tag++;
    op_words *values = &spec->values[tag];
    size_t first = values->count;
    if (tag < VP_COUNT(tags))
        op_split(values, word + strlen(tags[tag]));
    else
        vp_vec_push(values, word);
    bool names_files = tag == OP_TAG_BINARY || (tag >= OP_TAG_IMAGE && tag <= OP_TAG_LIB_IMAGE);
    for (size_t i = first, count = values->count; names_files && i < count; i++) {
        VP_FREED char *real = vp_real_path(values->at[i]);
        if (real)
            values->at[i] = op_keep("%s", real);
    }
}

int op_take_specification(struct op_options *options, char **words, bool may_diff)
{
    if (options->exclude_dependent && (options->merge & OP_MERGE_LIB))
        return op_error("--exclude-dependent is incompatible with --merge=lib");
    size_t groups = 0, inside = 0, words_in_first = 0;
    for (; *words; words++) {
        bool opens = strcmp(*words, "{") == 0 || strcmp(*words, "{}") == 0,
             closes = strcmp(*words, "}") == 0 || strcmp(*words, "{}") == 0;
        if ((opens && (inside || ++groups > 2)) || (closes && !opens && !inside))
            return op_error("a diff is written: COMMON { OLD } { NEW }");
        inside = closes ? 0 : opens ? groups : inside;
        words_in_first += inside == 1 && !opens;
        for (size_t side = 0; !opens && !closes && side < 2; side++)
            if (!inside || inside == side + 1)
                add_word(&options->specs[side], *words);
    }
    options->is_diff = groups > 0;
    if (options->is_diff && (inside || !words_in_first))
        return op_error("a diff is written: COMMON { OLD } { NEW }, where only NEW may be empty");
    return options->is_diff && !may_diff ? op_error("differential profiles are not allowed") : -1;
}

bool op_matches(const op_words *patterns, const char *path)
{
    VP_EACH (pattern, patterns)
        if (strcmp(*pattern, path) == 0 ||
            fnmatch(*pattern, strchr(*pattern, '/') ? path : vp_base_name(path), 0) == 0)
            return true;
    return false;
}

static const char *default_session_dir(void)
{
    VP_FREED char *own = vp_real_path(OP_OWN_SESSION_DIR);
    return own ? op_keep("%s", own) : OP_SESSION_DIR;
}

static void find_sessions(struct op_samples *samples, const char *folder, const struct op_spec *spec)
{
    const op_words *wanted = spec->values[OP_TAG_SESSION].count
                                 ? &spec->values[OP_TAG_SESSION]
                                 : &(op_words){&(const char *){"current"}, 1, 1};
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        vp_end_if_out_of_memory();
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (name[0] != '.' && op_matches(wanted, name) &&
            !op_matches(&spec->values[OP_TAG_SESSION_EXCLUDE], name))
            vp_vec_push(&samples->sessions, op_keep("%s/%s", folder, name));
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
    VP_EACH (path, wanted)
        if (**path == '/')
            vp_vec_push(&samples->sessions, *path);
}

static bool explain_absence(const char *session_dir, const struct op_spec *spec, struct vp_err *err)
{
    const char *why =
        access(op_keep("%s/samples", session_dir), R_OK) != 0
            ? op_keep("%s/samples: %s", session_dir, strerror(errno))
        : spec->values[OP_TAG_SESSION].count ? op_keep("%s/samples has no such session", session_dir)
        : op_daemon_pid(session_dir)
            ? "the daemon has not been told to --start since its launch or the last reset"
            : op_keep("nothing has been recorded in %s since the last reset or save", session_dir);
    bool hides = vp_ends_with(session_dir, "/" OP_OWN_SESSION_DIR) &&
                 vp_folder_has_samples(OP_SESSION_DIR "/samples/current");
    return vp_fail(err, VP_E_GONE,
                   hides ? "it hides the samples in " OP_SESSION_DIR ": give --session-dir"
                         : "record with operf or opcontrol --start, or give --session-dir",
                   "No sample file found: %s", why);
}

bool op_is_imported(const struct vp_profile *profile, uint32_t machine)
{
    return strcmp(profile->machines.at[machine].method, VP_OP_METHOD) == 0;
}

static void warn(const struct vp_profile *profile)
{
    uint64_t lost = 0;
    VP_EACH (loss, &profile->losses)
        lost += loss->count;
    if (lost > 0)
        op_say("WARNING! Lost samples detected: %" PRIu64 " of %" PRIu64
               "; 'virtprof info -i SESSION_DIR' says why.",
               lost, lost + profile->total);
    VP_EACH (note, &profile->notes)
        if (op_is_imported(profile, note->machine) || strstr(note->text, " is left out: "))
            op_say("warning: %s%s%s", note->text, *note->remedy ? "; " : "", note->remedy);
}

bool op_samples_load(struct op_samples *samples, const struct op_options *options, const struct op_spec *spec,
                     struct vp_err *err)
{
    const char *archive = spec->values[OP_TAG_ARCHIVE].count ? spec->values[OP_TAG_ARCHIVE].at[0] : NULL;
    const char *session_dir = archive                ? op_keep("%s" OP_SESSION_DIR, archive)
                              : options->session_dir ? options->session_dir
                                                     : default_session_dir();
    /* An archive of operf's has its session directory's own path. */
    if (archive && access(session_dir, F_OK) != 0)
        session_dir =
            op_keep("%s%s", archive, options->session_dir ? options->session_dir : default_session_dir());
    if (!archive && !options->session_dir)
        op_say("Using %s/samples/ for samples directory.", session_dir);
    find_sessions(samples, op_keep("%s/samples", session_dir), spec);
    bool any = false;
    VP_EACH (session, &samples->sessions) {
        op_session_await_flush(*session);
        any |= vp_folder_has_samples(*session);
        samples->settings = (struct op_settings){0};
        vp_protect_input(*session);
        op_settings_read(&samples->settings, op_keep("%s/" OP_SESSION_SETTINGS, *session));
    }
    if (!any)
        return explain_absence(session_dir, spec, err);
    struct vp_op_places places = {archive ? archive : options->root, &samples->search};
    if (places.root)
        vp_vec_push(&samples->folders, places.root);
    VP_EACH (folder, &options->image_paths)
        vp_vec_push(&samples->folders, *folder);
    const char *vmlinux = op_setting(&samples->settings, OP_VMLINUX);
    if (vmlinux && vp_ends_with(vmlinux, "/vmlinux"))
        vp_vec_push(&samples->folders, op_keep("%.*s", (int)(vp_base_name(vmlinux) - vmlinux), vmlinux));
    samples->search = (struct vp_search){samples->folders.at, samples->folders.count,
                                         .download = vp_debuginfod_download, .open_cached = vp_cache_open};
    VP_CLOSED int fd =
        vp_folders_join(samples->sessions.at, samples->sessions.count, &places, VP_ALL_TIME, err);
    if (fd < 0 || !vp_profile_read(&samples->profile, fd, err))
        return false;
    vp_profile_hide_dispatch(&samples->profile);
    vp_profile_resolve(&samples->profile, &samples->search);
    samples->labels = (struct vp_labels){.profile = &samples->profile, .search = &samples->search};
    warn(&samples->profile);
    return samples->profile.total > 0 ||
           vp_fail(err, VP_E_GONE, "run the workload for longer, or lower the event's count",
                   "No sample file found: the recording ran, and its events never fired");
}
