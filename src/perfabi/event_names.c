#include "perfabi/event_names.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "perfabi/model.h"
#include "perfabi/pmu.h"

#define HARDWARE(event, class) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##event, VP_COUNTS_##class
#define SOFTWARE(event, class) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##event, VP_COUNTS_##class

static const struct generic {
    const char *name;
    uint32_t type;
    uint64_t config;
    enum vp_counter_class class;
} generics[] = {
    {"cycles", HARDWARE(CPU_CYCLES, CYCLES)},
    {"ref-cycles", HARDWARE(REF_CPU_CYCLES, CYCLES)},
    {"bus-cycles", HARDWARE(BUS_CYCLES, ON_CORE)},
    {"instructions", HARDWARE(INSTRUCTIONS, STEADILY)},
    {"branches", HARDWARE(BRANCH_INSTRUCTIONS, STEADILY)},
    {"branch-misses", HARDWARE(BRANCH_MISSES, ON_CORE)},
    {"cache-references", HARDWARE(CACHE_REFERENCES, ON_CORE)},
    {"cache-misses", HARDWARE(CACHE_MISSES, ON_CORE)},
    {"stalled-cycles-frontend", HARDWARE(STALLED_CYCLES_FRONTEND, ON_CORE)},
    {"stalled-cycles-backend", HARDWARE(STALLED_CYCLES_BACKEND, ON_CORE)},
    {"cpu-clock", SOFTWARE(CPU_CLOCK, TIME)},
    {"task-clock", SOFTWARE(TASK_CLOCK, TIME)},
    {"page-faults", SOFTWARE(PAGE_FAULTS, FAULTS)},
    {"minor-faults", SOFTWARE(PAGE_FAULTS_MIN, FAULTS)},
    {"major-faults", SOFTWARE(PAGE_FAULTS_MAJ, FAULTS)},
    {"alignment-faults", SOFTWARE(ALIGNMENT_FAULTS, FAULTS)},
    {"emulation-faults", SOFTWARE(EMULATION_FAULTS, FAULTS)},
    {"context-switches", SOFTWARE(CONTEXT_SWITCHES, IN_KERNEL)},
    {"cpu-migrations", SOFTWARE(CPU_MIGRATIONS, IN_KERNEL)},
    {"off-cpu", SOFTWARE(CONTEXT_SWITCHES, OFF_CPU)},
};

/* An OProfile name means the generic event with no unit mask, or with this one. */
static const struct alias {
    const char *name, *meaning;
    uint64_t mask;
} aliases[] = {
    {"cpu-cycles", "cycles", 0},
    {"branch-instructions", "branches", 0},
    {"idle-cycles-frontend", "stalled-cycles-frontend", 0},
    {"idle-cycles-backend", "stalled-cycles-backend", 0},
    {"faults", "page-faults", 0},
    {"cs", "context-switches", 0},
    {"migrations", "cpu-migrations", 0},
    {"CPU_CLK_UNHALTED", "cycles", 0},
    {"GLOBAL_POWER_EVENTS", "cycles", 1},
    {"CPU_CYCLES", "cycles", 0},
    {"UNHALTED_REFERENCE_CYCLES", "ref-cycles", 1},
    {"INST_RETIRED", "instructions", 1},
    {"INSTR_RETIRED", "instructions", 1},
    {"RETIRED_INSTRUCTIONS", "instructions", 0},
    {"BR_INST_RETIRED", "branches", 0},
    {"RETIRED_BRANCH_INSTRUCTIONS", "branches", 0},
    {"BR_MISS_PRED_RETIRED", "branch-misses", 0},
    {"RETIRED_MISPREDICTED_BRANCH_INSTRUCTIONS", "branch-misses", 0},
    {"LLC_REFS", "cache-references", 0x4f},
    {"LLC_MISSES", "cache-misses", 0x41},
    {"DATA_CACHE_ACCESSES", "L1-dcache-loads", 0},
    {"DATA_CACHE_MISSES", "L1-dcache-load-misses", 0},
    {"TIMER", "cpu-clock", 0},
};

