/* The top of a report on several machines: the CPU time that each used. Their samples do not tell that, since
 * rates differ and a guest is sampled when it is idle too. */
#include "base/clock.h"
#include "stream/standstill.h"
#include "view/text/text.h"

enum { WIDEST_NAME = 24 };

struct use {
    const char *machine, *process; /* labels; for a machine, its busiest process */
    double seconds, process_seconds;
};
typedef VP_VEC(struct use) uses;

static struct use *find_use(uses *all, struct vp_intern *keys, const char *machine, const char *process)
{
    uint32_t number = vp_intern(keys, (const char *[]){machine, process}, 2 * sizeof machine, NULL);
    if (number == all->count)
        vp_vec_push(all, (struct use){machine, process, 0, 0});
    return &all->at[number];
}

/* By context; NULL if the samples of some machine do not tell its CPU time. */
static double *busy_seconds(const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    VP_FREED const struct vp_series **first = vp_first_series(profile, selection->contexts);
    for (size_t i = 0; i < profile->machines.count; i++)
        if (first[i] && (first[i]->is_off_cpu || vp_seconds_per_sample(first[i]) <= 0))
            return NULL;
    double *seconds = vp_alloc(profile->contexts.count, sizeof *seconds);
    VP_EACH (sample, &profile->samples) {
        const struct vp_context *context = &profile->contexts.at[sample->context];
        const struct vp_series *series = vp_series_of(profile, context);
        if (vp_selected(selection, sample) && series == first[context->machine] &&
            !vp_mode_stands_still(context->mode))
            seconds[sample->context] += vp_sample_worth(profile, sample) * vp_seconds_per_sample(series);
    }
    return seconds;
}

static int compare_uses(const void *left, const void *right)
{
    const struct use *a = left, *b = right;
    return a->seconds != b->seconds ? VP_COMPARE(b->seconds, a->seconds) : strcmp(a->machine, b->machine);
}

/* Busiest first. */
static uses machines_by_use(const struct vp_selection *selection)
{
    VP_FREED double *seconds = busy_seconds(selection);
    VP_FREED uses processes = {0};
    VP_SCOPED(vp_intern_free) struct vp_intern process_keys = {0};
    for (uint32_t i = 0; seconds && i < selection->profile->contexts.count; i++)
        if (seconds[i] > 0)
            find_use(&processes, &process_keys, vp_context_label(selection->labels, i, VP_KEY_MACHINE),
                     vp_context_label(selection->labels, i, VP_KEY_PROCESS))
                ->seconds += seconds[i];
    uses machines = {0};
    VP_SCOPED(vp_intern_free) struct vp_intern machine_keys = {0};
    VP_EACH (process, &processes) {
        struct use *machine = find_use(&machines, &machine_keys, process->machine, NULL);
        machine->seconds += process->seconds;
        if (process->seconds > machine->process_seconds) {
            machine->process = process->process;
            machine->process_seconds = process->seconds;
        }
    }
    vp_vec_sort(&machines, compare_uses);
    return machines;
}

void vp_print_load(FILE *out, const struct vp_selection *selection, uint64_t limit)
{
    uint64_t from, to;
    vp_selection_span(selection, &from, &to);
    if (selection->profile->machines.count < 2 || from == to)
        return;
    VP_FREED uses machines = machines_by_use(selection);
    if (machines.count < 2)
        return;
    size_t shown = limit ? (size_t)VP_MIN(limit, machines.count) : machines.count;
    int width = (int)strlen("machine");
    for (size_t i = 0; i < shown; i++)
        width = VP_MAX(width, (int)VP_MIN(strlen(machines.at[i].machine), (size_t)WIDEST_NAME));
    fprintf(out, "\nWho used the CPU\n  %9s  %6s  %-*s  busiest process\n", "seconds", "CPUs", width,
            "machine");
    for (const struct use *use = machines.at; use < machines.at + shown; use++)
        fprintf(out, "  %9.2f  %6.2f  %-*s  %s (%.0f%%)\n", use->seconds,
                use->seconds / vp_seconds(to - from), width, use->machine, use->process,
                100 * use->process_seconds / use->seconds);
    if (shown < machines.count)
        fprintf(out, "  ... and %zu more; --limit 0 shows all\n", machines.count - shown);
}
