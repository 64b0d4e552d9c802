/* The unwinder on this very program, against the compiler's own. */
#include <execinfo.h>
#include <fcntl.h>
#include <ucontext.h>

#include "base/cpu.h"
#include "base/file.h"
#include "source/perf/survey.h"
#include "tools/own_walk.h"
#include "unit/check.h"

enum { MAX_FRAMES = 64 };

static struct {
    struct vp_tasks tasks;
    struct vp_registers registers;
    uint8_t bytes[1 << 16];
    struct vp_stack_window stack;
    void *expected[MAX_FRAMES];
    size_t depth;
} capture;
static struct vp_trace trace;
static volatile int sink;

static void apply(void *context, const struct vp_event *event)
{
    vp_tasks_apply(context, event);
}

__attribute__((noinline)) static void take_capture(void)
{
    ucontext_t context;
    getcontext(&context);
    capture.registers.abi = vp_host_cpu.abi;
#ifdef __aarch64__
    const mcontext_t *r = &context.uc_mcontext;
    for (unsigned i = 0; i < VP_COUNT(r->regs); i++)
        vp_register_set(&capture.registers, i, r->regs[i]);
    vp_register_set(&capture.registers, vp_arch_of(VP_ABI_ARM64)->sp, r->sp);
    vp_register_set(&capture.registers, vp_arch_of(VP_ABI_ARM64)->pc, r->pc);
#else
    static const int order[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
    for (unsigned i = 0; i < VP_COUNT(order); i++)
        vp_register_set(&capture.registers, i, (uint64_t)context.uc_mcontext.gregs[order[i]]);
#endif
    uint64_t sp = capture.registers.value[vp_arch_of(vp_host_cpu.abi)->sp];
    VP_CLOSED int memory = open("/proc/self/mem", O_RDONLY);
    ssize_t length = pread(memory, capture.bytes, sizeof capture.bytes, (off_t)sp);
    capture.stack = (struct vp_stack_window){sp, capture.bytes, (size_t)length, NULL};
    capture.depth = (size_t)backtrace(capture.expected, MAX_FRAMES);
}

static int compare_and_capture(const void *a, const void *b)
{
    take_capture();
    return *(const int *)a - *(const int *)b;
}

__attribute__((noinline)) static void through_the_c_library(size_t size)
{
    int *numbers = __builtin_alloca(size);
    numbers[0] = 2, numbers[1] = 1;
    qsort(numbers, 2, sizeof *numbers, compare_and_capture);
    sink = numbers[0];
}

static int set_up(void **state)
{
    (void)state;
    struct vp_survey survey = {0};
    through_the_c_library(64 + (size_t)sink);
    vp_survey_process(&survey, (uint32_t)getpid(), &(struct vp_sink){apply, &capture.tasks});
    vp_survey_free(&survey);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    vp_tasks_free(&capture.tasks);
    return 0;
}

static void unwind(const struct vp_stack_window *stack)
{
    walk_own_process(&capture.tasks, (uint32_t)getpid(), &capture.registers, stack, &trace);
}

/* Counted from the root, since a sanitizer adds frames of its own to backtrace(). */
static void assert_callers(size_t whole_depth)
{
    for (size_t i = 1; i < trace.depth; i++)
        assert_int_equal(trace.address[i] + 1, (uintptr_t)capture.expected[capture.depth - whole_depth + i]);
}

TEST(a_whole_stack_gives_what_backtrace_gives)
{
    unwind(&capture.stack);
    assert_int_equal(trace.end, VP_END_COMPLETE);
    assert_in_range(trace.depth, capture.depth - 1, capture.depth);
    assert_callers(trace.depth);
}

TEST(a_short_stack_loses_frames_but_invents_none)
{
    unwind(&capture.stack);
    size_t whole = trace.depth;
    for (struct vp_stack_window cut = capture.stack; cut.length > 0; cut.length -= VP_MIN(cut.length, 4u)) {
        unwind(&cut);
        assert_callers(whole);
        assert_int_equal(trace.end, trace.depth == whole ? VP_END_COMPLETE : VP_END_COPY_TOO_SHORT);
    }
}

TEST(a_scrambled_stack_ends)
{
    static uint64_t words[1024];
    uint64_t seed = 4;
    for (int round = 0; round < 2000; round++) {
        for (size_t i = 0; i < VP_COUNT(words); i++)
            words[i] = random_below(&seed, 2)
                           ? (uintptr_t)capture.expected[random_below(&seed, (uint32_t)capture.depth - 1)]
                           : capture.stack.address + (uint64_t)8 * random_below(&seed, VP_COUNT(words));
        unwind(&(struct vp_stack_window){capture.stack.address, (uint8_t *)words, sizeof words, NULL});
        assert_in_range(trace.depth, 1, VP_COUNT(words));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_whole_stack_gives_what_backtrace_gives),
        cmocka_unit_test(a_short_stack_loses_frames_but_invents_none),
        cmocka_unit_test(a_scrambled_stack_ends),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
