#include "query/account.h"

#include "base/map.h"
#include "query/naming.h"
#include "stream/standstill.h"

/* Past this many, CPUs are counted as their machine's unknown CPU. */
enum { MAX_CPUS_LISTED = 16384 };

struct accountant {
    struct vp_account account;
    struct vp_map cpu_numbers;
};

_Static_assert((int)VP_LOSS_COUNT < VP_OTHER_CAUSE && (int)VP_UNNAMED_COUNT < VP_OTHER_CAUSE &&
                   (int)VP_END_COUNT < VP_OTHER_CAUSE,
               "raise VP_CAUSES");

const struct vp_reason *vp_part_reason(enum vp_part part, unsigned cause)
{
    if (part == VP_PART_LOST)
        return vp_loss_reason(cause);
    return part == VP_PART_UNNAMED ? vp_unnamed_reason(cause) : vp_stack_end_reason(cause);
}

static bool is_fault(enum vp_part part, unsigned cause)
{
    return part != VP_PART_STACKS || vp_end_is_fault(cause);
}

uint64_t vp_busy_samples(const struct vp_counts *counts)
{
    return counts->samples - counts->standing_still;
}

double vp_busy_percent(const struct vp_counts *counts, uint64_t count)
{
    return vp_busy_samples(counts) > 0 ? 100 * (double)count / (double)vp_busy_samples(counts) : 0;
}

static uint64_t busy_faults(const struct vp_counts *counts, enum vp_part part, unsigned cause)
{
    return is_fault(part, cause) ? counts->by_cause[part][cause] - counts->resting[part][cause] : 0;
}

static double percent_of(const struct vp_counts *counts, enum vp_part part, uint64_t count)
{
    if (part != VP_PART_LOST || count == 0)
        return vp_busy_percent(counts, count);
    return 100 * (double)count /
           ((double)(counts->samples - counts->idle_waits) + (double)counts->faults[part]);
}

double vp_cause_percent(const struct vp_counts *counts, enum vp_part part, unsigned cause)
{
    return percent_of(counts, part, busy_faults(counts, part, cause));
}

double vp_part_percent(const struct vp_counts *counts, enum vp_part part)
{
    uint64_t count = 0;
    for (unsigned cause = 0; cause < VP_CAUSES; cause++)
        vp_add_capped(&count, busy_faults(counts, part, cause));
    return percent_of(counts, part, count);
}

const char *vp_part_qualifier(const struct vp_counts *counts, enum vp_part part)
{
    return part != VP_PART_LOST && vp_busy_samples(counts) < counts->samples ? "busy " : "";
}

unsigned vp_part_main_cause(const struct vp_counts *counts, enum vp_part part)
{
    unsigned best = VP_OTHER_CAUSE;
    for (unsigned cause = 0; cause < VP_CAUSES; cause++)
        if (busy_faults(counts, part, cause) > busy_faults(counts, part, best))
            best = cause;
    return best;
}

static struct vp_counts *counts_of_cpu(struct accountant *accountant, uint32_t machine, uint32_t cpu)
{
    uint64_t key = (uint64_t)machine << 32 | cpu, number = vp_map_get(&accountant->cpu_numbers, key);
    if (!number && cpu != VP_NO_CPU && accountant->account.cpus.count >= MAX_CPUS_LISTED)
        return counts_of_cpu(accountant, machine, VP_NO_CPU);
    if (!number) {
        vp_vec_push(&accountant->account.cpus,
                    (struct vp_cpu_counts){.key = key, .machine = machine, .cpu = cpu});
        number = accountant->account.cpus.count;
        vp_map_put(&accountant->cpu_numbers, key, number);
    }
    return &accountant->account.cpus.at[number - 1].counts;
}

static void enter(struct vp_counts *counts, enum vp_part part, unsigned cause, uint64_t count,
                  uint64_t resting)
{
    if (vp_part_reason(part, cause) == vp_part_reason(part, VP_OTHER_CAUSE))
        cause = VP_OTHER_CAUSE;
    vp_add_capped(&counts->by_cause[part][cause], count);
    vp_add_capped(&counts->resting[part][cause], resting);
    vp_add_capped(&counts->faults[part], is_fault(part, cause) ? count : 0);
}

static void add_counts(struct vp_counts *sum, const struct vp_counts *counts)
{
    sum->samples += counts->samples;
    sum->idle += counts->idle;
    sum->steal += counts->steal;
    sum->idle_waits += counts->idle_waits;
    sum->recovered += counts->recovered;
    sum->standing_still += counts->standing_still;
    for (unsigned cause = 0; cause < VP_UNNAMED_COUNT; cause++)
        vp_add_capped(&sum->without_build_id[cause], counts->without_build_id[cause]);
    for (unsigned part = 0; part < VP_PART_COUNT; part++)
        for (unsigned cause = 0; cause < VP_CAUSES; cause++)
            enter(sum, part, cause, counts->by_cause[part][cause], counts->resting[part][cause]);
}

static int compare_wanted(const void *left, const void *right)
{
    const struct vp_wanted_file *a = left, *b = right;
    return a->samples != b->samples ? VP_COMPARE(b->samples, a->samples)
                                    : VP_COMPARE(a->file->image.serial, b->file->image.serial);
}

