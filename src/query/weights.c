#include "query/weights.h"

#include <math.h>

#include "base/clock.h"
#include "base/text.h"
#include "stream/wait.h"

/* Of the samples that were taken. */
struct sums {
    double count, weight, squares;
    uint64_t lightest, heaviest;
};

static void add(struct sums *sums, uint64_t weight, uint64_t count)
{
    sums->lightest = sums->count > 0 ? VP_MIN(sums->lightest, weight) : weight;
    sums->heaviest = VP_MAX(sums->heaviest, weight);
    sums->count += (double)count;
    sums->weight += (double)weight * (double)count;
    sums->squares += (double)weight * (double)weight * (double)count;
}

bool vp_has_own_timer(const struct vp_machine *machine, const struct vp_counter *counter)
{
    /* An event that the guest's hypervisor counts is called KIND:NAME. */
    bool of_hypervisor =
        vp_starts_with(counter->requested, machine->kind) && counter->requested[strlen(machine->kind)] == ':';
    enum vp_sampling sampling = vp_machine_sampling(machine);
    return (sampling == VP_SAMPLED_BY_PAUSES || sampling == VP_SAMPLED_FROM_INSIDE) && !of_hypervisor;
}

/* The one place where an event is turned into time. 0 if it does not tell time.
 * Where the recorder has not measured the cycles of a second, a busy CPU's period gives them. The kernel
 * shortens the period for a new task and on an idle CPU, so it is averaged by weight, not by sample. */
static double nanoseconds_per_event(const struct vp_counter *counter, const struct sums *sums)
{
    if (counter->per_second)
        return (double)VP_SECOND / (double)counter->per_second;
    bool cycles = strstr(counter->name, "cycles") && !strstr(counter->name, "stall");
    return cycles && counter->frequency && sums->weight > 0
               ? (double)VP_SECOND / (double)counter->frequency * sums->weight / sums->squares
               : 0;
}

static double intended_weight(const struct vp_series *series, const struct vp_counter *counter)
{
    if (!counter->frequency || series->nanoseconds <= 0)
        return (double)counter->period;
    return (double)VP_SECOND / (double)counter->frequency / series->nanoseconds;
}

static void describe(struct vp_series *series, const struct vp_profile *profile, const struct sums *sums)
{
    const struct vp_counter *counter = &profile->counters.at[series->event];
    const struct vp_machine *machine = &profile->machines.at[series->machine];
    bool own_timer = vp_has_own_timer(machine, counter);
    series->is_off_cpu = strcmp(counter->name, VP_OFF_CPU_EVENT) == 0 && (series->event > 0 || !own_timer);
    series->is_clock = vp_counter_is_clock(counter) || (own_timer && !series->is_off_cpu);
    series->nanoseconds = series->is_clock || series->is_off_cpu ? 1 : nanoseconds_per_event(counter, sums);
    /* The mean of equal weights must be exact, for their worths to be whole. */
    series->mean_weight = sums->count == 0                   ? intended_weight(series, counter)
                          : sums->lightest == sums->heaviest ? (double)sums->heaviest
                                                             : sums->weight / sums->count;
}

void vp_profile_weigh(struct vp_profile *profile)
{
    VP_FREED struct sums *sums = vp_alloc(profile->series.count, sizeof *sums);
    profile->total = 0;
    VP_EACH (sample, &profile->samples) {
        const struct vp_context *context = &profile->contexts.at[sample->context];
        if (context->mode == VP_MODE_UNSAMPLED)
            continue;
        add(&sums[context->series], sample->weight, context->count);
        profile->total += context->count;
    }
    for (size_t i = 0; i < profile->series.count; i++)
        describe(&profile->series.at[i], profile, &sums[i]);
}

double vp_stand_in_factor(const struct vp_profile *profile, uint32_t event, const struct vp_counter *clock)
{
    const struct vp_counter *cycles = &profile->counters.at[event];
    if (!cycles->per_second && cycles->period)
        return (double)clock->period / (double)cycles->period;
    struct sums sums = {0};
    VP_EACH (sample, &profile->samples) {
        const struct vp_context *context = &profile->contexts.at[sample->context];
        if (context->event == event && context->mode != VP_MODE_UNSAMPLED &&
            !vp_has_own_timer(&profile->machines.at[context->machine], cycles))
            add(&sums, sample->weight, context->count);
    }
    return nanoseconds_per_event(cycles, &sums);
}

const struct vp_series **vp_first_series(const struct vp_profile *profile, const bool *chosen)
{
    const struct vp_series **first = vp_alloc(profile->machines.count, sizeof(struct vp_series *));
    for (size_t i = 0; i < profile->contexts.count; i++) {
        const struct vp_context *context = &profile->contexts.at[i];
        if ((!chosen || chosen[i]) &&
            (!first[context->machine] || context->event < first[context->machine]->event))
            first[context->machine] = vp_series_of(profile, context);
    }
    return first;
}

double vp_sample_variance(const struct vp_profile *profile, const struct vp_profile_sample *sample)
{
    const struct vp_context *context = &profile->contexts.at[sample->context];
    double worth = vp_sample_worth(profile, sample);
    /* The kernel's own account is no noisier than samples would have been. */
    if (context->mode == VP_MODE_UNSAMPLED)
        return worth;
    /* A wait is one sample, however long it lasts. */
    uint64_t taken = vp_series_of(profile, context)->is_off_cpu ? 1 : context->count - context->inferred;
    return worth * (worth / (double)taken);
}

uint64_t vp_round(double worth)
{
    return worth >= 0x1p63 ? INT64_MAX : worth > 0 ? (uint64_t)round(worth) : 0;
}

uint64_t vp_round_carrying(double worth, double *carry, double slack)
{
    double nearest = round(worth), error = *carry + worth - nearest;
    double chosen = error > slack ? ceil(worth) : error < -slack ? floor(worth) : nearest;
    *carry += worth - chosen;
    return vp_round(chosen);
}
