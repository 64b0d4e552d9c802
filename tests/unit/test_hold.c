/* The hold on a thread of QEMU. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "relay/hold.h"
#include "source/qemu/still.h"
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

/* The child's counter is the truth: it moves if and only if the child runs. */
TEST(a_thread_is_still_only_if_it_did_not_run)
{
    if (access("/proc/self/schedstat", R_OK) != 0)
        skip();
    volatile uint64_t *counter =
        mmap(NULL, sizeof *counter, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    if (child == 0)
        for (alarm(60);; ++*counter)
            if (*counter % (1 << 18) == 0)
                usleep(500);
    struct vp_stillness still = {0};
    unsigned found_still = 0, moved = 0, wrong = 0;
    for (uint64_t deadline = vp_now() + 30 * VP_SECOND;
         (found_still < 200 || moved < 200) && vp_now() < deadline;) {
        bool off_cpu = vp_still_begin(&still, child, child) != VP_THREAD_MAY_RUN;
        uint64_t before = *counter;
        usleep(50);
        bool ran = *counter != before, is_still = off_cpu && vp_still_end(&still, child, child);
        found_still += is_still;
        moved += ran;
        wrong += ran && is_still;
    }
    kill(child, SIGSTOP);
    waitpid(child, NULL, WUNTRACED);
    enum vp_thread_place stopped = vp_still_begin(&still, child, child);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    assert_true(found_still >= 200 && moved >= 200);
    assert_int_equal(wrong, 0);
    assert_int_equal(stopped, VP_THREAD_STOPPED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_holder_that_is_stopped_goes_on_however_long_it_has_held),
        cmocka_unit_test(a_thread_is_still_only_if_it_did_not_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
