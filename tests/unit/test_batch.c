/* Samples that wait in a batch, against the same samples resolved as they come. */
#include <dlfcn.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/cpu.h"
#include "base/file.h"
#include "record/batch.h"
#include "unit/check.h"

enum { PROCESSES = 4, PLACES = 6, STACK_WORDS = 64, EVENTS = 20000 };
enum { BASE = 0x10000000, LENGTH = 0x40000, STACK = 0x70000000 };

struct side {
    struct vp_tracker *tracker;
    struct vp_buffer texts[PROCESSES]; /* a sample that cannot wait may overtake other processes' */
    uint64_t latest;                   /* of those that can: they keep their order */
    size_t named;
};

static void describe(void *context, const struct vp_event *raw, const struct vp_unwound *unwound)
{
    struct side *side = context;
    struct vp_buffer *text = &side->texts[INT32_MAX - raw->pid];
    if (raw->raw.lasting) {
        assert_true(raw->time > side->latest);
        side->latest = raw->time;
    }
    struct vp_sample sample;
    vp_tracker_resolve(side->tracker, raw, unwound, &sample);
    vp_buffer_uleb(text, sample.time);
    vp_buffer_uleb(text, sample.end);
    vp_buffer_string(text, sample.task.thread);
    for (const struct vp_frame *frame = sample.frames; frame < sample.frames + sample.depth; frame++) {
        vp_buffer_uleb(text, frame->address);
        vp_buffer_uleb(text, frame->unnamed);
        vp_buffer_string(text, frame->symbol ? frame->symbol : "");
        side->named += frame->symbol != NULL;
    }
}

static uint64_t some_address(uint64_t *seed)
{
    return BASE + random_below(seed, PLACES * LENGTH);
}

/* Half of the stack is in the sample itself and half in a further window. Some have none, and some
 * cannot wait. */
static struct vp_raw_sample some_sample(uint64_t *seed, uint64_t stack[STACK_WORDS],
                                        struct vp_stack_window *rest)
{
    const struct vp_arch *arch = vp_arch_of(vp_host_cpu.abi);
    size_t half = STACK_WORDS / 2 * sizeof *stack;
    for (size_t i = 0; i < STACK_WORDS; i++)
        stack[i] = some_address(seed);
    *rest = (struct vp_stack_window){STACK + half, (const uint8_t *)stack + half, half, NULL};
    struct vp_raw_sample raw = {some_address(seed), 1, .mode = VP_MODE_KERNEL, .has_stacks = true,
                                .lasting = random_below(seed, 16) > 0};
    raw.user = (struct vp_registers){.known = UINT32_MAX, .abi = vp_host_cpu.abi};
    raw.user.value[arch->pc] = raw.address;
    raw.user.value[arch->sp] = raw.user.value[arch->fp] = STACK;
    if (random_below(seed, 4)) {
        raw.mode = VP_MODE_USER;
        raw.stack = (const uint8_t *)stack;
        raw.stack_length = half;
        raw.more_stack = rest;
    }
    return raw;
}

TEST(waiting_changes_no_sample)
{
    static const uint8_t others[] = {VP_EVENT_MAP,  VP_EVENT_MAP,  VP_EVENT_MAP, VP_EVENT_MAP,
                                     VP_EVENT_EXIT, VP_EVENT_EXEC, VP_EVENT_NAME};
    static uint64_t stacks[EVENTS][STACK_WORDS];
    struct side now = {.tracker = vp_tracker_new(&(struct vp_tracker_options){0})};
    struct side later = {.tracker = vp_tracker_new(&(struct vp_tracker_options){0})};
    struct vp_batch *batch = vp_batch_new(1, &(struct vp_load){0}, later.tracker, describe, &later);
    struct stat self;
    assert_int_equal(stat("/proc/self/exe", &self), 0);
    VP_FREED char *path = realpath("/proc/self/exe", NULL);
    Dl_info program;
    assert_true(dladdr(others, &program));
    uint64_t code = (uintptr_t)describe - (uintptr_t)program.dli_fbase;
    /* Samples from the future are never too old to wait. */
    uint64_t seed = 1, time = vp_now() + 3600 * VP_SECOND;
    size_t lent = 0, kept = 0;
    for (size_t i = 0; i < EVENTS; i++) {
        uint32_t pid = INT32_MAX - random_below(&seed, PROCESSES);
        time += random_below(&seed, 40) ? VP_MILLISECOND : 2 * VP_EXIT_GRACE;
        struct vp_event event = {VP_EVENT_RAW_SAMPLE, .time = time, .pid = pid, .tid = pid};
        struct vp_stack_window rest;
        if (random_below(&seed, 4)) {
            event.raw = some_sample(&seed, stacks[i], &rest);
            describe(&now, &event, NULL);
            if (!vp_batch_add(batch, &event))
                describe(&later, &event, NULL);
        } else {
            event.kind = others[random_below(&seed, VP_COUNT(others))];
            if (event.kind == VP_EVENT_MAP)
                event.map =
                    (struct vp_mapping){some_address(&seed), LENGTH, code, path, .inode = self.st_ino};
            else
                event.name = i % 2 ? "odd" : "even";
            vp_tracker_apply(now.tracker, &event);
            vp_batch_make_way(batch, &event);
            vp_tracker_apply(later.tracker, &event);
        }
        if (random_below(&seed, 4) == 0) {
            vp_batch_keep_or_finish(batch);
            kept += vp_batch_due(batch) != UINT64_MAX;
            for (; lent <= i; lent++)
                memset(stacks[lent], 0, sizeof *stacks);
        }
    }
    vp_batch_finish(batch);
    assert_true(now.named > EVENTS / 10 && kept > EVENTS / 10);
    for (size_t i = 0; i < PROCESSES; i++) {
        assert_int_equal(later.texts[i].count, now.texts[i].count);
        assert_true(memcmp(later.texts[i].at, now.texts[i].at, now.texts[i].count) == 0);
        vp_buffer_free(&now.texts[i]);
        vp_buffer_free(&later.texts[i]);
    }
    vp_batch_free(batch);
    vp_tracker_free(now.tracker);
    vp_tracker_free(later.tracker);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(waiting_changes_no_sample)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
