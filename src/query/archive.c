#include "query/archive.h"

#include "base/file.h"
#include "base/text.h"
#include "object/kernel_file.h"
#include "object/linked_dwarf.h"
#include "query/listing.h"
#include "query/naming.h"
#include "query/rewrite.h"
#include "store/tar.h"

enum { MAX_COPIES = 16 };

struct archiver {
    int tar, error;
    const struct vp_profile *profile;
    const struct vp_source_search *sources;
    struct vp_archive_totals *totals;
    struct vp_intern names; /* of what was added or looked for */
};

static bool is_new(struct archiver *archiver, const char *name)
{
    bool added;
    vp_intern(&archiver->names, name, strlen(name), &added);
    return added;
}

static void add(struct archiver *archiver, const char *name, int fd, size_t *count)
{
    if (!archiver->error && !vp_tar_add(archiver->tar, name, fd))
        archiver->error = errno ? errno : EIO;
    ++*count;
}

static bool has_section(int fd, const char *name)
{
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    return vp_elf_open_fd(&elf, fd) && vp_elf_section(&elf, name);
}

/* What came from a guest is kept apart, so that it never names a host's frames. */
static void add_by_build_id(struct archiver *archiver, struct vp_found file, const char *suffix,
                            size_t *count)
{
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    if (!vp_elf_open_fd(&elf, file.fd))
        return;
    VP_FREED char *by_id = vp_build_id_path(&elf.build_id, suffix);
    VP_FREED char *name = vp_format("%s%s", file.from_guest ? VP_ARCHIVED_GUEST_FILES : "", by_id);
    if (is_new(archiver, name))
        add(archiver, name, file.fd, count);
}

static void add_alt_file(struct archiver *archiver, const struct vp_image *image, struct vp_found file)
{
    struct vp_search search = vp_search_for(archiver->profile, image, archiver->sources->search);
    struct vp_found alt = vp_find_alt_file(file, &search);
    add_by_build_id(archiver, alt, ".debug", &archiver->totals->debug_files);
    vp_fd_drop(&alt.fd);
}

static void add_debug_file(struct archiver *archiver, const struct vp_image *image, int binary)
{
    const struct vp_search *search = archiver->sources->search;
    struct vp_search own = vp_search_for(archiver->profile, image, search);
    const char *wanted = binary < 0 || has_section(binary, ".symtab") ? ".debug_line" : ".symtab";
    for (unsigned attempt = 0; attempt < MAX_COPIES && !(binary >= 0 && has_section(binary, ".debug_line"));
         attempt++) {
        struct vp_found found = image->kind == VP_IMAGE_KERNEL
                                    ? (struct vp_found){.fd = vp_kernel_file_open(image, search, attempt)}
                                    : vp_search_find(&own, image, attempt);
        VP_CLOSED int fd = found.fd;
        if (fd >= 0 && !has_section(fd, wanted))
            continue;
        add_by_build_id(archiver, found, ".debug", &archiver->totals->debug_files);
        add_alt_file(archiver, image, found);
        return;
    }
}

/* Debug information may come from a guest, and must not be able to put any file that it likes in the archive.
 */
static bool looks_like_source(const char *path)
{
    static const char endings[] =
        " c h cc cpp cxx c++ hh hpp hxx inc inl ipp tcc def S s asm rs go zig d f f90 adb ads "
        "ml hs swift m mm pas y l pyx py java kt scala js mjs cjs ts php rb ";
    const char *dot = strrchr(vp_base_name(path), '.');
    VP_FREED char *ending = vp_format(" %s ", dot ? dot + 1 : "?");
    return path[0] == '/' && (strstr(endings, ending) || vp_starts_with(path, "/usr/include/"));
}

static void add_source_file(struct archiver *archiver, const struct vp_line *line, uint64_t built,
                            bool of_guest)
{
    VP_FREED char *path = vp_source_path(line);
    VP_FREED char *name = vp_format(VP_ARCHIVED_SOURCE "%s", path);
    enum vp_source_lack lack;
    VP_CLOSED int fd = looks_like_source(path) && is_new(archiver, name)
                           ? vp_source_open(archiver->sources, path, built, of_guest, &lack)
                           : -1;
    if (fd >= 0)
        add(archiver, name, fd, &archiver->totals->sources);
}

static void add_source(struct archiver *archiver, struct vp_lines *lines, uint64_t offset, uint64_t built)
{
    struct vp_line line;
    if (vp_lines_find(lines, offset, &line))
        add_source_file(archiver, &line, built, vp_lines_are_from_guest(lines));
}

static void add_sources(struct archiver *archiver, const struct vp_image *image, uint64_t built)
{
    struct vp_lines *lines = vp_profile_lines(archiver->profile, image, archiver->sources->search);
    VP_EACH (frame, &archiver->profile->frames) {
        if (lines && frame->image && vp_build_id_equal(&frame->image->build_id, &image->build_id)) {
            add_source(archiver, lines, frame->address, built);
            add_source(archiver, lines, frame->address - frame->symbol_offset, built);
        }
    }
    vp_lines_free(lines);
}

static void add_image(struct archiver *archiver, const struct vp_image *image, bool with_sources)
{
    /* A guest's image may have files that the host's with its build id has not. */
    bool of_guest = archiver->profile->images.at[image->serial]->of_guest;
    uint64_t recorded = archiver->profile->start_realtime;
    if (image->kind == VP_IMAGE_SOURCE && with_sources)
        add_source_file(archiver, &(struct vp_line){.file = image->path}, recorded ? recorded : UINT64_MAX,
                        of_guest);
    VP_FREED char *key = vp_build_id_path(&image->build_id, of_guest ? " of a guest" : " of a host");
    if (image->build_id.length <= 1 || !is_new(archiver, key))
        return;
    if (image->kind == VP_IMAGE_KERNEL) {
        add_debug_file(archiver, image, -1);
        return;
    }
    uint64_t built;
    struct vp_found found =
        vp_find_recorded_file(archiver->profile, image, archiver->sources->search, &built);
    VP_CLOSED int fd = found.fd;
    if (fd < 0) {
        if (image->path[0] == '/')
            vp_vec_push(&archiver->totals->missing, image);
        return;
    }
    add_by_build_id(archiver, found, "", &archiver->totals->binaries);
    add_alt_file(archiver, image, found);
    add_debug_file(archiver, image, fd);
    VP_CLOSED int package = vp_find_package(image, found, archiver->sources->search, 0);
    VP_FREED char *name = vp_build_id_path(&image->build_id, ".dwp");
    if (package >= 0 && has_section(package, ".debug_cu_index") && is_new(archiver, name))
        add(archiver, name, package, &archiver->totals->debug_files);
    if (with_sources)
        add_sources(archiver, image, built);
}

bool vp_archive_write(int tar, const struct vp_profile *profile, const struct vp_source_search *sources,
                      bool with_sources, struct vp_archive_totals *totals, struct vp_err *err)
{
    VP_CLOSED int copy = vp_profile_copy(profile, true, err);
    if (copy < 0)
        return false;
    struct archiver archiver = {tar, 0, profile, sources, .totals = totals};
    add(&archiver, VP_ARCHIVED_PROFILE, copy, &(size_t){0});
    for (size_t i = 0; i < profile->images.count && !archiver.error; i++)
        add_image(&archiver, &profile->images.at[i]->image, with_sources);
    vp_intern_free(&archiver.names);
    errno = archiver.error;
    return (!archiver.error && vp_tar_end(tar)) ||
           vp_fail_errno(err, "free some space, or write elsewhere with -o", "cannot write the archive");
}
