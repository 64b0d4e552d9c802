#include "check.h"

#include "daemon/governor.h"
#include "query/container.h"
#include "query/period.h"

#define NOON UINT64_C(1773489600) /* 2026-03-14T12:00:00Z, which is 13:00 in the zone of these tests */
#define HOUR UINT64_C(3600)

static struct vp_period period_of(const char *since, const char *until)
{
    struct vp_period period;
    return vp_period_parse(since, until, NOON * VP_SECOND, &period, &(struct vp_err){0})
               ? period
               : (struct vp_period){0};
}

TEST(times_are_read_in_each_form)
{
    static const struct {
        const char *text;
        uint64_t seconds;
    } cases[] = {
        {"10m", NOON - 600},
        {"2d", NOON - 48 * HOUR},
        {"now", NOON},
        {"@1773489600", NOON},
        {"02:00", NOON - 11 * HOUR},
        {"2:00:30", NOON - 11 * HOUR + 30},
        {"14:00", NOON - 23 * HOUR},
        {"2026-03-14", NOON - 13 * HOUR},
        {"2026-03-14 13:00", NOON},
        {"2026-03-14T12:00:00Z", NOON},
        {"2026-03-14T06:30-05:30", NOON},
        {"2026-03-14T14:00:00+0200", NOON},
        {"2026-04-14T14:00", NOON + HOUR * 24 * 31}, /* summer time */
    };
    for (size_t i = 0; i < VP_COUNT(cases); i++)
        assert_int_equal(period_of(cases[i].text, NULL).since, cases[i].seconds * VP_SECOND);
    static const char *const wrong[] = {"24:00", "2026-02-30", "2026-03-14T", "yesterday", "02:0",
                                        "1:00Z", "@"};
    for (size_t i = 0; i < VP_COUNT(wrong); i++)
        assert_int_equal(period_of(wrong[i], NULL).until, 0);
}

TEST(a_time_of_day_ends_the_range_that_has_begun)
{
    assert_int_equal(period_of("12:30", "14:00").until, (NOON + HOUR) * VP_SECOND);
    assert_int_equal(period_of("23:00", "01:00").until, (NOON - 12 * HOUR) * VP_SECOND);
    assert_int_equal(period_of("10m", "20m").until, 0);
}

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

TEST(containers_are_told_from_cgroups)
{
    static const char *const cases[][2] = {
        {"/system.slice/docker-" ID ".scope", ID},
        {"/kubepods/burstable/pod1/" ID, ID},
        {"/kubepods.slice/cri-containerd-" ID ".scope/init", ID},
        {"/machine.slice/libpod-conmon-" ID ".scope", ""},
        {"/lxc.payload.web/system.slice/cron.service", "web"},
        {"/machine.slice/systemd-nspawn@db.service/payload", "db"},
        {"/machine.slice/machine-qemu\\x2d1.scope", ""},
        {"/system.slice/cron.service", ""},
    };
    for (size_t i = 0; i < VP_COUNT(cases); i++) {
        VP_FREED char *container = vp_container_of(cases[i][0]);
        assert_string_equal(container, cases[i][1]);
    }
}

TEST(events_run_for_their_share_of_the_time_however_late_we_wake)
{
    uint64_t seed = 10;
    for (int round = 0; round < 50; round++) {
        struct vp_governor governor = {.rate = {1 + random_below(&seed, 98), 99}};
        uint64_t now = VP_SECOND, running = 0;
        while (now < 601 * VP_SECOND) {
            uint64_t next =
                vp_governor_drive(&governor, &(vp_sources){0}, now) + random_below(&seed, 50000000);
            running += governor.paused ? 0 : next - now;
            now = next;
        }
        assert_float_equal(vp_seconds(running) / vp_seconds(now - VP_SECOND) * 99 / governor.rate.now, 1,
                           0.02);
    }
}

TEST(the_rate_follows_the_load_down_and_up_but_not_a_spike)
{
    struct vp_governor governor = {.rate = {1000, 1000}};
    uint64_t cost = 0;
    for (uint64_t second = 2; second <= 200; second += 2) {
        uint64_t per_sample = second > 20 && second <= 60 ? 100000 : 1000;
        cost += 2 * per_sample * governor.rate.now + (second == 10 ? VP_SECOND : 0);
        vp_governor_review(&governor, second * VP_SECOND, cost, 0.01);
        if (second == 20 || second == 200)
            assert_int_equal(governor.rate.now, 1000);
        else if (second >= 26 && second <= 60)
            assert_in_range(governor.rate.now, 35, 100);
    }
}

int main(void)
{
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    tzset();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_read_in_each_form),
        cmocka_unit_test(a_time_of_day_ends_the_range_that_has_begun),
        cmocka_unit_test(containers_are_told_from_cgroups),
        cmocka_unit_test(events_run_for_their_share_of_the_time_however_late_we_wake),
        cmocka_unit_test(the_rate_follows_the_load_down_and_up_but_not_a_spike),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
