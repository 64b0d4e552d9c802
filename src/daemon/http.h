/* http.h: serves GET and HEAD through libmicrohttpd, which is loaded only for this.
 * One thread watches all connections, so an idle or slow one holds up no other. Each answer is made in a
 * child process, since a page may take seconds and gigabytes. A listener on loopback answers only to loopback
 * names, which keeps out web pages whose own names resolve to this machine. */
#pragma once

#include <stdio.h>

#include "base/error.h"

struct vp_http_request {
    const char *method, *path;
    const char *host; /* NULL unless there is exactly one */
    bool has_query;
    struct MHD_Connection *connection;
};

/* Decoded; NULL if it is absent or empty. */
const char *vp_http_parameter(const struct vp_http_request *request, const char *name);

struct vp_http_service {
    /* Writes the body, and gives the status. */
    int (*answer)(const void *context, const struct vp_http_request *request, FILE *body, const char **type);
    const void *context;
    bool is_private; /* for our own user, root and whoever ran sudo */
};

/* Call it first. `remedy` says what the user can do without a server. */
bool vp_http_load(const char *remedy, struct vp_err *err) VP_MUST_USE;
/* Borrows the listener, and serves until `stop` is readable; that may be -1. */
bool vp_http_serve(int listener, int stop, const struct vp_http_service *service, struct vp_err *err)
    VP_MUST_USE;
