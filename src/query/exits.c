#include "query/exits.h"

static bool *selected_machines(const struct vp_selection *selection, const struct vp_filter *filter)
{
    const struct vp_profile *profile = selection->profile;
    bool *selected = vp_alloc(profile->machines.count, sizeof *selected);
    memset(selected, filter->patterns[VP_KEY_MACHINE].count == 0, profile->machines.count);
    for (size_t i = 0; i < profile->contexts.count; i++)
        selected[profile->contexts.at[i].machine] |= selection->contexts[i];
    return selected;
}

static void add_site(struct vp_exit_reason *reason, struct vp_map *places, struct vp_intern *sites,
                     struct vp_labels *labels, const struct vp_profile_exits *exits)
{
    const char *key[] = {exits->reason, labels->profile->tasks.at[exits->task].process,
                         vp_frame_label(labels, exits->frame, VP_KEY_IMAGE),
                         vp_frame_label(labels, exits->frame, VP_KEY_SYMBOL)};
    uint64_t id = (uint64_t)exits->machine << 32 | vp_intern(sites, key, sizeof key, NULL);
    if (!vp_map_get(places, id)) {
        vp_vec_push(&reason->sites, (struct vp_exit_site){key[1], key[2], key[3], 0, 0});
        vp_map_put(places, id, reason->sites.count);
    }
    struct vp_exit_site *site = &reason->sites.at[vp_map_get(places, id) - 1];
    site->samples++;
    vp_add_capped(&site->count, exits->count);
}

static int compare_sites(const void *left, const void *right)
{
    const struct vp_exit_site *a = left, *b = right;
    return a->count != b->count ? VP_COMPARE(b->count, a->count) : strcmp(a->symbol, b->symbol);
}

static int compare_reasons(const void *left, const void *right)
{
    const struct vp_exit_reason *a = left, *b = right;
    if (a->machine != b->machine)
        return VP_COMPARE(a->machine, b->machine);
    return a->count != b->count ? VP_COMPARE(b->count, a->count) : strcmp(a->name, b->name);
}

/* The samples may stand for fewer exits than there were, whose sites are then unknown, but not for more. */
static void finish_sites(struct vp_exit_reason *reason)
{
    double sampled = 0;
    VP_EACH (site, &reason->sites)
        sampled += (double)site->count;
    VP_EACH (site, &reason->sites)
        if (sampled > (double)reason->count)
            site->count =
                VP_MIN((uint64_t)((double)site->count / sampled * (double)reason->count), reason->count);
    vp_vec_sort(&reason->sites, compare_sites);
}

struct vp_exit_table vp_exit_table_build(const struct vp_selection *selection, const struct vp_filter *filter)
{
    struct vp_exit_table table = {0};
    VP_FREED bool *machines = selected_machines(selection, filter);
    VP_SCOPED(vp_intern_free) struct vp_intern reasons = {0};
    VP_SCOPED(vp_intern_free) struct vp_intern sites = {0};
    VP_SCOPED(vp_map_free) struct vp_map places = {0};
    VP_EACH (exits, &selection->profile->exits) {
        if (!machines[exits->machine] || exits->time < selection->from || exits->time > selection->to)
            continue;
        uint64_t key[] = {exits->machine, (uintptr_t)exits->reason};
        uint32_t index = vp_intern(&reasons, key, sizeof key, NULL);
        if (index >= table.reasons.count)
            vp_vec_push(&table.reasons,
                        (struct vp_exit_reason){.machine = exits->machine, .name = exits->reason});
        struct vp_exit_reason *reason = &table.reasons.at[index];
        if (exits->has_site) {
            add_site(reason, &places, &sites, selection->labels, exits);
        } else {
            vp_add_capped(&reason->count, exits->count);
            vp_add_capped(&reason->duration, exits->duration);
        }
    }
    size_t kept = 0;
    VP_EACH (reason, &table.reasons) {
        finish_sites(reason);
        if (reason->count > 0)
            table.reasons.at[kept++] = *reason;
        else
            vp_vec_free(&reason->sites);
    }
    table.reasons.count = kept;
    vp_vec_sort(&table.reasons, compare_reasons);
    return table;
}

void vp_exit_table_free(struct vp_exit_table *table)
{
    VP_EACH (reason, &table->reasons)
        vp_vec_free(&reason->sites);
    vp_vec_free(&table->reasons);
}
