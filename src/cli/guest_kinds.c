#include "cli/guest_kinds.h"

#include <string.h>

#include "cli/command.h"
#include "source/agent/agent.h"
#include "source/kvm/kvm.h"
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

struct vp_diverter *vp_divert_for_any_kind(struct vp_diverter_options options)
{
    for (size_t i = 0; i < VP_COUNT(kinds); i++)
        if (kinds[i]->divert)
            return kinds[i]->divert(options);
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
