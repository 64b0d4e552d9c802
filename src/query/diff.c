#include "query/diff.h"

#include <math.h>

#include "base/clock.h"
#include "stream/standstill.h"

/* A row with fewer samples could not stand out, so it is not counted among the tests. */
enum { FEWEST_SAMPLES = 10 };
static const double false_alarm_rate = 0.05;

static double surprise(double seen, double expected)
{
    return seen > 0 ? seen * log(seen / expected) : 0;
}

/* How many plain samples would be as noisy. With equal weights, those that were taken. */
static double effective_samples(struct vp_amount amount)
{
    return amount.variance > 0 ? amount.worth * (amount.worth / amount.variance) : 0;
}

/* The same for a whole machine, as far as the share of that part goes: heavy samples within the part make it
 * noisy, and so do heavy ones outside it. `pooled` is its share in both profiles together. */
static double effective_whole(struct vp_amount part, struct vp_amount all, double pooled)
{
    if (all.worth <= 0)
        return 0;
    double usual = all.variance / all.worth, rest = all.worth - part.worth;
    double within = part.worth > 0 ? part.variance / part.worth : usual;
    double outside = rest > all.worth * 1e-9 ? (all.variance - part.variance) / rest : usual;
    return all.worth / (within * (1 - pooled) + outside * pooled);
}

/* The signed root of the G statistic. Unlike a z-test it holds where one side expects almost no samples. */
static void measure(struct vp_change *change, const struct vp_amount all[2])
{
    const struct vp_amount *own = change->amounts;
    double pooled = (own[VP_OLD].worth + own[VP_NEW].worth) / (all[VP_OLD].worth + all[VP_NEW].worth);
    double in[2], whole[2], g = 0;
    for (int side = VP_OLD; side <= VP_NEW; side++) {
        double share = all[side].worth > 0 ? own[side].worth / all[side].worth : 0;
        change->percent[side] = 100 * share;
        whole[side] = effective_whole(own[side], all[side], pooled);
        in[side] = share * whole[side];
    }
    pooled = (in[VP_OLD] + in[VP_NEW]) / (whole[VP_OLD] + whole[VP_NEW]);
    for (int side = VP_OLD; side <= VP_NEW; side++)
        g += 2 * (surprise(in[side], whole[side] * pooled) +
                  surprise(whole[side] - in[side], whole[side] * (1 - pooled)));
    change->score =
        isfinite(g) && g > 0 ? copysign(sqrt(g), change->percent[VP_NEW] - change->percent[VP_OLD]) : 0;
}

static bool is_testable(const struct vp_change *change)
{
    return vp_round(effective_samples(change->amounts[VP_OLD]) +
                    effective_samples(change->amounts[VP_NEW])) >= FEWEST_SAMPLES;
}

static void add(struct vp_amount *sum, struct vp_amount amount)
{
    sum->worth += amount.worth;
    sum->variance += amount.variance;
}

/* Bonferroni's correction. */
static double threshold_for(size_t tests)
{
    double low = 0, high = 10;
    while (high - low > 1e-6) {
        double middle = (low + high) / 2;
        *(erfc(middle / M_SQRT2) * (double)VP_MAX(tests, 1u) > false_alarm_rate ? &low : &high) = middle;
    }
    return high;
}

