#include "daemon/destination.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <sys/utsname.h>

#include "base/conf.h"
#include "base/protobuf.h"
#include "base/text.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define NAME_CHARACTERS LETTERS "0123456789_"
enum { MAX_NAME = 128, MAX_VALUE = 2048, MAX_ALL_LABELS = 4096 /* they go in a URL */ };

static const struct {
    const char *name, *endpoint;
    uint64_t max_age;
} kinds[] = {
    [VP_PYROSCOPE] = {"pyroscope", "/ingest", 3600 * VP_SECOND},
    [VP_PARCA] = {"parca", "/api/profiles/writeraw", 0},
    [VP_OTLP] = {"otlp", "/v1development/profiles", 0},
};

static bool consists_of(const char *text, const char *characters)
{
    return *text && !text[strspn(text, characters)];
}

static bool parse_url(struct vp_destination *out, char *url, struct vp_err *err)
{
    if (!vp_starts_with(url, "http://") && !vp_starts_with(url, "https://"))
        return vp_fail(err, VP_E_USAGE, "as in --push pyroscope=http://localhost:4040",
                       "the URL of --push must begin with http:// or https://");
    const char *server = strstr(url, "//") + 2;
    out->server = vp_format("%.*s", (int)strcspn(server, "/"), server);
    if (!consists_of(out->server, NAME_CHARACTERS ".-:[]") ||
        !consists_of(server, NAME_CHARACTERS ".-:[]/~%+="))
        return vp_fail(err, VP_E_USAGE, "give a host, a port and a path, with no query",
                       "the URL of --push is malformed");
    while (vp_ends_with(url, "/"))
        url[strlen(url) - 1] = 0;
    const char *endpoint = kinds[out->kind].endpoint;
    out->url = vp_format("%s%s", url, vp_ends_with(server, endpoint) ? "" : endpoint);
    return true;
}

static bool parse_option(struct vp_destination *out, char *option, struct vp_err *err)
{
    const char *name = vp_trim(strsep(&option, "="));
    const char **field = strcmp(name, "tenant") == 0      ? &out->access.tenant
                         : strcmp(name, "auth-file") == 0 ? &out->access.auth_file
                         : strcmp(name, "ca-file") == 0   ? &out->access.ca_file
                                                          : NULL;
    if (field)
        *field = option && field != &out->access.tenant ? vp_expand_home(option) : option;
    if (option && strcmp(name, "max-age") == 0)
        return vp_parse_duration(option, 0, &out->max_age) ||
               vp_fail(err, VP_E_USAGE, "the units are " VP_TIME_UNITS,
                       "max-age= of --push takes a length of time with its unit, as in 2h");
    return (field && option && *option) ||
           vp_fail(err, VP_E_USAGE,
                   "after the URL come tenant=NAME, auth-file=FILE, ca-file=FILE and max-age=TIME",
                   "an option of --push is malformed");
}

bool vp_destination_parse(struct vp_destination *out, const char *text, struct vp_push_access defaults,
                          struct vp_err *err)
{
    *out = (struct vp_destination){.access = defaults, .text = vp_strdup(text)};
    char *rest = out->text;
    const char *kind = strsep(&rest, "=");
    for (size_t i = 0; i < VP_COUNT(kinds); i++) {
        if (strcmp(kind, kinds[i].name) != 0)
            continue;
        out->kind = (enum vp_server_kind)i;
        out->kind_name = kinds[i].name;
        out->max_age = kinds[i].max_age;
    }
    if (!out->kind_name || !rest)
        return vp_fail(err, VP_E_USAGE, "write pyroscope=URL, parca=URL or otlp=URL",
                       "--push names no known kind of server");
    char *url = strsep(&rest, ",");
    if (strchr(url, '@'))
        return vp_fail(err, VP_E_USAGE,
                       "put USER:PASSWORD in the file of --auth-file, or in " VP_AUTH_VARIABLE,
                       "credentials in a URL would show in the list of processes");
    if (!parse_url(out, url, err))
        return false;
    for (char *option; (option = strsep(&rest, ","));)
        if (!parse_option(out, option, err))
            return false;
    return !out->access.tenant || consists_of(out->access.tenant, NAME_CHARACTERS "!-.*'()") ||
           vp_fail(err, VP_E_USAGE, "use letters, digits and !-_.*'()", "that is no tenant's name");
}

void vp_destination_free(struct vp_destination *destination)
{
    free(destination->url);
    free(destination->server);
    free(destination->text);
}

