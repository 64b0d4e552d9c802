#include <inttypes.h>
#include <jansson.h>

#include "base/clock.h"
#include "view/text/text.h"

enum { SITES_SHOWN = 4 };

static void print_reason(FILE *out, const struct vp_exit_reason *reason, double all, uint64_t limit)
{
    fprintf(out, "%10" PRIu64 " %6.2f%% %10.3f %10.1f  %s\n", reason->count,
            100 * (double)reason->count / all, vp_seconds(reason->duration),
            (double)reason->duration / VP_MICROSECOND / (double)reason->count, reason->name);
    size_t shown = limit ? VP_MIN(reason->sites.count, (size_t)SITES_SHOWN) : reason->sites.count;
    for (const struct vp_exit_site *site = reason->sites.at; shown && site < reason->sites.at + shown; site++)
        fprintf(out, "%42s%5.1f%%  %s  (%s, in %s)\n", "", 100 * (double)site->count / (double)reason->count,
                site->symbol, site->image, site->process);
    if (shown < reason->sites.count)
        fprintf(out, "%43s... and %zu more\n", "", reason->sites.count - shown);
}

void vp_print_exits(FILE *out, const struct vp_profile *profile, const struct vp_exit_table *table,
                    uint64_t limit)
{
    for (size_t first = 0, end; first < table->reasons.count; first = end) {
        const struct vp_exit_reason *reasons = table->reasons.at;
        double all = 0;
        for (end = first; end < table->reasons.count && reasons[end].machine == reasons[first].machine; end++)
            all += (double)reasons[end].count;
        fprintf(out, "%s%s: %.0f exits\n%10s %7s %10s %10s  %s\n", first ? "\n" : "",
                profile->machines.at[reasons[first].machine].name, all, "exits", "share", "seconds",
                "mean us", "reason, and its causes");
        for (size_t i = first; i < end && (!limit || i - first < limit); i++)
            print_reason(out, &reasons[i], all, limit);
        if (limit && end - first > limit)
            fprintf(out, "... and %zu more reasons; --limit 0 shows all\n", end - first - (size_t)limit);
    }
}

void vp_print_exits_json(FILE *out, const struct vp_profile *profile, const struct vp_exit_table *table)
{
    fputs("{\"exits\": [", out);
    VP_EACH (reason, &table->reasons) {
        json_t *sites = json_array();
        VP_EACH (site, &reason->sites)
            json_array_append_new(sites,
                                  json_pack("{ss ss ss sI sI}", "process", site->process, "image",
                                            site->image, "symbol", site->symbol, "count",
                                            (json_int_t)site->count, "samples", (json_int_t)site->samples));
        json_t *row = json_pack("{ss ss sI sf so}", "machine", profile->machines.at[reason->machine].name,
                                "reason", reason->name, "count", (json_int_t)reason->count, "seconds",
                                vp_seconds(reason->duration), "functions", sites);
        fputs(reason == table->reasons.at ? "\n  " : ",\n  ", out);
        json_dumpf(row, out, JSON_REAL_PRECISION(15));
        json_decref(row);
    }
    fputs("]}\n", out);
}