/* In the kernel's order. */
static const char *const caches[] = {"L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"};
static const char *const cache_uses[] = {"loads",       "stores",       "prefetches",
                                         "load-misses", "store-misses", "prefetch-misses"};
enum { CACHE_EVENTS = VP_COUNT(caches) * VP_COUNT(cache_uses), CACHE_OPERATIONS = 3 };

/* Returns its config. */
static uint64_t cache_event(size_t index, char name[static 32])
{
    size_t cache = index / VP_COUNT(cache_uses), use = index % VP_COUNT(cache_uses);
    snprintf(name, 32, "%s-%s", caches[cache], cache_uses[use]);
    return cache | use % CACHE_OPERATIONS << 8 | use / CACHE_OPERATIONS << 16;
}

void vp_perf_counter_names(vp_name_visitor *visit, void *context)
{
    char name[32];
    const struct generic *generic = generics;
    for (; generic->type == PERF_TYPE_HARDWARE; generic++)
        visit(context, generic->name, VP_NAME_HARDWARE);
    for (size_t i = 0; i < CACHE_EVENTS; i++) {
        cache_event(i, name);
        visit(context, name, VP_NAME_CACHE);
    }
    for (; generic < generics + VP_COUNT(generics); generic++)
        visit(context, generic->name, VP_NAME_SOFTWARE);
    vp_pmu_names(visit, context);
    vp_model_names(visit, context);
    vp_tracepoint_names(visit, context);
    for (size_t i = 0; i < VP_COUNT(aliases); i++)
        visit(context, aliases[i].name, VP_NAME_ALIAS);
}

static const struct alias *alias_named(const char *name)
{
    for (size_t i = 0; i < VP_COUNT(aliases); i++)
        if (strcmp(name, aliases[i].name) == 0)
            return &aliases[i];
    return NULL;
}

static bool find_generic(const char *name, struct vp_perf_counter *out)
{
    name = alias_named(name) ? alias_named(name)->meaning : name;
    struct generic found = {NULL, PERF_TYPE_HW_CACHE, 0, VP_COUNTS_ON_CORE};
    char cache[32];
    for (size_t i = 0; i < VP_COUNT(generics) && !found.name; i++)
        found = strcmp(name, generics[i].name) == 0 ? generics[i] : found;
    for (size_t i = 0; i < CACHE_EVENTS && !found.name; i++) {
        found.config = cache_event(i, cache);
        found.name = strcasecmp(name, cache) == 0 ? cache : NULL;
    }
    size_t digits = name[0] == 'r' ? strspn(name + 1, "0123456789abcdefABCDEF") : 0;
    if (!found.name && digits > 0 && digits <= 16 && !name[1 + digits])
        found = (struct generic){name, PERF_TYPE_RAW, strtoull(name + 1, NULL, 16), VP_COUNTS_ON_CORE};
    if (!found.name)
        return false;
    out->class = found.class;
    out->variants[0] =
        (struct vp_perf_variant){.type = found.type, .config = {found.config}, .everywhere = true};
    out->variant_count = 1;
    if (vp_perf_counter_is_on_core(out))
        vp_pmu_spread_over_cores(out);
    return true;
}

static void suggest_name(void *context, const char *name, enum vp_name_kind kind)
{
    (void)kind;
    struct vp_suggestion *suggestion = context;
    char *before = (char *)suggestion->best;
    vp_suggest(suggestion, name);
    if (suggestion->best != before) {
        suggestion->best = vp_strdup(name);
        free(before);
    }
}

static bool find_named(const char *name, struct vp_perf_counter *out, struct vp_err *err)
{
    if (find_generic(name, out) || vp_pmu_find_event(name, out) || vp_tracepoint_find(name, out) ||
        vp_model_find(name, out))
        return true;
    if (islower((unsigned char)name[0]) && strchr(name, ':') && !vp_tracepoints_readable(err)) {
        VP_FREED char *first = vp_strdup(name);
        *strchr(first, ':') = 0;
        if (!find_generic(first, &(struct vp_perf_counter){0}))
            return vp_fail(err, err->kind, err->remedy, "cannot look up '%s': %s", name, err->cause);
    }
    struct vp_suggestion suggestion = {.typed = name};
    vp_perf_counter_names(suggest_name, &suggestion);
    VP_FREED char *best = (char *)suggestion.best;
    VP_FREED char *remedy = best ? vp_format("did you mean '%s'?", best) : NULL;
    return vp_fail(err, VP_E_USAGE,
                   remedy ? remedy
                          : "virtprof list shows the events that work here; the modifiers are u k h G H p P",
                   "unknown event '%s'", name);
}

