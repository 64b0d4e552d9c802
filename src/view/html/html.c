/* Fills in page/page.html. page/types.d.ts describes what is written here. */
#include "view/html/html.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/text.h"
#include "view/gzip.h"
#include "view/html/ledger.h"
#include "view/html/series.h"
#include "view/json.h"
#include "view/total.h"

enum { MAX_SLOTS = 1000, MAX_ZONES = 16, FRACTION = 4096 };
#define CLOCK_FROM (600 * VP_SECOND) /* a recording this long has times of day on its timeline */

/* From the files in page/, by scripts/embed-text. */
extern const char vp_page_markup[], vp_page_style[], vp_page_script[];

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

static void write_typed(FILE *out, const char *before, const char *text)
{
    VP_FREED char *printable = vp_text_printable(text ? text : "");
    vp_json_text(out, before, printable);
}

static void write_form(FILE *out, const struct vp_range_form *form)
{
    write_typed(out, ",\"form\":{\"oldest\":", form->oldest);
    for (unsigned field = 0; field < VP_FIELDS; field++)
        write_typed(out, field ? "," : ",\"values\":[", form->values[field]);
    fputc(']', out);
    if (form->fault) {
        fprintf(out, ",\"fault\":{\"field\":%d", form->faulty_field);
        write_typed(out, ",\"meaning\":", form->fault->cause);
        write_typed(out, ",\"remedy\":", form->fault->remedy);
        fputc('}', out);
    }
    fputc('}', out);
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

static struct tm local_time(uint64_t second)
{
    struct tm parts = {0};
    localtime_r(&(time_t){(time_t)second}, &parts);
    return parts;
}

/* The first second in (from, to] whose offset from UTC is not that of `from`, or else one past them. */
static uint64_t next_zone(uint64_t from, uint64_t to)
{
    long offset = local_time(from).tm_gmtoff;
    uint64_t stride = (to - from) / MAX_SLOTS + 1, same = from;
    while (same < to && local_time(VP_MIN(same + stride, to)).tm_gmtoff == offset)
        same = VP_MIN(same + stride, to);
    uint64_t other = same < to ? VP_MIN(same + stride, to) : to + 1;
    while (other - same > 1) {
        uint64_t middle = same + (other - same) / 2;
        *(local_time(middle).tm_gmtoff == offset ? &same : &other) = middle;
    }
    return other;
}

/* Times are typed in our zone, so the page shows them in it too, wherever the browser is. Summer time may
 * begin or end within a profile. */
static void write_zones(FILE *out, const struct vp_page *page)
{
    size_t written = 0;
    fputs(",\"zones\":[", out);
    for (size_t side = 0; side < page->count; side++) {
        const struct vp_profile *profile = page->sources[side].selection->profile;
        uint64_t from = profile->start_realtime / VP_SECOND,
                 to = from + (profile->end - profile->start) / VP_SECOND + 1;
        for (unsigned zone = 0; zone < MAX_ZONES && from <= to; zone++, from = next_zone(from, to)) {
            struct tm parts = local_time(from);
            fprintf(out, "%s{\"from\":%" PRIu64 ",\"offset\":%ld", written++ ? "," : "", from,
                    parts.tm_gmtoff);
            write_typed(out, ",\"name\":", parts.tm_zone);
            fputc('}', out);
        }
    }
    fputc(']', out);
}

static void write_tree(FILE *out, const struct vp_calls *calls, bool is_difference)
{
    fprintf(out, ",\"slotSeconds\":%.9g,\"machines\":[", vp_seconds(calls->slot_length));
    VP_EACH (machine, &calls->machines) {
        vp_json_text(out, machine == calls->machines.at ? "{\"name\":" : ",{\"name\":", machine->name);
        vp_json_text(out, ",\"kind\":", machine->kind);
        fputc('}', out);
    }
    fputc(']', out);
    write_callees(out, calls);
    write_numbers(out, calls, is_difference);
}

static void write_one(FILE *out, const struct vp_page *page)
{
    struct vp_calls_source source = page->sources[0];
    const struct vp_profile *profile = source.selection->profile;
    VP_SCOPED(vp_page_series_free) struct vp_page_series series = vp_page_series_build(source.selection);
    VP_SCOPED(vp_calls_free)
    struct vp_calls calls = {.in_detail = true, .slot_length = slot_length_for(profile)};
    source.series_of_sample = series.of_sample;
    vp_calls_add(&calls, &source);
    vp_calls_finish(&calls);
    uint64_t from, to;
    vp_selection_span(source.selection, &from, &to);
    fprintf(out, ",\"window\":[%.6f,%.6f]", vp_seconds(from - profile->start),
            vp_seconds(to - profile->start));
    vp_write_page_series(out, &series, &calls, &source);
    write_tree(out, &calls, false);
}

static void write_difference(FILE *out, const struct vp_page *page)
{
    struct vp_calls_source sources[] = {page->sources[VP_OLD], page->sources[VP_NEW]};
    VP_SCOPED(vp_diff_free)
    struct vp_diff diff = vp_diff_build(sources[VP_OLD].selection, sources[VP_NEW].selection, false);
    /* Two ranges of one history have the same programs, so a view of one means the same in their difference.
     */
    VP_SCOPED(vp_calls_free) struct vp_calls calls = {.across_builds = !page->form, .in_detail = true};
    vp_diff_pair(sources);
    vp_calls_add(&calls, &sources[VP_OLD]);
    vp_calls_add(&calls, &sources[VP_NEW]);
    vp_calls_finish(&calls);
    fprintf(out,
            ",\"window\":[0,0],\"series\":[],\"parts\":{},\"difference\":{\"threshold\":%.3f,\"seconds\":[%."
            "6f,%.6f],"
            "\"machines\":[",
            diff.threshold, diff.seconds[VP_OLD], diff.seconds[VP_NEW]);
    for (size_t i = 0; i < diff.calls.machines.count; i++) {
        const struct vp_total *total = &diff.totals[i];
        fprintf(out, "%s{\"samples\":[%.9g,%.9g],\"perSample\":[%.9g,%.9g]", i ? "," : "",
                diff.amounts[i][VP_OLD].worth, diff.amounts[i][VP_NEW].worth, total->per_sample[VP_OLD],
                total->per_sample[VP_NEW]);
        fprintf(out, ",\"sampleSeconds\":[%.9g,%.9g]", total->sample_seconds[VP_OLD],
                total->sample_seconds[VP_NEW]);
        vp_print_total_json(out, ",\"total\":", total);
        fputc('}', out);
    }
    fputs("]}", out);
    write_tree(out, &calls, true);
}

static void write_data(FILE *out, const struct vp_page *page)
{
    write_typed(out, "{\"title\":", page->title);
    write_typed(out, ",\"filters\":", page->filters);
    fprintf(out, ",\"native\":%s", page->native ? "true" : "false");
    if (page->form)
        write_form(out, page->form);
    write_zones(out, page);
    fputs(",\"ledgers\":[", out);
    for (size_t side = 0; side < page->count; side++) {
        fputs(side ? "," : "", out);
        vp_write_page_ledger(out, page->sources[side].selection->profile);
    }
    fputc(']', out);
    if (page->count > 0) {
        const struct vp_selection *selection = page->sources[page->count - 1].selection;
        const struct vp_profile *last = selection->profile;
        bool by_clock = last->start_realtime && (page->by_clock || last->end - last->start >= CLOCK_FROM);
        fprintf(out, ",\"byClock\":%s,\"partial\":%s", by_clock ? "true" : "false",
                selection->picks_tasks ? "true" : "false");
        (page->count == 1 ? write_one : write_difference)(out, page);
    }
    fputc('}', out);
}

void vp_write_page(FILE *out, const struct vp_page *page)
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
