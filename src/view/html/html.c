/* Fills in page/page.html. page/model.js reads what is written here. */
#include "view/html/html.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/text.h"
#include "query/account.h"
#include "query/wall_time.h"
#include "view/gzip.h"
#include "view/json.h"

enum { MAX_SLOTS = 1000, FILES_SHOWN = 10, CAUSES_SHOWN = 3, FRACTION = 4096 };

/* From the files in page/, by scripts/embed-text. */
extern const char vp_page_markup[], vp_page_style[], vp_page_script[];

struct page {
    const struct vp_calls *calls;
    const char *title;
    const struct vp_profile *profiles[2]; /* the second is NULL unless it is a difference */
    double threshold;
};

static void write_reason(FILE *out, const char *before, const char *meaning, const char *remedy)
{
    vp_json_text(out, before, meaning);
    vp_json_text(out, ",\"remedy\":", remedy ? remedy : "");
    fputc('}', out);
}

static void write_faults(FILE *out, const struct vp_counts *counts)
{
    const char *comma = "";
    for (unsigned part = 0; part < VP_PART_COUNT; part++) {
        for (unsigned cause = 0; cause < VP_CAUSES; cause++) {
            uint64_t count = counts->by_cause[part][cause];
            if (count == 0 || (part == VP_PART_STACKS && !vp_end_is_fault(cause)))
                continue;
            fprintf(out, "%s{\"part\":%u,\"count\":%" PRIu64 ",\"percent\":%.3f,\"ofBusy\":%s", comma, part,
                    count, vp_cause_percent(counts, part, cause),
                    *vp_part_qualifier(counts, part) ? "true" : "false");
            write_reason(out, ",\"meaning\":", vp_part_reason(part, cause)->meaning,
                         vp_part_reason(part, cause)->remedy);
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
        write_reason(out, "{\"meaning\":", text,
                     "export again with --symbols DIR, or with DEBUGINFOD_URLS set");
        comma = ",";
    }
}

static void write_wall_time(FILE *out, const struct vp_wall_time *time)
{
    const char *comma = "";
    for (unsigned part = 0; part < VP_WALL_PARTS; part++) {
        const struct vp_wall_words *words = &vp_wall_words[part];
        if (time->percent[part] == 0)
            continue;
        fprintf(out, "%s{\"key\":\"%s\",\"meaning\":\"%s\",\"process\":\"%s\",\"percent\":%.1f,\"causes\":[",
                comma, words->key, words->meaning, words->process ? words->process : "", time->percent[part]);
        size_t shown = 0;
        VP_EACH (cause, &time->causes) {
            if (cause->part != part || 100 * cause->seconds < time->total || shown == CAUSES_SHOWN)
                continue;
            vp_json_text(out, shown++ ? ",[" : "[", cause->name);
            fprintf(out, ",%.1f]", 100 * cause->seconds / time->total);
        }
        fputs("]}", out);
        comma = ",";
    }
}

static void write_ledger(FILE *out, const struct vp_profile *profile)
{
    VP_SCOPED(vp_wall_times_free) struct vp_wall_times times = vp_wall_times_build(profile, 0, UINT64_MAX);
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
        fprintf(out,
                ",\"cpus\":%" PRIu32 ",\"frequency\":%" PRIu32 ",\"samples\":%" PRIu64 ",\"idle\":%" PRIu64
                ",\"cpuSeconds\":%.6f,\"pauseSeconds\":%.6f,\"pauses\":%" PRIu64 ",\"faults\":[",
                machine->cpus, machine->frequency, account.machines[i].samples, account.machines[i].idle,
                vp_seconds(cost->cpu_time), vp_seconds(cost->pause_time), cost->pauses);
        write_faults(out, &account.machines[i]);
        fputs("],\"wallTime\":[", out);
        write_wall_time(out, &times.machines.at[i]);
        fputs("]}", out);
    }
    fputs("],\"notes\":[", out);
    write_notes(out, profile, &account);
    fputs("]}", out);
}

/* Worths are written in units of 1 / this. Most profiles have whole ones, which take less room. */
static unsigned denominator_for(const struct vp_calls *calls)
{
    bool whole = true, small = true;
    VP_EACH (count, &calls->counts) {
        whole &= count->worth == floor(count->worth);
        small &= count->worth < 0x1p40;
    }
    return whole || !small ? 1 : FRACTION;
}

/* Columns of LEB128 numbers, gzipped: each node's distance from its parent, each node's callee, then each
 * count's step from the node before, series, step from the slot before (within a node and series), and worth;
 * and for a difference, its variance over its worth, in units of 1 / FRACTION. */