static const char *value_of(const vp_push_labels *labels, const char *name)
{
    VP_EACH (label, labels)
        if (strcmp(label->name, name) == 0)
            return label->value;
    return NULL;
}

/* Takes over the value. */
static void set_label(vp_push_labels *labels, const char *name, char *value)
{
    VP_EACH (label, labels) {
        if (strcmp(label->name, name) == 0) {
            free(label->value);
            label->value = value;
            return;
        }
    }
    vp_vec_push(labels, (struct vp_push_label){vp_strdup(name), value});
}

bool vp_push_labels_add(vp_push_labels *labels, const char *text, bool with_dots, struct vp_err *err)
{
    static const char *const ours[] = {"guest", "process", "container", "event"};
    VP_FREED char *name = vp_strdup(text);
    char *value = name;
    strsep(&value, "=");
    if (!value || !value[strspn(value, " ")] ||
        !consists_of(name, with_dots ? NAME_CHARACTERS "." : NAME_CHARACTERS) ||
        !strchr(LETTERS "_", *name) || vp_starts_with(name, "__") || strlen(name) > MAX_NAME)
        return vp_fail(err, VP_E_USAGE, "write NAME=VALUE, with letters, digits and _ in the name",
                       "'%s' is not a label", text);
    for (size_t i = 0; i < VP_COUNT(ours); i++)
        if (strcmp(name, ours[i]) == 0)
            return vp_fail(err, VP_E_USAGE, "choose another name", "the label '%s' is set by virtprof", name);
    if (strcmp(name, VP_SERVICE_LABEL) == 0 && !consists_of(value, NAME_CHARACTERS "./-"))
        return vp_fail(err, VP_E_USAGE, "use letters, digits and _./-", "'%s' is no name for a service",
                       value);
    set_label(labels, name, vp_text_printable(value));
    size_t all = 0;
    VP_EACH (label, labels)
        all += strlen(label->name) + strlen(label->value);
    return (labels->count <= VP_MAX_USER_LABELS && strlen(value_of(labels, name)) <= MAX_VALUE &&
            all <= MAX_ALL_LABELS) ||
           vp_fail(err, VP_E_USAGE, "give fewer or shorter ones",
                   "there may be %d labels, of %d bytes each and %d in all", VP_MAX_USER_LABELS, MAX_VALUE,
                   MAX_ALL_LABELS);
}

void vp_push_labels_free(vp_push_labels *labels)
{
    VP_EACH (label, labels) {
        free(label->name);
        free(label->value);
    }
    vp_vec_free(labels);
}

static int compare_labels(const void *left, const void *right)
{
    return strcmp(((const struct vp_push_label *)left)->name, ((const struct vp_push_label *)right)->name);
}

static vp_push_labels series_labels(const vp_push_labels *given, const struct vp_push_part *part)
{
    vp_push_labels labels = {0};
    struct utsname system = {0};
    uname(&system);
    set_label(&labels, "host", vp_text_printable(part->host ? part->host : system.nodename));
    VP_EACH (label, given)
        set_label(&labels, label->name, vp_strdup(label->value));
    if (part->guest)
        set_label(&labels, "guest", vp_strdup(part->guest));
    if (part->event)
        set_label(&labels, "event", vp_strdup(part->event));
    vp_vec_sort(&labels, compare_labels);
    return labels;
}

/* Pyroscope has no way to quote the characters that end a value. */
static void put_in_query(struct vp_buffer *out, const char *text)
{
    for (; *text; text++) {
        if (strchr(",{}", *text))
            vp_buffer_put(out, "_", 1);
        else
            vp_buffer_printf(out, strchr(NAME_CHARACTERS ".-", *text) ? "%c" : "%%%02X",
                             (unsigned char)*text);
    }
}

static struct vp_request_to_send for_pyroscope(const char *url, const vp_push_labels *labels,
                                               const struct vp_push_part *part)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer name = {0};
    const char *service = value_of(labels, VP_SERVICE_LABEL), *separator = "%7B";
    put_in_query(&name, service ? service : "virtprof");
    VP_EACH (label, labels) {
        if (label->value == service)
            continue;
        vp_buffer_printf(&name, "%s%s%%3D", separator, label->name);
        put_in_query(&name, label->value);
        separator = "%2C";
    }
    struct vp_request_to_send request = {
        .url = vp_format("%s?name=%s%%7D&format=pprof&spyName=virtprof&from=%" PRIu64 "&until=%" PRIu64, url,
                         vp_buffer_text(&name), part->realtime / VP_SECOND,
                         (part->realtime + part->duration + VP_SECOND - 1) / VP_SECOND),
        .content_type = "application/octet-stream"};
    vp_buffer_put(&request.body, part->body.at, part->body.count);
    return request;
}

