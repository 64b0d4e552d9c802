#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "query/remedy.h"
#include "store/format.h"
#include "view/text/text.h"

static void print_summary(FILE *out, const struct vp_profile *profile)
{
    char text[32];
    fprintf(out, "profile:  format %d, %s, %s\n", VP_FORMAT_VERSION, vp_text_size(text, profile->bytes),
            vp_profile_complete(profile) ? "complete" : "incomplete");
    if (*profile->command)
        fprintf(out, "command:  %s\n", profile->command);
    time_t started = (time_t)(profile->start_realtime / VP_SECOND);
    struct tm date;
    if (started > 0 && gmtime_r(&started, &date) && strftime(text, sizeof text, "%F %T", &date))
        fprintf(out, "started:  %s UTC\n", text);
    fprintf(out, "samples:  %" PRIu64 " in %.2f s\n", profile->total,
            vp_seconds(profile->end - profile->start));
    VP_EACH (counter, &profile->counters) {
        fprintf(out, "event:    %s", counter->name);
        if (counter->frequency)
            fprintf(out, " at %" PRIu64 " Hz", counter->frequency);
        else if (counter->period)
            fprintf(out, " every %" PRIu64, counter->period);
        if (counter->missed)
            fprintf(out, ", on a shared counter for %.0f%% of the time", 100 * vp_counter_share(counter));
        if (*counter->fallback_reason)
            fprintf(out, ", in place of %s: %s", counter->requested, counter->fallback_reason);
        fputc('\n', out);
    }
    uint64_t cpu_time = 0;
    VP_EACH (cost, &profile->costs)
        cpu_time += cost->cpu_time;
    fprintf(out, "cost:     virtprof used %.3f s of CPU", vp_seconds(cpu_time));
    if (profile->samples.count > 0)
        fprintf(out, ", %.1f us a sample", vp_seconds(cpu_time) * 1e6 / (double)profile->samples.count);
    fputc('\n', out);
}

static void print_part(FILE *out, const struct vp_machine *machine, const struct vp_counts *counts,
                       enum vp_part part)
{
    static const char *const titles[VP_PART_COUNT] = {"lost:", "unnamed:", "truncated:"};
    fprintf(out, "  %-11s%" PRIu64 " (%.2f%%%s)\n", titles[part], counts->faults[part],
            vp_part_percent(counts, part), *vp_part_qualifier(counts, part) ? " of the busy samples" : "");
    for (unsigned cause = 0; cause < VP_CAUSES; cause++) {
        uint64_t count = counts->by_cause[part][cause];
        if (count == 0 || (part == VP_PART_STACKS && cause == VP_END_COMPLETE))
            continue;
        const struct vp_reason *reason = vp_part_reason(part, cause);
        const char *remedy = vp_remedy(machine, counts, part, cause);
        fprintf(out, "  %10" PRIu64 " %s: %s%s%s\n", count, reason->key, reason->meaning, remedy ? "; " : "",
                remedy ? remedy : "");
    }
}

static void print_machine(FILE *out, const struct vp_machine *machine, const struct vp_counts *counts,
                          const struct vp_cost *cost)
{
    fprintf(out, "\nmachine %s (%s): %" PRIu32 " CPUs", machine->name, machine->kind, machine->cpus);
    if (*machine->release)
        fprintf(out, ", kernel %s", machine->release);
    fprintf(out, "\n  %-11s%" PRIu64 ", of which %" PRIu64 " idle", "samples:", counts->samples,
            counts->idle);
    if (counts->steal)
        fprintf(out, " and %" PRIu64 " waiting for a CPU", counts->steal);
    if (machine->frequency)
        fprintf(out, ", at %" PRIu32 " Hz", machine->frequency);
    fputc('\n', out);
    if (*machine->method)
        fprintf(out, "  %-11s%s\n", "method:", machine->method);
    if (cost->pauses)
        fprintf(out, "  %-11s%.4f s in %" PRIu64 " pauses, %.1f us each\n",
                "paused:", vp_seconds(cost->pause_time), cost->pauses,
                vp_seconds(cost->pause_time) * 1e6 / (double)cost->pauses);
    if (cost->skipped)
        fprintf(out,
                "  %-11s%" PRIu64 " samples, for the pause budget; the others' weights make up for them\n",
                "skipped:", cost->skipped);
    for (unsigned part = 0; part < VP_PART_COUNT; part++)
        print_part(out, machine, counts, part);
    if (counts->recovered)
        fprintf(out, "  %-11s%" PRIu64 " of the whole stacks, by following code that has no unwind table\n",
                "recovered:", counts->recovered);
}

static void print_cpu(FILE *out, const struct vp_cpu_counts *cpu)
{
    if (cpu->cpu == VP_NO_CPU)
        fprintf(out, "  %5s", VP_NO_NUMBER);
    else
        fprintf(out, "  %5" PRIu32, cpu->cpu);
    fprintf(out, " %10" PRIu64 " %10" PRIu64, cpu->counts.samples, cpu->counts.idle);
    for (unsigned part = 0; part < VP_PART_COUNT; part++)
        fprintf(out, " %10" PRIu64, cpu->counts.faults[part]);
    fputc('\n', out);
}

void vp_print_info(FILE *out, const struct vp_profile *profile, const struct vp_account *account)
{
    print_summary(out, profile);
    size_t next = 0;
    for (size_t i = 0; i < profile->machines.count; i++) {
        print_machine(out, &profile->machines.at[i], &account->machines[i], &profile->costs.at[i]);
        for (size_t first = next; next < account->cpus.count && account->cpus.at[next].machine == i; next++) {
            if (next == first)
                fprintf(out, "  %5s %10s %10s %10s %10s %10s\n", "cpu", "samples", "idle", "lost", "unnamed",
                        "truncated");
            print_cpu(out, &account->cpus.at[next]);
        }
    }
    if (profile->samples.count == 0 || profile->notes.count > 0 || account->wanted.count > 0)
        fputc('\n', out);
    if (profile->samples.count == 0)
        vp_print_why_empty(out, "note: ", profile, account);
    else
        vp_print_notes(out, "note: ", profile);
    vp_print_wanted(out, "wanted: ", profile, account, true);
}
