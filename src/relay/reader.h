/* reader.h: the sandboxed process that turns a probe's snapshots into a profile. */
#pragma once

#include "base/child.h"
#include "relay/hypervisor.h"
#include "relay/relay.h"

struct vp_reader_fds {
    int messages, requests, files; /* to the probe: see messages.h */
    int fetcher;                   /* see disk/request.h */
    int output;
    int memory, kernel, hypervisor; /* each may be -1 */
};

/* Starts the reader in its sandbox. It ends when the messages do. `mapper` may be NULL. */
bool vp_reader_start(struct vp_child *child, const struct vp_guest_spec *spec, struct vp_reader_fds fds,
                     const struct vp_hv_mapper *mapper, struct vp_err *err) VP_MUST_USE;
