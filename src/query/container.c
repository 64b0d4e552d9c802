#include "query/container.h"

#include "base/text.h"

#define HEX_DIGITS "0123456789abcdef"
enum { ID_LENGTH = 64 };

static char *container_in(const char *name, const char *parent)
{
    static const char *const prefixes[] = {"lxc.payload.", "systemd-nspawn@", "machine-"};
    for (const char *id = name; *id; id++) {
        size_t digits = strspn(id, HEX_DIGITS);
        if (digits == ID_LENGTH && !strstr(name, "conmon"))
            return vp_format("%.*s", ID_LENGTH, id);
        id += digits - (digits > 0);
    }
    if (strcmp(parent, "lxc") == 0 || strcmp(parent, "lxc.payload") == 0)
        return vp_strdup(name);
    for (size_t i = 0; i < VP_COUNT(prefixes) && !vp_starts_with(name, "machine-qemu"); i++) {
        if (!vp_starts_with(name, prefixes[i]))
            continue;
        const char *own = name + strlen(prefixes[i]), *suffix = i > 0 ? strrchr(own, '.') : NULL;
        return vp_format("%.*s", (int)(suffix ? (size_t)(suffix - own) : strlen(own)), own);
    }
    return NULL;
}

char *vp_container_of(const char *cgroup)
{
    VP_FREED char *path = vp_strdup(cgroup);
    char *innermost = vp_strdup(""), *rest = path;
    for (const char *parent = "", *name; (name = strsep(&rest, "/")); parent = name) {
        char *found = container_in(name, parent);
        if (found) {
            free(innermost);
            innermost = found;
        }
    }
    return innermost;
}

bool vp_is_container_id(const char *container)
{
    return strspn(container, HEX_DIGITS) == ID_LENGTH;
}
