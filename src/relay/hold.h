/* hold.h: stops one thread of another process for a moment. Its process's other threads, and its signals,
 * are not disturbed. The kernel lets it go if we die; and should we be stopped, a timer continues us. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "relay/watchdog.h"

struct vp_holder {
    struct vp_watchdog watchdog;
    bool shares_cpu;   /* the caller may know that the thread needs our CPU to get to its stop */
    uint64_t patience; /* 0, or how long to wait for the stop. If that passes, the calling thread must exit */
    pid_t thread;
    int signal; /* that the thread was about to take */
    uint64_t since;
    uint64_t length; /* of the last hold: from the request to stop until the thread was let go */
};

bool vp_holder_init(struct vp_holder *holder);

enum vp_hold { VP_HOLD_TAKEN, VP_HOLD_STOPPED /* by someone else: it is left so */, VP_HOLD_FAILED };

/* Call vp_hold_end if and only if it was taken. */
enum vp_hold vp_hold_begin(struct vp_holder *holder, pid_t process, pid_t thread);
void vp_hold_end(struct vp_holder *holder);
