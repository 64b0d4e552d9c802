/* probe.h: the worker for a guest that is sampled from outside. It keeps the schedule, takes snapshots
 * through a hypervisor's ops, and queues them for the sandboxed reader. It never waits for the reader or
 * the recorder: when they fall behind, samples are counted as lost and no vCPU is held for them. */
#pragma once

#include "relay/hypervisor.h"
#include "relay/relay.h"

/* A source whose worker is a probe, with the `hv` of the spec's kind. Borrows the spec. */
struct vp_source *vp_probe_open(const struct vp_guest_spec *spec, uint32_t machine, struct vp_err *err);
