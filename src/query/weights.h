/* weights.h: what a sample is worth, in samples and in time. Every share is a share of worth.
 * A sample's worth is its weight over the mean weight of its series, so the worths of a machine's event add
 * up to its number of samples, and equal weights give plain counts. No filter changes a sample's worth. */
#pragma once

#include "query/profile.h"

/* Sets the profile's total and series. Call it again whenever samples have come or gone. */
void vp_profile_weigh(struct vp_profile *profile);

/* The factor that turns this event's weights so far into those of the clock that takes its place. */
double vp_stand_in_factor(const struct vp_profile *profile, uint32_t event, const struct vp_counter *clock);

/* Do its first event's weights come from a timer of ours, whatever the host counts? */
bool vp_has_own_timer(const struct vp_machine *machine, const struct vp_counter *counter);

static inline const struct vp_series *vp_series_of(const struct vp_profile *profile,
                                                   const struct vp_context *context)
{
    return &profile->series.at[context->series];
}

/* By machine, the series of its first event, or NULL; the hosts of a merged profile need not have the same
 * events. Only the `chosen` contexts count, unless that is NULL. For the caller to free. */
const struct vp_series **vp_first_series(const struct vp_profile *profile, const bool *chosen);

/* The CPU time that a worth of 1 stands for; 0 if the series is NULL or does not tell time. */
static inline double vp_seconds_per_sample(const struct vp_series *series)
{
    return series ? series->mean_weight * series->nanoseconds / 1e9 : 0;
}

static inline double vp_sample_worth(const struct vp_profile *profile, const struct vp_profile_sample *sample)
{
    const struct vp_context *context = &profile->contexts.at[sample->context];
    double mean = vp_series_of(profile, context)->mean_weight;
    return (double)context->count * (mean > 0 ? (double)sample->weight / mean : 1);
}

/* What the sample adds to the variance of a sum of worths: 1 for a plain one, and more for one that stands
 * for samples which were not taken. */
double vp_sample_variance(const struct vp_profile *profile, const struct vp_profile_sample *sample);

/* To the nearest count that JSON readers take. */
uint64_t vp_round(double worth);
/* For numbers that a reader adds up, where many small ones must not all round to nothing. Rounds to the
 * nearest, or else the other way where the errors so far, in *carry, would pass `slack`. */
uint64_t vp_round_carrying(double worth, double *carry, double slack);
