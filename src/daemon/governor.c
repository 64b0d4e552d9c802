#include "daemon/governor.h"

#include "base/clock.h"
#include "base/hash.h"

#define LOOK_INTERVAL (2 * VP_SECOND - VP_SECOND / 10) /* costs are reported each second */
#define MEAN_CYCLE (400 * VP_MILLISECOND)
#define AIM 0.7 /* of the budget */
enum { CALM_LOOKS_TO_RAISE = 5 };

bool vp_governor_review(struct vp_governor *governor, uint64_t now, uint64_t cost, double budget)
{
    if (now - governor->looked < LOOK_INTERVAL)
        return false;
    struct vp_rate *rate = &governor->rate;
    uint32_t before = rate->now;
    double load = governor->looked ? (double)(cost - governor->cost) / (double)(now - governor->looked) : 0;
    /* One costly moment, such as a large program's first sample, is no reason. */
    double lasting = VP_MIN(load, governor->load);
    governor->calm_looks = load < budget * AIM / 2 ? governor->calm_looks + 1 : 0;
    if (budget == 0)
        rate->now = rate->full;
    else if (lasting > budget)
        rate->now = (uint32_t)VP_MAX(rate->now * budget * AIM / lasting, 1);
    else if (governor->calm_looks >= CALM_LOOKS_TO_RAISE)
        rate->now = VP_MIN(2 * rate->now, rate->full);
    governor->looked = now;
    governor->cost = cost;
    governor->load = load;
    if (rate->now == before)
        return false;
    governor->calm_looks = 0;
    governor->switch_due = governor->switched = 0;
    governor->credit = 0;
    return true;
}

void vp_governor_set_timers(const struct vp_governor *governor, const vp_sources *sources)
{
    VP_EACH (source, sources)
        if ((*source)->set_frequency && !(*source)->ended)
            (*source)->set_frequency(*source, vp_rate_apply(governor->rate, (*source)->frequency));
}

static void pause_events(struct vp_governor *governor, const vp_sources *sources, bool paused)
{
    VP_EACH (source, sources)
        if (paused != governor->paused && (*source)->pause && !(*source)->ended)
            (*source)->pause(*source, paused);
    governor->paused = paused;
}

uint64_t vp_governor_drive(struct vp_governor *governor, const vp_sources *sources, uint64_t now)
{
    if (governor->rate.now == governor->rate.full) {
        pause_events(governor, sources, false);
        return UINT64_MAX;
    }
    if (now < governor->switch_due)
        return governor->switch_due;
    /* We wake late on a busy host. The credit makes up for that in the next slice. */
    double duty = (double)governor->rate.now / governor->rate.full;
    if (governor->switched)
        governor->credit += (double)(now - governor->switched) * (duty - !governor->paused);
    uint64_t cycle = MEAN_CYCLE / 2 + vp_hash_mix(vp_hash_seed, now) % MEAN_CYCLE;
    double swing = (double)cycle * duty * (1 - duty) / 2;
    pause_events(governor, sources, governor->credit <= 0);
    double length =
        governor->paused ? (swing - governor->credit) / duty : (swing + governor->credit) / (1 - duty);
    governor->switched = now;
    return governor->switch_due = now + (uint64_t)length;
}
