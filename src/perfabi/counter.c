#include "perfabi/counter.h"

#include <errno.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "perfabi/open.h"
#include "perfabi/records.h"
#include "perfabi/ring.h"

static const struct known {
    const char *name;
    uint32_t type;
    uint64_t config;
} known[] = {
    {"cpu-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK},
    {"task-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK},
    {"page-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS},
    {"minor-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN},
    {"major-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ},
    {"context-switches", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES},
    {"cpu-migrations", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_MIGRATIONS},
    {"cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES},
    {"cpu-cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES},
    {"instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS},
    {"branches", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS},
    {"branch-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES},
    {"cache-references", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES},
    {"cache-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES},
};

static bool fires_while_spinning(int fd)
{
    struct vp_ring ring = {0};
    if (!vp_ring_map(&ring, fd, (size_t)getpagesize()))
        return true; /* short of locked memory, which the real rings will report */
    /* By the thread's own clock: on a busy machine we may not be running. */
    uint64_t deadline = vp_clock(CLOCK_THREAD_CPUTIME_ID) + 20 * VP_MILLISECOND;
    while (!vp_ring_has_data(&ring) && vp_clock(CLOCK_THREAD_CPUTIME_ID) < deadline)
        for (volatile unsigned spin = 0; spin < 100000; spin++) {
        }
    bool fired = vp_ring_has_data(&ring);
    vp_ring_unmap(&ring);
    return fired;
}

/* Why the hardware event is of no use, or NULL. */
static const char *fault_of(uint64_t config)
{
    struct perf_event_attr attr = vp_perf_attr(PERF_TYPE_HARDWARE, config);
    attr.sample_period = 200000;
    attr.exclude_kernel = attr.exclude_hv = 1;
    VP_CLOSED int fd = vp_perf_open(&attr, 0, -1, 0);
    if (fd < 0 && (errno == EACCES || errno == EPERM || errno == ENOSYS))
        return NULL; /* no event would open: that is reported when the real one fails */
    if (fd < 0)
        return errno == ENOENT || errno == ENODEV ? "no PMU" : "the PMU cannot sample it";
    bool spinning_causes_it = config == PERF_COUNT_HW_CPU_CYCLES || config == PERF_COUNT_HW_INSTRUCTIONS;
    return spinning_causes_it && !fires_while_spinning(fd) ? "the PMU never interrupts" : NULL;
}

/* On a CPU with two kinds of core, the generic event counts on one kind only. */
static bool has_hybrid_cores(void)
{
    return access("/sys/bus/event_source/devices/cpu_atom", F_OK) == 0;
}

bool vp_perf_counter_choose(const char *text, struct vp_perf_counter *out, struct vp_err *err)
{
    VP_FREED char *name = vp_strdup(text);
    const char *modifiers = text + strcspn(text, ":");
    name[modifiers - text] = 0;
    if (*modifiers && (!modifiers[1] || modifiers[1 + strspn(modifiers + 1, "GH")]))
        return vp_fail(err, VP_E_USAGE, ":G samples only in guests, and :H only on the host",
                       "unknown modifier in the event '%s'", text);
    bool guest = strchr(modifiers, 'G'), host = strchr(modifiers, 'H');
    struct vp_suggestion suggestion = {.typed = name};
    const struct known *event = NULL;
    for (size_t i = 0; i < VP_COUNT(known); i++) {
        vp_suggest(&suggestion, known[i].name);
        if (strcmp(name, known[i].name) == 0)
            event = &known[i];
    }
    if (!event) {
        VP_FREED char *remedy = suggestion.best ? vp_format("did you mean '%s'?", suggestion.best) : NULL;
        return vp_fail(err, VP_E_USAGE,
                       remedy ? remedy : "try cycles, instructions, cpu-clock or page-faults",
                       "unknown event '%s'", name);
    }
    const char *fault = event->type == PERF_TYPE_HARDWARE ? fault_of(event->config) : NULL;
    bool is_cycles = event->type == PERF_TYPE_HARDWARE && event->config == PERF_COUNT_HW_CPU_CYCLES;
    if (is_cycles && !fault && has_hybrid_cores())
        fault = "the CPU has two kinds of core";
    if (fault && !is_cycles)
        return vp_fail(err, VP_E_UNSUPPORTED,
                       "use cpu-clock, page-faults or context-switches; in a VM, give it the host's PMU "
                       "(QEMU: -cpu host)",
                       "cannot record '%s' here: %s", name, fault);
    if (fault)
        event = &known[0];
    *out = (struct vp_perf_counter){
        "",          text,          fault ? fault : "",
        event->type, event->config, guest == host ? VP_BOTH_SIDES : guest ? VP_GUEST_SIDE : VP_HOST_SIDE};
    snprintf(out->name, sizeof out->name, "%s%s", event->name, modifiers);
    return true;
}

bool vp_perf_counter_is_clock(const struct vp_perf_counter *counter)
{
    return counter->type == PERF_TYPE_SOFTWARE &&
           (counter->config == PERF_COUNT_SW_CPU_CLOCK || counter->config == PERF_COUNT_SW_TASK_CLOCK);
}
