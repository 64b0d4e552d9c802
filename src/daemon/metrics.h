/* metrics.h: what the daemon counts, in memory that it shares with its helpers. Each number has one writer.
 */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "stream/standstill.h"

enum { VP_MAX_DESTINATIONS = 8, VP_MAX_METERED_GUESTS = 1024 };

struct vp_guest_metrics {
    char name[64]; /* "": this one is not in use */
    uint64_t wall_time[VP_WALL_PARTS];
    uint64_t last_use;
};

struct vp_push_metrics {
    char kind[16], server[128]; /* kind "": this one is not in use */
    uint64_t requests, bytes;   /* acknowledged */
    uint64_t failures;
    uint64_t rejected, expired; /* requests and windows that were given up */
    uint64_t pending;           /* windows */
    uint64_t cpu_time;
};

struct vp_metrics {
    uint64_t host_samples, guest_samples, lost[VP_LOSS_COUNT];
    uint64_t cpu_time, pause_time;
    uint64_t frequency, guests;
    uint64_t windows, folder_bytes, write_failures;
    uint64_t reloads, failed_reloads;
    struct vp_push_metrics push[VP_MAX_DESTINATIONS];
    uint64_t uses;
    struct vp_guest_metrics by_guest[VP_MAX_METERED_GUESTS];
};

/* Zeroed; or NULL. Children do not inherit it, for some read hostile guests, unless it is shared. */
struct vp_metrics *vp_metrics_new(void);
void vp_metrics_share(struct vp_metrics *metrics, bool with_children);
void vp_metrics_free(struct vp_metrics *metrics);

/* If there is no room, a new guest takes the place of the one that has been gone longest. */
void vp_metrics_add_wall_time(struct vp_metrics *metrics, const char *guest, enum vp_wall_part part,
                              uint64_t time);

/* In Prometheus's text format. */
void vp_metrics_print(FILE *out, const struct vp_metrics *metrics);
/* Replaces the file at one stroke. */
bool vp_metrics_save(const struct vp_metrics *metrics, const char *path, struct vp_err *err) VP_MUST_USE;
