/* The window on a running recording, and the ordering of perf's records. */
#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "query/live.h"
#include "source/perfdata/order.h"
#include "store/writer.h"
#include "unit/check.h"

enum { SECONDS = 60, RATE = 8000, WINDOW = 2 };

/* Each sample has a stack of its own, and its second as its function's name. */
static int write_restless_recording(void)
{
    static const struct vp_image image = {.serial = 1, .path = "/bin/app"};
    int fd = memfd_create("recording", 0);
    struct vp_writer *writer = vp_writer_new(fd, true);
    struct vp_err err;
    vp_writer_machine(writer, 0, &(struct vp_machine){"host", "host", "", "", 1, RATE});
    vp_writer_begin(writer, VP_SECOND, 0, "");
    for (uint64_t i = 0; i < SECONDS * RATE; i++) {
        VP_FREED char *name = vp_format("%u", (unsigned)(i / RATE));
        struct vp_frame frame = {&image, name, i, .symbol_offset = (uint32_t)(i % RATE)};
        uint64_t time = VP_SECOND + i * (VP_SECOND / RATE) + VP_MICROSECOND;
        vp_writer_sample(writer, &(struct vp_sample){time, .task = {1, 1, "app", "app", ""}, .frames = &frame,
                                                     .depth = 1});
        if ((i + 1) % RATE == 0)
            assert_true(vp_writer_flush(writer, VP_SECOND + (i + 1) / RATE * VP_SECOND, &err));
    }
    vp_writer_free(writer);
    lseek(fd, 0, SEEK_SET);
    return fd;
}

static void the_window_is_whole_and_memory_is_bounded_across_segments(void **state)
{
    (void)state;
    VP_CLOSED int fd = write_restless_recording();
    VP_SCOPED(vp_buffer_free) struct vp_buffer bytes = {0};
    struct vp_live *live = vp_live_new(WINDOW * VP_SECOND, false);
    struct vp_err err;
    for (uint64_t seed = 1; vp_read_some(fd, &bytes, 1 + random_below(&seed, 30000)) > 0; bytes.count = 0) {
        assert_true(vp_live_feed(live, bytes.at, bytes.count, &err));
        const struct vp_profile *profile = vp_live_profile(live);
        assert_true(vp_profile_complete(profile));
        assert_true(profile->frames.count < SECONDS * RATE / 3);
        if (vp_live_elapsed(live) >= WINDOW * VP_SECOND)
            assert_in_range(profile->total, WINDOW * RATE, WINDOW * RATE + 1);
        VP_EACH (sample, &profile->samples)
            assert_int_equal(strtoul(vp_profile_leaf(profile, sample->stack)->symbol, NULL, 10),
                             sample->time / VP_SECOND - 1);
    }
    assert_int_equal(vp_live_elapsed(live), SECONDS * VP_SECOND);
    vp_live_free(live);
}

struct timed_record {
    struct perf_event_header header;
    uint64_t time;
};

struct receiver {
    uint64_t last, count;
};

static void receive(void *context, const struct perf_event_header *record)
{
    struct receiver *receiver = context;
    uint64_t time = ((const struct timed_record *)record)->time;
    assert_true(time >= receiver->last);
    receiver->last = time;
    receiver->count++;
}

/* As perf does: each CPU's buffer is emptied in turn, while time goes on. */
static void records_come_out_in_order_however_the_rounds_fall(void **state)
{
    (void)state;
    enum { CPUS = 5, ROUNDS = 300 };
    struct receiver receiver = {0};
    struct vp_record_order order = {.deliver = receive, .context = &receiver};
    uint64_t seed = 2, now = 1, emptied[CPUS] = {0}, added = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (int cpu = 0; cpu < CPUS; cpu++) {
            now += random_below(&seed, 50);
            for (uint64_t time = emptied[cpu] + 1; time <= now;
                 time += 1 + random_below(&seed, 40), added++) {
                struct timed_record *record = vp_new(struct timed_record);
                *record = (struct timed_record){{.size = sizeof *record}, time};
                vp_order_add(&order, &record->header, time);
            }
            emptied[cpu] = now;
        }
        vp_order_end_round(&order);
        assert_true(order.queue.count < 200);
    }
    vp_order_finish(&order);
    assert_int_equal(receiver.count, added);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_window_is_whole_and_memory_is_bounded_across_segments),
        cmocka_unit_test(records_come_out_in_order_however_the_rounds_fall),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
