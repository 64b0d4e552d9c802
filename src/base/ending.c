#include "base/ending.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

bool vp_crashed(int wait_status)
{
    int number = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE ||
           number == SIGABRT || number == SIGTRAP || number == SIGSYS;
}

const char *vp_how_it_ended(char out[static 64], int wait_status)
{
    if (!WIFSIGNALED(wait_status)) {
        snprintf(out, 64, "exited with status %d", WEXITSTATUS(wait_status));
        return out;
    }
    int number = WTERMSIG(wait_status);
    const char *name = sigabbrev_np(number);
    snprintf(out, 64, "%s signal %d (SIG%s)", vp_crashed(wait_status) ? "crashed with" : "was killed by",
             number, name ? name : "RT");
    return out;
}
