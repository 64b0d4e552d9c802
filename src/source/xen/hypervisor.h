/* hypervisor.h: Xen's own time as a source, from dom0, in the best way that is open: Xenoprof, or else the
 * vPMU. It says which. It has no machine: its samples go to the host and to the recording's xen: guests, and
 * its notes to machine 0. It must come after the host and before the guests among the sources. */
#pragma once

#include "source/xen/counting.h"

enum vp_xen_vpmu { VP_VPMU_OFF, VP_VPMU_SELF, VP_VPMU_HV, VP_VPMU_ALL };
enum vp_xen_vpmu vp_xen_vpmu(void);

/* It takes the counters when it is prepared. */
struct vp_source *vp_xen_source_open(const struct vp_xen_options *options, struct vp_err *err);
