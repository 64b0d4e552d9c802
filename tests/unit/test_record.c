#include "base/clock.h"
#include "host/kernel.h"
#include "host/tasks.h"
#include "host/tracker.h"
#include "perfabi/records.h"
#include "perfabi/registers.h"
#include "perfabi/ring.h"
#include "record/load.h"
#include "source/perf/kernel_names.h"
#include "unit/check.h"
#include "unwind/x86/registers.h"

enum { PAGES = 64, PAGE = 4096 };

static void map(struct vp_tasks *tasks, uint32_t pid, uint64_t first, uint64_t count, uint64_t offset)
{
    struct vp_mapping mapping = {first * PAGE, count * PAGE, offset * PAGE, .path = "/no/such/file"};
    vp_tasks_apply(tasks, &(struct vp_event){.kind = VP_EVENT_MAP, .pid = pid, .tid = pid, .map = mapping});
}

/* The page of the file that is mapped there, plus one; or 0. */
static uint64_t page_at(struct vp_tasks *tasks, uint32_t pid, uint64_t page)
{
    const struct vp_region *region =
        vp_process_region(vp_tasks_thread(tasks, pid, pid)->process, page * PAGE);
    return region ? (region->offset + page * PAGE - region->start) / PAGE + 1 : 0;
}

TEST(address_spaces_agree_with_a_table_of_pages)
{
    uint64_t seed = 5, model[4][PAGES] = {{0}};
    struct vp_tasks tasks = {0};
    const uint32_t first_pid = INT32_MAX - 4; /* beyond any real one */
    for (int step = 0; step < 3000; step++) {
        uint32_t who = random_below(&seed, 4), other = (who + 1 + random_below(&seed, 3)) % 4,
                 pid = first_pid + who;
        uint32_t choice = random_below(&seed, 20), first = random_below(&seed, PAGES);
        struct vp_event event = {.kind = VP_EVENT_EXEC, .pid = pid, .tid = pid, .name = "new"};
        if (choice == 0) {
            vp_tasks_apply(&tasks, &event);
            memset(model[who], 0, sizeof model[who]);
        } else if (choice == 1) {
            event.kind = VP_EVENT_FORK;
            event.parent.pid = event.parent.tid = first_pid + other;
            vp_tasks_apply(&tasks, &event);
            memcpy(model[who], model[other], sizeof model[who]);
        } else {
            uint32_t count = 1 + random_below(&seed, VP_MIN(PAGES - first, 12u)),
                     offset = random_below(&seed, 9999);
            map(&tasks, pid, first, count, offset);
            for (uint32_t i = 0; i < count; i++)
                model[who][first + i] = offset + i + 1;
        }
        for (uint32_t page = 0; page < 4 * PAGES; page++)
            assert_int_equal(page_at(&tasks, first_pid + page / PAGES, page % PAGES),
                             model[page / PAGES][page % PAGES]);
    }
    vp_tasks_free(&tasks);
}

struct seen {
    uint64_t count, last;
};

static void see(void *context, struct vp_ring *ring, const struct perf_event_header *record, uint64_t time)
{
    (void)ring;
    struct seen *seen = context;
    assert_int_equal(time, seen->last + 1);
    assert_int_equal(vp_load((const uint8_t *)record + record->size - 8, 8),
                     time); /* whole, even if it wraps */
    seen->last = time;
    seen->count++;
}

