#include "object/search.h"

#include <stdio.h>

#include "base/file.h"
#include "base/intern.h"
#include "base/text.h"
#include "object/elf.h"
#include "object/member.h"

#ifdef VP_STATIC
#define GET_DEBUGINFOD "use a build that is linked dynamically"
#else
#define GET_DEBUGINFOD "install the package libdebuginfod1"
#endif

struct hunt {
    const struct vp_image *image;
    unsigned skip; /* matches that earlier attempts have had */
    int found;
    struct vp_debug_link link; /* given, or from the first match that has one */
    bool unchecked;
};

bool vp_is_copy_of(int fd, const struct vp_image *image, struct vp_debug_link *link)
{
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    bool same = vp_elf_open_fd(&elf, fd) && vp_build_id_equal(&elf.build_id, &image->build_id);
    if (image->build_id.length == 0)
        same = elf.word != 0 && vp_debug_link_matches(link, &elf.bytes);
    if (same && !*link->name)
        *link = vp_elf_debug_link(&elf);
    return same;
}

static void consider(struct hunt *hunt, int fd)
{
    char magic[SELFMAG];
    bool same = hunt->unchecked
                    ? fd >= 0 && vp_read_at(fd, 0, magic, SELFMAG) && memcmp(magic, ELFMAG, SELFMAG) == 0
                    : vp_is_copy_of(fd, hunt->image, &hunt->link);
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

char *vp_debug_link_path(const char *path, const struct vp_debug_link *link, unsigned number)
{
    if (!*link->name || path[0] != '/' || number > 2)
        return NULL;
    return vp_format("%s%.*s%s%s", number == 2 ? "/usr/lib/debug" : "", (int)(vp_base_name(path) - path),
                     path, number == 1 ? ".debug/" : "", link->name);
}

static void follow_link(struct hunt *hunt, const char *folder, bool loose_files)
{
    unsigned number = 0;
    for (char *path; (path = vp_debug_link_path(hunt->image->path, &hunt->link, number)); number++) {
        look(hunt, folder, "", path, "");
        free(path);
    }
    if (loose_files && number > 0)
        look(hunt, folder, "", "", hunt->link.name);
}

static void look_in_folder(struct hunt *hunt, const char *folder, bool loose_files)
{
    const struct vp_image *image = hunt->image;
    char hex[2 * VP_MAX_BUILD_ID + 1], by_id[sizeof hex + 1];
    vp_hex(hex, image->build_id.bytes, image->build_id.length);
    snprintf(by_id, sizeof by_id, "%.2s/%s", hex, hex + 2);
    if (image->path[0] == '/')
        look(hunt, folder, "", image->path, "");
    if (image->path[0] == '/' && hunt->found < 0 && !hunt->unchecked)
        consider(hunt, vp_member_open(folder, image->path));
    look(hunt, folder, "usr/lib/debug/.build-id/", by_id, ".debug");
    if (image->path[0] == '/')
        look(hunt, folder, "usr/lib/debug", image->path, ".debug");
    if (!loose_files)
        return;
    look(hunt, folder, ".build-id/", by_id, ".debug");
    look(hunt, folder, ".build-id/", by_id, "");
    /* perf's cache has a folder for each build id. */
    look(hunt, folder, ".build-id/", by_id, image->path[0] == '[' ? "/vdso" : "/elf");
    look(hunt, folder, ".build-id/", by_id, "/debug");
    look(hunt, folder, "", vp_base_name(image->path), "");
    const char *in_archive = strchr(vp_base_name(image->path), '!');
    VP_FREED char *member =
        in_archive ? vp_format("%.*s", (int)strcspn(in_archive + 1, "@"), in_archive + 1) : NULL;
    if (member)
        look(hunt, folder, "", member, "");
    look(hunt, folder, "", vp_base_name(image->path), ".debug");
}

char *vp_build_id_path(const struct vp_build_id *build_id, const char *suffix)
{
    char hex[2 * VP_MAX_BUILD_ID + 1] = "";
    vp_hex(hex, build_id->bytes, build_id->length);
    return vp_format(".build-id/%.2s/%s%s", hex, hex + 2, suffix);
}

static void look_in_archive(struct hunt *hunt, const struct vp_search *search, const char *prefix)
{
    for (int debug = 0; debug <= 1 && hunt->found < 0 && search->open_archived; debug++) {
        VP_FREED char *by_id = vp_build_id_path(&hunt->image->build_id, debug ? ".debug" : "");
        VP_FREED char *name = vp_format("%s%s", prefix, by_id);
        consider(hunt, search->open_archived(search->archive, name));
    }
}

static bool look_among_guests_files(struct hunt *hunt, const struct vp_search *search)
{
    look_in_archive(hunt, search, VP_ARCHIVED_GUEST_FILES);
    for (int debug = 0; debug <= 1 && hunt->found < 0 && search->open_cached; debug++)
        consider(hunt, search->open_cached(&hunt->image->build_id, debug));
    return hunt->found >= 0;
}

static struct vp_found find(const struct vp_search *search, const struct vp_image *image,
                            const struct vp_debug_link *link, unsigned attempt)
{
    struct hunt hunt = {image, attempt, -1, *link, search->unchecked};
    bool has_id = image->build_id.length >= 2 && image->build_id.length <= VP_MAX_BUILD_ID;
    if (has_id)
        look_in_archive(&hunt, search, "");
    for (size_t i = 0; has_id && i <= search->folder_count; i++)
        look_in_folder(&hunt, i < search->folder_count ? search->folders[i] : "/", i < search->folder_count);
    for (size_t i = 0; i <= search->folder_count; i++)
        follow_link(&hunt, i < search->folder_count ? search->folders[i] : "/", i < search->folder_count);
    bool from_guest = has_id && search->for_guest && hunt.found < 0 && look_among_guests_files(&hunt, search);
    for (int debug = 1; has_id && debug >= 0 && hunt.found < 0 && search->download; debug--)
        consider(&hunt, search->download(&image->build_id, debug));
    if (has_id && hunt.found < 0 && search->download && search->complain && vp_debuginfod_is_missing())
        vp_search_complain(
            search, "DEBUGINFOD_URLS has no effect, as libdebuginfod cannot be loaded; " GET_DEBUGINFOD);
    return (struct vp_found){hunt.found, from_guest};
}

struct vp_found vp_search_find(const struct vp_search *search, const struct vp_image *image, unsigned attempt)
{
    return find(search, image, &(struct vp_debug_link){0}, attempt);
}

int vp_search_open(void *search, const struct vp_image *image, unsigned attempt)
{
    return vp_search_find(search, image, attempt).fd;
}

int vp_search_open_linked(const struct vp_search *search, const struct vp_image *image,
                          const struct vp_debug_link *link, unsigned attempt)
{
    return find(search, image, link, attempt).fd;
}

void vp_search_complain(const struct vp_search *search, const char *format, ...)
{
    static struct vp_intern made;
    va_list args;
    va_start(args, format);
    VP_FREED char *text = vp_vformat(format, args);
    va_end(args);
    bool is_new;
    vp_intern(&made, text, strlen(text), &is_new);
    if (is_new && search->complain)
        search->complain(text);
}
