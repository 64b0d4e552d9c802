#include "relay/budget.h"

#include "base/clock.h"
#include "base/memory.h"

#define SLICE (VP_SECOND / (VP_BUDGET_SLICES - 1))

char *vp_budget_note(unsigned percent)
{
    return vp_format(
        "its rate was lowered, so that no vCPU is held for more than %u%% of a second; the samples' "
        "weights make up for it",
        percent);
}

static void forget_old_slices(struct vp_budget *budget, uint64_t now)
{
    for (uint64_t i = 1; i <= VP_BUDGET_SLICES && budget->newest + i <= now / SLICE; i++)
        budget->slices[(budget->newest + i) % VP_BUDGET_SLICES] = 0;
    budget->newest = VP_MAX(budget->newest, now / SLICE);
}

/* The second longest of the recent holds: a single slow one says little about the next. */
static uint64_t expected_length(const struct vp_budget *budget)
{
    uint64_t longest = 0, second = 0;
    for (size_t i = 0; i < VP_BUDGET_RECENT; i++) {
        second = VP_MAX(second, VP_MIN(longest, budget->recent[i]));
        longest = VP_MAX(longest, budget->recent[i]);
    }
    return budget->holds > 1 ? second : longest;
}

bool vp_budget_allows(struct vp_budget *budget, unsigned percent, uint64_t now)
{
    if (now < budget->due)
        return false;
    forget_old_slices(budget, now);
    uint64_t held = 0;
    for (size_t i = 0; i < VP_BUDGET_SLICES; i++)
        held += budget->slices[i];
    return held == 0 || held + expected_length(budget) <= VP_SECOND / 100 * percent;
}

void vp_budget_charge(struct vp_budget *budget, unsigned percent, uint64_t now, uint64_t length)
{
    forget_old_slices(budget, now);
    budget->slices[budget->newest % VP_BUDGET_SLICES] += length;
    budget->recent[budget->holds++ % VP_BUDGET_RECENT] = length;
    budget->due = vp_budget_due(budget->due, percent, now, length);
}

void vp_budget_skip(struct vp_budget *budget, uint64_t weight)
{
    budget->skipped_weight += weight;
    budget->skips++;
}

uint64_t vp_budget_weigh(struct vp_budget *budget, uint64_t weight)
{
    weight += budget->skipped_weight;
    budget->skipped_weight = budget->skips = 0;
    return weight;
}
