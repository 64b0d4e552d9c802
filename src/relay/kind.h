/* kind.h: one kind of guest: what stands before the colon in --guest. */
#pragma once

#include "base/memory.h"
#include "relay/relay.h"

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

struct vp_guest_kind {
    const char *name;
    bool pauses;       /* a sample holds a vCPU, so the rate is --guest-freq and not -F */
    bool follows_name; /* a reboot changes the guest's target, and its source goes on with the new one */
    /* Usually vp_relay_open with the kind's worker. */
    struct vp_source *(*open)(const struct vp_guest_spec *spec, uint32_t machine, struct vp_err *err);
    /* Appends the guests that run now, all but their `kind`. Called every second during a recording with
     * --all-guests, so it must be quick. NULL if they cannot be found, or another kind finds them. */
    void (*discover)(vp_found_guests *found);
    /* For kinds that are sampled on the host's own events, which all share one router. It gives NULL if
     * there can be no such guests here. */
    struct vp_router *(*new_router)(struct vp_router_options options);
};
