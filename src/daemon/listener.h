/* listener.h: the TCP socket of a server, and who is at the other end of a connection to it. */
#pragma once

#include "base/error.h"

/* [ADDRESS:]PORT, where the address is numeric and 127.0.0.1 by default. Gives the socket or -1, and sets
 * `bound` to ADDRESS:PORT. */
int vp_listen(const char *where, bool loopback_only, char bound[static 80], struct vp_err *err);
bool vp_listener_is_loopback(int listener);

/* Is that Host header, with any port, a name that can only mean the machine of the browser? */
bool vp_host_is_loopback(const char *host);
/* Does the other end belong to our own user, to root or to whoever ran sudo? */
bool vp_peer_is_trusted(int connection);
