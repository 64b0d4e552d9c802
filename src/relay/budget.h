/* budget.h: decides when a vCPU may be held, so that it stands still for at most a given share of any second.
 * A hold's length is known only afterwards. Room is kept for one as long as the recent ones; one that is
 * longer may overdraw by the difference, which the next seconds pay back.
 * The time of the samples that had to be skipped goes into the weight of the next hold. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { VP_DEFAULT_PAUSE_PERCENT = 2, VP_BUDGET_SLICES = 51, VP_BUDGET_RECENT = 8 };

static inline unsigned vp_pause_percent(unsigned asked)
{
    return asked ? asked : VP_DEFAULT_PAUSE_PERCENT;
}

/* When the next stop is due, after one of that length which has just ended. The BPF programs use this too. */
static inline uint64_t vp_budget_due(uint64_t due, unsigned percent, uint64_t now, uint64_t length)
{
    const uint64_t saved_up = 100000000; /* of rest, so that one slow stop does not lower the rate */
    const uint64_t longest_rest = 10000000000;
    /* In percent of the budget. At the full pace, the limit would make the rate uneven. */
    const uint64_t pace = 90;
    uint64_t earliest = now > length + saved_up ? now - length - saved_up : 0;
    due = (due > earliest ? due : earliest) + length * 100 * 100 / (percent * pace);
    return due < now + longest_rest ? due : now + longest_rest;
}

/* For the profile of a guest that has had this many samples skipped. The caller frees the text. */
enum { VP_SKIPS_WORTH_A_NOTE = 50 };
char *vp_budget_note(unsigned percent);
#define VP_BUDGET_REMEDY "for more samples, record for longer, or raise --max-pause"

/* All zero is new. Times must not go backwards. */
struct vp_budget {
    uint64_t slices[VP_BUDGET_SLICES]; /* time held, by the fiftieth of a second in which each hold ended */
    uint64_t newest;                   /* the number of the latest slice */
    uint64_t recent[VP_BUDGET_RECENT], holds;
    uint64_t due;                   /* spreads the holds evenly over the second */
    uint64_t skipped_weight, skips; /* the weight and the number of the samples skipped since the last hold */
};

bool vp_budget_allows(struct vp_budget *budget, unsigned percent, uint64_t now);
/* A hold of that length has just ended. */
void vp_budget_charge(struct vp_budget *budget, unsigned percent, uint64_t now, uint64_t length);

/* A sample of that weight needed a hold, and was not allowed one. */
void vp_budget_skip(struct vp_budget *budget, uint64_t weight);
/* The weight of a sample that was held: its own, and that of those skipped before it. */
uint64_t vp_budget_weigh(struct vp_budget *budget, uint64_t weight);
