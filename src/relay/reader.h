/* reader.h: the sandboxed process that turns a probe's snapshots into a profile. */
#pragma once

#include "relay/hypervisor.h"
#include "relay/relay.h"

struct vp_reader_fds {
    int messages, requests, files; /* to the probe: see messages.h */
    int output;
    int memory, kernel, xen; /* each may be -1 */
};

/* Enters the sandbox, and returns when the messages end. `mapper` may be NULL. */
void vp_reader_run(const struct vp_guest_spec *spec, struct vp_reader_fds fds,
                   const struct vp_hv_mapper *mapper);
