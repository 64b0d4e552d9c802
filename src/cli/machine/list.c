#include <fnmatch.h>
#include <jansson.h>

#include "cli/command.h"
#include "perfabi/access.h"
#include "perfabi/event_names.h"
#include "perfabi/platform.h"
#include "perfabi/pmu.h"
#include "perfabi/proof.h"

struct listing {
    bool all, json;
    vp_words patterns;
    json_t *events;
    size_t shown, unlisted[VP_NAME_ALIAS + 1];
    /* There are thousands of these two kinds, and a tracepoint is slow to close: one answers for all. */
    bool proven[VP_NAME_ALIAS + 1];
    struct vp_proof proofs[VP_NAME_ALIAS + 1][2];
};

static const char *const kinds[] = {"hardware", "cache", "software", "pmu", "model", "tracepoint", "alias"};

static const struct vp_option options[] = {
    {"all", 0, VP_OPTION_FLAG, offsetof(struct listing, all),
     .help = "also those that do not work, with the reason"},
    {"json", 0, VP_OPTION_FLAG, offsetof(struct listing, json), .help = "print JSON"},
    {0},
};

static bool is_wanted(const struct listing *listing, const char *name, enum vp_name_kind kind)
{
    VP_EACH (pattern, &listing->patterns)
        if (strcasestr(name, *pattern) || fnmatch(*pattern, name, FNM_CASEFOLD) == 0 ||
            strcmp(*pattern, kinds[kind]) == 0)
            return true;
    return listing->patterns.count == 0 && (kind != VP_NAME_ALIAS || listing->all);
}

static void show(void *context, const char *name, enum vp_name_kind kind)
{
    struct listing *listing = context;
    if (!is_wanted(listing, name, kind))
        return;
    bool many = kind == VP_NAME_MODEL || kind == VP_NAME_TRACEPOINT;
    struct vp_proof *counts = &listing->proofs[kind][0], *samples = &listing->proofs[kind][1];
    if (!many || !listing->proven[kind]) {
        *counts = vp_perf_prove_named(kind == VP_NAME_MODEL ? "cycles" : name, VP_FOR_COUNTING);
        *samples = counts->verdict != VP_EVENT_WORKS
                       ? *counts
                       : vp_perf_prove_named(kind == VP_NAME_MODEL ? "cycles" : name, VP_FOR_SAMPLING);
    }
    listing->proven[kind] = true;
    bool for_record = samples->verdict == VP_EVENT_WORKS;
    bool for_stat = counts->verdict == VP_EVENT_WORKS && strcmp(name, "off-cpu") != 0;
    if (!for_record && !for_stat && !listing->all)
        return;
    if (many && !listing->json && !listing->all && listing->patterns.count == 0) {
        listing->unlisted[kind]++;
        return;
    }
    listing->shown++;
    VP_FREED char *safe = vp_text_printable(name);
    if (listing->json)
        json_array_append_new(listing->events, json_pack("{ss ss sb sb ss*}", "name", safe, "kind",
                                                         kinds[kind], "record", for_record, "stat", for_stat,
                                                         "problem", for_record ? NULL : samples->fault));
    else
        printf("%-40s %-11s %s%s\n", safe, kinds[kind],
               for_record ? (for_stat ? "record, stat" : "record")
               : for_stat ? "stat only: "
                          : "does not work: ",
               samples->fault);
}

static void say_what_is_missing(const struct listing *listing)
{
    struct vp_proof pmu = vp_perf_prove_named("cycles", VP_FOR_SAMPLING);
    struct vp_err err;
    for (size_t kind = 0; kind < VP_COUNT(kinds); kind++)
        if (listing->unlisted[kind] > 0)
            printf("... and %zu more: virtprof list %s\n", listing->unlisted[kind], kinds[kind]);
    fflush(stdout);
    if (listing->shown == 0)
        vp_say("no event that works here matches; --all also shows those that do not");
    if (listing->shown > 0 && listing->patterns.count > 0)
        return;
    if (pmu.verdict != VP_EVENT_WORKS)
        vp_say("hardware events cannot be sampled: %s; %s", pmu.fault, vp_platform().pmu_remedy);
    if (!vp_tracepoints_readable(&err))
        vp_say("%s; %s", err.cause, err.remedy);
}

static int run(char **arguments)
{
    struct listing listing = {0};
    struct vp_err err;
    bool ok = vp_parse_options_and_words(&vp_command_list, arguments, &listing, &listing.patterns, &err) &&
              vp_perf_allowed(&err);
    if (ok) {
        json_t *root = json_pack("{so}", "events", listing.events = json_array());
        vp_perf_counter_names(show, &listing);
        if (listing.json && json_dumpf(root, stdout, JSON_INDENT(1)) == 0)
            putchar('\n');
        json_decref(root);
        say_what_is_missing(&listing);
    }
    vp_vec_free(&listing.patterns);
    return ok ? VP_EXIT_OK : vp_print_error(&err);
}

const struct vp_command vp_command_list = {
    .name = "list",
    .summary = "list the events that really work here",
    .usage = "[--all] [--json] [PATTERN]...",
    .description = "A PATTERN is part of a name, a glob, or a kind: hardware, cache, software, pmu, model,\n"
                   "tracepoint or alias.\n",
    .examples = "  virtprof list\n"
                "  sudo virtprof list 'sched:*'\n",
    .options = options,
    .run = run,
};
