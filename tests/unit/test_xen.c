#include "unit/check.h"

#include <string.h>

#include "base/clock.h"
#include "guest/xen/stack.h"
#include "host/tracker.h"
#include "perfabi/records.h"
#include "source/xen/context.h"
#include "source/xen/events.h"
#include "source/xen/neighbours.h"
#include "source/xen/ring.h"
#include "source/xen/runstate.h"
#include "source/xen/x86/abi.h"
#include "stream/event_log.h"
#include "unit/fake_machine.h"
#include "unwind/x86/registers.h"

#define TEXT UINT64_C(0xffff82d040200000)
#define STACK UINT64_C(0xffff830000008000)

static const char symbols[] = "ffff82d040200000 T _stext\n"
                              "ffff82d040200000 T entry\n"
                              "ffff82d040200100 t hypercall.c#dispatch\n"
                              "ffff82d040200200 T work\n"
                              "ffff82d040200300 T leaf\n"
                              "ffff82d040200400 T earlier\n"
                              "ffff82d040200500 T handler\n"
                              "ffff82d040200600 T _etext\n"
                              "ffff82d040201000 D idle_vcpu\n";

TEST(only_xens_functions_have_names)
{
    struct vp_hypervisor_image xen = {0};
    assert_int_equal(vp_hypervisor_frame(&xen, TEXT, 0).unnamed, VP_UNNAMED_HYPERVISOR_UNKNOWN);
    vp_xen_image_load(&xen, symbols, &(struct vp_build_id){0});
    assert_string_equal(vp_hypervisor_frame(&xen, TEXT + 1, 0).symbol, "entry");
    assert_string_equal(vp_hypervisor_frame(&xen, TEXT + 0x1ff, 0).symbol, "dispatch");
    assert_string_equal(vp_hypervisor_frame(&xen, UINT64_C(0xffff82d07fffe000), 0).symbol, "[entry stubs]");
    const uint64_t outside[] = {TEXT - 1, TEXT + 0x600, TEXT + 0x1000, (uint32_t)TEXT};
    for (size_t i = 0; i < VP_COUNT(outside); i++) {
        struct vp_frame frame = vp_hypervisor_frame(&xen, outside[i], 0);
        assert_true(!frame.symbol && frame.address == outside[i] && frame.unnamed == VP_UNNAMED_NO_MAPPING);
    }
    vp_hypervisor_image_free(&xen);
}

/* Xen's side of a ring, as xenoprof_add_sample has it. */
static bool log_record(struct vp_xenoprof_ring *ring, size_t width, uint64_t address, uint8_t mode)
{
    if ((ring->head + 1) % ring->capacity == ring->tail) {
        ring->lost++;
        return false;
    }
    uint8_t *record = (uint8_t *)ring + 48 + ring->head * width;
    memcpy(record, &address, 8);
    record[8] = mode;
    record[9] = 1;
    ring->head = (ring->head + 1) % ring->capacity;
    return true;
}

typedef VP_VEC(struct vp_counted) samples;

static void keep(void *context, struct vp_counted *sample)
{
    vp_vec_push((samples *)context, *sample);
}

TEST(a_ring_of_either_width_gives_each_sample_or_counts_it)
{
    static const uint8_t modes[] = {VP_MODE_USER, VP_MODE_KERNEL, VP_MODE_HYPERVISOR};
    uint64_t seed = 5;
    for (size_t width = 12; width <= 16; width += 4) {
        VP_FREED struct vp_xenoprof_ring *ring = vp_alloc(48 + 37 * width, 1);
        *ring = (struct vp_xenoprof_ring){.capacity = 37, .vcpu = 3, .lost = UINT32_MAX};
        struct vp_xenoprof_reader reader;
        assert_false(vp_xenoprof_reader_open(&reader, ring, 48 + 37 * 8));
        assert_true(vp_xenoprof_reader_open(&reader, ring, 48 + 37 * width));
        samples taken = {0};
        uint64_t logged = 0, dropped = 0, lost = 0;
        for (unsigned round = 0; round < 500; round++) {
            for (uint32_t i = random_below(&seed, 50); i > 0; i--)
                *(log_record(ring, width, TEXT + logged, logged % 3) ? &logged : &dropped) += 1;
            lost += vp_xenoprof_read(&reader, false, keep, &taken);
        }
        assert_true(taken.count == logged && lost == dropped && dropped > 0);
        for (size_t i = 0; i < taken.count; i++)
            assert_true(taken.at[i].addresses[0] == TEXT + i && taken.at[i].mode == modes[i % 3] &&
                        taken.at[i].vcpu == 3 && taken.at[i].event == 1 && taken.at[i].depth == 1);
        vp_vec_free(&taken);
    }
}

