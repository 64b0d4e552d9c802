/* daemon.h: how opcontrol reaches oprofiled: a request of one message on a socket in the session directory,
 * and an answer that starts with '+', or with '-' and the cause. */
#pragma once

#include <sys/un.h>

#include "compat/oprofile/program.h"

#define OP_PIPE "oprofiled.ipc"
enum { OP_MAX_MESSAGE = 2048 };

/* By a descriptor of the session directory, whose own path may be too long for a socket. */
struct sockaddr_un op_daemon_address(int session_dir);
/* The pid of the daemon that holds the directory's lock; 0 if none does, whatever the file says. */
int op_daemon_pid(const char *session_dir);
/* Requests are start, stop, dump, reset, "save NAME", status and shutdown. `answer` may be NULL. */
bool op_daemon_ask(const char *session_dir, const char *request, const char **answer, struct vp_err *err)
    VP_MUST_USE;
