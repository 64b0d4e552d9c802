#include "daemon/http.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <poll.h>
#include <strings.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/trust.h"

#define REQUEST_PATIENCE (10 * VP_SECOND)
enum { MAX_HEAD = 16384, MAX_CONNECTIONS = 16, SEND_SECONDS = 30 };

union address {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
};

bool vp_http_parse(char *head, struct vp_http_request *out)
{
    char *line = vp_next_line(&head);
    *out = (struct vp_http_request){.method = strsep(&line, " ")};
    char *target = strsep(&line, " ");
    if (!line || !vp_starts_with(line, "HTTP/1.") || *target != '/')
        return false;
    out->path = strsep(&target, "?");
    out->query = target ? target : "";
    unsigned hosts = 0;
    bool foreign = false, navigates = false;
    while ((line = vp_next_line(&head)) && *line) {
        const char *name = strsep(&line, ":");
        if (!line)
            return false;
        line += strspn(line, " \t");
        if (strcasecmp(name, "host") == 0)
            out->host = hosts++ ? NULL : line;
        foreign |= strcasecmp(name, "sec-fetch-site") == 0 && strcmp(line, "cross-site") == 0;
        navigates |= strcasecmp(name, "sec-fetch-dest") == 0 && strcmp(line, "document") == 0;
    }
    out->from_another_site = foreign && !navigates;
    return true;
}

char *vp_http_parameter(const char *query, const char *name)
{
    size_t length = strlen(name);
    while (query && (strncmp(query, name, length) != 0 || query[length] != '='))
        query = strchr(query, '&') ? strchr(query, '&') + 1 : NULL;
    struct vp_buffer value = {0};
    for (const char *at = query ? query + length + 1 : ""; *at && *at != '&'; at++) {
        uint64_t byte = *at == '+' ? ' ' : (uint8_t)*at;
        if (*at == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            byte = strtoul((char[]){at[1], at[2], 0}, NULL, 16);
            at += 2;
        }
        vp_buffer_le(&value, byte, 1);
    }
    return value.count ? vp_buffer_text(&value) : NULL;
}

