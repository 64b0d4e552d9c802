/* xenoprof.h: drives Xen's hardware counters by the Xenoprof hypercalls, with no kernel module.
 * Open, then any number of times: begin, add domains, arm, start, stop, end. Xen takes no domain once it is
 * armed, and cannot destroy one until the end. A guard ends it all if we die. */
#pragma once

#include "base/memory.h"
#include "source/xen/hypercall.h"
#include "source/xen/ring.h"

struct vp_xenoprof_domain {
    uint16_t id;
    void *mapped;
    size_t size;
    VP_VEC(struct vp_xenoprof_reader) readers;
};

struct vp_xenoprof {
    struct vp_xen xen;
    int lock, guard;
    struct vp_xenoprof_init cpu;
    VP_VEC(struct vp_xenoprof_domain) domains; /* dom0 first */
};

/* Close it either way. */
bool vp_xenoprof_open(struct vp_xenoprof *xenoprof, struct vp_err *err) VP_MUST_USE;
void vp_xenoprof_close(struct vp_xenoprof *xenoprof);

bool vp_xenoprof_begin(struct vp_xenoprof *xenoprof, struct vp_err *err) VP_MUST_USE;
bool vp_xenoprof_add(struct vp_xenoprof *xenoprof, uint16_t domain, struct vp_err *err) VP_MUST_USE;
bool vp_xenoprof_arm(struct vp_xenoprof *xenoprof,
                     const struct vp_xenoprof_counter counters[VP_XENOPROF_MAX_COUNTERS], uint64_t callers,
                     struct vp_err *err) VP_MUST_USE;
bool vp_xenoprof_start(struct vp_xenoprof *xenoprof, struct vp_err *err) VP_MUST_USE;
void vp_xenoprof_stop(struct vp_xenoprof *xenoprof);
/* From any state. */
void vp_xenoprof_end(struct vp_xenoprof *xenoprof);
