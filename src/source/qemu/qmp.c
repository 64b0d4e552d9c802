#include "source/qemu/qmp.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/socket.h"

#define ANSWER_LIMIT (3 * VP_SECOND)
#define MAX_LINE (16 * VP_MIB)

/* The next line as JSON, which is JSON's null if it is none. NULL at the deadline or the end. */
static json_t *next_message(struct vp_qmp *qmp, uint64_t deadline)
{
    for (size_t searched = 0;;) {
        const uint8_t *end = qmp->input.count > searched
                                 ? memchr(qmp->input.at + searched, '\n', qmp->input.count - searched)
                                 : NULL;
        if (end) {
            size_t length = (size_t)(end - qmp->input.at);
            json_t *message = json_loadb((const char *)qmp->input.at, length, 0, NULL);
            vp_buffer_consume(&qmp->input, length + 1);
            return message ? message : json_null();
        }
        searched = qmp->input.count;
        if (qmp->closed || !vp_wait_readable(qmp->fd, deadline))
            return NULL;
        qmp->closed = vp_read_some(qmp->fd, &qmp->input, 256 * VP_KIB) <= 0 || qmp->input.count > MAX_LINE;
    }
}

/* Passes events on. Gives the result of the command `id` if that comes; 0 waits for nothing. */
static json_t *read_until_answer(struct vp_qmp *qmp, int64_t id)
{
    for (uint64_t deadline = id ? vp_now() + ANSWER_LIMIT : 0;;) {
        VP_JSON message = next_message(qmp, deadline);
        if (!message)
            return NULL;
        const char *event = json_string_value(json_object_get(message, "event"));
        if (event)
            qmp->on_event(qmp->context, event);
        else if (id && json_integer_value(json_object_get(message, "id")) == id)
            return json_incref(json_object_get(message, "return"));
        if (id && vp_now() > deadline)
            return NULL;
    }
}

json_t *vp_qmp_call(struct vp_qmp *qmp, const char *command, json_t *arguments)
{
    VP_JSON request = json_pack("{ss so* sI}", "execute", command, "arguments", arguments, "id",
                                (json_int_t)++qmp->last_id);
    VP_FREED char *dumped = json_dumps(request, JSON_COMPACT);
    VP_FREED char *text = dumped ? vp_format("%s\n", dumped) : NULL;
    if (!text || qmp->closed || send(qmp->fd, text, strlen(text), MSG_NOSIGNAL) != (ssize_t)strlen(text))
        return NULL;
    return read_until_answer(qmp, qmp->last_id);
}

char *vp_qmp_human(struct vp_qmp *qmp, int cpu, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    json_t *line = json_vsprintf(format, args);
    va_end(args);
    VP_JSON output = vp_qmp_call(
        qmp, "human-monitor-command",
        json_pack("{so so*}", "command-line", line, "cpu-index", cpu < 0 ? NULL : json_integer(cpu)));
    return json_is_string(output) ? vp_strdup(json_string_value(output)) : NULL;
}

void vp_qmp_poll(struct vp_qmp *qmp)
{
    read_until_answer(qmp, 0);
}

bool vp_qmp_connect(struct vp_qmp *qmp, const struct vp_guest_spec *spec, struct vp_err *err)
{
    static const char remedy[] =
        "give QEMU a socket for each virtprof that runs at once: -qmp unix:PATH,server=on,wait=off";
    const char *path = spec->target;
    qmp->fd = vp_relay_connect(spec, path, remedy, err);
    if (qmp->fd < 0)
        return false;
    struct ucred peer = {0};
    getsockopt(qmp->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    qmp->peer = peer.pid;
    uint64_t deadline = vp_now() + ANSWER_LIMIT;
    json_t *greeting = next_message(qmp, deadline);
    /* What was meant for the last client may still be on its way. */
    while ((json_object_get(greeting, "event") || json_object_get(greeting, "id")) && vp_now() < deadline) {
        json_decref(greeting);
        greeting = next_message(qmp, deadline);
    }
    bool silent = !greeting && !qmp->closed && qmp->input.count == 0,
         is_qmp = json_object_get(greeting, "QMP");
    json_decref(greeting);
    if (silent)
        return vp_fail(
            err, VP_E_SYSTEM, remedy,
            "%s does not answer: it is busy with another client, it is not a QMP socket, or QEMU is stopped",
            path);
    VP_JSON accepted = is_qmp ? vp_qmp_call(qmp, "qmp_capabilities", NULL) : NULL;
    return accepted || vp_fail(err, VP_E_CORRUPT, remedy, "%s is not a QMP socket", path);
}

void vp_qmp_close(struct vp_qmp *qmp)
{
    vp_fd_drop(&qmp->fd);
    vp_buffer_free(&qmp->input);
}
