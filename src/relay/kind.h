/* kind.h: a way to reach guests, which is what stands before the colon in --guest. This table is all that the
 * rest of the program knows of a hypervisor.
 * 1. `discover` lists the running guests, and `identify` tells which of them a spec means.
 * 2. `new_router` and `open_hypervisor` run at most once for a recording, before any guest is opened.
 * 3. `open` makes a source for one guest. It runs again if the daemon sees that guest come back.
 * To add a hypervisor:
 * - make a folder in source/, with a vp_hv_ops (hypervisor.h) that reads a vCPU and its memory;
 * - give it a vp_guest_kind that has those as its `hv`, and vp_probe_open as its `open`;
 * - add a line to cli/guest_kinds.c, and a lab guest to the tests. */
#pragma once

#include <string.h>

#include "disk/images.h"
#include "guest/options.h"
#include "relay/neighbours.h"
#include "stream/router.h"
#include "stream/source.h"

/* Two guests are the same if they agree in any part that is not zero. */
struct vp_guest_identity {
    uint32_t pid;           /* of its VMM */
    char name[64];          /* where the hypervisor keeps names unique */
    uint64_t device, inode; /* of its socket */
};

struct vp_found_guest {
    char target[64]; /* what follows the colon */
    char name[64];
    uint32_t pid; /* of its VMM; 0 if it has none */
    uint32_t vcpus;
    char method[160];      /* how it would be sampled */
    struct vp_err problem; /* VP_E_NONE, or why it cannot be */
    const struct vp_guest_kind *kind;
};

typedef VP_VEC(struct vp_found_guest) vp_found_guests;

/* One guest of a recording. */
struct vp_guest_spec {
    /* A plan sets these. All but the first two may be NULL. */
    const struct vp_guest_kind *kind;
    const char *target;
    const struct vp_guest_kind *via; /* an agent's channel is this kind's; the target is then KIND:GUEST */
    const char *name, *kernel, *root;
    const char *disks[VP_MAX_DISKS]; /* in place of those that the VMM has; or the one word "none" */
    size_t disk_count;
    const struct vp_guest_system *hypervisor; /* one that runs in the guest, whose guests are machines too */
    const char *hypervisor_path;              /* of its symbols */

    /* Set if the user did not name it: a failure is then a note on its machine, and the others carry on. */
    const struct vp_found_guest *discovered;
    uint32_t frequency;
    uint32_t hold_frequency; /* where holds only add stacks to other samples */
    bool no_hold;            /* of a vCPU that runs in hardware */
    uint32_t pause_percent;  /* of any second, for which a vCPU may be held; 0: the default */
    bool endless;            /* it is the daemon's */
    uint32_t stack_bytes;    /* 0: no stacks */
    uint32_t stack_limit;    /* the most that a capture copies of a user stack; 0 for all of it */
    enum vp_waits waits;
    uint32_t wait_event; /* the number of the event that their samples are of */
    struct vp_guest_namer namer;
    struct vp_router *router; /* the one that its kind made; or NULL */
    const int *kept_fds;      /* of ours, that its worker is to have too */
    size_t kept_count;
    struct vp_guest_identity identity; /* all zero if it is the only guest */
    bool is_connected;                 /* to its socket already: the worker is to use `connection` */
    int connection;
    uint32_t *machines; /* how many the recording has; a guest's own guests add to it */
};

/* The guest as `via` knows it. */
static inline const char *vp_via_target(const struct vp_guest_spec *spec)
{
    return strchr(spec->target, ':') + 1;
}

/* The user's wishes for a hypervisor that runs beneath this machine. */
struct vp_hypervisor_options {
    const char *symbols;  /* a file, or NULL for those that it lists itself */
    uint64_t callers;     /* how many it is to find for each sample, by frame pointers */
    bool spares_counters; /* it is not to use the hardware counters */
};

/* What such a hypervisor needs to know of the recording. */
struct vp_hypervisor_request {
    const struct vp_guest_kind *kind;
    struct vp_hypervisor_options options;
    bool has_host, whole_host; /* this machine is recorded; and that with every process and CPU */
    bool has_guests;           /* some of this hypervisor's guests may be recorded */
    bool replays;
    bool records_waits;        /* the first two events' numbers are then taken */
    uint64_t period;           /* of events that give none; or 0 */
    const vp_sources *sources; /* the recording's */
    /* The host's events. The hypervisor removes those that it counts itself. */
    const char **events;
    size_t *event_count;

    /* The answer. */
    struct vp_source *source; /* of the hypervisor's own time; NULL if there is no use for one */
    bool counts_events, samples_host_kernel;
};

struct vp_guest_kind {
    const char *name;
    enum vp_sampling sampling;
    bool target_is_pid; /* so the same target may later mean another guest */
    bool follows_name;  /* a reboot changes the guest's target, and its source goes on with the new one */
    struct vp_source *(*open)(const struct vp_guest_spec *spec, uint32_t machine, struct vp_err *err);
    /* Sets the spec's identity, as far as that can be told without waiting. If it takes a connection to the
     * guest's socket, that stays in the spec, since a socket may accept only one. */
    void (*identify)(struct vp_guest_spec *spec);

    /* The rest may be NULL. */
    const struct vp_hv_ops *hv; /* for vp_probe_open */
    /* Appends the guests that run now, all but their `kind`. It is called every second, so must be quick. */
    void (*discover)(vp_found_guests *found);
    /* A descriptor that has bytes whenever a guest has been made; or -1. */
    int (*watch)(void);
    /* The process of this machine that runs the guest; 0 on failure. */
    uint32_t (*process_of)(const char *target, struct vp_err *err);
    /* What the guest that this process runs is called; false if it runs none. */
    bool (*name_of_process)(uint32_t pid, char name[static 64]);
    /* For VP_SAMPLED_ON_HOST_EVENTS. All those kinds share one router. NULL if there can be no such guests.
     */
    struct vp_router *(*new_router)(struct vp_router_options options);
    /* For a hypervisor beneath this machine. Its source comes after the host's and before the guests'. */
    bool (*open_hypervisor)(struct vp_hypervisor_request *request, struct vp_err *err);
    /* A descriptor that leads to the guest's channel of that name, or -1. Sets `name` to the guest's. */
    int (*open_channel)(const char *target, const char *channel, char name[static 64], struct vp_err *err);
};

/* Appends the running guests of all the kinds in a list that ends with NULL. */
static inline void vp_discover_guests(const struct vp_guest_kind *const *kinds, vp_found_guests *found)
{
    for (; *kinds; kinds++) {
        size_t first = found->count;
        if ((*kinds)->discover)
            (*kinds)->discover(found);
        for (; first < found->count; first++)
            found->at[first].kind = *kinds;
    }
}
