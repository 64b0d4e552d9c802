#include "cli/guest_kinds.h"

#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "cli/command.h"
#include "source/agent/agent.h"
#include "source/kvm/kvm.h"
#include "source/kvm/libvirt.h"
#include "source/qemu/qemu.h"
#include "source/xen/xen.h"

static const struct vp_guest_kind *const kinds[] = {
    &vp_qemu_kind, &vp_kvm_kind, &vp_libvirt_kind, &vp_xen_kind, &vp_agent_kind,
};

const struct vp_guest_kind *vp_guest_kind_named(const char *name, struct vp_err *err)
{
    const char *names[VP_COUNT(kinds)];
    for (size_t i = 0; i < VP_COUNT(kinds); i++) {
        names[i] = kinds[i]->name;
        if (strcmp(name, names[i]) == 0)
            return kinds[i];
    }
    vp_err_unknown(err, "kind of guest", name, names, VP_COUNT(names));
    return NULL;
}

struct vp_router *vp_router_for_any_kind(struct vp_router_options options)
{
    for (size_t i = 0; i < VP_COUNT(kinds); i++)
        if (kinds[i]->new_router)
            return kinds[i]->new_router(options);
    return NULL;
}

void vp_discover_guests(vp_found_guests *found)
{
    for (size_t i = 0; i < VP_COUNT(kinds); i++) {
        size_t first = found->count;
        if (kinds[i]->discover)
            kinds[i]->discover(found);
        for (; first < found->count; first++)
            found->at[first].kind = kinds[i];
    }
}

uint32_t vp_guest_process(const char *spec, struct vp_err *err)
{
    const char *target = strchr(spec, ':') ? strchr(spec, ':') + 1 : "";
    struct vp_vmm vmm;
    uint64_t pid;
    if (vp_starts_with(spec, "kvm:") && vp_parse_number(target, 1, INT32_MAX, &pid))
        return vp_vmm_read((uint32_t)pid, &vmm, err) ? vmm.pid : 0;
    if (vp_starts_with(spec, "libvirt:"))
        return vp_libvirt_find(target, &vmm, err) ? vmm.pid : 0;
    if (!vp_starts_with(spec, "qemu:"))
        return vp_fail(err, VP_E_USAGE,
                       "give kvm:PID, libvirt:DOMAIN or qemu:QMP_SOCKET; count any other inside it",
                       "'%s' is no guest that runs as a process of this machine", spec);
    VP_CLOSED int monitor = vp_connect_unix(target, "give the socket of QEMU's -qmp option", err);
    struct ucred peer = {0};
    if (monitor >= 0 &&
        (getsockopt(monitor, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0 || !peer.pid))
        vp_err_set(err, VP_E_GONE, "give QEMU's process with -p", "cannot tell which process listens on %s",
                   target);
    return (uint32_t)peer.pid;
}
