#include "view/diff/diff.h"

#include <inttypes.h>

#include "view/json.h"
#include "view/total.h"

static const struct vp_callee *callee_at(const struct vp_calls *calls, uint32_t node)
{
    return &calls->callees.at[calls->nodes.at[node].item];
}

/* From its root, without the machine. */
static void print_stack(FILE *out, const struct vp_calls *calls, uint32_t leaf, bool json)
{
    VP_FREED VP_VEC(const char *) names = {0};
    for (uint32_t node = leaf; callee_at(calls, node)->kind != VP_CALL_MACHINE;
         node = calls->nodes.at[node].parent)
        vp_vec_push(&names, callee_at(calls, node)->name);
    for (size_t i = names.count; i-- > 0;) {
        if (json)
            vp_json_text(out, i + 1 < names.count ? ", " : "", names.at[i]);
        else
            fprintf(out, "%s%s", i + 1 < names.count ? ";" : "", names.at[i]);
    }
}

static void print_change(FILE *out, const struct vp_change *change, bool colour)
{
    const char *tint = !colour                ? ""
                       : !change->significant ? "\033[2m"
                       : change->score > 0    ? "\033[31m"
                                              : "\033[32m";
    fprintf(out, "%6.2f%% %6.2f%% %s%+7.2f%c%s  ", change->percent[VP_OLD], change->percent[VP_NEW], tint,
            change->percent[VP_NEW] - change->percent[VP_OLD], change->significant ? '*' : ' ',
            colour ? "\033[0m" : "");
}

static void print_row(FILE *out, const struct vp_diff *diff, const struct vp_diff_row *row, bool colour)
{
    const struct vp_callee *callee = &diff->calls.callees.at[row->callee];
    print_change(out, &row->self, colour);
    if (diff->by_stack) {
        print_stack(out, &diff->calls, row->node, false);
        fputc('\n', out);
    } else {
        print_change(out, &row->total, colour);
        fprintf(out, "%s  (%s)\n", callee->name, callee->image);
    }
}

static void print_total(FILE *out, const struct vp_diff *diff, const struct vp_total *total)
{
    if (!total->of)
        return;
    const double *sums = total->sums;
    fprintf(out, total->in_seconds ? "%s: %.3f s before, %.3f s after" : "%s in all: %.0f before, %.0f after",
            total->of, sums[VP_OLD], sums[VP_NEW]);
    if (sums[VP_OLD] > 0)
        fprintf(out, " (%+.1f%%%s)", 100 * (sums[VP_NEW] / sums[VP_OLD] - 1), total->significant ? "*" : "");
    if (diff->seconds[VP_OLD] > 0 && diff->seconds[VP_NEW] > 0)
        fprintf(out, ", in recordings of %.2f s and %.2f s", diff->seconds[VP_OLD], diff->seconds[VP_NEW]);
    fputc('\n', out);
}

static void print_machine(FILE *out, const struct vp_diff *diff, const struct vp_diff_row *rows, size_t count,
                          uint64_t limit, bool colour)
{
    uint32_t machine = diff->calls.callees.at[rows->callee].machine;
    const uint64_t samples[] = {vp_round(diff->amounts[machine][VP_OLD].worth),
                                vp_round(diff->amounts[machine][VP_NEW].worth)};
    fprintf(out, "%s: %" PRIu64 " samples before, %" PRIu64 " after\n", diff->calls.machines.at[machine].name,
            samples[VP_OLD], samples[VP_NEW]);
    if (diff->amounts[machine][VP_OLD].worth <= 0 || diff->amounts[machine][VP_NEW].worth <= 0) {
        fprintf(out, "it is only in the %s one, so there is nothing to compare\n\n",
                diff->amounts[machine][VP_NEW].worth > 0 ? "new" : "old");
        return;
    }
    print_total(out, diff, &diff->totals[machine]);
    fprintf(out, "%-26s%s\n", "   self", diff->by_stack ? "" : "  total");
    fprintf(out, "    old     new  change   %s\n",
            diff->by_stack ? "stack" : "    old     new  change   function");
    size_t shown = limit && limit < count ? (size_t)limit : count, hidden_significant = 0;
    for (size_t i = 0; i < count; i++) {
        if (i < shown)
            print_row(out, diff, &rows[i], colour);
        else
            hidden_significant += rows[i].self.significant || rows[i].total.significant;
    }
    if (shown < count)
        fprintf(out, "... and %zu more rows, %zu of them marked; --limit 0 shows all\n", count - shown,
                hidden_significant);
    fputc('\n', out);
}

