/* Samples and their copies, on a machine that loses samples and stands still at any point. */
#include "source/perf/pairing.h"
#include "unit/check.h"

enum { SAMPLES = 512, PERIOD = 1000 };

static uint64_t pause_of(uint64_t *seed)
{
    return random_below(seed, 4) ? 1 + random_below(seed, 10) : random_below(seed, 20 * PERIOD);
}

/* Returns how many samples went without their copy. Their stack pointers are of `depths` kinds. */
static unsigned play(uint64_t *seed, bool time_comes_first, uint32_t depths)
{
    static struct vp_copier_label labels[SAMPLES];
    uint64_t times[SAMPLES], now = 0, position = 0;
    for (unsigned i = 0; i < SAMPLES; i++) {
        times[i] = now += PERIOD;
        labels[i] = (struct vp_copier_label){
            .slots = 1, .sp = 16 + 16 * (uint64_t)(depths ? random_below(seed, depths) : i)};
        labels[i].began = now += 1 + pause_of(seed);
        labels[i].ended = now += pause_of(seed);
        now += pause_of(seed);
        times[i] = time_comes_first ? times[i] : now;
    }
    struct vp_pairing pairing = {labels, .slots = SAMPLES};
    unsigned missed = 0;
    for (unsigned i = 0; i < SAMPLES; i++) {
        if (random_below(seed, 16) == 0) {
            pairing.out_of_step = true;
            continue;
        }
        bool found = vp_pair(&pairing, SAMPLES, times[i], labels[i].sp, &position);
        assert_true(!found || labels[position].sp == labels[i].sp);
        missed += !found || position != i;
    }
    return missed;
}

TEST(a_sample_gets_its_own_copy_if_the_stack_pointers_differ)
{
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++)
        assert_int_equal(play(&seed, round % 2, 0), 0);
}

TEST(one_wrong_pair_does_not_spoil_those_behind_it)
{
    uint64_t seed = 2;
    for (int round = 0; round < 200; round++)
        assert_in_range(play(&seed, round % 2, 4), 0, SAMPLES / 25);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sample_gets_its_own_copy_if_the_stack_pointers_differ),
        cmocka_unit_test(one_wrong_pair_does_not_spoil_those_behind_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
