/* sender.h: sends one profile to one destination, part by part, and retries what may yet pass. */
#pragma once

#include "daemon/client.h"
#include "daemon/metrics.h"
#include "query/profile.h"

struct vp_send_failure {
    enum vp_verdict verdict;
    const struct vp_answer *answer;
    unsigned attempts; /* in a row */
    uint64_t delay;    /* before the next; 0 if this part is given up */
};

/* Set the first members in a zeroed one. */
struct vp_sender {
    const struct vp_destination *destination;
    const vp_push_labels *labels;
    struct vp_client *client;
    struct vp_push_metrics *metrics;
    /* Waits out the delay. It is also told what a server has said against a part that it took. False ends the
     * sending. */
    bool (*failed)(void *context, const struct vp_send_failure *failure);
    /* The server has answered for good on all before that position. False ends the sending. */
    bool (*advanced)(void *context, size_t position);
    void *context;

    size_t max_bytes; /* once the server has called a part too large */
    unsigned attempts;
};

/* From a position that `advanced` was told of, or 0. Changes the profile. False if it was ended early. */
bool vp_send_profile(struct vp_sender *sender, struct vp_profile *profile, size_t position);
