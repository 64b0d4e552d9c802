/* socket.h: connecting and waiting, with a bound on each. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* A connected stream socket whose sends time out after three seconds; or -1. */
int vp_connect_unix(const char *path, const char *remedy, struct vp_err *err);
/* A socket that gets the kernel's device events, and never blocks; or -1. */
int vp_open_uevents(void);
/* Also true at the end of the stream. `deadline` is by vp_now(); 0 does not wait. */
bool vp_wait_readable(int fd, uint64_t deadline);
/* One byte on a Unix socket, with a copy of the descriptor unless that is -1. Sending never blocks. */
void vp_send_fd(int socket, int fd);
int vp_receive_fd(int socket);