static struct vp_request_to_send for_parca(const char *url, const vp_push_labels *labels,
                                           const struct vp_push_part *part)
{
    json_t *list =
        json_pack("[{ssss}]", "name", "__name__", "value", part->event ? "virtprof_events" : "virtprof_cpu");
    VP_EACH (label, labels)
        json_array_append_new(list, json_pack("{ssss}", "name", label->name, "value", label->value));
    VP_FREED char *text = json_dumps(list, JSON_COMPACT);
    json_decref(list);
    struct vp_request_to_send request = {.url = vp_strdup(url), .content_type = "application/json"};
    vp_buffer_printf(
        &request.body,
        "{\"normalized\":true,\"series\":[{\"labels\":{\"labels\":%s},\"samples\":[{\"rawProfile\":\"",
        text ? text : "[]");
    vp_put_base64(&request.body, part->body.at, part->body.count);
    vp_buffer_printf(&request.body, "\"}]}]}");
    return request;
}

struct vp_request_to_send vp_destination_request(const struct vp_destination *destination,
                                                 const vp_push_labels *labels,
                                                 const struct vp_push_part *part)
{
    if (destination->kind == VP_OTLP) {
        struct vp_request_to_send request = {vp_strdup(destination->url), "application/x-protobuf",
                                             .is_gzipped = true};
        vp_buffer_put(&request.body, part->body.at, part->body.count);
        return request;
    }
    VP_SCOPED(vp_push_labels_free) vp_push_labels all = series_labels(labels, part);
    return (destination->kind == VP_PYROSCOPE ? for_pyroscope : for_parca)(destination->url, &all, part);
}

void vp_request_to_send_free(struct vp_request_to_send *request)
{
    free(request->url);
    vp_buffer_free(&request->body);
}

/* A success has a partial_success, with a count and a message. A failure is a google.rpc.Status, with a
 * message; but a proxy's may be any text. */
enum vp_verdict vp_destination_read_answer(const struct vp_destination *destination, long status,
                                           struct vp_buffer *body)
{
    enum { PARTIAL_SUCCESS = 1, REJECTED_PROFILES = 1, MESSAGE = 2 };
    bool is_success = status / 100 == 2;
    if (destination->kind != VP_OTLP)
        return VP_ACCEPTED;
    struct vp_cursor all = vp_cursor_on(body->at, body->count), fields = all, message = vp_cursor_on(NULL, 0);
    struct vp_proto_field field;
    if (is_success)
        for (fields = message; vp_proto_next(&all, &field);)
            fields = field.number == PARTIAL_SUCCESS ? field.bytes : fields;
    bool rejects = false;
    while (vp_proto_next(&fields, &field)) {
        rejects |= is_success && field.number == REJECTED_PROFILES && field.value > 0;
        message = field.number == MESSAGE ? field.bytes : message;
    }
    bool is_understood = !all.bad && !fields.bad;
    if (is_understood && body->count > 0)
        memmove(body->at, message.base, body->count = message.length);
    return !is_understood       ? VP_ACCEPTED
           : rejects            ? VP_PARTLY_REJECTED
           : message.length > 0 ? VP_ACCEPTED_WITH_WARNING
                                : VP_ACCEPTED;
}

/* Its specification forbids a retry after any other status from 400 on. */
static enum vp_verdict verdict_of_otlp(long status)
{
    if (status == 0 || status == 429 || (status >= 502 && status <= 504))
        return VP_TRY_AGAIN;
    return status < 400 ? VP_SET_UP_WRONG : status == 413 ? VP_TOO_LARGE : VP_REJECTED;
}

enum vp_verdict vp_destination_verdict(const struct vp_destination *destination, long status)
{
    bool pyroscope = destination->kind == VP_PYROSCOPE;
    if (status / 100 == 2)
        return VP_ACCEPTED;
    if (destination->kind == VP_OTLP)
        return verdict_of_otlp(status);
    if (status == 0 || status == 408 || status == 429 || (status >= 502 && status <= 504) ||
        (pyroscope && status >= 500))
        return VP_TRY_AGAIN;
    if (status >= 500 || (pyroscope && status == 422))
        return VP_TRY_ONCE_MORE;
    if (status < 400 || status == 401 || status == 403 || status == 404 || status == 405 || status == 407)
        return VP_SET_UP_WRONG;
    return status == 413 ? VP_TOO_LARGE : VP_REJECTED;
}