static void make_rows(struct vp_diff *diff)
{
    const struct vp_calls *calls = &diff->calls;
    VP_FREED struct vp_amount(*self)[2] = vp_alloc(calls->nodes.count, sizeof *self);
    VP_FREED struct vp_amount(*total)[2] = vp_alloc(calls->nodes.count, sizeof *total);
    VP_EACH (count, &calls->counts) {
        struct vp_amount amount = {count->worth, count->variance};
        self[count->node][count->series] = total[count->node][count->series] = amount;
        add(&diff->amounts[calls->callees.at[calls->nodes.at[count->node].item].machine][count->series],
            amount);
    }
    for (size_t node = calls->nodes.count; node-- > 1;)
        for (int side = VP_OLD; side <= VP_NEW; side++)
            add(&total[calls->nodes.at[node].parent][side], total[node][side]);

    VP_FREED uint32_t *row_of_callee = vp_alloc(calls->callees.count, sizeof *row_of_callee); /* plus one */
    VP_FREED uint32_t *counted_until = vp_alloc(calls->callees.count, sizeof *counted_until);
    for (uint32_t node = 0; node < calls->nodes.count; node++) {
        uint32_t callee = calls->nodes.at[node].item;
        if (calls->callees.at[callee].kind < VP_CALL_USER ||
            (diff->by_stack && self[node][VP_OLD].worth + self[node][VP_NEW].worth <= 0))
            continue;
        if (diff->by_stack || !row_of_callee[callee]) {
            vp_vec_push(&diff->rows, (struct vp_diff_row){.callee = callee, .node = node});
            row_of_callee[callee] = (uint32_t)diff->rows.count;
        }
        struct vp_diff_row *row = &diff->rows.at[row_of_callee[callee] - 1];
        bool outermost = diff->by_stack || node >= counted_until[callee];
        counted_until[callee] = outermost ? calls->ends[node] : counted_until[callee];
        for (int side = VP_OLD; side <= VP_NEW; side++) {
            add(&row->self.amounts[side], self[node][side]);
            add(&row->total.amounts[side], outermost ? total[node][side] : (struct vp_amount){0});
        }
    }
}

static double size_of(const struct vp_change *change)
{
    return fabs(change->percent[VP_NEW] - change->percent[VP_OLD]);
}

static int compare_rows(const void *left, const void *right, void *callees)
{
    const struct vp_diff_row *a = left, *b = right;
    const struct vp_callee *all = callees;
    if (all[a->callee].machine != all[b->callee].machine)
        return VP_COMPARE(all[a->callee].machine, all[b->callee].machine);
    int order = VP_COMPARE(size_of(&b->self), size_of(&a->self));
    order = order ? order : VP_COMPARE(size_of(&b->total), size_of(&a->total));
    return order ? order : VP_COMPARE(a->node, b->node);
}

void vp_diff_pair(struct vp_calls_source sources[2])
{
    const struct vp_profile *old = sources[VP_OLD].selection->profile,
                            *new = sources[VP_NEW].selection->profile;
    for (uint32_t side = VP_OLD; side <= VP_NEW; side++) {
        sources[side].series = side;
        /* One machine against one: the same work on a host and in a guest, say. */
        if (old->machines.count == 1 && new->machines.count == 1)
            sources[side].machine_name = new->machines.at[0].name;
    }
}

/* One machine's work in one profile. */
struct work {
    const struct vp_series *series; /* NULL if it has no samples */
    const char *event;
    struct vp_amount amount;
};

static struct work *work_by_machine(struct vp_calls *calls, const struct vp_calls_source *source)
{
    const struct vp_profile *profile = source->selection->profile;
    struct work *all = vp_alloc(calls->machines.count, sizeof *all);
    VP_FREED uint32_t *numbers = vp_alloc(profile->machines.count, sizeof *numbers);
    for (uint32_t machine = 0; machine < profile->machines.count; machine++)
        numbers[machine] = vp_calls_machine(calls, source, machine);
    VP_EACH (sample, &profile->samples) {
        if (!vp_selected(source->selection, sample))
            continue;
        const struct vp_context *context = &profile->contexts.at[sample->context];
        struct work *work = &all[numbers[context->machine]];
        work->series = vp_series_of(profile, context);
        work->event = profile->counters.at[context->event].name;
        if (!vp_mode_stands_still(context->mode))
            add(&work->amount,
                (struct vp_amount){vp_sample_worth(profile, sample), vp_sample_variance(profile, sample)});
    }
    return all;
}

