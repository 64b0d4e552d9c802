#include "query/tally.h"

enum { BATCH = 64 };

static uint32_t *merge_stacks(struct vp_tally *tally, const struct vp_profile *profile,
                              const uint32_t *class_of_frame)
{
    uint32_t *path_of_stack = vp_alloc(profile->stacks.count, sizeof *path_of_stack);
    VP_SCOPED(vp_map_free) struct vp_map known = {0};
    vp_vec_push(&tally->paths, (struct vp_node){0});
    for (size_t i = 1; i < profile->stacks.count; i++) {
        struct vp_node stack = profile->stacks.at[i];
        struct vp_node path = {path_of_stack[stack.parent],
                               class_of_frame ? class_of_frame[stack.item] : stack.item};
        uint64_t key = (uint64_t)path.parent << 32 | path.item;
        path_of_stack[i] = (uint32_t)vp_map_get(&known, key);
        if (!path_of_stack[i]) {
            path_of_stack[i] = (uint32_t)tally->paths.count;
            vp_map_put(&known, key, path_of_stack[i]);
            vp_vec_push(&tally->paths, path);
        }
    }
    return path_of_stack;
}

static int compare_entries(const void *left, const void *right)
{
    const struct vp_tally_entry *a = left, *b = right;
    return a->group != b->group ? VP_COMPARE(a->group, b->group) : VP_COMPARE(a->path, b->path);
}

/* A map's values are integers, so a worth is kept there by its bits. */
union bits {
    double worth;
    uint64_t value;
};

struct addend {
    uint64_t key;
    double worth; /* above 0, for a map takes 0 for no entry */
};

/* Many at a time, so that their cache misses overlap. */
static void add_worths(struct vp_map *sums, const struct addend *batch, size_t count)
{
    for (size_t i = 0; i < count && sums->capacity; i++)
        __builtin_prefetch(&sums->slots[vp_map_home(sums, batch[i].key)]);
    for (size_t i = 0; i < count; i++) {
        struct vp_map_slot *slot = sums->capacity ? vp_map_slot_for(sums, batch[i].key) : NULL;
        union bits sum = {.value = slot ? slot->value : 0};
        sum.worth += batch[i].worth;
        if (slot && slot->value)
            slot->value = sum.value;
        else
            vp_map_put(sums, batch[i].key, sum.value);
    }
}

struct vp_tally vp_tally(const struct vp_selection *selection, const uint32_t *group_of_context,
                         const uint32_t *class_of_frame)
{
    struct vp_tally tally = {0};
    VP_FREED uint32_t *path_of_stack = merge_stacks(&tally, selection->profile, class_of_frame);
    VP_SCOPED(vp_map_free) struct vp_map sums = {0};
    struct addend batch[BATCH];
    size_t waiting = 0;
    VP_EACH (sample, &selection->profile->samples) {
        double worth = vp_selected(selection, sample) ? vp_sample_worth(selection->profile, sample) : 0;
        if (worth <= 0)
            continue;
        uint64_t group = group_of_context ? group_of_context[sample->context] : sample->context;
        uint64_t key = group << 32 | path_of_stack[sample->stack];
        batch[waiting++] = (struct addend){key, worth};
        if (waiting == BATCH) {
            add_worths(&sums, batch, waiting);
            waiting = 0;
        }
    }
    add_worths(&sums, batch, waiting);
    size_t position = 0;
    for (const struct vp_map_slot *slot; (slot = vp_map_next(&sums, &position));)
        vp_vec_push(&tally.entries, (struct vp_tally_entry){(uint32_t)(slot->key >> 32), (uint32_t)slot->key,
                                                            (union bits){.value = slot->value}.worth});
    vp_vec_sort(&tally.entries, compare_entries);
    return tally;
}

/* A branch before it has its place. */
struct twig {
    uint32_t path, caller, size, place, next_place;
    double self, total;
};

typedef VP_VEC(struct twig) twig_list;

/* Lists the part of the path that is new, callers first. */
static struct twig *reach(struct vp_tally *tally, twig_list *twigs, uint32_t leaf)
{
    uint32_t known = leaf, first = (uint32_t)twigs->count;
    for (; known && !tally->branch_of_path[known]; known = tally->paths.at[known].parent)
        vp_vec_push(twigs, (struct twig){0});
    uint32_t at = (uint32_t)twigs->count;
    for (uint32_t path = leaf; path != known; path = tally->paths.at[path].parent) {
        tally->branch_of_path[path] = --at;
        twigs->at[at].path = path;
        twigs->at[at].caller = at > first ? at - 1 : tally->branch_of_path[known];
    }
    return &twigs->at[tally->branch_of_path[leaf]];
}

static void place_twigs(struct vp_tally *tally, twig_list *twigs)
{
    for (size_t i = twigs->count; i-- > 0;) {
        struct twig *twig = &twigs->at[i];
        twig->size++;
        twig->total += twig->self;
        if (i > 0) {
            twigs->at[twig->caller].size += twig->size;
            twigs->at[twig->caller].total += twig->total;
        }
    }
    uint64_t base = tally->branches.count ? tally->branches.at[0].end : 0;
    tally->branches.count = 0;
    for (size_t i = 0; i < twigs->count; i++)
        vp_vec_push(&tally->branches, (struct vp_branch){0});
    VP_EACH (twig, twigs) {
        struct twig *caller = &twigs->at[twig->caller];
        twig->place = caller->next_place;
        caller->next_place += twig->size;
        twig->next_place = twig->place + 1;
        tally->branches.at[twig->place] = (struct vp_branch){
            .item = tally->paths.at[twig->path].item,
            .caller = caller->place,
            .number = base + twig->place,
            .end = base + twig->place + twig->size,
            .self = twig->self,
            .total = twig->total,
        };
        tally->branch_of_path[twig->path] = 0;
    }
}

bool vp_tally_next_group(struct vp_tally *tally)
{
    if (tally->next_entry == tally->entries.count)
        return false;
    if (!tally->branch_of_path)
        tally->branch_of_path = vp_alloc(tally->paths.count, sizeof *tally->branch_of_path);
    tally->group = tally->entries.at[tally->next_entry].group;
    VP_FREED twig_list twigs = {0};
    vp_vec_push(&twigs, (struct twig){0});
    for (; tally->next_entry < tally->entries.count; tally->next_entry++) {
        const struct vp_tally_entry *entry = &tally->entries.at[tally->next_entry];
        if (entry->group != tally->group)
            break;
        reach(tally, &twigs, entry->path)->self = entry->worth;
    }
    place_twigs(tally, &twigs);
    return true;
}

void vp_tally_free(struct vp_tally *tally)
{
    vp_vec_free(&tally->branches);
    free(tally->branch_of_path);
    vp_vec_free(&tally->paths);
    vp_vec_free(&tally->entries);
}