TEST(a_backtrace_that_is_read_half_written_invents_no_sample)
{
    VP_FREED struct vp_xenoprof_ring *ring = vp_alloc(48 + 64 * 16, 1);
    ring->capacity = 64;
    struct vp_xenoprof_reader reader;
    assert_true(vp_xenoprof_reader_open(&reader, ring, 48 + 64 * 16));
    uint64_t seed = 6;
    samples taken = {0};
    for (uint64_t number = 0; number < 300; number++) {
        for (uint64_t i = 0; i < 5; i++) {
            assert_true(log_record(ring, 16, i == 0 ? VP_XENOPROF_ESCAPE : TEXT + 8 * number + i, 2));
            if (i == 4 || random_below(&seed, 6) == 0)
                vp_xenoprof_read(&reader, true, keep, &taken);
        }
    }
    assert_int_equal(taken.count, 300);
    size_t whole = 0;
    for (size_t number = 0; number < taken.count; number++) {
        whole += taken.at[number].depth == 4;
        for (size_t i = 0; i < taken.at[number].depth; i++)
            assert_true(taken.at[number].addresses[i] == TEXT + 8 * number + i + 1);
    }
    assert_in_range(whole, 100, 299);
    vp_vec_free(&taken);
}

TEST(events_get_the_codes_and_counters_of_their_cpu)
{
    static const char *const texts[] = {"instructions", "r0141:60000::", "CPU_CLK_UNHALTED:0x20000:0:1:0",
                                        "cache-misses"};
    struct vp_xenoprof_event events[4];
    struct vp_xenoprof_counter counters[VP_XENOPROF_MAX_COUNTERS];
    struct vp_err err;
    for (size_t i = 0; i < VP_COUNT(texts); i++)
        assert_int_equal(vp_xenoprof_parse_event(texts[i], 0, &events[i], &err), i != 1);
    assert_true(vp_xenoprof_parse_event("r0141", 70000, &events[1], &err));

    assert_true(
        vp_xenoprof_assign(&(struct vp_xenoprof_init){6, 1, "x86-64/family15h"}, events, 4, counters, &err));
    const struct vp_xenoprof_counter *cycles = &counters[events[2].counter],
                                     *raw = &counters[events[1].counter];
    assert_true(events[2].counter < 3 && events[3].counter < 3 && !counters[4].enabled &&
                counters[7].index == 7);
    assert_true(cycles->event == 0x76 && cycles->period == 0x20000 && cycles->kernel && !cycles->user);
    assert_true(raw->event == 0x41 && raw->unit_mask == 1 && raw->period == 70000);

    assert_true(
        vp_xenoprof_assign(&(struct vp_xenoprof_init){4, 1, "i386/arch_perfmon"}, events, 4, counters, &err));
    assert_true(counters[events[2].counter].event == 0x3c && counters[events[3].counter].unit_mask == 0x41);
    assert_false(
        vp_xenoprof_assign(&(struct vp_xenoprof_init){2, 1, "i386/core_2"}, events, 4, counters, &err));

    static const char *const bad[] = {"",
                                      "cycle",
                                      "cycles:1",
                                      "cycles:0x80000000",
                                      "r",
                                      "r12345",
                                      "cycles:-100000",
                                      "cycles:100000:256",
                                      "cycles:x",
                                      "cycles:100000:0:0:0",
                                      "cycles:100000:0:1:1:1"};
    for (size_t i = 0; i < VP_COUNT(bad); i++)
        assert_true(!vp_xenoprof_parse_event(bad[i], 0, events, &err) && err.kind == VP_E_USAGE);
}

TEST(a_vcpu_that_is_never_seen_running_gets_the_share_that_it_ran)
{
    for (uint64_t percent = 0; percent <= 100; percent += 20) {
        struct vp_xen_account account = {0};
        unsigned running = 0;
        for (uint64_t i = 1; i <= 1000; i++) {
            struct vp_xen_vcpu_info info = {.online = 1, .cpu_time = i * percent * VP_MILLISECOND / 10};
            running += vp_xen_classify(&account, &info, i * 10 * VP_MILLISECOND) == VP_XEN_RUNNING;
        }
        assert_in_range(running + 2, percent * 10, percent * 10 + 2);
    }
}

