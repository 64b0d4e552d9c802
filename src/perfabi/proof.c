#include "perfabi/proof.h"

#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "perfabi/access.h"
#include "perfabi/event_names.h"
#include "perfabi/open.h"
#include "perfabi/platform.h"
#include "perfabi/pmu.h"
#include "perfabi/records.h"
#include "perfabi/ring.h"

enum { WORK = 150000, MORE = 4, TRIES = 3, PERIOD = 100000, MOST_PER_NANOSECOND = 100 };
#define INTERRUPT_PATIENCE (12 * VP_MILLISECOND)

struct reading {
    uint64_t count, running;
};

static struct vp_proof VP_PRINTF(2) fault(enum vp_verdict verdict, const char *format, ...)
{
    struct vp_proof proof = {.verdict = verdict};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(proof.fault, sizeof proof.fault, format, arguments);
    va_end(arguments);
    return proof;
}

/* Each step waits for the last, in registers, so that its cycles hardly vary with what else runs.
 * There is one copy, within one cache line: two could run at different speeds, and slander an honest PMU. */
__attribute__((noinline, aligned(64))) static void work(unsigned steps)
{
    static volatile uint32_t result;
    uint32_t value = result;
    while (steps-- > 0)
        value = value * value + steps;
    result = value;
}

static struct reading read_event(int fd)
{
    struct reading reading = {0};
    return read(fd, &reading, sizeof reading) == sizeof reading ? reading : (struct reading){0};
}

/* The least of a few tries, since an interruption can only add to it. */
static uint64_t count_over(int fd, unsigned steps)
{
    uint64_t least = UINT64_MAX;
    for (int i = 0; i < TRIES; i++) {
        struct reading before = read_event(fd);
        work(steps);
        struct reading after = read_event(fd);
        least = VP_MIN(least, after.count - before.count);
    }
    return least;
}

/* If other events hold the counters, ours has to wait for its turn. */
static bool gets_a_counter(int fd)
{
    uint64_t deadline = vp_clock(CLOCK_THREAD_CPUTIME_ID) + INTERRUPT_PATIENCE;
    while (read_event(fd).running == 0 && vp_clock(CLOCK_THREAD_CPUTIME_ID) < deadline)
        work(WORK);
    return read_event(fd).running > 0;
}

static double proven_speed; /* cycles in a nanosecond; 0 until a proof has seen them */

static struct vp_proof check_counts(int fd, enum vp_counter_class class)
{
    bool steady = class != VP_COUNTS_ON_CORE;
    uint64_t began = vp_now();
    if (!gets_a_counter(fd))
        return fault(VP_EVENT_MISSING, "it never gets one of the PMU's counters");
    struct reading first = read_event(fd);
    uint64_t little = count_over(fd, WORK), much = steady ? count_over(fd, MORE * WORK) : 0;
    struct reading last = read_event(fd);
    uint64_t elapsed = vp_now() - began;
    bool absurd = last.count / MOST_PER_NANOSECOND > last.running + VP_MILLISECOND;
    if (last.count == first.count && (steady || absurd))
        return fault(VP_EVENT_LIES, "the PMU's counter is frozen at %" PRIu64, last.count);
    if (absurd)
        return fault(VP_EVENT_LIES, "the PMU counts more than any CPU can do");
    /* A counter that was shared meanwhile may have missed any part of the work. */
    bool shared = little == 0 && last.running - first.running < elapsed / 10 * 9;
    if (steady && !shared && (much / 2 < little || much / 2 / MORE > little || much < WORK / 100))
        return fault(VP_EVENT_LIES, "the PMU's counts are not in proportion to the work done");
    if (class == VP_COUNTS_CYCLES && last.running > first.running)
        proven_speed = (double)(last.count - first.count) / (double)(last.running - first.running);
    return (struct vp_proof){0};
}

static struct vp_proof check_interrupts(int fd, const struct vp_ring *ring, bool steady)
{
    if (!gets_a_counter(fd))
        return fault(VP_EVENT_MISSING, "it never gets one of the PMU's counters");
    if (!steady)
        work(TRIES * WORK);
    /* By the thread's own clock: on a busy machine we may not be running. */
    uint64_t deadline = vp_clock(CLOCK_THREAD_CPUTIME_ID) + INTERRUPT_PATIENCE;
    while (steady && !vp_ring_has_data(ring) && vp_clock(CLOCK_THREAD_CPUTIME_ID) < deadline)
        work(WORK);
    if (!vp_ring_has_data(ring) && (steady || read_event(fd).count > (uint64_t)4 * PERIOD))
        return fault(VP_EVENT_LIES, "the PMU never interrupts");
    return (struct vp_proof){0};
}

