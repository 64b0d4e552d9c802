/* metrics.h: what the daemon counts, in memory that it shares with its helpers. Each number has one writer.
 */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "stream/ledger.h"
#include <stdint.h>

enum { VP_MAX_DESTINATIONS = 8 };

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
};

/* Zeroed; or NULL. Children do not inherit it, for some read hostile guests, unless it is shared. */
struct vp_metrics *vp_metrics_new(void);
void vp_metrics_share(struct vp_metrics *metrics, bool with_children);
void vp_metrics_free(struct vp_metrics *metrics);

/* In Prometheus's text format. */
void vp_metrics_print(FILE *out, const struct vp_metrics *metrics);
/* Replaces the file at one stroke. */
bool vp_metrics_save(const struct vp_metrics *metrics, const char *path, struct vp_err *err) VP_MUST_USE;
