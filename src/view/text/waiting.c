/* The top of a report: where each guest's wall time went, and what tasks waited for. */
#include "stream/wait.h"
#include "view/text/text.h"

enum { CAUSES_SHOWN = 4, WAITS_SHOWN = 10, PERCENT_WORTH_A_HINT = 5 };

static bool has_waits(const struct vp_profile *profile, uint32_t machine)
{
    VP_EACH (series, &profile->series)
        if (series->machine == machine && series->is_off_cpu)
            return true;
    return false;
}

static void print_way_to_stacks(FILE *out, enum vp_wall_part part, bool has_waits)
{
    if (part == VP_WALL_IOWAIT)
        fputs(has_waits ? "  (stacks: --wait io)"
                        : "  (stacks: record with --off-cpu, or run virtprof stacks)",
              out);
    else if (part > VP_WALL_IOWAIT && part != VP_WALL_UNSAMPLED)
        fprintf(out, "  (stacks: --process '%s' --callers)", vp_wall_words[part].process);
}

static void print_part(FILE *out, const struct vp_wall_time *time, enum vp_wall_part part, bool has_waits)
{
    fprintf(out, "  %5.1f%%  %s", time->percent[part], vp_wall_words[part].meaning);
    if (time->percent[part] >= PERCENT_WORTH_A_HINT)
        print_way_to_stacks(out, part, has_waits);
    fputc('\n', out);
    size_t shown = 0;
    VP_EACH (cause, &time->causes)
        if (cause->part == part && 100 * cause->seconds >= time->total && shown++ < CAUSES_SHOWN)
            fprintf(out, "          %5.1f%%  %s\n", 100 * cause->seconds / time->total, cause->name);
}

static void print_wall_time(FILE *out, const struct vp_profile *profile, uint32_t machine,
                            const struct vp_wall_time *time)
{
    fprintf(out, "\nWhere the time of %s's vCPUs went\n", profile->machines.at[machine].name);
    for (unsigned part = 0; part < VP_WALL_PARTS; part++)
        if (time->percent[part] > 0)
            print_part(out, time, part, has_waits(profile, machine));
}

static void print_waits(FILE *out, const struct vp_profile *profile, const struct vp_wait_row *rows,
                        size_t count, uint64_t limit)
{
    size_t shown = limit == 0 ? count : (size_t)VP_MIN(limit, VP_MIN(count, (size_t)WAITS_SHOWN));
    int width = (int)strlen("process");
    for (size_t i = 0; i < shown; i++)
        width = VP_MAX(width, (int)VP_MIN(strlen(rows[i].process), 24u));
    fprintf(out, "\nWhat the tasks of %s waited for\n  %9s  %-7s  %-*s  where\n",
            profile->machines.at[rows->machine].name, "seconds", "wait", width, "process");
    for (const struct vp_wait_row *row = rows; row < rows + shown; row++)
        fprintf(out, "  %9.2f  %-7s  %-*s  %s%s%s\n", row->seconds, vp_wait_name(row->kind), width,
                row->process, row->callers, *row->object ? ", on " : "", row->object);
    if (shown < count)
        fprintf(out, "  ... and %zu more; --limit 0 shows all\n", count - shown);
}

void vp_print_waiting(FILE *out, const struct vp_selection *selection, uint64_t limit)
{
    const struct vp_profile *profile = selection->profile;
    VP_SCOPED(vp_wall_times_free)
    struct vp_wall_times times = vp_wall_times_build(profile, selection->from, selection->to);
    VP_SCOPED(vp_wait_table_free) struct vp_wait_table waits = vp_wait_table_build(selection);
    VP_FREED const struct vp_series **selected = vp_first_series(profile, selection->contexts);
    for (size_t machine = 0, next = 0; machine < profile->machines.count; machine++) {
        if (selected[machine] && times.machines.at[machine].total > 0 && !selection->picks_tasks)
            print_wall_time(out, profile, (uint32_t)machine, &times.machines.at[machine]);
        size_t first = next;
        while (next < waits.rows.count && waits.rows.at[next].machine == machine)
            next++;
        if (next > first)
            print_waits(out, profile, waits.rows.at + first, next - first, limit);
    }
}
