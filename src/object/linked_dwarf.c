#include "object/linked_dwarf.h"

#include <dwarf.h>
#include <limits.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/text.h"

enum { NOBODY = 65534 };

/* A relative path starts at the folder of the file itself. */
static char *path_from(int fd, const char *folder, const char *name)
{
    VP_FREED char *link = vp_format("/proc/self/fd/%d", fd);
    char own[PATH_MAX] = "";
    int length = readlink(link, own, sizeof own - 1) > 0 ? (int)(vp_base_name(own) - own) : 0;
    return name[0] == '/'     ? vp_strdup(name)
           : folder[0] == '/' ? vp_format("%s/%s", folder, name)
                              : vp_format("%.*s%s/%s", length, own, folder, name);
}

/* A copy out of an archive has no owner to speak of. */
static void act_as_owner(int fd)
{
    struct stat status;
    bool known = fstat(fd, &status) == 0 && status.st_nlink > 0;
    if (geteuid() == 0 && !(known && status.st_uid == 0)) {
        setfsgid(NOBODY);
        setfsuid(known ? status.st_uid : NOBODY);
    }
}

static void act_as_ourselves(void)
{
    if (geteuid() == 0) {
        setfsuid(0);
        setfsgid(getegid());
    }
}

static int open_as_owner(int fd, const char *folder, const char *name)
{
    VP_FREED char *path = path_from(fd, folder, name);
    act_as_owner(fd);
    int opened = vp_open_regular(path, &(struct stat){0});
    act_as_ourselves();
    return opened;
}

struct vp_found vp_find_alt_file(struct vp_found file, const struct vp_search *search)
{
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    char name[1024];
    struct vp_image alt = {.path = ""};
    if (!vp_elf_open_fd(&elf, file.fd) || !vp_elf_alt_link(&elf, name, &alt.build_id))
        return (struct vp_found){.fd = -1};
    if (file.from_guest)
        return vp_search_find(search, &alt, 0);
    VP_CLOSED int fd = open_as_owner(file.fd, "", name);
    if (vp_is_copy_of(fd, &alt, &(struct vp_debug_link){0}))
        return (struct vp_found){.fd = vp_fd_move(&fd)};
    /* A copy of another machine's root has it where packages put it, and a folder of loose files by its name.
     */
    alt.path = vp_starts_with(name, "/usr/lib/debug/") && !strstr(name, "..") ? name : vp_base_name(name);
    return vp_search_find(search, &alt, 0);
}

/* In the archive, in each of the user's folders by its path and by its name, and beside the program. */
static int open_place_of_package(const struct vp_image *image, struct vp_found file,
                                 const struct vp_search *search, size_t place)
{
    VP_FREED char *path = vp_format("%s.dwp", image->path),
                  *archived = vp_build_id_path(&image->build_id, ".dwp");
    if (place-- == 0)
        return search->open_archived ? search->open_archived(search->archive, archived) : -1;
    if (place < 2 * search->folder_count)
        return vp_open_regular_under(search->folders[place / 2], place % 2 ? vp_base_name(path) : path,
                                     &(struct stat){0});
    place -= 2 * search->folder_count;
    VP_FREED char *installed = vp_format("/usr/lib/debug%s", path);
    return file.from_guest ? -1
                           : open_as_owner(file.fd, "",
                                           place == 0   ? path
                                           : place == 1 ? vp_base_name(path)
                                                        : installed);
}

int vp_find_package(const struct vp_image *image, struct vp_found file, const struct vp_search *search,
                    unsigned attempt)
{
    for (size_t place = 0; place < 2 * search->folder_count + 4; place++) {
        VP_CLOSED int fd = open_place_of_package(image, file, search, place);
        if (fd >= 0 && attempt-- == 0)
            return vp_fd_move(&fd);
    }
    return -1;
}

static const char *text_of(Dwarf_Die *unit, unsigned name)
{
    Dwarf_Attribute attribute;
    const char *text = dwarf_formstring(dwarf_attr(unit, name, &attribute));
    return text ? text : "";
}