/* One entry for each machine and build id, however often the file was opened. */
static void list_wanted(struct vp_account *account, const struct vp_profile *profile, const uint64_t *leaves)
{
    VP_SCOPED(vp_intern_free) struct vp_intern listed = {0};
    for (size_t i = 0; i < profile->frames.count; i++) {
        const struct vp_frame *frame = &profile->frames.at[i];
        if (!vp_frame_wants_file(frame))
            continue;
        uint8_t key[sizeof frame->machine + sizeof frame->image->build_id];
        memcpy(key, &frame->machine, sizeof frame->machine);
        memcpy(key + sizeof frame->machine, &frame->image->build_id, sizeof frame->image->build_id);
        uint32_t number = vp_intern(&listed, key, sizeof key, NULL);
        if (number >= account->wanted.count)
            vp_vec_push(&account->wanted, (struct vp_wanted_file){profile->images.at[frame->image->serial],
                                                                  frame->machine, frame->unnamed, 0});
        account->wanted.at[number].samples += leaves[i];
    }
    vp_vec_sort(&account->wanted, compare_wanted);
}

enum { LEAF_IS_NAMED = 1, IS_RECOVERED = 2 };

/* Small enough for the cache, which the frames and stacks themselves are not. */
static uint8_t *traits_of_stacks(const struct vp_profile *profile)
{
    VP_FREED uint8_t *frames = vp_alloc(profile->frames.count, sizeof *frames);
    uint8_t *stacks = vp_alloc(profile->stacks.count, sizeof *stacks);
    for (size_t i = 0; i < profile->frames.count; i++)
        frames[i] = (profile->frames.at[i].symbol ? LEAF_IS_NAMED : 0) |
                    (profile->frames.at[i].flags & VP_FRAME_RECOVERED ? IS_RECOVERED : 0);
    for (size_t i = 1; i < profile->stacks.count; i++)
        stacks[i] =
            frames[profile->stacks.at[i].item] | (stacks[profile->stacks.at[i].parent] & IS_RECOVERED);
    return stacks;
}

static bool is_resting(const struct vp_context *context)
{
    return vp_mode_stands_still(context->mode) || context->wait.kind == VP_WAIT_IDLE;
}

struct vp_account vp_account_build(const struct vp_profile *profile)
{
    struct accountant accountant = {0};
    struct vp_account *account = &accountant.account;
    VP_FREED uint64_t *by_context = vp_alloc(profile->contexts.count, sizeof *by_context);
    VP_FREED uint64_t *unnamed_leaves = vp_alloc(profile->frames.count, sizeof *unnamed_leaves);
    VP_FREED uint64_t *recovered = vp_alloc(profile->contexts.count, sizeof *recovered);
    VP_FREED uint8_t *traits = traits_of_stacks(profile);
    VP_EACH (sample, &profile->samples) {
        if (profile->contexts.at[sample->context].mode == VP_MODE_UNSAMPLED)
            continue; /* it has a record among the losses */
        uint64_t count = vp_sample_count(profile, sample);
        by_context[sample->context] += count;
        recovered[sample->context] += traits[sample->stack] & IS_RECOVERED ? count : 0;
        if (traits[sample->stack] & LEAF_IS_NAMED)
            continue;
        const struct vp_frame *leaf = vp_profile_leaf(profile, sample->stack);
        const struct vp_context *context = &profile->contexts.at[sample->context];
        struct vp_counts *counts = counts_of_cpu(&accountant, context->machine, context->cpu);
        enter(counts, VP_PART_UNNAMED, leaf->unnamed, count, is_resting(context) ? count : 0);
        if (leaf->unnamed < VP_UNNAMED_COUNT && leaf->image && leaf->image->build_id.length == 0)
            vp_add_capped(&counts->without_build_id[leaf->unnamed], count);
        unnamed_leaves[leaf - profile->frames.at] += count;
    }
    for (size_t i = 0; i < profile->contexts.count; i++) {
        const struct vp_context *context = &profile->contexts.at[i];
        struct vp_counts *counts = counts_of_cpu(&accountant, context->machine, context->cpu);
        counts->samples += by_context[i];
        counts->recovered += context->end == VP_END_COMPLETE ? recovered[i] : 0;
        counts->idle += context->mode == VP_MODE_IDLE ? by_context[i] : 0;
        counts->steal += context->mode == VP_MODE_STEAL ? by_context[i] : 0;
        counts->idle_waits += context->wait.kind == VP_WAIT_IDLE ? by_context[i] : 0;
        counts->standing_still += is_resting(context) ? by_context[i] : 0;
        enter(counts, VP_PART_STACKS, context->end, by_context[i], is_resting(context) ? by_context[i] : 0);
    }
    VP_EACH (lost, &profile->losses)
        enter(counts_of_cpu(&accountant, lost->machine, lost->cpu), VP_PART_LOST, lost->cause, lost->count,
              0);

    vp_vec_sort(&account->cpus, vp_compare_leading_key);
    account->machines = vp_alloc(profile->machines.count, sizeof *account->machines);
    VP_EACH (cpu, &account->cpus) {
        add_counts(&account->machines[cpu->machine], &cpu->counts);
        add_counts(&account->all, &cpu->counts);
    }
    list_wanted(account, profile, unnamed_leaves);
    vp_map_free(&accountant.cpu_numbers);
    return *account;
}

void vp_account_free(struct vp_account *account)
{
    free(account->machines);
    vp_vec_free(&account->cpus);
    vp_vec_free(&account->wanted);
}
