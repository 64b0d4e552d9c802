/* counting.h: Xenoprof during a recording: follows the recording's passive domains, and sends each sample to
 * whoever can name it: dom0's to the tracker, and a domain's to that domain's reader. */
#pragma once

#include "source/xen/hypervisor.h"

struct vp_counting;

/* Takes the counters, and leaves them stopped. With `must_fire`, they are tried out first. Borrows its
 * arguments. */
struct vp_counting *vp_counting_open(struct vp_xen_options *options, const struct vp_xen_image *names,
                                     bool must_fire, struct vp_err *err);
const char *vp_counting_cpu(const struct vp_counting *counting);
void vp_counting_start(struct vp_counting *counting, const struct vp_sink *sink);
void vp_counting_drain(struct vp_counting *counting);
/* Drains for the last time, and gives the counters back. */
void vp_counting_stop(struct vp_counting *counting);
void vp_counting_free(struct vp_counting *counting);
