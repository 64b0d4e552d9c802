#include "query/wall_time.h"

#include <math.h>

#include "base/clock.h"
#include "base/map.h"
#include "base/text.h"
#include "query/weights.h"

/* The frame under the leaf, if that names a cause. */
static const char *cause_in(const struct vp_profile *profile, uint32_t stack)
{
    uint32_t caller = profile->stacks.at[stack].parent;
    const struct vp_frame *frame = caller ? vp_profile_leaf(profile, caller) : NULL;
    return frame && frame->image && strcmp(frame->image->path, VP_CAUSE_IMAGE) == 0 ? frame->symbol : NULL;
}

static struct vp_wall_cause *find_cause(struct vp_wall_times *times, struct vp_intern *keys,
                                        struct vp_map *places, uint32_t machine, struct vp_wall_cause cause)
{
    struct vp_wall_time *time = &times->machines.at[machine];
    uint64_t key[] = {machine, cause.part, (uintptr_t)cause.name};
    uint32_t number = vp_intern(keys, key, sizeof key, NULL);
    if (!vp_map_get(places, number)) {
        VP_FREED char *name = vp_text_printable(cause.name + (*cause.name == '['));
        cause.name = vp_intern_at(
            &times->names, vp_intern(&times->names, name, strlen(name) - vp_ends_with(name, "]"), NULL));
        vp_vec_push(&time->causes, cause);
        vp_map_put(places, number, time->causes.count);
    }
    return &time->causes.at[vp_map_get(places, number) - 1];
}

static int compare_causes(const void *left, const void *right)
{
    const struct vp_wall_cause *a = left, *b = right;
    if (a->part != b->part)
        return VP_COMPARE(a->part, b->part);
    return a->seconds != b->seconds ? VP_COMPARE(b->seconds, a->seconds) : strcmp(a->name, b->name);
}

/* The host's events see a vCPU only while it runs, and with some of them no samples stand for the rest. */
static bool covers_its_time(const struct vp_wall_time *time, const struct vp_machine *machine, double length)
{
    double ran =
        time->seconds[VP_WALL_RUNNING] + time->seconds[VP_WALL_HOST] + time->seconds[VP_WALL_UNSAMPLED];
    enum vp_sampling sampling = vp_machine_sampling(machine);
    return sampling == VP_SAMPLED_BY_PAUSES || sampling == VP_SAMPLED_FROM_INSIDE ||
           (sampling == VP_SAMPLED_ON_HOST_EVENTS &&
            (time->seconds[VP_WALL_IDLE] > 0 || time->total > ran * (1 + 1e-9) ||
             ran >= 0.9 * length * machine->cpus));
}

static void settle(struct vp_wall_time *time)
{
    double sum = 0, shown = 0;
    for (unsigned part = 0; time->total > 0 && part < VP_WALL_PARTS; part++) {
        sum += time->seconds[part];
        double tenths = round(1000 * sum / time->total);
        time->percent[part] = (tenths - shown) / 10;
        shown = tenths;
    }
    vp_vec_sort(&time->causes, compare_causes);
}

struct vp_wall_times vp_wall_times_build(const struct vp_profile *profile, uint64_t from, uint64_t to)
{
    struct vp_wall_times times = {0};
    VP_SCOPED(vp_intern_free) struct vp_intern keys = {0};
    VP_SCOPED(vp_map_free) struct vp_map places = {0};
    VP_FREED const struct vp_series **first = vp_first_series(profile, NULL);
    bool any = false;
    for (size_t i = 0; i < profile->machines.count; i++) {
        vp_vec_push(&times.machines, (struct vp_wall_time){0});
        if (!vp_machine_is_guest(&profile->machines.at[i]) || (first[i] && first[i]->is_off_cpu))
            first[i] = NULL;
        any |= first[i] != NULL;
    }
    for (size_t i = 0; any && i < profile->samples.count; i++) {
        const struct vp_profile_sample *sample = &profile->samples.at[i];
        const struct vp_context *context = &profile->contexts.at[sample->context];
        enum vp_wall_part part = vp_wall_part_of(context->mode, context->cpu);
        if (vp_series_of(profile, context) != first[context->machine] || part == VP_WALL_PARTS ||
            sample->time < from || sample->time > to)
            continue;
        double seconds = vp_sample_worth(profile, sample) * vp_seconds_per_sample(first[context->machine]);
        times.machines.at[context->machine].seconds[part] += seconds;
        times.machines.at[context->machine].total += seconds;
        const char *cause = vp_mode_stands_still(context->mode) ? cause_in(profile, sample->stack) : NULL;
        if (cause)
            find_cause(&times, &keys, &places, context->machine, (struct vp_wall_cause){cause, part, 0})
                ->seconds += seconds;
    }
    from = VP_MAX(from, profile->start);
    to = VP_MAX(from, VP_MIN(to, profile->end));
    for (size_t i = 0; i < times.machines.count; i++) {
        struct vp_wall_time *time = &times.machines.at[i];
        if (!covers_its_time(time, &profile->machines.at[i], vp_seconds(to - from)))
            time->total = 0;
        settle(time);
    }
    return times;
}

void vp_wall_times_free(struct vp_wall_times *times)
{
    VP_EACH (time, &times->machines)
        vp_vec_free(&time->causes);
    vp_vec_free(&times->machines);
    vp_intern_free(&times->names);
}
