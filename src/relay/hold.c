#include "relay/hold.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

#define LONGEST_SPIN (300 * VP_MICROSECOND)

bool vp_holder_init(struct vp_holder *holder)
{
    return vp_watchdog_init(&holder->watchdog);
}

/* Whatever delays us in mid-hold delays the vCPU: so take a real-time priority if we may. */
static void set_urgent(struct vp_holder *holder, bool urgent)
{
    sched_setscheduler(0, urgent ? SCHED_FIFO : SCHED_OTHER, &(struct sched_param){.sched_priority = urgent});
    vp_watchdog_arm(&holder->watchdog, urgent);
}

void vp_hold_end(struct vp_holder *holder)
{
    /* Not afterwards: the thread may take our CPU as it goes on. */
    holder->length = vp_now() - holder->since;
    /* A thread that was killed meanwhile is ours to reap, or its process would never end. */
    if (ptrace(PTRACE_DETACH, holder->thread, NULL, (void *)(intptr_t)holder->signal) != 0)
        TEMP_FAILURE_RETRY(waitpid(holder->thread, NULL, __WALL));
    set_urgent(holder, false);
}

/* A thread that runs stops within microseconds. If we slept for those, a busy host would give our CPU away,
 * and the thread would stand still until we got one back. */
static siginfo_t await_stop(const struct vp_holder *holder)
{
    /* WNOWAIT leaves a signal with the thread, so that it is delivered even if we die here. */
    const int options = WSTOPPED | WEXITED | WNOWAIT | __WALL;
    siginfo_t stop = {0};
    while (!holder->shares_cpu && waitid(P_PID, (id_t)holder->thread, &stop, options | WNOHANG) == 0 &&
           !stop.si_pid && vp_now() - holder->since < LONGEST_SPIN) {
    }
    while (!stop.si_pid && vp_now() - holder->since < holder->patience &&
           waitid(P_PID, (id_t)holder->thread, &stop, options | WNOHANG) == 0 && !stop.si_pid)
        usleep(100);
    if (!stop.si_pid && !holder->patience)
        TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)holder->thread, &stop, options));
    return stop;
}

enum vp_hold vp_hold_begin(struct vp_holder *holder, pid_t process, pid_t thread)
{
    /* The id may have passed to another process's thread. */
    if (syscall(SYS_tgkill, process, thread, 0) != 0 && errno == ESRCH)
        return VP_HOLD_FAILED;
    set_urgent(holder, true);
    if (ptrace(PTRACE_SEIZE, thread, NULL, NULL) != 0) {
        set_urgent(holder, false);
        return VP_HOLD_FAILED;
    }
    holder->thread = thread;
    holder->since = vp_now();
    ptrace(PTRACE_INTERRUPT, thread, NULL, NULL);
    siginfo_t stop = await_stop(holder);
    if (!stop.si_pid && holder->patience) {
        set_urgent(holder, false);
        return VP_HOLD_FAILED;
    }
    bool trapped = stop.si_code == CLD_TRAPPED, by_us = stop.si_status >> 8 == PTRACE_EVENT_STOP;
    holder->signal = trapped && !by_us ? stop.si_status : 0;
    if (trapped && (!by_us || (stop.si_status & 0xff) == SIGTRAP))
        return VP_HOLD_TAKEN;
    vp_hold_end(holder);
    return trapped ? VP_HOLD_STOPPED : VP_HOLD_FAILED;
}