bool vp_http_host_is_loopback(const char *host)
{
    VP_FREED char *name = vp_strdup(host);
    char *port = strrchr(name, ':');
    if (port && vp_parse_number(port + 1, 0, UINT16_MAX, &(uint64_t){0}))
        *port = 0;
    struct in_addr address;
    return strcasecmp(name, "localhost") == 0 || strcmp(name, "[::1]") == 0 ||
           (inet_pton(AF_INET, name, &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

static bool parse_address(const char *where, union address *out)
{
    const char *colon = strrchr(where, ':');
    bool six = *where == '[' && colon && colon[-1] == ']';
    VP_FREED char *host = !colon || colon == where
                              ? vp_strdup("127.0.0.1")
                              : vp_format("%.*s", (int)(colon - where) - 2 * six, where + six);
    uint64_t port;
    if (!vp_parse_number(colon ? colon + 1 : where, 0, UINT16_MAX, &port))
        return false;
    *out =
        (union address){.six = {.sin6_family = six ? AF_INET6 : AF_INET, .sin6_port = htons((uint16_t)port)}};
    return six ? inet_pton(AF_INET6, host, &out->six.sin6_addr) == 1
               : inet_pton(AF_INET, strcmp(host, "localhost") == 0 ? "127.0.0.1" : host,
                           &out->four.sin_addr) == 1;
}

int vp_http_listen(const char *where, bool loopback_only, char bound[static 80], struct vp_err *err)
{
    union address address;
    if (!parse_address(where, &address)) {
        vp_err_set(err, VP_E_USAGE, "write PORT, 127.0.0.1:PORT or [::1]:PORT", "cannot listen on '%s'",
                   where);
        return -1;
    }
    bool six = address.any.sa_family == AF_INET6;
    if (loopback_only && !(six ? IN6_IS_ADDR_LOOPBACK(&address.six.sin6_addr)
                               : ntohl(address.four.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET)) {
        vp_err_set(err, VP_E_USAGE, "from another machine, forward the port with ssh -L",
                   "%s is not a loopback address", where);
        return -1;
    }
    socklen_t size = six ? sizeof address.six : sizeof address.four;
    VP_CLOSED int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, &address.any, size) != 0 || listen(fd, 64) != 0 ||
        getsockname(fd, &address.any, &size) != 0) {
        vp_err_set_errno(err, "choose another port", "cannot listen on %s", where);
        return -1;
    }
    char host[INET6_ADDRSTRLEN] = "";
    inet_ntop(address.any.sa_family, six ? (void *)&address.six.sin6_addr : &address.four.sin_addr, host,
              sizeof host);
    snprintf(bound, 80, six ? "[%s]:%u" : "%s:%u", host, ntohs(address.four.sin_port));
    return vp_fd_move(&fd);
}

/* As /proc/net/tcp has it; `mapped` for an IPv4 address in a socket of IPv6. */
static char *address_in_table(const union address *address, bool mapped)
{
    uint32_t words[4] = {0, 0, htonl(0xffff), address->four.sin_addr.s_addr};
    unsigned port = ntohs(address->four.sin_port);
    if (address->any.sa_family == AF_INET6)
        memcpy(words, &address->six.sin6_addr, sizeof words);
    else if (!mapped)
        return vp_format("%08X:%04X", words[3], port);
    return vp_format("%08X%08X%08X%08X:%04X", words[0], words[1], words[2], words[3], port);
}

/* -1 if the table does not have the other end, as an established connection. */
static int64_t user_of_peer(int connection, bool in_six)
{
    union address ours = {0}, theirs = {0};
    if (getsockname(connection, &ours.any, &(socklen_t){sizeof ours}) != 0 ||
        getpeername(connection, &theirs.any, &(socklen_t){sizeof theirs}) != 0)
        return -1;
    VP_FREED char *from = address_in_table(&theirs, in_six);
    VP_FREED char *to = address_in_table(&ours, in_six);
    VP_FREED char *pair = vp_format(": %s %s ", from, to);
    VP_FREED char *table = vp_read_text(in_six ? "/proc/net/tcp6" : "/proc/net/tcp", 256 * VP_MIB);
    char *field = table ? strstr(table, pair) : NULL;
    if (!field)
        return -1;
    field += strlen(pair);
    for (int skipped = 0; skipped < 4; skipped++) /* the state, queues, timer and retransmissions */
        field += strcspn(field, " ") + (strchr(field, ' ') != NULL);
    int64_t user = strtoll(field, &field, 10);
    strtoll(field, &field, 10);
    return strtoull(field, NULL, 10) ? user : -1; /* without an inode it is closed, and listed as root's */
}

/* Any user may connect to a port, and a profile is for its owner alone. */
static bool peer_is_trusted(int connection)
{
    int64_t user = user_of_peer(connection, false);
    user = user < 0 ? user_of_peer(connection, true) : user;
    return user >= 0 && vp_user_is_trusted((uid_t)user);
}

static int refuse(FILE *body, int status, const char *why)
{
    fprintf(body, "%s\n", why);
    return status;
}

static int route(int connection, const struct vp_http_service *service, const struct vp_http_request *request,
                 FILE *body, const char **type)
{
    if (service->is_private &&
        (!request->host || !vp_http_host_is_loopback(request->host) || request->from_another_site))
        return refuse(body, 403, "This page is served only as localhost, and not to other sites.");
    if (service->is_private && !peer_is_trusted(connection))
        return refuse(body, 403, "This page is served only to the user who started the server.");
    if (strcmp(request->method, "GET") != 0 && strcmp(request->method, "HEAD") != 0)
        return refuse(body, 405, "Only GET and HEAD are served.");
    return service->answer(service->context, request, body, type);
}

static void serve_one(int connection, const struct vp_http_service *service)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer head = {0};
    uint64_t deadline = vp_now() + REQUEST_PATIENCE;
    while (head.count < MAX_HEAD && !strstr(vp_buffer_text(&head), "\r\n\r\n"))
        if (!vp_wait_readable(connection, deadline) || vp_read_some(connection, &head, MAX_HEAD) <= 0)
            return;
    VP_SCOPED(vp_buffer_free) struct vp_buffer content = {0};
    FILE *body = vp_buffer_stream(&content);
    struct vp_http_request request;
    const char *type = "text/plain; charset=utf-8";
    bool understood = head.count < MAX_HEAD && vp_http_parse(vp_buffer_text(&head), &request);
    int status =
        understood ? route(connection, service, &request, body, &type) : refuse(body, 400, "Bad request.");
    fclose(body);
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){SEND_SECONDS, 0},
               sizeof(struct timeval));
    dprintf(connection,
            "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\nAllow: GET, HEAD\r\nCache-Control: "
            "no-store\r\n"
            "X-Content-Type-Options: nosniff\r\nX-Frame-Options: DENY\r\nConnection: close\r\n\r\n",
            status, status == 200 ? "OK" : "Error", type, content.count);
    if (!understood || strcmp(request.method, "HEAD") != 0)
        vp_write_all(connection, content.at, content.count);
}

void vp_http_serve(int listener, int stop, const struct vp_http_service *service)
{
    for (unsigned children = 0;;) {
        while (children > 0 && waitpid(-1, NULL, WNOHANG) > 0)
            children--;
        struct pollfd fds[] = {{children < MAX_CONNECTIONS ? listener : -1, POLLIN, 0}, {stop, POLLIN, 0}};
        poll(fds, VP_COUNT(fds), children > 0 ? 100 : -1);
        if (fds[1].revents)
            return;
        VP_CLOSED int connection = fds[0].revents ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -1;
        pid_t child = connection < 0 ? -1 : fork();
        if (child == 0) {
            close(listener);
            vp_fd_drop(&stop);
            serve_one(connection, service);
            _exit(0);
        }
        children += child > 0;
    }
}
