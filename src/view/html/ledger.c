#include "view/html/ledger.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "query/remedy.h"
#include "view/json.h"

enum { FILES_SHOWN = 10 };

static void write_reason(FILE *out, const char *before, const char *meaning, const char *remedy)
{
    vp_json_text(out, before, meaning);
    vp_json_text(out, ",\"remedy\":", remedy ? remedy : "");
    fputc('}', out);
}

static void write_faults(FILE *out, const struct vp_machine *machine, const struct vp_counts *counts)
{
    const char *comma = "";
    for (unsigned part = 0; part < VP_PART_COUNT; part++) {
        for (unsigned cause = 0; cause < VP_CAUSES; cause++) {
            uint64_t count = counts->by_cause[part][cause];
            if (count == 0 || (part == VP_PART_STACKS && !vp_end_is_fault(cause)))
                continue;
            fprintf(out,
                    "%s{\"part\":%u,\"count\":%" PRIu64 ",\"resting\":%" PRIu64
                    ",\"percent\":%.3f,\"ofBusy\":%s",
                    comma, part, count, counts->resting[part][cause], vp_cause_percent(counts, part, cause),
                    *vp_part_qualifier(counts, part) ? "true" : "false");
            write_reason(out, ",\"meaning\":", vp_part_reason(part, cause)->meaning,
                         vp_remedy(machine, counts, part, cause));
            comma = ",";
        }
    }
}

static void write_notes(FILE *out, const struct vp_profile *profile, const struct vp_account *account)
{
    const char *comma = "";
    VP_EACH (note, &profile->notes) {
        VP_FREED char *text = vp_format("%s: %s", profile->machines.at[note->machine].name, note->text);
        fputs(comma, out);
        write_reason(out, "{\"meaning\":", text, note->remedy);
        comma = ",";
    }
    VP_EACH (counter, &profile->counters) {
        if (!*counter->fallback_reason)
            continue;
        VP_FREED char *text = vp_format("%s was sampled in place of %s: %s", counter->name,
                                        counter->requested, counter->fallback_reason);
        fputs(comma, out);
        write_reason(out, "{\"meaning\":", text, NULL);
        comma = ",";
    }
    for (size_t i = 0; i < account->wanted.count && i < FILES_SHOWN && account->wanted.at[i].samples; i++) {
        const struct vp_wanted_file *wanted = &account->wanted.at[i];
        VP_FREED char *path = vp_text_printable(wanted->file->image.path);
        VP_FREED char *text = vp_format("%s: the symbols of %s would name %" PRIu64 " more samples",
                                        profile->machines.at[wanted->machine].name, path, wanted->samples);
        fputs(comma, out);
        write_reason(out, "{\"meaning\":", text, "give virtprof --symbols DIR, or set DEBUGINFOD_URLS");
        comma = ",";
    }
}

void vp_write_page_ledger(FILE *out, const struct vp_profile *profile)
{
    VP_SCOPED(vp_account_free) struct vp_account account = vp_account_build(profile);
    vp_json_text(out, "{\"command\":", profile->command);
    fprintf(out, ",\"complete\":%s,\"started\":%.3f,\"seconds\":%.6f,\"machines\":[",
            vp_profile_complete(profile) ? "true" : "false", vp_seconds(profile->start_realtime),
            vp_seconds(profile->end - profile->start));
    for (size_t i = 0; i < profile->machines.count; i++) {
        const struct vp_machine *machine = &profile->machines.at[i];
        const struct vp_cost *cost = &profile->costs.at[i];
        vp_json_text(out, i ? ",{\"name\":" : "{\"name\":", machine->name);
        vp_json_text(out, ",\"kind\":", machine->kind);
        vp_json_text(out, ",\"release\":", machine->release);
        vp_json_text(out, ",\"method\":", machine->method);
        fprintf(out, ",\"idleWaits\":%" PRIu64, account.machines[i].idle_waits);
        fprintf(out,
                ",\"cpus\":%" PRIu32 ",\"frequency\":%" PRIu32 ",\"samples\":%" PRIu64 ",\"idle\":%" PRIu64
                ",\"cpuSeconds\":%.6f,\"pauseSeconds\":%.6f,\"pauses\":%" PRIu64 ",\"faults\":[",
                machine->cpus, machine->frequency, account.machines[i].samples, account.machines[i].idle,
                vp_seconds(cost->cpu_time), vp_seconds(cost->pause_time), cost->pauses);
        write_faults(out, machine, &account.machines[i]);
        fputs("]}", out);
    }
    fputs("],\"notes\":[", out);
    write_notes(out, profile, &account);
    fputs("]}", out);
}
