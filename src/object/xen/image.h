/* image.h: names in the Xen hypervisor, which always runs at its link-time addresses.
 */
#pragma once

#include "object/hypervisor_image.h"

#define VP_XEN_IMAGE "[xen]"

enum { VP_XEN_STACK = 32768 }; /* each CPU's, aligned; its interrupts' stacks are part of it */

/* Xen keeps this range for itself in every PV domain, and Linux leaves it empty. */
#define VP_XEN_START UINT64_C(0xffff800000000000)
#define VP_XEN_SIZE (UINT64_C(1) << 43)

static inline bool vp_is_xen_address(uint64_t address)
{
    return address - VP_XEN_START < VP_XEN_SIZE;
}

/* The symbols of a xen-syms file as /proc/xen/xensyms would list them, for the caller to free. NULL if it is
 * no such file, or has no build id to check it by. */
char *vp_xen_list_symbols(const struct vp_elf *elf, const char *path, struct vp_err *err);

/* Replaces what was known. `list` is the text of /proc/xen/xensyms. */
void vp_xen_image_load(struct vp_hypervisor_image *xen, const char *list, const struct vp_build_id *build_id);
