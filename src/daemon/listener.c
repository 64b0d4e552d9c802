#include "daemon/listener.h"

#include <arpa/inet.h>
#include <strings.h>

#include "base/file.h"
#include "base/text.h"
#include "base/trust.h"

union address {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
};

static bool is_loopback(const union address *address)
{
    const struct in6_addr *six = &address->six.sin6_addr;
    if (address->any.sa_family != AF_INET6)
        return ntohl(address->four.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(six) || (IN6_IS_ADDR_V4MAPPED(six) && six->s6_addr[12] == IN_LOOPBACKNET);
}

bool vp_listener_is_loopback(int listener)
{
    union address address = {0};
    return getsockname(listener, &address.any, &(socklen_t){sizeof address}) != 0 || is_loopback(&address);
}

bool vp_host_is_loopback(const char *host)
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

int vp_listen(const char *where, bool loopback_only, char bound[static 80], struct vp_err *err)
{
    union address address;
    if (!parse_address(where, &address)) {
        vp_err_set(err, VP_E_USAGE, "write PORT, 127.0.0.1:PORT or [::1]:PORT", "cannot listen on '%s'",
                   where);
        return -1;
    }
    bool six = address.any.sa_family == AF_INET6;
    if (loopback_only && !is_loopback(&address)) {
        vp_err_set(err, VP_E_USAGE, "from another machine, forward the port with ssh -L",
                   "%s is not a loopback address", where);
        return -1;
    }
    socklen_t size = six ? sizeof address.six : sizeof address.four;
    VP_CLOSED int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, &address.any, size) != 0 || listen(fd, SOMAXCONN) != 0 ||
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

bool vp_peer_is_trusted(int connection)
{
    int64_t user = user_of_peer(connection, false);
    user = user < 0 ? user_of_peer(connection, true) : user;
    return user >= 0 && vp_user_is_trusted((uid_t)user);
}
