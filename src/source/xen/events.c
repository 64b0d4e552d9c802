#include "source/xen/events.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"

/* Each sample is an NMI, and nothing in Xen throttles them: a short period would stall the whole host. */
enum { FREQUENT = 2000003, RARE = 100003, LEAST_FREQUENT = 50000, LEAST_RARE = 6000 };
enum { FAMILY_15H_LOW_COUNTERS = 3 };

static const struct known {
    const char *names[3];
    uint16_t intel, amd; /* unit mask and event */
    bool frequent;
    bool low; /* on AMD's family 15h, only the first counters have it */
} known[] = {
    {{"cycles", "cpu-cycles", "CPU_CLK_UNHALTED"}, 0x003c, 0x0076, true, true},
    {{"instructions", "INST_RETIRED", "RETIRED_INSTRUCTIONS"}, 0x00c0, 0x00c0, true, false},
    {{"branches", "BR_INST_RETIRED", "RETIRED_BRANCH_INSTRUCTIONS"}, 0x00c4, 0x00c2, true, false},
    {{"branch-misses", "BR_MISS_PRED_RETIRED", "RETIRED_MISPREDICTED_BRANCH_INSTRUCTIONS"},
     0x00c5,
     0x00c3,
     false,
     false},
    {{"cache-references", "LLC_REFS", "REQUESTS_TO_L2"}, 0x4f2e, 0x077d, false, true},
    {{"cache-misses", "LLC_MISSES", "L2_CACHE_MISS"}, 0x412e, 0x077e, false, true},
};

static int find_known(const char *name, struct vp_suggestion *suggestion)
{
    for (size_t i = 0; i < VP_COUNT(known); i++) {
        for (size_t j = 0; j < VP_COUNT(known[i].names); j++) {
            if (strcasecmp(name, known[i].names[j]) == 0)
                return (int)i;
            vp_suggest(suggestion, known[i].names[j]);
        }
    }
    return -1;
}

bool vp_xenoprof_knows_event(const char *name)
{
    return find_known(name, &(struct vp_suggestion){.typed = name}) >= 0;
}

static bool parse_name(const char *name, struct vp_xenoprof_event *out, struct vp_err *err)
{
    struct vp_suggestion suggestion = {.typed = name};
    uint64_t raw = 0;
    out->known = find_known(name, &suggestion);
    if (out->known < 0 &&
        !(name[0] == 'r' && strlen(name) <= 5 && vp_parse_integer(name + 1, 16, 0xffff, &raw))) {
        VP_FREED char *remedy = suggestion.best ? vp_format("did you mean '%s'?", suggestion.best) : NULL;
        return vp_fail(err, VP_E_USAGE, remedy ? remedy : "try cycles, instructions, cache-misses or rUUEE",
                       "unknown Xenoprof event '%s'", name);
    }
    out->code = (uint32_t)raw;
    snprintf(out->name, sizeof out->name, VP_XENOPROF_PREFIX "%s", name);
    return true;
}

bool vp_xenoprof_parse_event(const char *text, uint64_t period, struct vp_xenoprof_event *out,
                             struct vp_err *err)
{
    enum { PERIOD, UNIT_MASK, KERNEL, USER, FIELDS };
    static const uint64_t most[FIELDS] = {UINT64_MAX, UINT8_MAX, 1, 1};
    VP_FREED char *copy = vp_strdup(text);
    char *rest = copy;
    *out = (struct vp_xenoprof_event){0};
    if (!parse_name(strsep(&rest, ":"), out, err))
        return false;
    /* A raw event may be cycles under another name. */
    bool frequent = out->known < 0 || known[out->known].frequent;
    uint64_t fields[FIELDS] = {period ? period : frequent ? FREQUENT : RARE, 0, 1, 1};
    for (size_t i = 0; rest; i++)
        if (i == FIELDS || !vp_parse_integer(strsep(&rest, ":"), 0, most[i], &fields[i]))
            return vp_fail(err, VP_E_USAGE, "write NAME[:PERIOD[:UNIT_MASK[:KERNEL[:USER]]]]",
                           "'%s' is not a Xenoprof event", text);
    unsigned least = frequent ? LEAST_FREQUENT : LEAST_RARE;
    if (fields[PERIOD] < least || fields[PERIOD] > INT32_MAX)
        return vp_fail(err, VP_E_USAGE, "Xen cannot count further, and a flood of samples would stall it",
                       "the period of %s must be from %u to %d, not %" PRIu64, out->name, least, INT32_MAX,
                       fields[PERIOD]);
    out->period = fields[PERIOD];
    out->unit_mask = (uint32_t)fields[UNIT_MASK];
    out->kernel = fields[KERNEL];
    out->user = fields[USER];
    return out->kernel || out->user ||
           vp_fail(err, VP_E_USAGE, "set KERNEL or USER to 1", "'%s' would count nothing", text);
}

static struct vp_xenoprof_counter setting_of(const struct vp_xenoprof_event *event, bool amd)
{
    uint32_t code = event->known < 0 ? event->code
                    : amd            ? known[event->known].amd
                                     : known[event->known].intel;
    return (struct vp_xenoprof_counter){.index = event->counter,
                                        .period = event->period,
                                        .enabled = 1,
                                        .event = code & 0xff,
                                        .hypervisor = event->kernel,
                                        .kernel = event->kernel,
                                        .user = event->user,
                                        .unit_mask = event->unit_mask ? event->unit_mask : code >> 8};
}

bool vp_xenoprof_assign(const struct vp_xenoprof_init *cpu, struct vp_xenoprof_event *events, size_t count,
                        struct vp_xenoprof_counter out[VP_XENOPROF_MAX_COUNTERS], struct vp_err *err)
{
    if (vp_starts_with(cpu->cpu_type, "i386/p4"))
        return vp_fail(err, VP_E_UNSUPPORTED, NULL, "virtprof does not know the events of the Pentium 4");
    uint32_t counters = VP_MIN((uint32_t)cpu->counters, (uint32_t)VP_XENOPROF_MAX_COUNTERS), next = 0;
    for (uint32_t i = 0; i < VP_XENOPROF_MAX_COUNTERS; i++)
        out[i] = (struct vp_xenoprof_counter){.index = i};
    for (int low = 1; low >= 0; low--) {
        uint32_t limit = low && strcmp(cpu->cpu_type, "x86-64/family15h") == 0
                             ? VP_MIN(counters, (uint32_t)FAMILY_15H_LOW_COUNTERS)
                             : counters;
        for (struct vp_xenoprof_event *event = events; event < events + count; event++) {
            if ((event->known >= 0 && known[event->known].low) != low)
                continue;
            if (next >= limit)
                return vp_fail(err, VP_E_UNSUPPORTED, "record fewer events at once",
                               "no counter is left for %s: this CPU (%s) has %u for it", event->name,
                               cpu->cpu_type, limit);
            event->counter = next++;
            out[event->counter] = setting_of(event, vp_starts_with(cpu->cpu_type, "x86-64/"));
        }
    }
    return true;
}
