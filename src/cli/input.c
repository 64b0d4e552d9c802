#include "cli/input.h"

#include <errno.h>
#include <fcntl.h>

#include "base/file.h"
#include "query/naming.h"
#include "view/text/text.h"

#define AT(field) offsetof(struct vp_input, field)
#define FILTER(key, flag, placeholder, text)                                                                 \
    {                                                                                                        \
        .name = (flag), .kind = VP_OPTION_LIST, .offset = AT(filter.patterns[key]), .value = (placeholder),  \
        .help = (text)                                                                                       \
    }

const struct vp_option vp_input_options[] = {
    {"input", 'i', VP_OPTION_TEXT, AT(path), "FILE",
     .help = "the profile to read (default virtprof.data; - is standard input)"},
    {"symbols", 0, VP_OPTION_LIST, AT(symbol_folders), "DIR",
     .help = "look here too for binaries and debug files, by build id; may be repeated"},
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

static bool load(struct vp_input *input, struct vp_err *err)
{
    bool piped = strcmp(input->path, "-") == 0;
    VP_CLOSED int fd = piped ? dup(STDIN_FILENO) : open(input->path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0) {
        const char *remedy = errno == EACCES
                                 ? "a profile is readable only by the user who recorded it"
                                 : "name a profile with -i FILE, or make one with virtprof record";
        return vp_fail_errno(err, remedy, "cannot open %s", input->path);
    }
    return vp_profile_read(&input->profile, fd, err) ||
           vp_fail(err, err->kind, err->remedy, "%s: %s", piped ? "standard input" : input->path, err->cause);
}

bool vp_input_open(struct vp_input *input, struct vp_err *err)
{
    if (!input->path)
        input->path = "virtprof.data";
    if (!vp_filter_check(&input->filter, err) || !check_folders(&input->symbol_folders, err) ||
        !load(input, err))
        return false;
    vp_print_incomplete(stderr, VP_MESSAGE_PREFIX, &input->profile);
    input->search =
        (struct vp_search){input->symbol_folders.at, input->symbol_folders.count, vp_debuginfod_download};
    vp_profile_resolve(&input->profile, &input->search);
    input->labels = (struct vp_labels){.profile = &input->profile, .search = &input->search};
    input->selection = vp_select(&input->labels, &input->filter);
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
    vp_filter_free(&input->filter);
    vp_vec_free(&input->symbol_folders);
}
