/* oparchive: copies a session, and the binaries and debug files of its selected samples, into one tree. */
#include <fcntl.h>

#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/trust.h"
#include "compat/oprofile/model.h"
#include "query/listing.h"

enum { MAX_COPIES = 16 };

struct archive {
    const char *folder;
    bool lists, failed;
};

/* With its time, by which OProfile's own sample files know it. */
static void copy(struct archive *archive, int fd, const char *shown, const char *name)
{
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0 || name[0] != '/' || strstr(name, "/../"))
        return;
    if (archive->lists) {
        VP_FREED char *safe = vp_text_printable(shown);
        puts(safe);
        return;
    }
    VP_FREED char *path = vp_format("%s%s", archive->folder, name);
    VP_SCOPED(vp_output_drop) struct vp_output out = {.fd = -1};
    struct vp_err err;
    bool copied = op_open_in_tree(&out, path, status.st_mode & 0777, &err) &&
                  ((vp_copy_range(out.fd, fd, 0, (uint64_t)status.st_size) &&
                    futimens(out.fd, (struct timespec[]){status.st_atim, status.st_mtim}) == 0) ||
                   vp_fail_errno(&err, NULL, "cannot write %s", path));
    if (!copied || !vp_output_close(&out, &err))
        archive->failed = op_print_error(&err);
}

static void copy_path(struct archive *archive, const char *path, const char *name)
{
    struct stat status;
    VP_CLOSED int fd = vp_reopen_if_regular(vp_open_trusted(path), &status);
    copy(archive, fd, path, name);
}

static void copy_image(struct archive *archive, const struct op_samples *samples,
                       const struct vp_frame *frame)
{
    const struct vp_image *image = frame->image;
    /* An old file without a build id has been checked by its time, if it gave a name. */
    if (image->build_id.length == 0 || image->kind != VP_IMAGE_FILE) {
        if (frame->symbol && image->path[0] == '/')
            copy_path(archive, image->path, image->path);
        return;
    }
    /* What is put there passes for the host's own, so no file that came from a guest may be. */
    struct vp_search search = samples->search;
    search.open_cached = NULL;
    VP_CLOSED int program = vp_open_recorded_file(&samples->profile, image, &search, &(uint64_t){0});
    if (program < 0 && image->path[0] == '/')
        op_say("warning: %s could not be found.", image->path);
    copy(archive, program, image->path, image->path);
    for (unsigned attempt = 0; attempt < MAX_COPIES; attempt++) {
        VP_CLOSED int fd = vp_search_open(&search, image, attempt);
        VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
        if (fd < 0)
            return;
        if (vp_elf_open_fd(&elf, fd) && !vp_elf_holds_code(&elf)) {
            VP_FREED char *by_id = vp_build_id_path(&image->build_id, ".debug");
            VP_FREED char *name = vp_format("/usr/lib/debug/%s", by_id);
            copy(archive, fd, name, name);
            return;
        }
    }
}

static void copy_session(struct archive *archive, const char *session)
{
    FTS *tree = vp_tree_open((char *[]){(char *)session, NULL}, FTS_COMFOLLOW, NULL);
    for (const FTSENT *entry; !archive->failed && (entry = vp_tree_next(tree));) {
        VP_FREED char *name = vp_format(OP_SESSION_DIR "/samples/%s%s", vp_base_name(session),
                                        entry->fts_path + strlen(session));
        if (entry->fts_info == FTS_F)
            copy_path(archive, entry->fts_path, name);
    }
    if (tree)
        fts_close(tree);
    static const char *const others[] = {"samples/oprofiled.log", "samples/operf.log", "abi"};
    for (size_t i = 0; i < VP_COUNT(others); i++)
        copy_path(archive, op_keep("%s/../../%s", session, others[i]),
                  op_keep(OP_SESSION_DIR "/%s", others[i]));
}

int op_archive_main(int argc, char **argv)
{
    static const struct option known[] = {OP_SHARED_OPTIONS,
                                          {"output-directory", 1, 0, 'o'},
                                          {"exclude-dependent", 0, 0, 'x'},
                                          {"list-files", 0, 0, 'l'},
                                          {0}};
    static struct op_options options = {.merge = OP_MERGE_CPU | OP_MERGE_TID | OP_MERGE_TGID};
    static struct op_model model;
    struct archive archive = {0};
    int status = -1;
    for (int letter;
         status < 0 && (letter = op_next_option(argc, argv, OP_SHARED_LETTERS "o:xl", known)) != -1;) {
        archive.folder = letter == 'o' ? optarg : archive.folder;
        archive.lists |= letter == 'l';
        status = letter == 'o' || letter == 'l' ? -1 : op_take_option(&options, letter);
    }
    if (status >= 0 || (status = op_take_specification(&options, argv + optind, false)) >= 0)
        return status;
    if (!archive.lists && (!archive.folder || !*archive.folder))
        return op_error("Requires --output-directory option.");
    VP_FREED char *real = archive.lists ? NULL : vp_real_path(archive.folder);
    if (real && strcmp(real, "/") == 0)
        return op_error("an archive in / would replace the files themselves");
    struct vp_err err;
    if (!op_model_build(&model, &options, &options.specs[0], (struct op_wishes){.arcs = true}, &err))
        return op_print_error(&err);
    VP_SCOPED(vp_map_free) struct vp_map copied = {0};
    VP_EACH (symbol, &model.symbols) {
        const struct vp_frame *frame = &model.samples.profile.frames.at[(*symbol)->frame];
        if (!frame->image || archive.failed || vp_map_get(&copied, frame->image->serial) ||
            (!frame->symbol && !frame->image->build_id.length))
            continue;
        vp_map_put(&copied, frame->image->serial, 1);
        copy_image(&archive, &model.samples, frame);
    }
    VP_EACH (session, &model.samples.sessions)
        copy_session(&archive, *session);
    return archive.failed;
}
