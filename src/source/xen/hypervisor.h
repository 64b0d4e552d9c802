/* hypervisor.h: Xen's own time as a source, from dom0, in the best way that is open: Xenoprof, or else the
 * vPMU. It says which. It has no machine: its samples go to the host and to the recording's xen: guests, and
 * its notes to machine 0. It must come after the host and before the guests among the sources. */
#pragma once

#include "object/xen_image.h"
#include "source/xen/events.h"
#include "stream/source.h"

struct vp_xen_options {
    struct vp_xenoprof_event events[VP_XENOPROF_MAX_COUNTERS];
    size_t event_count;
    bool optional;        /* without Xenoprof, or if its counters do not work, go on and say so */
    uint32_t first_event; /* the profile's number for events[0] */
    uint64_t callers;     /* how many Xen is to find for each sample, by frame pointers */
    const char *symbols;  /* a xen-syms file, or NULL */

    bool whole_host;                  /* machine 0 is all of dom0 */
    bool host_has_counters;           /* perf samples dom0 on a hardware event */
    const vp_sources *sources;        /* the recording's */
    const struct vp_guest_kind *kind; /* of the domains among those */
};

enum vp_xen_vpmu { VP_VPMU_OFF, VP_VPMU_SELF, VP_VPMU_HV, VP_VPMU_ALL };
enum vp_xen_vpmu vp_xen_vpmu(void);

/* It takes the counters when it is prepared. */
struct vp_source *vp_xen_source_open(const struct vp_xen_options *options, struct vp_err *err);