static void write_numbers(FILE *out, const struct vp_calls *calls, bool is_difference)
{
    unsigned denominator = denominator_for(calls);
    VP_SCOPED(vp_buffer_free) struct vp_buffer bytes = {0};
    VP_EACH (node, &calls->nodes)
        vp_buffer_uleb(&bytes, (size_t)(node - calls->nodes.at) - node->parent);
    VP_EACH (node, &calls->nodes)
        vp_buffer_uleb(&bytes, node->item);
    for (unsigned column = 0; column < 4u + is_difference; column++) {
        struct vp_call_count before = {0};
        VP_EACH (count, &calls->counts) {
            bool follows = count->node == before.node && count->series == before.series;
            uint64_t values[] = {count->node - before.node, count->series,
                                 count->slot - (follows ? before.slot : 0),
                                 vp_round(count->worth * denominator),
                                 count->worth > 0 ? vp_round(count->variance / count->worth * FRACTION) : 0};
            vp_buffer_uleb(&bytes, values[column]);
            before = *count;
        }
    }
    vp_gzip(&bytes);
    fprintf(out, ",\"denominator\":%u,\"fraction\":%d", denominator, FRACTION);
    fprintf(out, ",\"nodes\":%zu,\"counts\":%zu,\"numbers\":\"", calls->nodes.count, calls->counts.count);
    VP_SCOPED(vp_buffer_free) struct vp_buffer text = {0};
    vp_put_base64(&text, bytes.at, bytes.count);
    fprintf(out, "%s\"", vp_buffer_text(&text));
}

static void write_callees(FILE *out, const struct vp_calls *calls)
{
    VP_SCOPED(vp_intern_free) struct vp_intern images = {0};
    fputs(",\"callees\":[", out);
    VP_EACH (callee, &calls->callees) {
        vp_json_text(out, callee == calls->callees.at ? "[" : ",\n[", callee->name);
        fprintf(out, ",%" PRIu32 ",%" PRIu32 ",%" PRIu32 "]",
                vp_intern(&images, callee->image, strlen(callee->image), NULL), callee->machine,
                callee->kind);
    }
    fputs("],\"images\":[", out);
    for (uint32_t i = 0; i < images.keys.count; i++)
        vp_json_text(out, i ? "," : "", vp_intern_at(&images, i));
    fputc(']', out);
}

static void write_data(FILE *out, const struct page *page)
{
    const struct vp_calls *calls = page->calls;
    vp_json_text(out, "{\"title\":", page->title);
    fprintf(out, ",\"threshold\":%.3f,\"slotSeconds\":%.9g,\"machines\":[", page->threshold,
            vp_seconds(calls->slot_length));
    VP_EACH (machine, &calls->machines) {
        vp_json_text(out, machine == calls->machines.at ? "{\"name\":" : ",{\"name\":", machine->name);
        vp_json_text(out, ",\"kind\":", machine->kind);
        fprintf(out, ",\"sampleSeconds\":%.9g}", calls->seconds_per_sample.at[machine - calls->machines.at]);
    }
    fputs("],\"events\":[", out);
    VP_EACH (counter, &page->profiles[0]->counters)
        vp_json_text(out, counter == page->profiles[0]->counters.at ? "" : ",", counter->name);
    for (size_t i = 0; i < VP_COUNT(page->profiles) && page->profiles[i]; i++) {
        fputs(i ? "," : "],\"ledgers\":[", out);
        write_ledger(out, page->profiles[i]);
    }
    fputc(']', out);
    write_callees(out, calls);
    write_numbers(out, calls, page->profiles[1] != NULL);
    fputc('}', out);
}

static void write_page(FILE *out, const struct page *page)
{
    const char *markup = vp_page_markup;
    for (const char *hole; (hole = strstr(markup, "{{")); markup = strstr(hole, "}}") + 2) {
        fwrite(markup, 1, (size_t)(hole - markup), out);
        if (vp_starts_with(hole, "{{data}}"))
            write_data(out, page);
        else
            fputs(vp_starts_with(hole, "{{style}}") ? vp_page_style : vp_page_script, out);
    }
    fputs(markup, out);
}

/* A round length; 0 for a summary, whose samples have no times. */
static uint64_t slot_length_for(const struct vp_profile *profile)
{
    bool timed = false;
    VP_EACH (sample, &profile->samples)
        timed |= sample->time != profile->samples.at[0].time;
    uint64_t length = VP_MILLISECOND;
    for (unsigned step = 0; (profile->end - profile->start) / length >= MAX_SLOTS; step++)
        length = step % 3 == 1 ? length / 2 * 5 : length * 2;
    return timed ? length : 0;
}

void vp_write_page(FILE *out, const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    VP_SCOPED(vp_calls_free) struct vp_calls calls = {.slot_length = slot_length_for(profile)};
    vp_calls_add(&calls, selection, VP_SERIES_BY_EVENT, NULL);
    vp_calls_finish(&calls);
    write_page(out,
               &(struct page){&calls, *profile->command ? profile->command : "profile", {profile, NULL}, 0});
}

void vp_write_diff_page(FILE *out, const struct vp_diff *diff, const char *title,
                        const struct vp_profile *profiles[2])
{
    write_page(out,
               &(struct page){&diff->calls, title, {profiles[VP_OLD], profiles[VP_NEW]}, diff->threshold});
}
