#include "compat/oprofile/events.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>

#include "base/file.h"
#include "base/text.h"
#include "perfabi/event_names.h"
#include "perfabi/platform.h"
#include "perfabi/pmu.h"
#include "perfabi/proof.h"

/* The codes are those of Intel's architectural events. The first of a kind is the recorder's name for it. */
const struct op_known_event op_known_events[] = {
    {"CPU_CLK_UNHALTED", "cycles", "Clock cycles when not halted", 0x3c, 0, 6000},
    {"INST_RETIRED", "instructions", "Instructions retired", 0xc0, 0, 6000},
    {"LLC_MISSES", "cache-misses", "Requests that missed the last level of cache", 0x2e, 0x41, 6000},
    {"LLC_REFS", "cache-references", "Requests to the last level of cache", 0x2e, 0x4f, 6000},
    {"BR_INST_RETIRED", "branches", "Branches retired", 0xc4, 0, 500},
    {"BR_MISS_PRED_RETIRED", "branch-misses", "Mispredicted branches retired", 0xc5, 0, 500},
    {"GLOBAL_POWER_EVENTS", "cycles", "Clock cycles when not halted, by the Pentium 4's name", 0x3c, 1, 3000},
    {"CPU_CYCLES", "cycles", "Clock cycles when not halted, by ARM's name", 0x3c, 0, 6000},
    {"CYCLES", "cycles", "Clock cycles when not halted, by PowerPC's name", 0x3c, 0, 6000},
    {"RETIRED_INSTRUCTIONS", "instructions", "Instructions retired, by AMD's name", 0xc0, 0, 3000},
    {OP_TIMER, "cpu-clock", "The timer, which needs no counter; its count is in cycles", 0, 0, 0},
    {"PAGE_FAULTS", "page-faults", "Page faults, which need no counter", 0, 0, 1},
    {"CONTEXT_SWITCHES", "context-switches", "Context switches, which need no counter", 0, 0, 1},
};
const size_t op_known_event_count = VP_COUNT(op_known_events);

const struct op_known_event *op_event_known(const char *name)
{
    for (size_t i = 0; i < op_known_event_count; i++)
        if (strcmp(name, op_known_events[i].name) == 0)
            return &op_known_events[i];
    return NULL;
}

static bool find_name(char *name, struct op_event *out, struct vp_err *err)
{
    struct vp_perf_counter counter;
    if (!op_event_known(name))
        vp_perf_counter_respell(name);
    out->name = op_keep("%s", name);
    out->known = op_event_known(name);
    if (out->known || vp_perf_counter_parse(out->name, &counter, err) || err->kind != VP_E_USAGE)
        return true;
    struct vp_suggestion suggestion = {.typed = name};
    for (const struct op_known_event *known = op_known_events; known < op_known_events + op_known_event_count;
         known++) {
        vp_suggest(&suggestion, known->name);
        if (!*name || strncasecmp(known->name, name, strlen(name)) != 0)
            continue;
        if (out->known)
            return vp_fail(err, VP_E_USAGE, NULL, "\"%s\" could be %s or %s", name, out->known->name,
                           known->name);
        out->known = known;
        out->name = known->name;
    }
    return out->known ||
           vp_fail(err, VP_E_USAGE,
                   suggestion.best ? op_keep("did you mean %s?", suggestion.best) : "see ophelp",
                   "No such event \"%s\" on this CPU", name);
}

static bool parse_number(const char *text, uint64_t most, uint64_t *out)
{
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 0);
    return *text >= '0' && *text <= '9' && !*end && !errno && *out <= most;
}

