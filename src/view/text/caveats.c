#include <inttypes.h>

#include "base/text.h"
#include "query/remedy.h"
#include "view/text/text.h"

enum { FILES_SHOWN = 3 };
static const double warning_percent = 1;

void vp_print_incomplete(FILE *out, const char *prefix, const struct vp_profile *profile)
{
    char size[24];
    if (profile->damage)
        fprintf(out, "%sthe profile is incomplete: it is damaged (%s), and %s had to be skipped\n", prefix,
                profile->damage, vp_text_size(size, profile->skipped_bytes));
    else if (!profile->has_header)
        fprintf(out, "%sthe profile is incomplete: it %s\n", prefix,
                profile->bytes ? "ends inside its header" : "is an empty file");
    else if (!profile->finished)
        fprintf(out,
                "%sthe profile is incomplete: the recorder was killed, ran out of space or is still running, "
                "or the file was cut; all up to its last whole chunk is shown\n",
                prefix);
}

void vp_print_notes(FILE *out, const char *prefix, const struct vp_profile *profile)
{
    VP_EACH (note, &profile->notes) {
        fputs(prefix, out);
        if (profile->machines.count > 1)
            fprintf(out, "%s: ", profile->machines.at[note->machine].name);
        fprintf(out, "%s%s%s\n", note->text, *note->remedy ? "; " : "", note->remedy);
    }
}

static void print_main_cause(FILE *out, const struct vp_machine *machine, const struct vp_counts *counts,
                             enum vp_part part)
{
    unsigned cause = vp_part_main_cause(counts, part);
    const char *remedy = vp_remedy(machine, counts, part, cause);
    fprintf(out, "(%s%s%s)", vp_part_reason(part, cause)->meaning, remedy ? ": " : "", remedy ? remedy : "");
}

void vp_print_why_empty(FILE *out, const char *prefix, const struct vp_profile *profile,
                        const struct vp_account *account)
{
    uint64_t lost = account->all.faults[VP_PART_LOST];
    fprintf(out, "%sthe profile has no samples: ", prefix);
    if (lost > 0) {
        fprintf(out, "all %" PRIu64 " were lost ", lost);
        size_t worst = 0;
        for (size_t i = 1; i < profile->machines.count; i++)
            if (account->machines[i].faults[VP_PART_LOST] > account->machines[worst].faults[VP_PART_LOST])
                worst = i;
        print_main_cause(out, &profile->machines.at[worst], &account->machines[worst], VP_PART_LOST);
    } else if (!vp_profile_complete(profile)) {
        fputs("none is in the part that could be read", out);
    } else {
        fputs(profile->notes.count ? "the notes below may say why; otherwise " : "", out);
        fputs("the target used no CPU, or too little for one sample; record for longer, or " VP_RAISE_RATE,
              out);
    }
    fputc('\n', out);
    vp_print_notes(out, prefix, profile);
}

static const char *remedy_for(const struct vp_wanted_file *wanted)
{
    /* A guest's samples have the host's files too, where its VMM worked for it. */
    if (wanted->cause == VP_UNNAMED_NO_SYMBOL && wanted->file->of_guest)
        return ": install its debug package in the guest and record again, give --symbols DIR, or set "
               "DEBUGINFOD_URLS";
    return ": give --symbols DIR, or set DEBUGINFOD_URLS";
}

void vp_print_wanted(FILE *out, const char *prefix, const struct vp_profile *profile,
                     const struct vp_account *account, bool all)
{
    size_t count = 0;
    VP_EACH (wanted, &account->wanted) {
        /* Most systems have stripped libraries; a missing file is news however little it ran. */
        double percent = vp_busy_percent(&account->machines[wanted->machine], wanted->samples);
        bool stripped = wanted->cause == VP_UNNAMED_NO_SYMBOL;
        if (!all && ((stripped && percent <= warning_percent) || ++count > FILES_SHOWN))
            continue;
        const struct vp_image *image = &wanted->file->image;
        char id[2 * VP_MAX_BUILD_ID + 1];
        vp_hex(id, image->build_id.bytes, image->build_id.length);
        VP_FREED char *path = vp_text_printable(image->path);
        const char *before = stripped && wanted->file->found ? "the debug file of " : "";
        const char *after = stripped && !wanted->file->found ? " (and its debug file)" : "";
        fprintf(out, "%s%s%s%s of %s, build id %s (%" PRIu64 " unnamed samples)%s\n", prefix, before, path,
                after, profile->machines.at[wanted->machine].name, id, wanted->samples,
                all ? "" : remedy_for(wanted));
    }
    if (count > FILES_SHOWN)
        fprintf(out, "%s%zu more, which virtprof info lists\n", prefix, count - FILES_SHOWN);
}

/* By machine, so that the host's many samples cannot hide a guest's trouble. */
static size_t worst_machine(const struct vp_profile *profile, const struct vp_account *account,
                            enum vp_part part, double *percent)
{
    size_t worst = 0;
    *percent = 0;
    for (size_t i = 0; i < profile->machines.count; i++) {
        double own = vp_part_percent(&account->machines[i], part);
        if (own > *percent) {
            *percent = own;
            worst = i;
        }
    }
    return worst;
}

void vp_print_ledger_warning(FILE *out, const char *prefix, const struct vp_profile *profile,
                             const struct vp_account *account)
{
    static const char *const faults[VP_PART_COUNT] = {"samples were lost", "samples are unnamed",
                                                      "stacks are truncated"};
    bool any = false;
    for (unsigned part = 0; part < VP_PART_COUNT; part++) {
        double percent;
        size_t machine = worst_machine(profile, account, part, &percent);
        if (percent <= warning_percent)
            continue;
        fprintf(out, "%s%.1f%% of ", any ? "; " : prefix, percent);
        if (profile->machines.count > 1)
            fprintf(out, "%s's ", profile->machines.at[machine].name);
        bool has_root = part == VP_PART_STACKS &&
                        vp_end_lacks_runtime_frames(vp_part_main_cause(&account->machines[machine], part));
        fprintf(out, "%s%s ", vp_part_qualifier(&account->machines[machine], part),
                has_root ? "stacks lack frames" : faults[part]);
        print_main_cause(out, &profile->machines.at[machine], &account->machines[machine], part);
        any = true;
    }
    if (any)
        fputc('\n', out);
}
