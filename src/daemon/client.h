/* client.h: HTTP requests to a destination, through libcurl, which is loaded only for this.
 * Certificates are always verified, and redirects never followed. The credentials are read anew for each
 * request, so that they can be rotated, and are in no text that comes out of here. */
#pragma once

#include "daemon/destination.h"

struct vp_client;

enum { VP_ANSWER_TEXT = 320 };

struct vp_answer {
    enum vp_verdict verdict;
    long status;               /* 0: none came */
    uint64_t retry_after;      /* 0: not given */
    char text[VP_ANSWER_TEXT]; /* the status and the start of the body, or why there is none */
};

/* Can the files that it names be used? Loads nothing. */
bool vp_client_check(const struct vp_destination *destination, struct vp_err *err) VP_MUST_USE;
/* Borrows the destination. NULL if there is no libcurl. */
struct vp_client *vp_client_new(const struct vp_destination *destination, struct vp_err *err);
struct vp_answer vp_client_post(struct vp_client *client, const struct vp_request_to_send *request);
void vp_client_free(struct vp_client *client);
