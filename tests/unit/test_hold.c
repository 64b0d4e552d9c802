/* The hold on a thread of QEMU. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "source/qemu/hold.h"
#include "unit/check.h"

/* Exits with 0 once it has held a child of its own, been stopped after that long, and let go. */
static void hold_and_stop(uint64_t after)
{
    pid_t held = fork();
    if (held == 0) {
        alarm(20);
        pause();
    }
    struct vp_holder holder = {0};
    if (!vp_holder_init(&holder) || vp_hold_begin(&holder, held, held) != VP_HOLD_TAKEN)
        _exit(1);
    for (uint64_t start = vp_now(); vp_now() - start < after;)
        usleep(1000);
    raise(SIGSTOP);
    vp_hold_end(&holder);
    _exit(kill(held, SIGKILL));
}

static void a_holder_that_is_stopped_goes_on_however_long_it_has_held(void **state)
{
    (void)state;
    static const unsigned milliseconds[] = {0, 30, 110, 600};
    for (size_t i = 0; i < sizeof milliseconds / sizeof *milliseconds; i++) {
        pid_t holder = fork();
        if (holder == 0)
            hold_and_stop(milliseconds[i] * VP_MILLISECOND);
        int status = -1;
        for (int tries = 0; tries < 1000 && waitpid(holder, &status, WNOHANG) == 0; tries++)
            usleep(10000);
        if (status == -1)
            kill(holder, SIGKILL);
        assert_int_equal(status, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_holder_that_is_stopped_goes_on_however_long_it_has_held),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
