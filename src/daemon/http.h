/* http.h: enough of an HTTP server for one page and the metrics: GET and HEAD, a process for each connection.
 */
#pragma once

#include <stdio.h>

#include "base/error.h"

struct vp_http_request {
    const char *method, *path, *query; /* the query is "" if there is none */
    const char *host;                  /* NULL unless there is exactly one */
    bool from_another_site;            /* by a browser's word, and not to show the page */
};

/* In place, on the text up to the empty line. */
bool vp_http_parse(char *head, struct vp_http_request *out);
/* Decoded, for the caller to free; NULL if it is absent or empty. */
char *vp_http_parameter(const char *query, const char *name);
/* Is that Host header, with any port, a name that can only mean the machine of the browser? */
bool vp_http_host_is_loopback(const char *host);

struct vp_http_service {
    /* Writes the body, and gives the status. */
    int (*answer)(const void *context, const struct vp_http_request *request, FILE *body, const char **type);
    const void *context;
    bool is_private; /* for loopback names alone, and for our own user, root and whoever ran sudo */
};

/* [ADDRESS:]PORT, where the address is numeric and 127.0.0.1 by default. Gives the socket or -1, and sets
 * `bound` to ADDRESS:PORT. */
int vp_http_listen(const char *where, bool loopback_only, char bound[static 80], struct vp_err *err);
/* Until `stop` is readable; it may be -1. */
void vp_http_serve(int listener, int stop, const struct vp_http_service *service);
