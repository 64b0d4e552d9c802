#include "object/search.h"

#include <stdio.h>

#include "base/file.h"
#include "base/text.h"
#include "object/elf.h"

struct hunt {
    const struct vp_image *image;
    unsigned skip; /* matches that earlier attempts have had */
    int found;
};

static void consider(struct hunt *hunt, int fd)
{
    struct stat status;
    struct vp_elf elf = {0};
    bool same = fd >= 0 && fstat(fd, &status) == 0 &&
                vp_elf_open(&elf, vp_bytes_of_fd(fd, (uint64_t)status.st_size)) &&
                vp_build_id_equal(&elf.build_id, &hunt->image->build_id);
    vp_elf_close(&elf);
    if (same && hunt->skip-- == 0)
        hunt->found = fd;
    else
        vp_fd_drop(&fd);
}

static void look(struct hunt *hunt, const char *folder, const char *before, const char *name,
                 const char *after)
{
    if (hunt->found >= 0)
        return;
    struct stat status;
    VP_FREED char *path = vp_format("%s%s%s", before, name, after);
    int fd = vp_open_regular_under(folder, path, &status);
    if (fd < 0 && strstr(before, ".build-id")) {
        /* The links of a .build-id tree may lead out of it, and such a name is only hex digits. */
        VP_FREED char *whole = vp_format("%s/%s", folder, path);
        fd = vp_open_regular(whole, &status);
    }
    consider(hunt, fd);
}

static void look_in_folder(struct hunt *hunt, const char *folder, bool loose_files)
{
    const struct vp_image *image = hunt->image;
    char hex[2 * VP_MAX_BUILD_ID + 1], by_id[sizeof hex + 1];
    vp_hex(hex, image->build_id.bytes, image->build_id.length);
    snprintf(by_id, sizeof by_id, "%.2s/%s", hex, hex + 2);
    if (image->path[0] == '/')
        look(hunt, folder, "", image->path, "");
    look(hunt, folder, "usr/lib/debug/.build-id/", by_id, ".debug");
    if (image->path[0] == '/')
        look(hunt, folder, "usr/lib/debug", image->path, ".debug");
    if (!loose_files)
        return;
    look(hunt, folder, ".build-id/", by_id, ".debug");
    look(hunt, folder, ".build-id/", by_id, "");
    look(hunt, folder, "", vp_base_name(image->path), "");
    look(hunt, folder, "", vp_base_name(image->path), ".debug");
}

int vp_search_open(void *context, const struct vp_image *image, unsigned attempt)
{
    const struct vp_search *search = context;
    struct hunt hunt = {image, attempt, -1};
    if (image->build_id.length < 2 || image->build_id.length > VP_MAX_BUILD_ID)
        return -1;
    for (size_t i = 0; i < search->folder_count; i++)
        look_in_folder(&hunt, search->folders[i], true);
    look_in_folder(&hunt, "/", false);
    for (int debug = 1; debug >= 0 && hunt.found < 0 && search->download; debug--)
        consider(&hunt, search->download(&image->build_id, debug));
    return hunt.found;
}
