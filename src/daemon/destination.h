/* destination.h: a server that profiles are pushed to, and what its requests look like. */
#pragma once

#include "base/buffer.h"
#include "base/clock.h"

#define VP_AUTH_VARIABLE "VIRTPROF_PUSH_AUTH"
#define VP_SERVICE_LABEL "service_name"

enum vp_server_kind { VP_PYROSCOPE, VP_PARCA, VP_OTLP };

/* Pyroscope takes 30 for a series. It adds about four, and we add five. */
enum { VP_MAX_USER_LABELS = 20 };

struct vp_push_label {
    char *name, *value;
};

typedef VP_VEC(struct vp_push_label) vp_push_labels;

/* These may be NULL. */
struct vp_push_access {
    const char *tenant, *auth_file, *ca_file;
};

struct vp_destination {
    enum vp_server_kind kind;
    const char *kind_name;
    char *url;    /* of the endpoint; it holds no secret */
    char *server; /* its host and port */
    struct vp_push_access access;
    uint64_t max_age; /* of a profile that it still accepts; 0: any */
    char *text;       /* what `access` may point into */
};

/* KIND=URL[,OPTION=VALUE]... Free it either way. No message repeats the text, which may hold a password. */
bool vp_destination_parse(struct vp_destination *out, const char *text, struct vp_push_access defaults,
                          struct vp_err *err) VP_MUST_USE;
void vp_destination_free(struct vp_destination *destination);

/* NAME=VALUE, which replaces an earlier one of that name. Only OpenTelemetry's names may have dots. */
bool vp_push_labels_add(vp_push_labels *labels, const char *text, bool with_dots, struct vp_err *err)
    VP_MUST_USE;
void vp_push_labels_free(vp_push_labels *labels);

/* One profile, of one event on one machine. */
struct vp_push_part {
    struct vp_buffer body; /* gzipped */
    size_t plain_size;
    const char *host, *guest, *event; /* NULL: this host, no guest, the first event */
    uint64_t realtime, duration;
};

struct vp_request_to_send {
    char *url;
    const char *content_type;
    bool is_gzipped; /* as HTTP encodes content */
    struct vp_buffer body;
};

struct vp_request_to_send vp_destination_request(const struct vp_destination *destination,
                                                 const vp_push_labels *labels,
                                                 const struct vp_push_part *part);
void vp_request_to_send_free(struct vp_request_to_send *request);

enum vp_verdict {
    VP_ACCEPTED,
    VP_ACCEPTED_WITH_WARNING,
    VP_PARTLY_REJECTED,
    VP_TRY_AGAIN,
    VP_TRY_ONCE_MORE, /* the status does not tell a bad profile from a fault */
    VP_TOO_LARGE,
    VP_SET_UP_WRONG, /* no profile will pass until somebody mends the URL or the credentials */
    VP_REJECTED,
};

/* Leaves of an answer's body what is meant for people. For a success, it gives one of the first three
 * verdicts. */
enum vp_verdict vp_destination_read_answer(const struct vp_destination *destination, long status,
                                           struct vp_buffer *body);
/* By the status alone; 0 is no answer. */
enum vp_verdict vp_destination_verdict(const struct vp_destination *destination, long status);
