#include "object/linked_dwarf.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <limits.h>
#include <stdio.h>
#include <sys/fsuid.h>

#include "base/file.h"
#include "base/text.h"

enum { NOBODY = 65534 };

/* libdw takes a relative path from the folder of the file itself. */
static bool is_special(int fd, const char *folder, const char *name)
{
    VP_FREED char *link = vp_format("/proc/self/fd/%d", fd);
    char own[PATH_MAX] = "";
    int length = readlink(link, own, sizeof own - 1) > 0 ? (int)(vp_base_name(own) - own) : 0;
    VP_FREED char *path = name[0] == '/'     ? vp_strdup(name)
                          : folder[0] == '/' ? vp_format("%s/%s", folder, name)
                                             : vp_format("%.*s%s/%s", length, own, folder, name);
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

bool vp_dwarf_open_shared(Dwarf *dwarf, int fd)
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

Dwarf_Die vp_dwarf_split_unit(Dwarf_Die *unit, int fd)
{
    const char *name =
        text_of(unit, dwarf_hasattr(unit, DW_AT_dwo_name) ? DW_AT_dwo_name : DW_AT_GNU_dwo_name);
    if (!*name || is_special(fd, "", name) || is_special(fd, text_of(unit, DW_AT_comp_dir), name))
        return *unit;
    Dwarf_Die split = {0};
    act_as_owner(fd);
    dwarf_cu_info(unit->cu, NULL, NULL, NULL, &split, NULL, NULL, NULL);
    act_as_ourselves();
    return split.addr && vp_dwarf_open_shared(dwarf_cu_getdwarf(split.cu), fd) ? split : *unit;
}
