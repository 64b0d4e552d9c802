#include "daemon/client.h"

#include <stdio.h>

#include "base/file.h"
#include "base/text.h"

enum { MAX_CREDENTIALS = 16384, MAX_ANSWER = 4 << 20, MAX_SHOWN = 240, LEAST_SECRET_RUN = 6 };

struct credentials {
    char *given, *header; /* both NULL if there are none */
};

static void free_credentials(struct credentials *credentials)
{
    free(credentials->given);
    free(credentials->header);
}

/* USER:PASSWORD, a token, or a header's whole value. */
static bool read_credentials(const struct vp_destination *destination, struct credentials *out,
                             struct vp_err *err)
{
    const char *file = destination->access.auth_file, *variable = getenv(VP_AUTH_VARIABLE);
    if (!file && !(variable && *variable))
        return true;
    char *text = out->given = file ? vp_read_text(file, MAX_CREDENTIALS) : vp_strdup(variable);
    if (!text)
        return vp_fail_errno(err, "give a file that holds a token or USER:PASSWORD", "cannot read %s", file);
    for (size_t length = strlen(text); length > 0 && strchr(" \r\n", text[length - 1]);)
        text[--length] = 0;
    if (!*text || strpbrk(text, "\r\n"))
        return vp_fail(err, VP_E_CORRUPT, "put a token or USER:PASSWORD there", "%s must hold one line",
                       file ? file : VP_AUTH_VARIABLE);
    bool whole = vp_starts_with(text, "Bearer ") || vp_starts_with(text, "Basic ");
    VP_SCOPED(vp_buffer_free) struct vp_buffer encoded = {0};
    vp_put_base64(&encoded, text, strlen(text));
    out->header = !whole && strchr(text, ':')
                      ? vp_format("Authorization: Basic %s", vp_buffer_text(&encoded))
                      : vp_format("Authorization: %s%s", whole ? "" : "Bearer ", text);
    return true;
}

bool vp_client_check(const struct vp_destination *destination, struct vp_err *err)
{
    VP_SCOPED(free_credentials) struct credentials credentials = {0};
    const char *authorities = destination->access.ca_file;
    return read_credentials(destination, &credentials, err) &&
           (!authorities || access(authorities, R_OK) == 0 ||
            vp_fail_errno(err, "give a file of certificates in PEM", "cannot read %s", authorities));
}

#ifdef VP_STATIC

struct vp_client *vp_client_new(const struct vp_destination *destination, struct vp_err *err)
{
    return vp_fail_null(err, VP_E_UNSUPPORTED, "use a build that is linked dynamically",
                        "a static build cannot load libcurl, to push to %s", destination->server);
}

struct vp_answer vp_client_post(struct vp_client *client, const struct vp_request_to_send *request)
{
    (void)client;
    (void)request;
    abort();
}

void vp_client_free(struct vp_client *client)
{
    free(client);
}

#else

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <dlfcn.h>

#define CONNECT_SECONDS 10L
#define REQUEST_SECONDS 60L

struct vp_client {
    const struct vp_destination *destination;
    CURL *handle;
    CURL *(*init)(void);
    CURLcode (*set)(CURL *, CURLoption, ...);
    CURLcode (*get)(CURL *, CURLINFO, ...);
    CURLcode (*perform)(CURL *);
    void (*cleanup)(CURL *);
    time_t (*parse_date)(const char *, const time_t *);
    struct vp_buffer body;
    uint64_t retry_after;
    char trouble[CURL_ERROR_SIZE];
};

static size_t take_body(char *bytes, size_t one, size_t count, void *context)
{
    struct vp_client *client = context;
    vp_buffer_put(&client->body, bytes, one * count);
    return client->body.count <= MAX_ANSWER ? one * count : 0;
}

/* Seconds, or a date. libcurl reads it itself only from 7.66 on. */
static size_t take_header(char *bytes, size_t one, size_t count, void *context)
{
    static const char name[] = "retry-after:";
    struct vp_client *client = context;
    VP_FREED char *line = vp_format("%.*s", (int)VP_MIN(one * count, 128u), bytes);
    if (strncasecmp(line, name, strlen(name)) != 0)
        return one * count;
    char *end;
    int64_t seconds = strtoll(line + strlen(name), &end, 10);
    if (end[strspn(end, " \r\n")])
        seconds = (int64_t)client->parse_date(line + strlen(name), NULL) - (int64_t)time(NULL);
    client->retry_after = seconds > 0 ? (uint64_t)VP_MIN(seconds, 3600) * VP_SECOND : 0;
    return one * count;
}

static bool load(struct vp_client *client)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_NODELETE);
    if (!library && !(library = dlopen("libcurl-gnutls.so.4", RTLD_NOW | RTLD_NODELETE)))
        return false;
    client->init = dlsym(library, "curl_easy_init");
    client->set = dlsym(library, "curl_easy_setopt");
    client->get = dlsym(library, "curl_easy_getinfo");
    client->perform = dlsym(library, "curl_easy_perform");
    client->cleanup = dlsym(library, "curl_easy_cleanup");
    client->parse_date = dlsym(library, "curl_getdate");
    dlclose(library);
    return client->init && client->set && client->get && client->perform && client->cleanup &&
           client->parse_date && (client->handle = client->init());
}

