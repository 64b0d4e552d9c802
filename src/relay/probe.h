/* probe.h: the worker for a guest that is sampled from outside. It keeps the schedule, takes snapshots
 * through a hypervisor's ops, and queues them for the sandboxed reader. It never waits for the reader or
 * the recorder: when they fall behind, samples are counted as lost and no vCPU is held for them. */
#pragma once

#include "relay/hypervisor.h"
#include "relay/relay.h"

void vp_probe_run(const struct vp_hv_ops *ops, const struct vp_guest_spec *spec, struct vp_relay_link link);