bool op_event_parse(const char *text, bool has_count, struct op_event *out, struct vp_err *err)
{
    VP_FREED char *copy = vp_strdup(text);
    char *rest = vp_trim(copy);
    *out = (struct op_event){0};
    if (!find_name(strsep(&rest, ":"), out, err))
        return false;
    const char *count = has_count ? strsep(&rest, ":") : "0", *mask = strsep(&rest, ":"),
               *kernel = strsep(&rest, ":"), *user = strsep(&rest, ":");
    uint64_t number, in_kernel = 1, in_user = 1, least = !has_count ? 0 : out->known ? out->known->least : 1;
    if (!count)
        return vp_fail(err, VP_E_USAGE, op_keep("write %s:COUNT", out->name),
                       "No count specified for event %s", out->name);
    bool named_mask =
        mask && *mask &&
        !mask[strspn(mask, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_")] && *mask > '9';
    if (mask && !named_mask && !parse_number(mask, UINT32_MAX, &number))
        return vp_fail(err, VP_E_USAGE, "see ophelp", "Invalid unit mask %s for event %s", mask, out->name);
    if (rest || !parse_number(count, INT64_MAX, &out->count) ||
        (kernel && !parse_number(kernel, 1, &in_kernel)) || (user && !parse_number(user, 1, &in_user)) ||
        in_kernel + in_user == 0)
        return vp_fail(err, VP_E_USAGE,
                       has_count ? "write NAME:COUNT[:MASK[:KERNEL[:USER]]]"
                                 : "write NAME[:MASK[:KERNEL[:USER]]]",
                       "Invalid event specification \"%s\"", text);
    if (out->count < least)
        return vp_fail(err, VP_E_USAGE, NULL, "Count %" PRIu64 " for event %s is below the minimum %" PRIu64,
                       out->count, out->name, least);
    out->mask = mask ? op_keep("%s", mask) : op_keep("%" PRIu32, out->known ? out->known->mask : 0);
    out->kernel = in_kernel;
    out->user = in_user;
    return true;
}

const char *op_event_text(const struct op_event *event)
{
    return op_keep("%s:%" PRIu64 ":%s:%d:%d", event->name, event->count, event->mask, event->kernel,
                   event->user);
}

const char *op_event_for_recorder(const struct op_event *event)
{
    struct op_event plain = *event;
    const struct op_known_event *first = op_known_events;
    while (event->known && strcmp(first->generic, event->known->generic) != 0)
        first++;
    if (event->known) {
        plain.name = first->code ? first->name : first->generic;
        plain.mask =
            first != event->known || (*event->mask <= '9' && strtoull(event->mask, NULL, 0) == first->mask)
                ? "0"
                : event->mask;
    }
    return op_event_text(&plain);
}

bool op_event_is_timer(const struct op_event *event)
{
    return strcmp(event->known ? event->known->generic : event->name, "cpu-clock") == 0;
}

bool op_event_refuse(const struct op_event *event, const char *why, struct vp_err *err)
{
    return vp_fail(err, VP_E_UNSUPPORTED,
                   op_keep("ophelp lists what works; for hardware counters, %s", vp_platform().pmu_remedy),
                   "this CPU cannot count %s (%s)", event->name, why);
}

bool op_event_works(const struct op_event *event, const char **timer_reason, struct vp_err *err)
{
    struct op_event tried = *event;
    struct vp_perf_counter counter;
    tried.count = VP_MAX(tried.count, 1u);
    if (!vp_perf_counter_parse(op_event_for_recorder(&tried), &counter, err))
        return op_event_refuse(event, err->cause, err);
    struct vp_proof proof = vp_perf_prove(&counter, VP_FOR_SAMPLING);
    /* A missing privilege is for the recorder to explain. */
    bool works = proof.verdict == VP_EVENT_WORKS || proof.verdict == VP_EVENT_DENIED;
    *timer_reason = !works && counter.class == VP_COUNTS_CYCLES ? op_keep("%s", proof.fault) : NULL;
    return works || *timer_reason || op_event_refuse(event, proof.fault, err);
}

/* The names of OProfile for ARMv8 are those of the kernel, in capitals. */
static bool find_in_pmu(const char *name, struct vp_perf_counter *out)
{
    VP_FREED char *lower = vp_strdup(name);
    for (char *letter = lower; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    *out = (struct vp_perf_counter){0};
    return vp_pmu_find_event(lower, out) && vp_perf_counter_is_on_core(out);
}

const char *op_default_event_name(void)
{
    struct vp_perf_counter counter;
    return find_in_pmu("CPU_CYCLES", &counter) ? "CPU_CYCLES" : op_known_events[0].name;
}

const char *op_default_event(void)
{
    return op_keep("%s:100000:0:1:1", op_default_event_name());
}

uint64_t op_event_code(const struct op_event *event)
{
    struct vp_perf_counter counter;
    return find_in_pmu(event->name, &counter) ? counter.variants[0].config[0]
           : event->known                     ? event->known->code
                                              : 0;
}

static const char *cpu_fact(const char *name)
{
    VP_FREED char *text = vp_read_text("/proc/cpuinfo", 64 * VP_MIB);
    const char *line = text ? strstr(text, name) : NULL, *colon = line ? strstr(line, ": ") : NULL;
    return colon ? op_keep("%.*s", (int)strcspn(colon + 2, "\n"), colon + 2) : NULL;
}

double op_cpu_megahertz(void)
{
    const char *text = cpu_fact("\ncpu MHz");
    double megahertz = text ? strtod(text, NULL) : 0;
    if (megahertz > 0)
        return megahertz;
    vp_perf_prove_named("cycles", VP_FOR_COUNTING);
    return round(100 * vp_nominal_cycles_per_nanosecond()) * 10;
}

const char *op_cpu_name(void)
{
    const char *name = cpu_fact("\nmodel name");
    VP_FREED char *model = name ? NULL : vp_pmu_model();
    return name ? name : model ? op_keep("%s", model) : "unknown";
}