TEST(the_contexts_of_32_bit_domains_keep_their_high_addresses)
{
    struct vp_vcpu_state out;
    VP_FREED struct vp_xen_pv32_context *pv = vp_new(struct vp_xen_pv32_context);
    *pv = (struct vp_xen_pv32_context){.flags = VP_XEN_IN_KERNEL, .ip = 0xc1000000, .cr = {[3] = 0x12345007}};
    vp_xen_vcpu_state(VP_XEN_TYPE_PV_32, pv, &out);
    assert_true(out.page_root == UINT64_C(0x712345000) && out.paging == VP_PAGING_PAE && out.flags == 0);
    assert_true(out.registers.abi == VP_ABI_I386 && out.registers.value[VP_EIP] == 0xc1000000);

    struct vp_xen_hvm_context hvm = {
        .ip = 0x10, .cs_base = 0xf0000, .cr0 = 1u << 31, .cr4 = 1 << 5, .ss_rights = 0x60};
    vp_xen_vcpu_state(VP_XEN_TYPE_HVM, &hvm, &out);
    assert_true(out.registers.value[VP_EIP] == 0xf0010 && out.paging == VP_PAGING_PAE &&
                out.flags == VP_VCPU_USER);
}

/* In each function, at 0x10, a call to the next one; `earlier` calls `entry`. */
static struct machine *xen_with_calls(struct vp_hypervisor_image *names, bool frame_pointers)
{
    struct machine *machine = machine_new(VP_PAGING_4_LEVEL);
    uint8_t *code = machine_place(machine, TEXT, NULL, VP_PAGE, 0);
    for (size_t at = 0; at < 0x600; at += 0x100) {
        static const uint8_t prologue[] = {0x55, 0x48, 0x89, 0xe5};
        memcpy(code + at, prologue, frame_pointers ? sizeof prologue : 0);
        code[at + 0x10] = 0xe8;
        memcpy(code + at + 0x11, &(int32_t){at == 0x400 ? -0x415 : at == 0x500 ? -0x215 : 0xeb}, 4);
    }
    vp_xen_image_load(names, symbols, &(struct vp_build_id){0});
    assert_int_equal(vp_xen_has_frame_pointers(names, &machine->space), frame_pointers);
    return machine;
}

static void assert_walk(bool frame_pointers, const uint64_t *words, size_t count, uint64_t bp,
                        const char *expected, enum vp_stack_end end)
{
    struct vp_hypervisor_image names = {0};
    struct machine *machine = xen_with_calls(&names, frame_pointers);
    struct vp_stack_window stack = {STACK, (const uint8_t *)words, count * 8, NULL};
    struct vp_xen_walk walk = {&names, &machine->space, &stack, STACK + count * 8, frame_pointers};
    struct vp_registers registers = {
        {[VP_RIP] = TEXT + 0x320, [VP_RSP] = STACK, [VP_RBP] = bp}, UINT32_MAX, .abi = VP_ABI_X86_64};
    vp_frames frames = {0};
    assert_int_equal(vp_xen_unwind(&walk, &registers, &frames), end);
    struct vp_buffer text = {0};
    VP_EACH (frame, &frames) {
        vp_buffer_put(&text, frame->symbol, strlen(frame->symbol));
        vp_buffer_put(&text, frame->flags & VP_FRAME_GUESSED ? "?" : ";", 1);
    }
    assert_string_equal(vp_buffer_text(&text), expected);
    vp_buffer_free(&text);
    vp_vec_free(&frames);
    vp_hypervisor_image_free(&names);
    machine_free(machine);
}

#define FROM(function) (TEXT + (function) + 0x15)
enum { ENTRY = 0, DISPATCH = 0x100, WORK = 0x200, LEAF = 0x300, EARLIER = 0x400, HANDLER = 0x500 };

TEST(scanned_frames_are_guesses_and_stale_calls_are_passed_over)
{
    const uint64_t stack[] = {FROM(EARLIER), TEXT + WORK,    FROM(WORK), 7,
                              FROM(LEAF),    FROM(DISPATCH), FROM(ENTRY)};
    assert_walk(false, stack, VP_COUNT(stack), 0, "leaf;work?dispatch?entry?", VP_END_COMPLETE);
    const uint64_t junk[64] = {FROM(EARLIER)};
    assert_walk(false, junk, VP_COUNT(junk), 0, "leaf;", VP_END_NO_UNWIND_INFO);
}

