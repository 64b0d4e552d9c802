#include "relay/watchdog.h"

#include <signal.h>

#include "base/clock.h"
#include "base/memory.h"

bool vp_watchdog_init(struct vp_watchdog *watchdog)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    for (size_t i = 0; i < VP_COUNT(watchdog->timers); i++)
        if (timer_create(CLOCK_MONOTONIC, &event, &watchdog->timers[i]) != 0)
            return false;
    return true;
}

static void take_signal(int number)
{
    (void)number;
}

bool vp_watchdog_arm(const struct vp_watchdog *watchdog, bool armed)
{
    /* A SIGSTOP discards a SIGCONT that is still pending, and with it the timer's next turn: hence two. */
    static const uint64_t intervals[] = {20 * VP_MILLISECOND, 490 * VP_MILLISECOND};
    /* Since Linux 6.13 a timer whose signal has no handler fires only once. */
    sigaction(SIGCONT,
              &(struct sigaction){.sa_handler = armed ? take_signal : SIG_DFL, .sa_flags = SA_RESTART}, NULL);
    bool set = true;
    for (size_t i = 0; i < VP_COUNT(intervals); i++) {
        struct timespec interval = vp_timespec(armed ? intervals[i] : 0);
        set &= timer_settime(watchdog->timers[i], 0, &(struct itimerspec){interval, interval}, NULL) == 0;
    }
    return set;
}
