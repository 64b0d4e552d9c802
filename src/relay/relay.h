/* relay.h: a guest as a source. Its work is done by other processes, which keep going or end cleanly
 * whatever happens to the recorder. They send back a profile, which is not trusted, and is passed on under
 * the guest's own name and number. */
#pragma once

#include "object/hypervisor_image.h"
#include "relay/kind.h"

/* The worker's ends. A byte on `control` starts the recording, without holds unless it is 0, and the end of
 * file stops it. A packet of four bytes is a new rate, and a longer one has counted samples. */
struct vp_relay_link {
    int control, output;
};

typedef void vp_relay_worker(const struct vp_guest_spec *spec, struct vp_relay_link link);

/* Forks the worker, in a session of its own and with no other descriptor. Borrows the spec. */
struct vp_source *vp_relay_open(const struct vp_guest_spec *spec, vp_relay_worker *worker, uint32_t machine,
                                struct vp_err *err);

/* NULL if the source is of another sort. */
const struct vp_guest_spec *vp_relay_spec(const struct vp_source *source);

/* In place of its `start`, if the stacks that holds add would stand for no samples. */
void vp_relay_start_without_holds(struct vp_source *source);

enum { VP_MAX_COUNTED_BYTES = 16384 };
/* Gives a probe samples to name: struct vp_counted, each cut to size. `hypervisor` names their frames in the
 * hypervisor as they come back. False if it has no room for them now. */
bool vp_relay_send_counted(struct vp_source *source, const struct vp_hypervisor_image *hypervisor,
                           const void *samples, size_t size);

/* For a worker: its connection to the guest's socket at that path; or -1. */
int vp_relay_connect(const struct vp_guest_spec *spec, const char *path, const char *remedy,
                     struct vp_err *err);

/* The worker calls one of these, once. `name` is the guest's own, or "". */
void vp_relay_ready(struct vp_relay_link link, const char *name);
void vp_relay_refuse(struct vp_relay_link link, const struct vp_err *err);