/* NAME:count[:mask[:kernel[:user]]] */
static bool parse_oprofile(char *rest, struct vp_perf_counter *out, struct vp_err *err)
{
    const char *fields[] = {"", "", "0", "1", "1"};
    for (size_t i = 0; i < VP_COUNT(fields) && rest; i++)
        fields[i] = strsep(&rest, ":");
    uint64_t mask = UINT64_MAX, kernel, user;
    if (rest || !vp_parse_integer(fields[1], 0, INT64_MAX, &out->period) || out->period == 0 ||
        (isdigit((unsigned char)*fields[2]) && !vp_parse_integer(fields[2], 0, UINT64_MAX, &mask)) ||
        !vp_parse_integer(fields[3], 0, 1, &kernel) || !vp_parse_integer(fields[4], 0, 1, &user) ||
        kernel + user == 0)
        return vp_fail(err, VP_E_USAGE,
                       "write NAME:COUNT:MASK:KERNEL:USER, as in CPU_CLK_UNHALTED:100000:0:1:1",
                       "'%s' is not an event as OProfile writes them", out->requested);
    out->exclude_kernel = out->exclude_hypervisor = !kernel;
    out->exclude_user = !user;
    snprintf(out->modifiers, sizeof out->modifiers, "%s", !kernel ? ":u" : !user ? ":k" : "");
    snprintf(out->name, sizeof out->name, "%s", fields[0]);
    const struct alias *alias = alias_named(fields[0]);
    if (mask == 0 || (alias && mask == alias->mask))
        return find_named(fields[0], out, err);
    VP_FREED char *masked = mask == UINT64_MAX ? vp_format("%s:%s", fields[0], fields[2])
                                               : vp_format("%s:0x%llx", fields[0], (unsigned long long)mask);
    snprintf(out->name, sizeof out->name, "%s", masked);
    return vp_model_find(masked, out) ||
           vp_fail(err, VP_E_USAGE, "give 0 for the mask, or the event's code as in r003c",
                   "this CPU's tables have no event %s with the unit mask %s", fields[0], fields[2]);
}

static bool are_modifiers(const char *text)
{
    return !text[strspn(text, "ukhGHpP")];
}

static bool apply_modifiers(const char *letters, struct vp_perf_counter *out, struct vp_err *err)
{
    for (const char *letter = letters; *letter; letter++)
        out->precision += *letter == 'p';
    if (!are_modifiers(letters) || out->precision > VP_BEST_PRECISION ||
        strlen(letters) >= sizeof out->modifiers - 1)
        return vp_fail(err, VP_E_USAGE, "the modifiers are u k h G H p pp ppp P",
                       "unknown modifier in the event '%s'", out->requested);
    if (strpbrk(letters, "ukh")) {
        out->exclude_user = !strchr(letters, 'u');
        out->exclude_kernel = !strchr(letters, 'k');
        out->exclude_hypervisor = !strchr(letters, 'h');
    }
    bool guest = strchr(letters, 'G'), host = strchr(letters, 'H');
    out->side = guest == host ? VP_BOTH_SIDES : guest ? VP_GUEST_SIDE : VP_HOST_SIDE;
    out->best_precision = strchr(letters, 'P');
    out->precision = out->best_precision ? VP_BEST_PRECISION : out->precision;
    snprintf(out->modifiers, sizeof out->modifiers, "%s%s", *letters ? ":" : "", letters);
    return true;
}