static int open_variant(const struct vp_perf_counter *counter, const struct vp_perf_variant *variant,
                        enum vp_use use)
{
    struct perf_event_attr attr = vp_perf_attr(0, 0);
    vp_perf_counter_apply(counter, variant, &attr);
    attr.sample_period = use == VP_FOR_SAMPLING ? PERIOD : 0;
    attr.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING;
    int cpu = 0;
    while (variant->shared && cpu < VP_MAX_CPUS && !vp_cpuset_has(&variant->cpus, (uint32_t)cpu))
        cpu++;
    int fd = variant->shared ? vp_perf_open(&attr, -1, cpu, 0) : vp_perf_open(&attr, 0, -1, 0);
    /* Older kernels open AMD's IBS for no task. */
    return fd < 0 && errno == EINVAL && counter->for_whole_cpus && variant->everywhere
               ? vp_perf_open(&attr, -1, sched_getcpu(), 0)
               : fd;
}

static struct vp_proof why_unopened(const struct vp_perf_counter *counter,
                                    const struct vp_perf_variant *variant, enum vp_use use)
{
    int cause = errno;
    VP_CLOSED int counting = use == VP_FOR_SAMPLING ? open_variant(counter, variant, VP_FOR_COUNTING) : -1;
    if (counting >= 0)
        return fault(VP_EVENT_MISSING, "the PMU can count it, but cannot sample it");
    if (cause == EACCES || cause == EPERM)
        return fault(VP_EVENT_DENIED, "it needs privileges: kernel.perf_event_paranoid is %d",
                     vp_perf_paranoid_level());
    if (cause != ENOENT && cause != ENODEV && cause != EOPNOTSUPP)
        return fault(VP_EVENT_MISSING, "the kernel refuses it: %s", strerror(cause));
    return fault(VP_EVENT_MISSING,
                 vp_perf_counter_is_on_core(counter) ? "no PMU" : "the kernel does not offer it");
}

/* With an event that takes no samples. One that samples faster than perf_event_max_sample_rate allows is
 * stopped by the kernel until the next tick, and its count then says nothing about the PMU. */
static struct vp_proof try_counting(const struct vp_perf_counter *counter,
                                    const struct vp_perf_variant *variant)
{
    VP_CLOSED int fd = open_variant(counter, variant, VP_FOR_COUNTING);
    if (fd < 0)
        return why_unopened(counter, variant, VP_FOR_COUNTING);
    struct vp_proof proof = check_counts(fd, counter->class);
    /* The machine itself may have been held up. */
    return proof.verdict == VP_EVENT_LIES ? check_counts(fd, counter->class) : proof;
}

/* One interrupt is enough, and no throttle comes before the first. */
static struct vp_proof try_sampling(const struct vp_perf_counter *counter,
                                    const struct vp_perf_variant *variant)
{
    VP_CLOSED int fd = open_variant(counter, variant, VP_FOR_SAMPLING);
    if (fd < 0)
        return why_unopened(counter, variant, VP_FOR_SAMPLING);
    /* Without the locked memory for it, the real rings will report that. */
    struct vp_ring ring = {0};
    if (!vp_ring_map(&ring, fd, (size_t)getpagesize()))
        return (struct vp_proof){0};
    struct vp_proof proof = check_interrupts(fd, &ring, counter->class != VP_COUNTS_ON_CORE);
    vp_ring_unmap(&ring);
    return proof;
}

/* Our own work is in user mode on the host, whatever the event is to count later. */
static struct vp_proof try_out(const struct vp_perf_counter *asked, const struct vp_perf_variant *variant,
                               enum vp_use use)
{
    struct vp_perf_counter own = *asked;
    own.precision = 0;
    own.for_whole_cpus = false;
    own.exclude_user = false;
    own.exclude_kernel = own.exclude_hypervisor = true;
    own.side = VP_BOTH_SIDES;
    struct vp_proof proof = own.class == VP_COUNTS_TIME ? (struct vp_proof){0} : try_counting(&own, variant);
    return use == VP_FOR_SAMPLING && proof.verdict == VP_EVENT_WORKS ? try_sampling(&own, variant) : proof;
}

/* On one of its own CPUs. If we may run on none of them, it has to be believed. */
static struct vp_proof try_in_place(const struct vp_perf_counter *counter,
                                    const struct vp_perf_variant *variant, enum vp_use use)
{
    struct vp_cpuset before = {0};
    if (variant->everywhere)
        return try_out(counter, variant, use);
    if (sched_getaffinity(0, sizeof before, (cpu_set_t *)&before) != 0 ||
        sched_setaffinity(0, sizeof variant->cpus, (const cpu_set_t *)&variant->cpus) != 0)
        return (struct vp_proof){0};
    struct vp_proof proof = try_out(counter, variant, use);
    sched_setaffinity(0, sizeof before, (cpu_set_t *)&before);
    return proof;
}