struct vp_client *vp_client_new(const struct vp_destination *destination, struct vp_err *err)
{
    struct vp_client *client = vp_new(struct vp_client);
    client->destination = destination;
    if (!load(client)) {
        free(client);
        return vp_fail_null(err, VP_E_UNSUPPORTED, "install the package libcurl4",
                            "cannot load libcurl, to push to %s", destination->server);
    }
    CURL *handle = client->handle;
    client->set(handle, CURLOPT_USERAGENT, "virtprof/" VP_VERSION);
    client->set(handle, CURLOPT_NOSIGNAL, 1L);
    client->set(handle, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    client->set(handle, CURLOPT_TIMEOUT, REQUEST_SECONDS);
    client->set(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    client->set(handle, CURLOPT_ERRORBUFFER, client->trouble);
    client->set(handle, CURLOPT_WRITEFUNCTION, take_body);
    client->set(handle, CURLOPT_WRITEDATA, client);
    client->set(handle, CURLOPT_HEADERFUNCTION, take_header);
    client->set(handle, CURLOPT_HEADERDATA, client);
    if (destination->access.ca_file) {
        client->set(handle, CURLOPT_CAINFO, destination->access.ca_file);
        client->set(handle, CURLOPT_CAPATH, (char *)NULL);
    }
    return client;
}

/* A proxy's error page may repeat the request's headers, or a part of them. */
static bool shows_part_of(const char *text, const char *secret)
{
    size_t length = strlen(secret), run = VP_MIN(length, (size_t)LEAST_SECRET_RUN);
    for (size_t i = 0; run > 0 && i + run <= length; i++)
        if (memmem(text, strlen(text), secret + i, run))
            return true;
    return false;
}

static void describe_answer(struct vp_client *client, const struct credentials *credentials,
                            struct vp_answer *answer)
{
    if (client->body.count > MAX_ANSWER && client->destination->kind == VP_OTLP) {
        answer->verdict = VP_REJECTED;
        snprintf(answer->text, sizeof answer->text, "status %ld, with an answer of over 4 MiB",
                 answer->status);
        return;
    }
    enum vp_verdict by_body = vp_destination_read_answer(client->destination, answer->status, &client->body);
    answer->verdict = answer->verdict == VP_ACCEPTED ? by_body : answer->verdict;
    client->body.count = VP_MIN(client->body.count, (size_t)MAX_SHOWN);
    char *body = vp_buffer_text(&client->body);
    const char *given = credentials->given;
    if (given && (shows_part_of(body, given) || shows_part_of(body, strrchr(credentials->header, ' ') + 1) ||
                  (strchr(given, ':') && shows_part_of(body, strchr(given, ':') + 1))))
        *body = 0;
    body[strcspn(body, "\r\n")] = 0;
    snprintf(answer->text, sizeof answer->text, "status %ld%s%s", answer->status, *body ? ": " : "", body);
}

struct vp_answer vp_client_post(struct vp_client *client, const struct vp_request_to_send *request)
{
    struct vp_answer answer = {.verdict = VP_TRY_AGAIN};
    struct vp_err err;
    VP_SCOPED(free_credentials) struct credentials credentials = {0};
    if (!read_credentials(client->destination, &credentials, &err)) {
        snprintf(answer.text, sizeof answer.text, "%s", err.cause);
        return answer;
    }
    const char *tenant = client->destination->access.tenant;
    VP_FREED char *type = vp_format("Content-Type: %s", request->content_type);
    VP_FREED char *scope = tenant ? vp_format("X-Scope-OrgID: %s", tenant) : NULL;
    char no_waiting[] = "Expect:", gzipped[] = "Content-Encoding: gzip";
    struct curl_slist lines[] = {{type, NULL},
                                 {no_waiting, NULL},
                                 {request->is_gzipped ? gzipped : NULL, NULL},
                                 {scope, NULL},
                                 {credentials.header, NULL}};
    struct curl_slist *headers = NULL;
    for (size_t i = 0; i < VP_COUNT(lines); i++) {
        lines[i].next = headers;
        headers = lines[i].data ? &lines[i] : headers;
    }
    client->body.count = client->retry_after = 0;
    client->trouble[0] = 0;
    client->set(client->handle, CURLOPT_URL, request->url);
    client->set(client->handle, CURLOPT_HTTPHEADER, headers);
    client->set(client->handle, CURLOPT_POSTFIELDSIZE, (long)request->body.count);
    client->set(client->handle, CURLOPT_POSTFIELDS, request->body.at);
    client->perform(client->handle);
    client->set(client->handle, CURLOPT_HTTPHEADER, (struct curl_slist *)NULL);
    /* A status counts even if the rest of the answer never came. */
    client->get(client->handle, CURLINFO_RESPONSE_CODE, &answer.status);
    answer.status = answer.status < 200 ? 0 : answer.status;
    answer.verdict = vp_destination_verdict(client->destination, answer.status);
    answer.retry_after = client->retry_after;
    if (answer.status)
        describe_answer(client, &credentials, &answer);
    else
        snprintf(answer.text, sizeof answer.text, "%s", client->trouble[0] ? client->trouble : "no answer");
    return answer;
}

void vp_client_free(struct vp_client *client)
{
    if (!client)
        return;
    client->cleanup(client->handle);
    vp_buffer_free(&client->body);
    free(client);
}

#endif
