#include <inttypes.h>

#include "base/buffer.h"
#include "query/tally.h"
#include "view/export/export.h"
#include "view/spelling.h"

/* A few lines keep their nearest counts, and thousands of light ones still add up to their share. */
static const double rounding_slack = 2;

static void put_root(struct vp_buffer *text, const struct vp_profile *profile,
                     const struct vp_context *context)
{
    const struct vp_machine *machine = &profile->machines.at[context->machine];
    const char *thread = context->mode == VP_MODE_IDLE ? "[idle]" : profile->tasks.at[context->task].thread;
    if (vp_machine_is_guest(machine))
        vp_spell_name(text, "[guest ", machine->name, "];");
    vp_spell_name(text, "", *thread ? thread : "[unnamed]",
                  vp_end_is_early(context->end) ? ";[truncated]" : "");
}

static uint32_t take_text(struct vp_intern *texts, struct vp_buffer *text)
{
    uint32_t number = vp_intern(texts, vp_buffer_text(text), text->count, NULL);
    text->count = 0;
    return number;
}

void vp_export_folded(FILE *out, const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    VP_SCOPED(vp_intern_free) struct vp_intern texts = {0};
    VP_SCOPED(vp_buffer_free) struct vp_buffer text = {0};
    VP_FREED uint32_t *roots = vp_alloc(profile->contexts.count, sizeof *roots);
    VP_FREED uint32_t *names = vp_alloc(profile->frames.count, sizeof *names);
    for (size_t i = 0; i < profile->contexts.count; i++) {
        put_root(&text, profile, &profile->contexts.at[i]);
        roots[i] = take_text(&texts, &text);
    }
    VP_SCOPED(vp_map_free) struct vp_map imported = {0}; /* names that have no image */
    for (uint32_t i = 0; i < profile->frames.count; i++) {
        vp_spell_frame(&text, selection->labels, i);
        names[i] = take_text(&texts, &text);
        if (!profile->frames.at[i].image)
            vp_map_put(&imported, names[i], true);
    }

    VP_SCOPED(vp_tally_free) struct vp_tally tally = vp_tally(selection, roots, names);
    VP_FREED VP_VEC(uint32_t) stack = {0};
    double carry = 0;
    for (size_t i = 0; i < tally.entries.count && !ferror(out); i++) {
        const struct vp_tally_entry *entry = &tally.entries.at[i];
        uint64_t count = vp_round_carrying(entry->worth, &carry, rounding_slack);
        if (count == 0)
            continue;
        for (uint32_t path = entry->path; path; path = tally.paths.at[path].parent)
            vp_vec_push(&stack, tally.paths.at[path].item);
        fputs(vp_intern_at(&texts, entry->group), out);
        /* An imported line of one name was made both a thread and its frame. */
        if (stack.count == 1 && stack.at[0] == entry->group && vp_map_get(&imported, entry->group))
            stack.count = 0;
        while (stack.count > 0) {
            fputc(';', out);
            fputs(vp_intern_at(&texts, stack.at[--stack.count]), out);
        }
        fprintf(out, " %" PRIu64 "\n", count);
    }
}
