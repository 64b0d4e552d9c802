#include "source/qemu/hold.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

#define WATCHDOG_INTERVAL (20 * VP_MILLISECOND)

bool vp_holder_init(struct vp_holder *holder)
{
    /* If we had to wait for a CPU in mid-hold, so would the vCPU. Only root may ask for this. */
    sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){.sched_priority = 1});
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    return timer_create(CLOCK_MONOTONIC, &event, &holder->watchdog) == 0;
}

static void set_watchdog(struct vp_holder *holder, uint64_t interval)
{
    timer_settime(holder->watchdog, 0, &(struct itimerspec){vp_timespec(interval), vp_timespec(interval)},
                  NULL);
}

void vp_hold_end(struct vp_holder *holder)
{
    /* A thread that was killed meanwhile is ours to reap, or its process would never end. */
    if (ptrace(PTRACE_DETACH, holder->thread, NULL, (void *)(intptr_t)holder->signal) != 0)
        TEMP_FAILURE_RETRY(waitpid(holder->thread, NULL, __WALL));
    set_watchdog(holder, 0);
}

enum vp_hold vp_hold_begin(struct vp_holder *holder, pid_t process, pid_t thread)
{
    /* The id may have passed to another process's thread. */
    if (syscall(SYS_tgkill, process, thread, 0) != 0 && errno == ESRCH)
        return VP_HOLD_FAILED;
    set_watchdog(holder, WATCHDOG_INTERVAL);
    if (ptrace(PTRACE_SEIZE, thread, NULL, NULL) != 0) {
        set_watchdog(holder, 0);
        return VP_HOLD_FAILED;
    }
    holder->thread = thread;
    ptrace(PTRACE_INTERRUPT, thread, NULL, NULL);
    /* WNOWAIT leaves a signal with the thread, so that it is delivered even if we die here. */
    siginfo_t stop = {0};
    TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)thread, &stop, WSTOPPED | WEXITED | WNOWAIT | __WALL));
    bool trapped = stop.si_code == CLD_TRAPPED, by_us = stop.si_status >> 8 == PTRACE_EVENT_STOP;
    holder->signal = trapped && !by_us ? stop.si_status : 0;
    if (trapped && (!by_us || (stop.si_status & 0xff) == SIGTRAP))
        return VP_HOLD_TAKEN;
    vp_hold_end(holder);
    return trapped ? VP_HOLD_STOPPED : VP_HOLD_FAILED;
}
