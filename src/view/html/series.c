#include "view/html/series.h"

#include <inttypes.h>

#include "query/wall_time.h"
#include "stream/wait.h"
#include "view/json.h"

#define NO_WAIT UINT32_MAX

struct key {
    uint32_t series; /* the profile's */
    uint32_t part;   /* VP_WALL_PARTS: none */
    uint32_t wait;
};

/* By machine, the series whose samples make up its account, or NULL. Some of a guest's tasks make none. */
static const struct vp_series **accounted_series(const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    const struct vp_series **first = vp_first_series(profile, NULL);
    VP_SCOPED(vp_wall_times_free)
    struct vp_wall_times times = vp_wall_times_build(profile, selection->from, selection->to);
    for (size_t i = 0; i < profile->machines.count; i++)
        if (selection->picks_tasks || times.machines.at[i].total <= 0)
            first[i] = NULL;
    return first;
}

struct vp_page_series vp_page_series_build(const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    struct vp_page_series series = {.of_sample = vp_alloc(profile->samples.count, sizeof *series.of_sample)};
    VP_FREED const struct vp_series **accounted = accounted_series(selection);
    for (size_t i = 0; i < profile->samples.count; i++) {
        const struct vp_profile_sample *sample = &profile->samples.at[i];
        if (!vp_selected(selection, sample))
            continue;
        const struct vp_context *context = &profile->contexts.at[sample->context];
        struct key key = {context->series, VP_WALL_PARTS, NO_WAIT};
        if (vp_series_of(profile, context) == accounted[context->machine])
            key.part = vp_wall_part_of(context->mode, context->cpu);
        if (context->wait.kind != VP_WAIT_NONE)
            key.wait = vp_wait_row_of(&series.waits, selection->labels, sample);
        series.of_sample[i] = vp_intern(&series.keys, &key, sizeof key, NULL);
    }
    return series;
}

static void write_wait(FILE *out, const struct vp_wait_row *row)
{
    fprintf(out, ",\"wait\":{\"kind\":\"%s\",\"holdsUp\":%s", vp_wait_name(row->kind),
            vp_wait_holds_up(row->kind) ? "true" : "false");
    vp_json_text(out, ",\"process\":", row->process);
    vp_json_text(out, ",\"callers\":", row->callers);
    vp_json_text(out, ",\"object\":", row->object);
    fputc('}', out);
}

void vp_write_page_series(FILE *out, const struct vp_page_series *series, struct vp_calls *calls,
                          const struct vp_calls_source *source)
{
    const struct vp_profile *profile = source->selection->profile;
    fputs(",\"series\":[", out);
    for (uint32_t i = 0; i < series->keys.keys.count; i++) {
        struct key key;
        memcpy(&key, vp_intern_at(&series->keys, i), sizeof key);
        const struct vp_series *own = &profile->series.at[key.series];
        vp_json_text(out, i ? ",\n{\"event\":" : "{\"event\":", profile->counters.at[own->event].name);
        fprintf(out, ",\"order\":%" PRIu32 ",\"machine\":%" PRIu32 ",\"sampleSeconds\":%.9g,\"offCpu\":%s",
                own->event, vp_calls_machine(calls, source, own->machine), vp_seconds_per_sample(own),
                own->is_off_cpu ? "true" : "false");
        if (key.part != VP_WALL_PARTS)
            fprintf(out, ",\"part\":\"%s\"", vp_wall_words[key.part].key);
        if (key.wait != NO_WAIT)
            write_wait(out, &series->waits.rows.at[key.wait]);
        fputc('}', out);
    }
    fputs("],\"parts\":{", out);
    for (unsigned part = 0; part < VP_WALL_PARTS; part++)
        fprintf(out, "%s\"%s\":\"%s\"", part ? "," : "", vp_wall_words[part].key,
                vp_wall_words[part].meaning);
    fputc('}', out);
}

void vp_page_series_free(struct vp_page_series *series)
{
    free(series->of_sample);
    vp_intern_free(&series->keys);
    vp_wait_table_free(&series->waits);
}
