#include "daemon/http.h"

#include "base/memory.h"

#ifdef VP_STATIC

bool vp_http_load(const char *remedy, struct vp_err *err)
{
    return vp_fail(err, VP_E_UNSUPPORTED, remedy, "a static build cannot load libmicrohttpd, to serve HTTP");
}

const char *vp_http_parameter(const struct vp_http_request *request, const char *name)
{
    (void)request;
    (void)name;
    abort();
}

bool vp_http_serve(int listener, int stop, const struct vp_http_service *service, struct vp_err *err)
{
    (void)listener;
    (void)stop;
    (void)service;
    return vp_http_load(NULL, err);
}

#else

#include <dlfcn.h>
#include <fcntl.h>
#include <microhttpd.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/file.h"
#include "daemon/listener.h"

enum { MAX_CONNECTIONS = 512, MAX_WORKERS = 16, IDLE_SECONDS = 30 };
#define PLAIN_TEXT "text/plain; charset=utf-8"

#define FUNCTIONS(X)                                                                                         \
    X(start_daemon)                                                                                          \
    X(stop_daemon)                                                                                           \
    X(run)                                                                                                   \
    X(get_timeout)                                                                                           \
    X(get_daemon_info)                                                                                       \
    X(get_connection_info)                                                                                   \
    X(get_connection_values)                                                                                 \
    X(lookup_connection_value)                                                                               \
    X(suspend_connection)                                                                                    \
    X(resume_connection)                                                                                     \
    X(create_response_from_buffer)                                                                           \
    X(add_response_header)                                                                                   \
    X(queue_response)                                                                                        \
    X(destroy_response)

static struct {
#define DECLARE(name) __typeof__(MHD_##name) *(name);
    FUNCTIONS(DECLARE)
} mhd;

bool vp_http_load(const char *remedy, struct vp_err *err)
{
    void *library = dlopen("libmicrohttpd.so.12", RTLD_NOW | RTLD_NODELETE);
    bool loaded = library != NULL;
#define LOAD(name) loaded = loaded && (mhd.name = dlsym(library, "MHD_" #name));
    FUNCTIONS(LOAD)
    VP_FREED char *steps = vp_format("install the package libmicrohttpd12, or %s", remedy);
    if (!loaded)
        vp_err_set(err, VP_E_UNSUPPORTED, steps, "cannot load libmicrohttpd, to serve HTTP: %s", dlerror());
    if (library)
        dlclose(library);
    return loaded;
}

/* A worker writes this after the body. */
struct trailer {
    int status;
    char type[64];
};

struct client {
    struct vp_http_request request;
    int socket;
    /* The connection is suspended while it is QUEUED or AT_WORK. */
    enum client_state { IDLE, QUEUED, AT_WORK, ANSWERED, DROPPED, STATES } state;
    struct vp_child worker;
    struct vp_buffer answer;
};

struct server {
    const struct vp_http_service *service;
    bool on_loopback;
    size_t most_clients;
    VP_VEC(struct client *) clients; /* oldest first */
};

const char *vp_http_parameter(const struct vp_http_request *request, const char *name)
{
    const char *value = mhd.lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
    return value && *value ? value : NULL;
}

static bool has_header(const struct vp_http_request *request, const char *name, const char *value)
{
    const char *own = mhd.lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
    return own && strcmp(own, value) == 0;
}

/* A link from another site may lead here, but that site's scripts may not read the answer. */
static bool is_local(const struct vp_http_request *request)
{
    return request->host && vp_host_is_loopback(request->host) &&
           (!has_header(request, "Sec-Fetch-Site", "cross-site") ||
            has_header(request, "Sec-Fetch-Dest", "document"));
}

static int refuse(FILE *body, int status, const char *why)
{
    fprintf(body, "%s\n", why);
    return status;
}

static int route(const struct server *server, const struct client *client, FILE *body, const char **type)
{
    const struct vp_http_request *request = &client->request;
    if (server->on_loopback && !is_local(request))
        return refuse(body, 403, "This page is served only as localhost, and not to other sites.");
    if (server->service->is_private && !vp_peer_is_trusted(client->socket))
        return refuse(body, 403, "This page is served only to the user who started the server.");
    if (strcmp(request->method, "GET") != 0 && strcmp(request->method, "HEAD") != 0)
        return refuse(body, 405, "Only GET and HEAD are served.");
    return server->service->answer(server->service->context, request, body, type);
}

