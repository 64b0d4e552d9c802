/* What samples are worth, through the writer and the loader. */
#include <math.h>
#include <sys/mman.h>

#include "base/file.h"
#include "query/loader.h"
#include "query/weights.h"
#include "store/writer.h"
#include "unit/check.h"

enum { MACHINES = 3, EVENTS = 2, SAMPLES = 400 };

/* Machine 0 has equal weights, which may be 0 or huge; the others have any. */
static void load_random_profile(struct vp_profile *profile, uint64_t *seed)
{
    VP_CLOSED int fd = memfd_create("profile", 0);
    struct vp_writer *writer = vp_writer_new(fd, false);
    struct vp_err err;
    for (uint32_t i = 0; i < MACHINES; i++)
        vp_writer_machine(writer, i, &(struct vp_machine){"host", "host", "", "", 1, 99});
    for (uint32_t i = 0; i < EVENTS; i++)
        vp_writer_counter(writer, i, &(struct vp_counter){"cycles", "cycles", "", .frequency = 99});
    uint64_t equal = random_below(seed, 4) ? random_next(seed) >> random_below(seed, 64) : 0;
    for (int i = 0; i < SAMPLES; i++) {
        struct vp_sample sample = {.machine = random_below(seed, MACHINES),
                                   .event = random_below(seed, EVENTS),
                                   .repeats = random_below(seed, 4) ? 0 : random_below(seed, 1 << 30),
                                   .task = {1, 1, "app", "app", ""},
                                   .frames = &(struct vp_frame){.symbol = "main"},
                                   .depth = 1};
        sample.weight = sample.machine == 0 ? equal : random_next(seed) >> random_below(seed, 64);
        sample.inferred = random_below(seed, 2) ? sample.repeats : 0;
        vp_writer_sample(writer, &sample);
    }
    assert_true(vp_writer_finish(writer, 0, &err));
    vp_writer_free(writer);
    lseek(fd, 0, SEEK_SET);
    assert_true(vp_profile_read(profile, fd, &err));
}

TEST(worths_add_up_to_the_samples_and_equal_weights_give_plain_counts)
{
    for (uint64_t round = 0, seed = 15; round < 50; round++) {
        VP_SCOPED(vp_profile_free) struct vp_profile profile = {0};
        load_random_profile(&profile, &seed);
        double worths[MACHINES][EVENTS] = {{0}}, counts[MACHINES][EVENTS] = {{0}};
        assert_int_equal(profile.samples.count, SAMPLES);
        VP_EACH (sample, &profile.samples) {
            const struct vp_context *context = &profile.contexts.at[sample->context];
            double worth = vp_sample_worth(&profile, sample), count = (double)context->count;
            worths[context->machine][context->event] += worth;
            counts[context->machine][context->event] += count;
            if (context->machine == 0) {
                assert_true(worth == count);
                assert_true(vp_sample_variance(&profile, sample) ==
                            (context->inferred ? count * count : count));
            }
        }
        for (int i = 0; i < MACHINES * EVENTS; i++)
            assert_true(fabs(worths[i / EVENTS][i % EVENTS] / counts[i / EVENTS][i % EVENTS] - 1) < 1e-9);
    }
}

TEST(rounding_keeps_each_number_and_every_running_sum_close)
{
    for (uint64_t round = 0, seed = 16; round < 200; round++) {
        double slack = round % 2 ? 0.5 : 2, scale = 0.01 * (1 + random_below(&seed, 300)), carry = 0,
               error = 0;
        for (int i = 0; i < 500; i++) {
            double worth =
                random_below(&seed, 5) ? scale * random_below(&seed, 1000) / 1000 : random_below(&seed, 9);
            double count = (double)vp_round_carrying(worth, &carry, slack);
            error += count - worth;
            assert_true(fabs(count - worth) < 1 && fabs(error) <= slack + 1e-6);
        }
    }
    assert_true(vp_round(1e300) == INT64_MAX && vp_round(-1) == 0 && vp_round(NAN) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(worths_add_up_to_the_samples_and_equal_weights_give_plain_counts),
        cmocka_unit_test(rounding_keeps_each_number_and_every_running_sum_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