void vp_print_diff(FILE *out, const struct vp_diff *diff, uint64_t limit, bool colour)
{
    const struct vp_callee *callees = diff->calls.callees.at;
    const struct vp_diff_row *rows = diff->rows.at;
    bool any = false, any_total = false, any_compared = false;
    for (size_t first = 0, end = 0; first < diff->rows.count; first = end) {
        for (; end < diff->rows.count &&
               callees[rows[end].callee].machine == callees[rows[first].callee].machine;
             end++)
            any |= rows[end].self.significant || (rows[end].total.significant && !diff->by_stack);
        print_machine(out, diff, rows + first, end - first, limit, colour);
        uint32_t machine = callees[rows[first].callee].machine;
        any_total |= diff->totals[machine].significant;
        any_compared |= diff->amounts[machine][VP_OLD].worth > 0 && diff->amounts[machine][VP_NEW].worth > 0;
    }
    if (any)
        fprintf(out,
                "* exceeds sampling noise (%.1f standard deviations). Changes are in points of a machine's "
                "samples.\n",
                diff->threshold);
    else if (any_compared)
        fputs("No share changed by more than sampling noise.\n", out);
    if (any_total)
        fputs("A total with * changed by more than noise: a slowdown or a gain, if both did the same work.\n",
              out);
}

static void print_change_json(FILE *out, const char *key, const struct vp_change *change)
{
    fprintf(out,
            ", \"%s\": {\"old\": %" PRIu64 ", \"new\": %" PRIu64
            ", \"old_percent\": %.4f, \"new_percent\": %.4f, "
            "\"change\": %.4f, \"score\": %.2f, \"significant\": %s}",
            key, vp_round(change->amounts[VP_OLD].worth), vp_round(change->amounts[VP_NEW].worth),
            change->percent[VP_OLD], change->percent[VP_NEW],
            change->percent[VP_NEW] - change->percent[VP_OLD], change->score,
            change->significant ? "true" : "false");
}

void vp_print_diff_json(FILE *out, const struct vp_diff *diff)
{
    const struct vp_calls *calls = &diff->calls;
    fprintf(out, "{\"threshold\": %.2f,\n \"machines\": [", diff->threshold);
    for (size_t i = 0; i < calls->machines.count; i++) {
        vp_json_text(out, i ? ", {\"name\": " : "{\"name\": ", calls->machines.at[i].name);
        fprintf(out, ", \"old\": %" PRIu64 ", \"new\": %" PRIu64, vp_round(diff->amounts[i][VP_OLD].worth),
                vp_round(diff->amounts[i][VP_NEW].worth));
        vp_print_total_json(out, ", \"total\": ", &diff->totals[i]);
        fputc('}', out);
    }
    fputs("],\n \"rows\": [", out);
    VP_EACH (row, &diff->rows) {
        const struct vp_callee *callee = &calls->callees.at[row->callee];
        vp_json_text(out, row == diff->rows.at ? "\n  {\"machine\": " : ",\n  {\"machine\": ",
                     calls->machines.at[callee->machine].name);
        vp_json_text(out, ", \"image\": ", callee->image);
        vp_json_text(out, ", \"symbol\": ", callee->name);
        if (diff->by_stack) {
            fputs(", \"stack\": [", out);
            print_stack(out, calls, row->node, true);
            fputc(']', out);
        }
        print_change_json(out, "self", &row->self);
        print_change_json(out, "total", &row->total);
        fputc('}', out);
    }
    fputs("]}\n", out);
}
