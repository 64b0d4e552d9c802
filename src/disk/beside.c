#include "disk/beside.h"

#include <limits.h>
#include <unistd.h>

#include "base/text.h"

char *vp_find_beside(const char *name, struct vp_err *err)
{
    static const char *const folders[] = {"", "../lib/virtprof/"};
    char own[PATH_MAX] = "";
    int length = readlink("/proc/self/exe", own, sizeof own - 1) > 0 ? (int)(vp_base_name(own) - own) : 0;
    for (size_t i = 0; length > 0 && i < VP_COUNT(folders); i++) {
        char *path = vp_format("%.*s%s%s", length, own, folders[i], name);
        if (access(path, R_OK) == 0)
            return path;
        free(path);
    }
    return vp_fail_null(err, VP_E_GONE, "install all of virtprof, built with the option disks",
                        "its disks are not read, since %s is not beside %s", name, own);
}
