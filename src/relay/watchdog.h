/* watchdog.h: while it is armed, the kernel continues this process if it is stopped. Whoever holds a guest
 * arms it, since the guest would wait as long as we do. */
#pragma once

#include <stdbool.h>
#include <time.h>

struct vp_watchdog {
    timer_t timers[2];
};

/* These leave errno on failure. */
bool vp_watchdog_init(struct vp_watchdog *watchdog);
bool vp_watchdog_arm(const struct vp_watchdog *watchdog, bool armed);
