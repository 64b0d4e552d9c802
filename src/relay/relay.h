/* relay.h: a guest as a source. Its work is done by other processes, which keep going or end cleanly
 * whatever happens to the recorder. They send back a profile, which is not trusted, and is passed on under
 * the guest's own name and number. */
#pragma once

#include "object/xen_image.h"
#include "stream/router.h"
#include "stream/source.h"

/* Two guests are the same if they agree in any part that is not zero. */
struct vp_guest_identity {
    uint32_t pid;           /* of its VMM */
    char domain[64];        /* under Xen */
    uint64_t device, inode; /* of its socket */
};

/* The options of one --guest. */
struct vp_guest_spec {
    const char *kind, *target;
    const char *name, *kernel, *root, *xen; /* NULL if not given */
    /* Set if the user did not name it: a failure is then a note on its machine, and the others carry on. */
    const struct vp_found_guest *discovered;
    uint32_t frequency;
    uint32_t pause_percent;   /* of any second, for which a vCPU may be held; 0: the default */
    bool endless;             /* it is the daemon's */
    uint32_t stack_bytes;     /* 0: no stacks */
    struct vp_router *router; /* the one that its kind made; or NULL */
    const int *kept_fds;      /* of ours, that its worker is to have too */
    size_t kept_count;
    struct vp_guest_identity identity; /* all zero if it is the only guest */
    bool is_named;                     /* by name=, and not by an earlier source */
    bool is_connected;                 /* to its socket already: the worker is to use `connection` */
    int connection;
    uint32_t *machines; /* how many the recording has: with xen=, each domain is one more */
};

/* The worker's ends. A byte on `control` starts the recording, and its end of file stops it. A packet of
 * four bytes is a new rate, and a longer one has counted samples. */
struct vp_relay_link {
    int control, output;
};

typedef void vp_relay_worker(const struct vp_guest_spec *spec, struct vp_relay_link link);

/* Forks the worker, in a session of its own and with no other descriptor. Borrows the spec. */
struct vp_source *vp_relay_open(const struct vp_guest_spec *spec, vp_relay_worker *worker, uint32_t machine,
                                struct vp_err *err);

/* NULL if the source is of another sort. */
const struct vp_guest_spec *vp_relay_spec(const struct vp_source *source);

/* For a guest that a probe samples by its timer. */
void vp_relay_set_frequency(struct vp_source *source, uint32_t frequency);

enum { VP_MAX_COUNTED_BYTES = 16384 };
/* Gives a probe samples to name: struct vp_counted, each cut to size. `xen` names their frames in the
 * hypervisor as they come back. False if it has no room for them now. */
bool vp_relay_send_counted(struct vp_source *source, const struct vp_xen_image *xen, const void *samples,
                           size_t size);

/* For a worker: its connection to the guest's socket at that path; or -1. */
int vp_relay_connect(const struct vp_guest_spec *spec, const char *path, const char *remedy,
                     struct vp_err *err);

/* The worker calls one of these, once. `name` is the guest's own, or "". */
void vp_relay_ready(struct vp_relay_link link, const char *name);
void vp_relay_refuse(struct vp_relay_link link, const struct vp_err *err);

enum vp_relay_order { VP_RELAY_START, VP_RELAY_STOP };
/* Call it when `control` is readable. */
enum vp_relay_order vp_relay_read_order(struct vp_relay_link link);
