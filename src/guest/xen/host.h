/* host.h: reads a guest that is itself a Xen host. Each domain is a machine of its own, with Xen's work for
 * it, and, if it is PV, its own kernel and programs. Machine 0 has the idle CPUs, and what belongs to no
 * domain. */
#pragma once

#include "guest/guest.h"

struct vp_xen_host;

/* These are vp_guest's, for options that have a xen= file. */
struct vp_xen_host *vp_xen_host_new(const struct vp_guest_options *options, struct vp_err *err);
void vp_xen_host_free(struct vp_xen_host *host);
void vp_xen_host_resolve(struct vp_xen_host *host, const struct vp_snapshot *snapshot, struct vp_sample *out);
void vp_xen_host_reset(struct vp_xen_host *host);
void vp_xen_host_write_capture(const struct vp_xen_host *host, uint32_t cpu, struct vp_builder *b);
uint64_t vp_xen_host_capture_version(const struct vp_xen_host *host, uint32_t cpu);
const struct vp_err *vp_xen_host_refused(const struct vp_xen_host *host);