TEST(rings_merge_by_time_across_their_ends)
{
    enum { RINGS = 5, WORDS = 512 };
    static uint64_t data[RINGS][WORDS];
    static struct perf_event_mmap_page control[RINGS];
    struct vp_ring rings[RINGS];
    for (int i = 0; i < RINGS; i++)
        rings[i] = (struct vp_ring){&control[i], (uint8_t *)data[i], .size = sizeof data[i]};
    uint64_t seed = 6, now = 0;
    struct seen seen = {0};
    for (int round = 0; round < 500; round++) {
        for (int i = 0; i < 20; i++) {
            uint32_t ring = random_below(&seed, RINGS), words = 5 + random_below(&seed, 8);
            struct perf_event_header header = {PERF_RECORD_SAMPLE, 0, (uint16_t)(8 * words)};
            now++;
            for (uint32_t word = 0; word < words; word++, control[ring].data_head += 8)
                data[ring][control[ring].data_head / 8 % WORDS] = word == 0 ? vp_load(&header, 8) : now;
        }
        uint64_t limit = now - random_below(&seed, 10);
        vp_rings_drain(rings, RINGS, limit, see, &seen);
        assert_int_equal(seen.count, limit);
    }
    for (int i = 0; i < RINGS; i++)
        free(rings[i].joined);
}

static void assert_kernel_name(const struct vp_host_kernel *kernel, uint64_t address, const char *image,
                               const char *name)
{
    struct vp_frame frame = {0};
    vp_host_kernel_name(kernel, address, &frame);
    assert_string_equal(frame.symbol ? frame.symbol : "", name);
    assert_string_equal(frame.image ? frame.image->path : "", image);
}

static void answer(struct vp_host_kernel *kernel, uint64_t address, const char *text)
{
    VP_FREED char *copy = vp_strdup(text);
    struct vp_kernel_function function;
    if (vp_kernel_names_parse(copy, address, &function))
        vp_host_kernel_add(kernel, &function);
}

TEST(the_kernels_answers_count_only_for_modules_that_were_there)
{
    struct vp_host_kernel kernel = {0}, later = {0};
    vp_host_kernel_load(&kernel, "", "mod 4096 0xffffffffc0000000\nother 4096 0xffffffffc0002000\n");
    answer(&kernel, 0xffffffffc0000110, "work+0x10/0x40 [mod]");
    answer(&kernel, 0xffffffff81000005, "first+0x5/0x100");
    answer(&kernel, 0xffffffffc0000210, "usurper+0x10/0x40 [new]");
    answer(&kernel, 0xffffffffc0000310, "moved+0x10/0x40 [other]");
    answer(&kernel, 0xffffffffc0000410, "0xffffffffc0000410");
    assert_kernel_name(&kernel, 0xffffffff810000ff, "[kernel]", "first");
    assert_kernel_name(&kernel, 0xffffffffc0000100, "[mod]", "work");
    for (uint64_t address = 0xffffffffc0000140; address < 0xffffffffc0000500; address += 16)
        assert_kernel_name(&kernel, address, "", "");
    vp_host_kernel_load(&later, "", "new 4096 0xffffffffc0000000\nother 4096 0xffffffffc0002000\n");
    assert_true(vp_host_kernel_lost_module(&kernel, &later, 0xffffffffc0000210));
    assert_false(vp_host_kernel_lost_module(&kernel, &later, 0xffffffffc0002210));
    vp_host_kernel_free(&kernel);
    vp_host_kernel_free(&later);
}

TEST(a_kernel_function_ends_at_data_and_at_the_end_of_its_module)
{
    struct vp_host_kernel kernel = {0};
    vp_host_kernel_load(&kernel,
                        "ffffffff81000000 T first\nffffffff81000100 t second\nffffffff81000200 T _etext\n"
                        "ffffffff82000000 D data\nffffffffc0000000 t work\t[mod]\n",
                        "mod 4096 0xffffffffc0000000\n");
    assert_kernel_name(&kernel, 0xffffffff810000ff, "[kernel]", "first");
    assert_kernel_name(&kernel, 0xffffffff81000100, "[kernel]", "second");
    assert_kernel_name(&kernel, 0xffffffff81000200, "", "");
    assert_kernel_name(&kernel, 0xffffffff82000010, "", "");
    assert_kernel_name(&kernel, 0xffffffffc0000fff, "[mod]", "work");
    assert_kernel_name(&kernel, 0xffffffffc0001000, "", "");
    vp_host_kernel_free(&kernel);
}