static struct vp_total total_of(const struct work work[2], double threshold)
{
    const struct vp_series *old = work[VP_OLD].series, *new = work[VP_NEW].series;
    struct vp_total total = {.sample_seconds = {vp_seconds_per_sample(old), vp_seconds_per_sample(new)}};
    if (!old || !new)
        return total;
    total.in_seconds = total.sample_seconds[VP_OLD] > 0 && total.sample_seconds[VP_NEW] > 0 &&
                       old->is_off_cpu == new->is_off_cpu;
    if (total.in_seconds)
        total.of = new->is_off_cpu ? "waiting" : "CPU time";
    else if (strcmp(work[VP_OLD].event, work[VP_NEW].event) == 0 &&
             (old->mean_weight > 0) == (new->mean_weight > 0))
        total.of = new->mean_weight > 0 ? work[VP_NEW].event : "samples";
    else
        return total;
    double variance = 0;
    for (int side = VP_OLD; side <= VP_NEW; side++) {
        const struct vp_series *series = work[side].series;
        double unit = total.in_seconds          ? total.sample_seconds[side]
                      : series->mean_weight > 0 ? series->mean_weight
                                                : 1;
        total.per_sample[side] = unit;
        total.sums[side] = work[side].amount.worth * unit;
        variance += work[side].amount.variance * unit * unit;
    }
    total.significant =
        is_testable(&(struct vp_change){.amounts = {work[VP_OLD].amount, work[VP_NEW].amount}}) &&
        fabs(total.sums[VP_NEW] - total.sums[VP_OLD]) >= threshold * sqrt(variance);
    return total;
}

static void compare_totals(struct vp_diff *diff, const struct vp_calls_source sources[2])
{
    VP_FREED struct work *old = work_by_machine(&diff->calls, &sources[VP_OLD]);
    VP_FREED struct work *new = work_by_machine(&diff->calls, &sources[VP_NEW]);
    diff->totals = vp_alloc(diff->calls.machines.count, sizeof *diff->totals);
    for (size_t i = 0; i < diff->calls.machines.count; i++)
        diff->totals[i] = total_of((struct work[]){old[i], new[i]}, diff->threshold);
}

struct vp_diff vp_diff_build(const struct vp_selection *old, const struct vp_selection *new, bool by_stack)
{
    struct vp_diff diff = {.calls.across_builds = true, .by_stack = by_stack};
    struct vp_calls_source sources[] = {{.selection = old}, {.selection = new}};
    vp_diff_pair(sources);
    for (int side = VP_OLD; side <= VP_NEW; side++) {
        uint64_t from, to;
        vp_selection_span(sources[side].selection, &from, &to);
        diff.seconds[side] = vp_seconds(to - from);
        vp_calls_add(&diff.calls, &sources[side]);
    }
    vp_calls_finish(&diff.calls);
    diff.amounts = vp_alloc(diff.calls.machines.count, sizeof *diff.amounts);
    make_rows(&diff);

    size_t tests = diff.calls.machines.count; /* their totals */
    VP_EACH (row, &diff.rows) {
        const struct vp_amount *all = diff.amounts[diff.calls.callees.at[row->callee].machine];
        measure(&row->self, all);
        measure(&row->total, all);
        bool differ = row->total.amounts[VP_OLD].worth > row->self.amounts[VP_OLD].worth ||
                      row->total.amounts[VP_NEW].worth > row->self.amounts[VP_NEW].worth;
        tests += (size_t)is_testable(&row->self) + (differ && is_testable(&row->total));
    }
    diff.threshold = threshold_for(tests);
    compare_totals(&diff, sources);
    VP_EACH (row, &diff.rows) {
        row->self.significant = is_testable(&row->self) && fabs(row->self.score) >= diff.threshold;
        row->total.significant = is_testable(&row->total) && fabs(row->total.score) >= diff.threshold;
    }
    if (diff.rows.count > 1)
        qsort_r(diff.rows.at, diff.rows.count, sizeof *diff.rows.at, compare_rows, diff.calls.callees.at);
    return diff;
}

void vp_diff_free(struct vp_diff *diff)
{
    vp_calls_free(&diff->calls);
    vp_vec_free(&diff->rows);
    free(diff->amounts);
    free(diff->totals);
}
