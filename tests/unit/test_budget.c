/* The budget over a vCPU's holds, on a simulated clock. */
#include "base/clock.h"
#include "base/memory.h"
#include "relay/budget.h"
#include "unit/check.h"

#define DURATION (60 * VP_SECOND)

struct setting {
    unsigned percent, frequency;
    uint64_t usual, spread; /* a hold lasts `usual`, and up to `spread` more */
    uint64_t slow;          /* but one in 50 lasts this long, unless it is 0 */
};

struct hold {
    uint64_t start, end;
};

struct outcome {
    VP_VEC(struct hold) holds;
    uint64_t ticks, weight, held, longest_gap;
};

/* As the probe does it. */
static struct outcome simulate(struct setting setting, uint64_t *seed)
{
    struct vp_budget budget = {0};
    struct outcome out = {0};
    uint64_t period = VP_SECOND / setting.frequency, start = random_next(seed) >> 12, last = start;
    for (uint64_t now = start; now < start + DURATION; now += period / 2 + random_next(seed) % period) {
        out.ticks++;
        if (!vp_budget_allows(&budget, setting.percent, now)) {
            vp_budget_skip(&budget, period);
            continue;
        }
        uint64_t length = setting.slow && random_below(seed, 50) == 0
                              ? setting.slow
                              : setting.usual + random_next(seed) % (setting.spread + 1);
        vp_vec_push(&out.holds, (struct hold){now, now + length});
        out.longest_gap = VP_MAX(out.longest_gap, now - last);
        last = now += length;
        vp_budget_charge(&budget, setting.percent, now, length);
        out.held += length;
        out.weight += vp_budget_weigh(&budget, period);
    }
    assert_int_equal(budget.skipped_weight, budget.skips * period);
    assert_int_equal(out.weight + budget.skipped_weight, out.ticks * period);
    return out;
}

/* The fullest second ends with a hold. */
static uint64_t most_in_a_second(const struct outcome *out)
{
    uint64_t most = 0, sum = 0;
    const struct hold *first = out->holds.at;
    VP_EACH (hold, &out->holds) {
        sum += hold->end - hold->start;
        for (; first->end + VP_SECOND <= hold->end; first++)
            sum -= first->end - first->start;
        uint64_t outside = hold->end - VP_MIN(hold->end, first->start + VP_SECOND);
        most = VP_MAX(most, sum - outside);
    }
    return most;
}

static struct setting random_setting(uint64_t *seed)
{
    static const unsigned frequencies[] = {19, 99, 499, 10000}, percents[] = {1, 2, 2, 10, 50};
    struct setting setting = {.percent = percents[random_below(seed, VP_COUNT(percents))],
                              .frequency = frequencies[random_below(seed, VP_COUNT(frequencies))]};
    setting.usual = (20 * VP_MICROSECOND) << random_below(seed, 11);
    setting.usual = VP_MIN(setting.usual, setting.percent * VP_SECOND / 101);
    setting.usual -= random_next(seed) % (setting.usual / 2);
    return setting;
}

TEST(no_second_is_overdrawn_by_holds_that_could_be_foreseen)
{
    for (uint64_t round = 0, seed = 1; round < 200; round++) {
        struct setting setting = random_setting(&seed);
        struct outcome out = simulate(setting, &seed);
        assert_in_range(most_in_a_second(&out), 1, setting.percent * VP_SECOND / 100);
        vp_vec_free(&out.holds);
    }
}

TEST(a_slow_hold_overdraws_by_its_excess_at_most_and_is_paid_back)
{
    for (uint64_t round = 0, seed = 2; round < 200; round++) {
        struct setting setting = random_setting(&seed);
        setting.spread = random_next(&seed) % setting.usual;
        setting.slow = random_below(&seed, 2) ? 2 * setting.usual + random_below(&seed, 50000000) : 0;
        struct outcome out = simulate(setting, &seed);
        uint64_t allowed = setting.percent * VP_SECOND / 100;
        uint64_t longest = VP_MAX(setting.slow, setting.usual + setting.spread);
        assert_in_range(most_in_a_second(&out), 1, allowed + longest - setting.usual);
        assert_in_range(out.held, 1, DURATION / VP_SECOND * allowed + longest);
        vp_vec_free(&out.holds);
    }
}

TEST(short_holds_keep_the_rate)
{
    uint64_t seed = 3;
    struct outcome out =
        simulate((struct setting){2, 99, 50 * VP_MICROSECOND, 50 * VP_MICROSECOND, 0}, &seed);
    assert_int_equal(out.holds.count, out.ticks);
    vp_vec_free(&out.holds);
}

TEST(long_holds_use_most_of_the_budget_and_are_spread_evenly)
{
    uint64_t seed = 4;
    for (uint64_t usual = 250 * VP_MICROSECOND; usual <= 4 * VP_MILLISECOND; usual *= 2) {
        struct outcome out = simulate((struct setting){2, 99, usual, usual / 4, 0}, &seed);
        assert_in_range(out.held, DURATION / 50 * 3 / 4, DURATION / 50);
        assert_in_range(out.longest_gap, 1, 150 * usual + 100 * VP_MILLISECOND);
        vp_vec_free(&out.holds);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_second_is_overdrawn_by_holds_that_could_be_foreseen),
        cmocka_unit_test(a_slow_hold_overdraws_by_its_excess_at_most_and_is_paid_back),
        cmocka_unit_test(short_holds_keep_the_rate),
        cmocka_unit_test(long_holds_use_most_of_the_budget_and_are_spread_evenly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