TEST(frame_pointers_lead_through_prologues_and_interrupts)
{
    const uint64_t plain[] = {0,          STACK + 24, FROM(WORK), STACK + 40, FROM(DISPATCH), ~(STACK + 88),
                              FROM(ENTRY)};
    assert_walk(true, plain, VP_COUNT(plain), STACK + 8, "leaf;work;dispatch;entry;", VP_END_COMPLETE);
    const uint64_t prologue[] = {FROM(WORK), STACK + 24, FROM(DISPATCH), ~(STACK + 72), FROM(ENTRY)};
    assert_walk(true, prologue, VP_COUNT(prologue), STACK + 8, "leaf;work;dispatch;entry;", VP_END_COMPLETE);
    const uint64_t interrupted[] = {~(STACK + 16), FROM(HANDLER),  STACK + 128, [14] = TEXT + DISPATCH + 4,
                                    0xe008,        ~(STACK + 176), FROM(ENTRY)};
    assert_walk(true, interrupted, VP_COUNT(interrupted), STACK, "leaf;handler;dispatch;entry;",
                VP_END_COMPLETE);
    const uint64_t loop[64] = {STACK, FROM(WORK)};
    assert_walk(true, loop, VP_COUNT(loop), STACK, "leaf;work;", VP_END_NO_UNWIND_INFO);
}

/* Through an event log, as record --replay would. */
static void replay(struct vp_tracker *tracker, struct vp_event event, struct vp_sample *out)
{
    static struct vp_event_log_room room;
    struct vp_buffer event_log = {0};
    vp_event_log_encode(&event_log, &event);
    struct vp_cursor cursor = vp_cursor_on(event_log.at, event_log.count);
    assert_true(vp_event_log_decode(&cursor, &event, &room));
    if (out)
        vp_tracker_resolve(tracker, &event, NULL, out);
    else
        vp_tracker_apply(tracker, &event);
    vp_buffer_free(&event_log);
}

static void replay_event(void *tracker, const struct vp_event *event)
{
    replay(tracker, *event, NULL);
}

static void announce_xen(struct vp_tracker *tracker, bool works_for_any)
{
    VP_SCOPED(vp_hypervisor_image_free) struct vp_hypervisor_image xen = {0};
    vp_xen_image_load(&xen, symbols, &(struct vp_build_id){1, {9}});
    vp_hypervisor_image_emit(&xen, works_for_any, &(struct vp_sink){replay_event, tracker});
}

static struct vp_sample perf_sample(struct vp_tracker *tracker, uint16_t mode, uint64_t address)
{
    struct {
        struct perf_event_header header;
        uint64_t id, address, task, time, cpu, period;
    } record = {{PERF_RECORD_SAMPLE, mode, sizeof record}, 1, address, UINT64_C(7) << 32 | 7, 1, 0, 1000};
    struct vp_event event = {0};
    struct vp_sample sample;
    struct perf_event_attr attr = vp_perf_attr(0, 0);
    assert_true(vp_perf_parse_sample(NULL, &attr, &record.header, &event));
    replay(tracker, event, &sample);
    return sample;
}

/* Linux passes Xen's address on with the mode that the interrupted vCPU was in. */
TEST(the_vpmu_gives_named_samples_in_xen)
{
    for (int all = 0; all <= 1; all++) {
        struct vp_tracker *tracker = vp_tracker_new(&(struct vp_tracker_options){0});
        replay(tracker, (struct vp_event){VP_EVENT_EXEC, .pid = 7, .tid = 7, .name = "qemu-dm"}, NULL);
        assert_int_equal(perf_sample(tracker, PERF_RECORD_MISC_KERNEL, TEXT + WORK).mode, VP_MODE_KERNEL);
        announce_xen(tracker, all);
        for (uint16_t mode = PERF_RECORD_MISC_KERNEL; mode <= PERF_RECORD_MISC_HYPERVISOR; mode++) {
            struct vp_sample sample = perf_sample(tracker, mode, TEXT + WORK + 3);
            assert_true(sample.mode == VP_MODE_HYPERVISOR && sample.depth == 1 && sample.weight == 1000);
            assert_string_equal(sample.frames[0].symbol, "work");
            assert_int_equal(sample.frames[0].image->build_id.bytes[0], 9);
            assert_string_equal(sample.task.process, all ? "[xen]" : "qemu-dm");
        }
        assert_int_equal(perf_sample(tracker, PERF_RECORD_MISC_GUEST_KERNEL, TEXT).frames[0].unnamed,
                         VP_UNNAMED_IN_GUEST);
        assert_int_equal(perf_sample(tracker, PERF_RECORD_MISC_KERNEL, UINT64_C(0xffffffff81000000)).mode,
                         VP_MODE_KERNEL);
        vp_tracker_free(tracker);
    }
}

