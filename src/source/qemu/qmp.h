/* qmp.h: a client of QEMU's machine protocol. Every wait is bounded. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "relay/relay.h"

struct vp_qmp {
    int fd;
    pid_t peer; /* the process that listens; 0 if it is not visible from here */
    bool closed;
    int64_t last_id;
    struct vp_buffer input;
    void (*on_event)(void *context, const char *name); /* must not call back */
    void *context;
};

static inline void vp_json_drop(json_t **json)
{
    json_decref(*json);
}
#define VP_JSON VP_SCOPED(vp_json_drop) json_t *

/* Set on_event and context first. Close it either way. */
bool vp_qmp_connect(struct vp_qmp *qmp, const struct vp_guest_spec *spec, struct vp_err *err) VP_MUST_USE;
void vp_qmp_close(struct vp_qmp *qmp);

/* Takes over `arguments`, which may be NULL. The result, or NULL on an error or a time-out. */
json_t *vp_qmp_call(struct vp_qmp *qmp, const char *command, json_t *arguments);
/* The output of a human monitor's command, for the caller to free; or NULL. `cpu` may be -1. */
char *vp_qmp_human(struct vp_qmp *qmp, int cpu, const char *format, ...) VP_PRINTF(3);
/* Handles the events that have arrived. */
void vp_qmp_poll(struct vp_qmp *qmp);