static struct vp_proof prove_variant(struct vp_perf_counter *counter, const struct vp_perf_variant *variant,
                                     enum vp_use use)
{
    struct vp_proof proof = {0};
    if (vp_perf_counter_is_on_core(counter))
        proof = try_in_place(counter, variant, use);
    while (proof.verdict == VP_EVENT_WORKS) {
        VP_CLOSED int fd = open_variant(counter, variant, use);
        if (fd >= 0)
            break;
        if (counter->precision == 0)
            return why_unopened(counter, variant, use);
        counter->precision--;
    }
    return proof;
}

/* No known work causes most events, so the PMU answers for them with its cycles. */
static struct vp_proof prove_pmu(enum vp_use use)
{
    static struct vp_proof proofs[2];
    static bool known[2];
    if (!known[use])
        proofs[use] = vp_perf_prove_named("cycles", use);
    known[use] = true;
    return proofs[use];
}

struct vp_proof vp_perf_prove(struct vp_perf_counter *counter, enum vp_use use)
{
    if (!vp_perf_may_see_kernel()) {
        if (vp_perf_counter_needs_kernel(counter))
            return fault(VP_EVENT_DENIED, "it happens in the kernel, and kernel.perf_event_paranoid is %d",
                         vp_perf_paranoid_level());
        counter->exclude_kernel = counter->exclude_hypervisor = true;
    }
    if (use == VP_FOR_COUNTING || !vp_perf_counter_is_hardware(counter) ||
        (counter->precision > 0 && vp_perf_counter_is_on_core(counter) && vp_pmu_ignores_precision()))
        counter->precision = 0;
    struct vp_proof pmu = counter->class == VP_COUNTS_ON_CORE ? prove_pmu(use) : (struct vp_proof){0},
                    proof = {0};
    if (pmu.verdict == VP_EVENT_LIES)
        return pmu;
    for (size_t i = 0; i < counter->variant_count && proof.verdict == VP_EVENT_WORKS; i++)
        proof = prove_variant(counter, &counter->variants[i], use);
    if (strcmp(proof.fault, "no PMU") == 0 && strcmp(counter->requested, "cycles") != 0 &&
        prove_pmu(VP_FOR_COUNTING).verdict != VP_EVENT_MISSING)
        return fault(VP_EVENT_MISSING, "this CPU has no such event");
    return proof;
}

struct vp_proof vp_perf_prove_named(const char *name, enum vp_use use)
{
    struct vp_perf_counter counter;
    struct vp_err err;
    if (!vp_perf_counter_parse(name, &counter, &err))
        return fault(VP_EVENT_MISSING, "%.150s", err.cause);
    if (counter.class == VP_COUNTS_TIME && use == VP_FOR_SAMPLING &&
        try_out(&counter, counter.variants, use).verdict == VP_EVENT_LIES)
        return fault(VP_EVENT_LIES, "the kernel's timer does not interrupt in time");
    return vp_perf_prove(&counter, use);
}

double vp_nominal_cycles_per_nanosecond(void)
{
    int64_t kilohertz = vp_read_number("/sys/devices/system/cpu/cpu0/cpufreq/base_frequency", 0);
    VP_FREED char *text = kilohertz > 0 ? NULL : vp_read_text("/proc/cpuinfo", 64 * VP_MIB);
    const char *line = text ? strstr(text, "cpu MHz") : NULL, *colon = line ? strchr(line, ':') : NULL;
    double rate = colon ? strtod(colon + 1, NULL) / 1e3 : (double)kilohertz / 1e6;
    rate = rate >= 0.1 ? rate : proven_speed;
    if (rate < 0.1)
        rate = (double)vp_read_number("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq", 0) / 1e6;
    return rate >= 0.1 ? rate : 2;
}

/* The name must end in modifiers. */
static void drop_precision_from(char *name)
{
    char *kept = name + strlen(name);
    while (kept > name + 1 && !strchr(":/", kept[-1]))
        kept--;
    for (const char *letter = kept; *letter; letter++)
        if (*letter != 'p' && *letter != 'P')
            *kept++ = *letter;
    kept[-(kept[-1] == ':')] = 0;
}

