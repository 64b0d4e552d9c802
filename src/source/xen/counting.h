/* counting.h: Xenoprof during a recording: follows the recording's passive domains, and sends each sample to
 * whoever can name it: dom0's to the tracker, and a domain's to that domain's reader. */
#pragma once

#include "object/xen/image.h"
#include "source/xen/events.h"
#include "stream/source.h"

struct vp_xen_options {
    struct vp_xenoprof_event events[VP_XENOPROF_MAX_COUNTERS];
    size_t event_count;
    bool optional;        /* without Xenoprof, or if its counters do not work, go on and say so */
    uint32_t first_event; /* the profile's number for events[0] */
    uint64_t callers;     /* how many Xen is to find for each sample, by frame pointers */
    const char *symbols;  /* a xen-syms file, or NULL */

    bool whole_host;                  /* machine 0 is all of dom0 */
    bool host_has_counters;           /* perf samples dom0 on a hardware event */
    const vp_sources *sources;        /* the recording's */
    const struct vp_guest_kind *kind; /* of the domains among those */
};

struct vp_counting;

/* Takes the counters, and leaves them stopped. With `must_fire`, they are tried out first. Borrows its
 * arguments. */
struct vp_counting *vp_counting_open(struct vp_xen_options *options, const struct vp_hypervisor_image *names,
                                     bool must_fire, struct vp_err *err);
const char *vp_counting_cpu(const struct vp_counting *counting);
void vp_counting_start(struct vp_counting *counting, const struct vp_sink *sink);
void vp_counting_drain(struct vp_counting *counting);
/* Drains for the last time, and gives the counters back. */
void vp_counting_stop(struct vp_counting *counting);
void vp_counting_free(struct vp_counting *counting);
