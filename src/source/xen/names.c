#include "source/xen/names.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/remedy.h"
#include "base/text.h"
#include "object/xen/image.h"

#define LIST "/proc/xen/xensyms"

static struct vp_build_id running_build_id(void)
{
    struct vp_build_id id = {0};
    VP_CLOSED int fd = open("/sys/hypervisor/properties/buildid", O_RDONLY | O_CLOEXEC);
    ssize_t count = fd >= 0 ? read(fd, id.bytes, sizeof id.bytes) : 0;
    id.length = count > 0 ? (uint8_t)count : 0;
    return id;
}

static char *read_file(const char *path, const struct vp_build_id *running, struct vp_err *err)
{
    struct stat status;
    VP_CLOSED int fd = vp_open_regular(path, &status);
    if (fd < 0)
        return vp_fail_errno_null(err, "give the file xen-syms, or leave it out", "cannot read %s", path);
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    vp_elf_open_fd(&elf, fd);
    char *list = vp_xen_list_symbols(&elf, path, err);
    if (!list || vp_build_id_equal(&elf.build_id, running))
        return list;
    char ours[2 * VP_MAX_BUILD_ID + 1], theirs[2 * VP_MAX_BUILD_ID + 1];
    vp_hex(ours, elf.build_id.bytes, elf.build_id.length);
    vp_hex(theirs, running->bytes, running->length);
    vp_err_set(err, VP_E_USAGE, "leave it out: Xen lists its own symbols",
               "%s does not match the running Xen: its build id is %s, and Xen's is %s", path, ours,
               running->length ? theirs : "not known");
    free(list);
    return NULL;
}

char *vp_xen_read_names(const char *path, struct vp_build_id *build_id, struct vp_err *err)
{
    *build_id = running_build_id();
    if (path)
        return read_file(path, build_id, err);
    char *list = vp_read_text(LIST, 64 * VP_MIB);
    if (!list)
        vp_err_set_errno(err,
                         VP_REMEDY("run as root with xenfs mounted on /proc/xen, or give --xen-syms FILE",
                                   "mount xenfs on /proc/xen, or give --xen-syms FILE"),
                         "cannot read " LIST);
    return list;
}