TEST(hidden_kernel_addresses_give_no_name)
{
    struct vp_host_kernel kernel = {0};
    struct vp_frame frame = {0};
    vp_host_kernel_load(&kernel, "0000000000000000 T first\n0000000000000000 t work\t[mod]\n",
                        "mod 4096 0x0\n");
    vp_host_kernel_name(&kernel, 0x10, &frame);
    assert_null(frame.symbol);
    assert_int_equal(frame.unnamed, VP_UNNAMED_KERNEL_HIDDEN);
    vp_host_kernel_free(&kernel);
}

TEST(every_sample_has_a_frame)
{
    struct vp_tracker *tracker = vp_tracker_new(&(struct vp_tracker_options){0});
    for (unsigned bits = 0; bits < 64; bits++) {
        struct vp_event event = {.kind = VP_EVENT_RAW_SAMPLE, .pid = INT32_MAX, .tid = INT32_MAX};
        event.raw.mode = bits & 1 ? VP_MODE_KERNEL : VP_MODE_USER;
        event.raw.kernel_chain_cut = bits & 2;
        event.raw.has_stacks = bits & 4;
        event.raw.in_guest = bits & 8;
        event.raw.user.abi = bits / 16 % 3;
        struct vp_sample sample;
        vp_tracker_resolve(tracker, &event, NULL, &sample);
        assert_true(sample.depth > 0);
    }
    vp_tracker_free(tracker);
}

static bool crowded;

static bool is_crowded(void)
{
    return crowded;
}

/* Whether it goes first after that long at that share of a CPU. */
static bool after(struct vp_load *load, unsigned milliseconds, unsigned percent)
{
    uint64_t time = milliseconds * VP_MILLISECOND;
    return vp_load_judge(load, load->since + time, load->cpu + time * percent / 100, is_crowded);
}

TEST(only_a_lasting_load_with_no_crowd_costs_the_recorder_its_priority)
{
    struct vp_load load = {.may_go_first = true};
    for (int spell = 0; spell < 10; spell++) {
        assert_true(after(&load, 300, 100) && load.heavy);
        assert_true(after(&load, 50, 5) && !load.heavy);
    }
    assert_true(after(&load, 300, 100));
    assert_false(after(&load, 300, 30));
    crowded = true;
    assert_true(after(&load, 300, 100));
    crowded = false;
    assert_false(after(&load, 50, 100));
    assert_true(after(&load, 50, 5));
    load.may_go_first = false;
    assert_false(after(&load, 50, 5));
}

TEST(registers_that_an_nmi_could_not_give_are_not_known)
{
    enum { BX = 1, R12 = 13, COUNT = 17 };
    for (int in_nmi = 0; in_nmi <= 1; in_nmi++) {
        uint64_t words[1 + COUNT] = {PERF_SAMPLE_REGS_ABI_64}, *values = words + 1;
        values[BX] = UINT64_MAX;
        for (int i = R12; i < COUNT; i++)
            values[i] = in_nmi ? UINT64_MAX : 0;
        struct vp_cursor c = vp_cursor_on(words, sizeof words);
        struct vp_registers registers = {0};
        vp_perf_parse_registers(&c, "x86_64", 0xff01ff, &registers);
        assert_int_equal(__builtin_popcount(registers.known), in_nmi ? COUNT - 5 : COUNT);
        assert_int_equal(vp_register_known(&registers, VP_RBX) + vp_register_known(&registers, VP_R15),
                         in_nmi ? 0 : 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(registers_that_an_nmi_could_not_give_are_not_known),
        cmocka_unit_test(address_spaces_agree_with_a_table_of_pages),
        cmocka_unit_test(rings_merge_by_time_across_their_ends),
        cmocka_unit_test(the_kernels_answers_count_only_for_modules_that_were_there),
        cmocka_unit_test(a_kernel_function_ends_at_data_and_at_the_end_of_its_module),
        cmocka_unit_test(hidden_kernel_addresses_give_no_name),
        cmocka_unit_test(every_sample_has_a_frame),
        cmocka_unit_test(only_a_lasting_load_with_no_crowd_costs_the_recorder_its_priority),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