struct job {
    const struct server *server;
    const struct client *client;
};

/* The link closes only when the process exits, so the server never has to wait for its status. */
static int work(void *context, int link)
{
    const struct job *job = context;
    FILE *body = vp_allocated(fdopen(link, "w"));
    const char *type = PLAIN_TEXT;
    struct trailer trailer = {.status = route(job->server, job->client, body, &type)};
    snprintf(trailer.type, sizeof trailer.type, "%s", type);
    fwrite(&trailer, sizeof trailer, 1, body);
    return fflush(body) != 0 || ferror(body);
}

/* An empty answer stands for a failure. */
static void end_work(struct client *client)
{
    struct vp_child *worker = &client->worker;
    vp_child_ended(worker, true);
    char how[64];
    if (WIFSIGNALED(worker->status))
        fprintf(stderr, "virtprof: the process that answered a request %s\n",
                vp_how_it_ended(how, worker->status));
    if (worker->status != 0)
        client->answer.count = 0;
    vp_fd_drop(&worker->link);
    client->state = ANSWERED;
    mhd.resume_connection(client->request.connection);
}

static void begin_work(const struct server *server, struct client *client)
{
    struct vp_child_options options = {.what = "a worker",
                                       .run = work,
                                       .context = &(struct job){server, client},
                                       .link_type = SOCK_STREAM,
                                       .stdio = VP_OUR_STDERR,
                                       VP_KEPT(client->socket),
                                       .death_signal = SIGKILL};
    client->state = AT_WORK;
    if (!vp_child_start(&client->worker, &options, &(struct vp_err){0}))
        end_work(client);
}

static enum MHD_Result send_answer(struct client *client)
{
    static const char failure[] = "The answer could not be made: see the server's messages.\n";
    struct vp_buffer *answer = &client->answer;
    struct trailer trailer = {500, PLAIN_TEXT};
    if (answer->count >= sizeof trailer) {
        answer->count -= sizeof trailer;
        memcpy(&trailer, answer->at + answer->count, sizeof trailer);
    } else {
        vp_buffer_put(answer, failure, strlen(failure));
    }
    struct MHD_Response *response =
        vp_allocated(mhd.create_response_from_buffer(answer->count, answer->at, MHD_RESPMEM_PERSISTENT));
    const char *const headers[][2] = {{"Content-Type", trailer.type}, {"Allow", "GET, HEAD"},
                                      {"Cache-Control", "no-store"},  {"X-Content-Type-Options", "nosniff"},
                                      {"X-Frame-Options", "DENY"},    {"Connection", "close"}};
    for (size_t i = 0; i < VP_COUNT(headers); i++)
        mhd.add_response_header(response, headers[i][0], headers[i][1]);
    enum MHD_Result queued =
        mhd.queue_response(client->request.connection, (unsigned)trailer.status, response);
    mhd.destroy_response(response);
    return queued;
}

static enum MHD_Result count_hosts(void *count, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind;
    (void)value;
    *(unsigned *)count += strcasecmp(name, "Host") == 0;
    return MHD_YES;
}

/* Called when the request's head has arrived, and again once its worker has ended. */
// NOLINTBEGIN(readability-non-const-parameter): the library's type
static enum MHD_Result on_request(void *server, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_size, void **request_context)
// NOLINTEND(readability-non-const-parameter)
{
    (void)server, (void)version, (void)upload, (void)upload_size, (void)request_context;
    struct client *client =
        mhd.get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (client->state != IDLE)
        return client->state == ANSWERED ? send_answer(client) : MHD_NO;
    unsigned hosts = 0;
    mhd.get_connection_values(connection, MHD_HEADER_KIND, count_hosts, &hosts);
    client->request = (struct vp_http_request){
        method, path, hosts == 1 ? mhd.lookup_connection_value(connection, MHD_HEADER_KIND, "Host") : NULL,
        mhd.get_connection_values(connection, MHD_GET_ARGUMENT_KIND, NULL, NULL) > 0, connection};
    client->state = QUEUED;
    mhd.suspend_connection(connection);
    return MHD_YES;
}