bool vp_perf_counter_parse(const char *text, struct vp_perf_counter *out, struct vp_err *err)
{
    *out = (struct vp_perf_counter){.requested = text, .scale = 1};
    snprintf(out->name, sizeof out->name, "%s", text);
    VP_FREED char *name = vp_strdup(text);
    char *first = strchr(name, '/'), *last = strrchr(name, '/');
    if (first == last && first)
        return vp_fail(err, VP_E_USAGE, "write PMU/TERMS/, as in cpu/event=0x3c,umask=0/",
                       "'%s' lacks its last /", text);
    if (first) {
        *first = *last = 0;
        return apply_modifiers(last + 1 + (last[1] == ':'), out, err) &&
               vp_pmu_parse(name, first + 1, out, err);
    }
    first = strchr(name, ':'), last = strrchr(name, ':');
    if (first && isdigit((unsigned char)first[1]))
        return parse_oprofile(name, out, err);
    if (last && last[1] && are_modifiers(last + 1)) {
        *last = 0;
        if (!apply_modifiers(last + 1, out, err))
            return false;
    }
    return find_named(name, out, err);
}

struct respelling {
    char *name;
    bool found;
};

static void offer_spelling(void *context, const char *known, enum vp_name_kind kind)
{
    struct respelling *typed = context;
    size_t length = strlen(typed->name);
    if (kind == VP_NAME_PMU) /* PMU/EVENT/ */
        known = strchr(known, '/') + 1;
    if (!typed->found && strncasecmp(known, typed->name, length) == 0 &&
        strcmp(known + length, kind == VP_NAME_PMU ? "/" : "") == 0) {
        memcpy(typed->name, known, length);
        typed->found = true;
    }
}

/* Our own names, which take no look at the machine. */
static bool respell_generic(char *name)
{
    struct respelling typed = {name, false};
    char cache[32];
    for (size_t i = 0; i < VP_COUNT(generics); i++)
        offer_spelling(&typed, generics[i].name, VP_NAME_SOFTWARE);
    for (size_t i = 0; i < VP_COUNT(aliases); i++)
        offer_spelling(&typed, aliases[i].name, VP_NAME_ALIAS);
    for (size_t i = 0; i < CACHE_EVENTS; i++) {
        cache_event(i, cache);
        offer_spelling(&typed, cache, VP_NAME_CACHE);
    }
    if (name[0] == 'R' && name[1] && !name[1 + strspn(name + 1, "0123456789abcdefABCDEF")])
        name[0] = 'r';
    return typed.found;
}

/* H and P are modifiers in their own right. */
static bool respell_modifiers(char *letters)
{
    if (!*letters || letters[strspn(letters, "ukhGHpPUKg")])
        return false;
    for (; *letters; letters++)
        *letters = (char)(*letters == 'g' ? 'G' : strchr("UK", *letters) ? tolower(*letters) : *letters);
    return true;
}

void vp_perf_counter_respell(char *event)
{
    char *last = strrchr(event, '/');
    if (last) {
        respell_modifiers(last + 1 + (last[1] == ':'));
        vp_pmu_respell(event);
        return;
    }
    char *first = strchr(event, ':'), *end = strrchr(event, ':');
    end = first && isdigit((unsigned char)first[1]) ? first : end && respell_modifiers(end + 1) ? end : NULL;
    if (end)
        *end = 0;
    struct respelling typed = {event, respell_generic(event)};
    if (!typed.found && !strchr(event, ':'))
        vp_pmu_names(offer_spelling, &typed);
    else if (!typed.found && !vp_tracepoint_find(event, &(struct vp_perf_counter){0}))
        vp_tracepoint_names(offer_spelling, &typed);
    if (end)
        *end = ':';
}

char *vp_perf_counter_next(char **list)
{
    static const char separators[] = ", \t\r\n";
    if (!*list)
        return NULL;
    char *event = *list + strspn(*list, separators), *from = event, *to = event;
    for (bool in_terms = false; *from && (in_terms || !strchr(separators, *from)); from++) {
        in_terms ^= *from == '/';
        if (!isspace((unsigned char)*from))
            *to++ = *from;
    }
    from += strspn(from, separators);
    *list = *from ? from : NULL;
    *to = 0;
    vp_perf_counter_respell(event);
    return event;
}