TEST(an_address_that_two_programs_use_is_given_to_neither)
{
    struct vp_tracker *tracker = vp_tracker_new(&(struct vp_tracker_options){0});
    struct vp_event sample = {VP_EVENT_RAW_SAMPLE, .pid = VP_ANY_TASK, .tid = VP_ANY_TASK,
                              .raw = {.address = 0x400010}};
    struct vp_sample out;
    announce_xen(tracker, false);
    for (uint32_t pid = 1; pid <= 2; pid++) {
        struct vp_mapping map = {0x400000, 0x1000, 0, pid == 1 ? "/no/first" : "/no/second", .inode = pid};
        replay(tracker, (struct vp_event){VP_EVENT_EXEC, .pid = pid, .tid = pid, .name = map.path + 4}, NULL);
        replay(tracker, (struct vp_event){VP_EVENT_MAP, .pid = pid, .tid = pid, .map = map}, NULL);
        replay(tracker, sample, &out);
        assert_string_equal(out.task.process, pid == 1 ? "first" : "[vcpu 0]");
    }
    assert_true(!out.frames[0].image && out.frames[0].unnamed == VP_UNNAMED_TASK_UNKNOWN);
    vp_tracker_free(tracker);
}

/* Domain 1 waits all of the time. Domains 2 and 3 use some of its CPU, and domain 4 another. */
TEST(a_wait_is_blamed_on_neighbours_only_as_far_as_they_ran)
{
    enum { SCANS = 200, SAMPLES = 10, PERIOD = 1000 };
    uint64_t seed = 20;
    for (int round = 0; round < 20; round++) {
        uint64_t first = random_below(&seed, 300), second = random_below(&seed, 300);
        if (round % 2)
            second = PERIOD - first;
        VP_SCOPED(vp_xen_neighbours_free)
        struct vp_xen_neighbours neighbours = {.own_id = 1, .is_capped = true};
        for (uint16_t id = 2; id <= 4; id++) {
            uint64_t ran = id == 2 ? first : id == 3 ? second : PERIOD;
            vp_vec_push(&neighbours.domains, (struct vp_xen_listed){id, ""});
            vp_vec_push(&neighbours.all.uses,
                        (struct vp_neighbour_use){id / 4, (uint64_t)id << 32, SAMPLES * ran, 0, id});
        }
        struct vp_xen_wait wait = {0};
        double blamed[2] = {0}, throttled = 0, each = (double)PERIOD / (SCANS * SAMPLES);
        for (int i = 0; i < SCANS * SAMPLES; i++) {
            neighbours.all.scanned = (uint64_t)i / SAMPLES;
            neighbours.all.has_compared = i >= SAMPLES;
            struct vp_standstill why =
                vp_xen_explain_wait(&neighbours, &(struct vp_xen_vcpu_info){0}, &wait, PERIOD);
            assert_string_not_equal(why.cause, "[guest 4]");
            *(why.mode == VP_MODE_THROTTLED ? &throttled : &blamed[strcmp(why.cause, "[guest 3]") == 0]) +=
                each;
        }
        assert_float_equal(blamed[0], first, 15);
        assert_float_equal(blamed[1], second, 15);
        assert_float_equal(throttled, (PERIOD - first - second), 15);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_xens_functions_have_names),
        cmocka_unit_test(a_ring_of_either_width_gives_each_sample_or_counts_it),
        cmocka_unit_test(a_backtrace_that_is_read_half_written_invents_no_sample),
        cmocka_unit_test(events_get_the_codes_and_counters_of_their_cpu),
        cmocka_unit_test(a_vcpu_that_is_never_seen_running_gets_the_share_that_it_ran),
        cmocka_unit_test(a_wait_is_blamed_on_neighbours_only_as_far_as_they_ran),
        cmocka_unit_test(the_contexts_of_32_bit_domains_keep_their_high_addresses),
        cmocka_unit_test(scanned_frames_are_guesses_and_stale_calls_are_passed_over),
        cmocka_unit_test(frame_pointers_lead_through_prologues_and_interrupts),
        cmocka_unit_test(the_vpmu_gives_named_samples_in_xen),
        cmocka_unit_test(an_address_that_two_programs_use_is_given_to_neither),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
