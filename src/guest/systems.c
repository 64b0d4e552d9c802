#include "guest/systems.h"

#include "guest/bare/program.h"
#include "guest/linux/linux.h"
#include "guest/xen/host.h"

const struct vp_guest_system *const vp_guest_systems[] = {&vp_bare_system, &vp_linux_system, &vp_xen_system,
                                                          NULL};

bool vp_is_hypervisor_image(const char *name, bool of_oprofile)
{
    for (const struct vp_guest_system *const *system = vp_guest_systems; *system; system++) {
        const struct vp_hypervisor_facts *facts = (*system)->hypervisor;
        if (facts && (of_oprofile ? facts->is_oprofile_image(name) : strcmp(name, facts->image) == 0))
            return true;
    }
    return false;
}