static bool open_split_file(struct vp_split_file *file, int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && vp_split_file_open(file, vp_bytes_of_fd(fd, (uint64_t)status.st_size));
}

static void close_package(struct vp_split_units *units)
{
    if (units->packages_tried > 0)
        vp_fd_drop(&units->package_fd);
    vp_split_file_close(&units->package);
}

/* Once a package has had a unit, it is the one. */
static bool extract_from_package(struct vp_split_units *units, uint64_t id, struct vp_buffer *out)
{
    if (units->package.elf.word)
        return vp_split_file_extract(&units->package, id, out);
    for (unsigned attempt = 0;; attempt++) {
        units->packages_tried++;
        if ((units->package_fd = vp_find_package(units->image, units->file, units->search, attempt)) < 0)
            return false;
        if (open_split_file(&units->package, units->package_fd) &&
            vp_split_file_extract(&units->package, id, out))
            return true;
        close_package(units);
    }
}

static bool extract_from_own_file(const struct vp_split_units *units, const char *folder, const char *name,
                                  struct vp_buffer *out)
{
    const struct vp_search *search = units->search;
    VP_CLOSED int fd = -1;
    for (size_t i = 0; fd < 0 && i < search->folder_count; i++)
        fd = vp_open_regular_under(search->folders[i], vp_base_name(name), &(struct stat){0});
    for (int built_here = 0; fd < 0 && !units->file.from_guest && built_here <= 1; built_here++)
        fd = open_as_owner(units->file.fd, built_here ? folder : "", name);
    VP_SCOPED(vp_split_file_close) struct vp_split_file file = {0};
    return open_split_file(&file, fd) && vp_split_file_extract(&file, 0, out);
}

/* libdw has no way to be given a split unit: it opens the path that the unit names, or nothing. So for a
 * moment that name, in our private copy, is the path of a file in memory. */
static bool link_split_unit(const struct vp_split_units *units, Dwarf_Die *unit, char *name,
                            const struct vp_buffer *content, Dwarf_Die *split)
{
    char path[32], saved[sizeof path];
    VP_CLOSED int fd = memfd_create("dwo", MFD_CLOEXEC);
    size_t size = (size_t)snprintf(path, sizeof path, "/proc/self/fd/%d", fd) + 1;
    if (fd < 0 || !vp_write_all(fd, content->at, content->count) ||
        !vp_dwarf_file_has_room(units->dwarf, name, size))
        return false;
    memcpy(saved, name, size);
    memcpy(name, path, size);
    dwarf_cu_info(unit->cu, NULL, NULL, NULL, split, NULL, NULL, NULL);
    memcpy(name, saved, size);
    return split->addr;
}

Dwarf_Die vp_dwarf_split_unit(struct vp_split_units *units, Dwarf_Die *unit)
{
    enum { LINKED = 1, MISSING };
    const char *name =
        text_of(unit, dwarf_hasattr(unit, DW_AT_dwo_name) ? DW_AT_dwo_name : DW_AT_GNU_dwo_name);
    uint64_t id = 0, known = vp_map_get(&units->units, dwarf_dieoffset(unit));
    Dwarf_Die split = {0};
    if (!*name || known == MISSING ||
        dwarf_cu_info(unit->cu, NULL, NULL, NULL, known ? &split : NULL, &id, NULL, NULL) != 0)
        return *unit;
    if (known)
        return split;
    VP_SCOPED(vp_buffer_free) struct vp_buffer content = {0};
    bool is_linked = (extract_from_package(units, id, &content) ||
                      extract_from_own_file(units, text_of(unit, DW_AT_comp_dir), name, &content)) &&
                     link_split_unit(units, unit, (char *)name, &content, &split);
    vp_map_put(&units->units, dwarf_dieoffset(unit), is_linked ? LINKED : MISSING);
    if (!is_linked)
        vp_search_complain(
            units->search,
            "inlined functions of %s are missing: its .dwp or .dwo files are not found, damaged or of "
            "another build; put them beside it, or give --symbols DIR",
            units->image->path);
    return is_linked ? split : *unit;
}

void vp_split_units_free(struct vp_split_units *units)
{
    close_package(units);
    vp_map_free(&units->units);
}