/* At its limit the library would accept nobody. So the oldest connection goes, of those that do not ask or of
 * those that do not read, whichever are more. */
static void make_room(struct server *server)
{
    size_t counts[STATES] = {0};
    VP_EACH (client, &server->clients)
        counts[(*client)->state]++;
    if (server->clients.count - counts[DROPPED] < server->most_clients)
        return;
    VP_EACH (client, &server->clients) {
        if ((*client)->state == (counts[IDLE] >= counts[ANSWERED] ? IDLE : ANSWERED)) {
            shutdown((*client)->socket, SHUT_RDWR);
            (*client)->state = DROPPED;
            return;
        }
    }
}

static void on_connection(void *context, struct MHD_Connection *connection, void **own,
                          enum MHD_ConnectionNotificationCode change)
{
    struct server *server = context;
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        make_room(server);
        struct client *client = *own = vp_new(struct client);
        client->socket = mhd.get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        client->worker.link = -1;
        vp_vec_push(&server->clients, client);
        return;
    }
    VP_FREED struct client *closed = *own;
    vp_vec_filter(client, &server->clients, *client != closed);
    vp_buffer_free(&closed->answer);
}

/* Starts workers for those that have waited longest, and lists all that are at work. */
static size_t find_workers(const struct server *server, struct client *out[static MAX_WORKERS])
{
    size_t count = 0;
    VP_EACH (client, &server->clients)
        if ((*client)->state == AT_WORK)
            out[count++] = *client;
    VP_EACH (client, &server->clients) {
        if ((*client)->state != QUEUED || count == MAX_WORKERS)
            continue;
        begin_work(server, *client);
        if ((*client)->state == AT_WORK)
            out[count++] = *client;
    }
    return count;
}

/* False once `stop` is readable. */
static bool run_round(struct server *server, struct MHD_Daemon *daemon, int stop)
{
    enum { OWN_FDS = 2 };
    struct client *working[MAX_WORKERS];
    size_t count = find_workers(server, working);
    struct pollfd fds[OWN_FDS + MAX_WORKERS] = {
        {stop, POLLIN, 0}, {mhd.get_daemon_info(daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, POLLIN, 0}};
    for (size_t i = 0; i < count; i++)
        fds[OWN_FDS + i] = (struct pollfd){working[i]->worker.link, POLLIN, 0};
    MHD_UNSIGNED_LONG_LONG milliseconds;
    poll(fds, OWN_FDS + count, mhd.get_timeout(daemon, &milliseconds) == MHD_YES ? (int)milliseconds : -1);
    for (size_t i = 0; i < count; i++)
        if (fds[OWN_FDS + i].revents &&
            vp_read_some(working[i]->worker.link, &working[i]->answer, 64 * VP_KIB) <= 0)
            end_work(working[i]);
    mhd.run(daemon);
    return !fds[0].revents;
}

bool vp_http_serve(int listener, int stop, const struct vp_http_service *service, struct vp_err *err)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    struct server server = {service, vp_listener_is_loopback(listener),
                            .most_clients = (size_t)VP_MIN(files.rlim_cur / 2, (rlim_t)MAX_CONNECTIONS)};
    signal(SIGCHLD, SIG_DFL); /* if it is ignored, a worker has no status */
    struct MHD_Daemon *daemon = mhd.start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_request, &server,
        MHD_OPTION_LISTEN_SOCKET, fcntl(listener, F_DUPFD_CLOEXEC, 0), MHD_OPTION_CONNECTION_LIMIT,
        (unsigned)(server.most_clients + server.most_clients / 4), MHD_OPTION_CONNECTION_TIMEOUT,
        (unsigned)IDLE_SECONDS, MHD_OPTION_NOTIFY_CONNECTION, on_connection, &server, MHD_OPTION_END);
    if (!daemon)
        return vp_fail_errno(err, "raise the limit on open files (ulimit -n)",
                             "cannot start the HTTP server");
    while (run_round(&server, daemon, stop)) {
    }
    VP_EACH (client, &server.clients) {
        if ((*client)->state == AT_WORK)
            kill((*client)->worker.pid, SIGKILL);
        if ((*client)->state == AT_WORK || (*client)->state == QUEUED)
            end_work(*client);
    }
    mhd.stop_daemon(daemon);
    vp_vec_free(&server.clients);
    return true;
}

#endif