struct vp_perf_counter vp_perf_stand_in(const struct vp_perf_counter *cycles, const char *reason)
{
    struct vp_perf_counter clock = *cycles;
    clock.class = VP_COUNTS_TIME;
    clock.precision = 0;
    clock.variant_count = 1;
    clock.variants[0] = (struct vp_perf_variant){
        .type = PERF_TYPE_SOFTWARE, .config = {PERF_COUNT_SW_CPU_CLOCK}, .everywhere = true};
    snprintf(clock.name, sizeof clock.name, "cpu-clock%s", cycles->modifiers);
    if (*cycles->modifiers)
        drop_precision_from(clock.name);
    snprintf(clock.fallback_reason, sizeof clock.fallback_reason, "%s", reason);
    if (cycles->period) {
        double time = (double)cycles->period / vp_nominal_cycles_per_nanosecond();
        clock.period = time > 1e18 ? cycles->period : VP_MAX((uint64_t)time, VP_SHORTEST_TIMER);
    }
    return clock;
}

static bool refuse(const struct vp_perf_counter *counter, const struct vp_proof *proof, struct vp_err *err)
{
    static const char *const usual[] = {"cycles", "instructions", "cpu-clock", "page-faults",
                                        "context-switches"};
    VP_SCOPED(vp_buffer_free) struct vp_buffer working = {0};
    for (size_t i = 0; i < VP_COUNT(usual); i++)
        if (vp_perf_prove_named(usual[i], VP_FOR_SAMPLING).verdict == VP_EVENT_WORKS)
            vp_buffer_printf(&working, "%s, ", usual[i]);
    bool denied = proof->verdict == VP_EVENT_DENIED;
    bool for_pmu =
        vp_perf_counter_is_on_core(counter) && prove_pmu(VP_FOR_SAMPLING).verdict != VP_EVENT_WORKS;
    return vp_fail(err, denied ? VP_E_DENIED : VP_E_UNSUPPORTED,
                   denied    ? vp_paranoid_remedy(counter->variants[0].shared ? 0 : 1)
                   : for_pmu ? vp_platform().pmu_remedy
                             : "virtprof stat can count some events that cannot be sampled",
                   "cannot record '%.120s' here: %s. These work: %sand more in virtprof list",
                   counter->requested, proof->fault, vp_buffer_text(&working));
}

static void adapt_to_guests(struct vp_perf_counter *counter)
{
    struct vp_perf_counter plain = *counter;
    plain.precision = 0;
    if (counter->side == VP_HOST_SIDE || vp_perf_counter_sees_guests(counter))
        return;
    if (!vp_perf_counter_sees_guests(&plain)) {
        if (counter->class == VP_COUNTS_CYCLES)
            *counter = vp_perf_stand_in(counter, "KVM gives the PMU to its guests while they run");
    } else if (vp_perf_prove(&plain, VP_FOR_SAMPLING).verdict == VP_EVENT_WORKS) {
        *counter = plain;
        drop_precision_from(counter->name);
        snprintf(counter->fallback_reason, sizeof counter->fallback_reason,
                 "a precise event never samples a guest");
    }
}

bool vp_perf_counter_choose(const char *text, struct vp_choice choice, struct vp_perf_counter *out,
                            unsigned *asked_precision, struct vp_err *err)
{
    if (!vp_perf_counter_parse(text, out, err) || !vp_perf_allowed(err))
        return false;
    out->period = out->period ? out->period : choice.period;
    out->for_whole_cpus = choice.whole_cpus;
    unsigned asked = out->precision;
    if (asked_precision)
        *asked_precision = asked;
    struct vp_proof proof = vp_perf_prove(out, VP_FOR_SAMPLING);
    bool may_fall_back = out->class == VP_COUNTS_CYCLES && !choice.strict &&
                         (proof.verdict != VP_EVENT_DENIED || !out->exclude_user);
    if (proof.verdict != VP_EVENT_WORKS && !may_fall_back)
        return refuse(out, &proof, err);
    if (proof.verdict != VP_EVENT_WORKS)
        *out = vp_perf_stand_in(out, proof.fault);
    if (choice.for_guests && choice.strict && out->side != VP_HOST_SIDE && !vp_perf_counter_sees_guests(out))
        return vp_fail(err, VP_E_UNSUPPORTED, "add :H for the host alone, or leave out --strict",
                       "'%s' cannot sample KVM's guests here", text);
    if (choice.for_guests)
        adapt_to_guests(out);
    return !choice.strict || out->best_precision || out->precision == asked ||
           vp_fail(err, VP_E_UNSUPPORTED, "ask for the best on offer with :P, or leave out --strict",
                   "'%s' has precision %u at best here", text, out->precision);
}
