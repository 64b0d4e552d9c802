#include "object/linked_dwarf.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <gelf.h>
#include <limits.h>
#include <stdio.h>
#include <sys/fsuid.h>

#include "base/file.h"
#include "base/text.h"

enum { NOBODY = 65534 };

/* libdw takes a relative path from the folder of the file itself. */
static char *path_from(int fd, const char *folder, const char *name)
{
    VP_FREED char *link = vp_format("/proc/self/fd/%d", fd);
    char own[PATH_MAX] = "";
    int length = readlink(link, own, sizeof own - 1) > 0 ? (int)(vp_base_name(own) - own) : 0;
    return name[0] == '/'     ? vp_strdup(name)
           : folder[0] == '/' ? vp_format("%s/%s", folder, name)
                              : vp_format("%.*s%s/%s", length, own, folder, name);
}

static bool is_special(int fd, const char *folder, const char *name)
{
    VP_FREED char *path = path_from(fd, folder, name);
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

/* The path may change once it was looked at. A copy out of an archive has no owner to speak of. */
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

struct vp_found vp_find_alt_file(struct vp_found file, const struct vp_search *search)
{
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    char name[1024];
    struct vp_image alt = {.path = ""};
    if (!vp_elf_open_fd(&elf, file.fd) || !vp_elf_alt_link(&elf, name, &alt.build_id))
        return (struct vp_found){.fd = -1};
    if (file.from_guest)
        return vp_search_find(search, &alt, 0);
    VP_FREED char *path = path_from(file.fd, "", name);
    act_as_owner(file.fd);
    VP_CLOSED int fd = vp_open_regular(path, &(struct stat){0});
    act_as_ourselves();
    if (vp_is_copy_of(fd, &alt, &(struct vp_debug_link){0}))
        return (struct vp_found){.fd = vp_fd_move(&fd)};
    /* A copy of another machine's root has it where packages put it, and a folder of loose files by its name.
     */
    alt.path = vp_starts_with(name, "/usr/lib/debug/") && !strstr(name, "..") ? name : vp_base_name(name);
    return vp_search_find(search, &alt, 0);
}

bool vp_hide_alt_link(Elf *elf)
{
    size_t names;
    if (elf_getshdrstrndx(elf, &names) != 0)
        return false;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        const char *name = gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        /* libdw knows several spellings. */
        if (!name || !(strstr(name, "debugaltlink") || strstr(name, "debug_sup")))
            continue;
        header.sh_type = SHT_NOBITS;
        if (!gelf_update_shdr(section, &header))
            return false;
    }
    return true;
}

/* libdw opens a .dwo file itself, and so its alt file too. False if that DWARF must not be used. */
static bool open_shared(Dwarf *dwarf, int fd)
{
    const char *name;
    const void *id;
    if (dwelf_dwarf_gnu_debugaltlink(dwarf, &name, &id) <= 0)
        return true;
    if (is_special(fd, "", name))
        return false;
    act_as_owner(fd);
    dwarf_getalt(dwarf); /* it remembers a failure too */
    act_as_ourselves();
    return true;
}

static const char *text_of(Dwarf_Die *unit, unsigned name)
{
    Dwarf_Attribute attribute;
    const char *text = dwarf_formstring(dwarf_attr(unit, name, &attribute));
    return text ? text : "";
}

Dwarf_Die vp_dwarf_split_unit(Dwarf_Die *unit, struct vp_found file)
{
    int fd = file.fd;
    const char *name =
        text_of(unit, dwarf_hasattr(unit, DW_AT_dwo_name) ? DW_AT_dwo_name : DW_AT_GNU_dwo_name);
    if (!*name || file.from_guest || is_special(fd, "", name) ||
        is_special(fd, text_of(unit, DW_AT_comp_dir), name))
        return *unit;
    Dwarf_Die split = {0};
    act_as_owner(fd);
    dwarf_cu_info(unit->cu, NULL, NULL, NULL, &split, NULL, NULL, NULL);
    act_as_ourselves();
    return split.addr && open_shared(dwarf_cu_getdwarf(split.cu), fd) ? split : *unit;
}
