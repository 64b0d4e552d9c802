/* child.h: the one way to start a child process, and to learn how it ended. */
#pragma once

#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/memory.h"

/* All zero is no child. */
struct vp_child {
    pid_t pid; /* 0 once it has been reaped */
    int link;  /* our end of the socket pair, for the caller to close; -1 if none was asked for */
    /* These are set when it is reaped. `status` is that of waitpid. */
    int status;
    struct rusage usage;
};

struct vp_child_options {
    const char *what; /* for the message "cannot start WHAT" */
    const char *name; /* as ps shows it; NULL keeps ours */

    /* The child either calls `run` and exits with its result, or executes `argv`, which is looked up in PATH.
     */
    int (*run)(void *context, int link);
    void *context;
    const char *const *argv;

    /* The child has these descriptors and no others. A -1 among them is skipped. */
    int link_type;    /* SOCK_STREAM or SOCK_SEQPACKET gives a socket pair to the parent */
    const int *stdio; /* its standard three; NULL, or an entry of -1, gives /dev/null */
    const int *kept;
    size_t kept_count;
    bool keeps_inherited; /* also those that the user gave us, which are not close-on-exec */

    /* The child gets this signal when the thread that started it ends. With 0 the child outlives us. */
    int death_signal;
    bool own_session;     /* out of the reach of the terminal's Ctrl-C and Ctrl-Z */
    bool ignores_signals; /* those that ask a program to stop: its parent tells it when */

    /* vp_sandbox_enter, or NULL. The child calls it before `run`. */
    bool (*sandbox)(unsigned long allowed_ioctl, struct vp_err *err);
    unsigned long allowed_ioctl;
};

#define VP_KEPT(...) .kept = (const int[]){__VA_ARGS__}, .kept_count = VP_COUNT(((const int[]){__VA_ARGS__}))
#define VP_OUR_STDIO ((const int[]){0, 1, 2})
#define VP_OUR_STDERR ((const int[]){-1, -1, 2})

/* With `argv` or a sandbox it waits for the child to get that far, and fails if the child cannot. */
bool vp_child_start(struct vp_child *child, const struct vp_child_options *options, struct vp_err *err)
    VP_MUST_USE;
/* Has it ended? Reaps it if so. */
bool vp_child_ended(struct vp_child *child, bool wait);
/* The same without waiting or reaping, so that its id stays reserved. Sets `status`. */
bool vp_child_peek(struct vp_child *child);
/* What it has used so far; 0 once it has been reaped. */
uint64_t vp_child_cpu_time(const struct vp_child *child);
/* Sends the signal, and waits for the end. */
void vp_child_stop(struct vp_child *child, int signal);

/* Blocks the signals of a list that ends with 0, for sigtimedwait or a signalfd. Children inherit that. */
sigset_t vp_block_signals(const int *numbers);

/* These take a status from waitpid. */
/* "crashed with signal 11 (SIGSEGV)", "was killed by signal 9 (SIGKILL)" or "exited with status 1". */
const char *vp_how_it_ended(char out[static 64], int wait_status);
/* Did a fault or an abort end it? */
bool vp_crashed(int wait_status);
/* The exit status as a shell gives it: 128 more than the number of a fatal signal. */
int vp_shell_status(int wait_status);
