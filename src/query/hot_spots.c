#include "query/hot_spots.h"

#include "query/tally.h"

/* By names rather than by image, for one file may be opened, and so defined, many times. No padding. */
struct function_key {
    uint64_t path, symbol, start;
    uint32_t machine, pid;
    struct vp_build_id build_id;
    uint8_t unused[7];
};

struct place {
    uint32_t function;
    struct vp_spot spot;
    uint64_t counted_until;
};

static struct function_key key_of(const struct vp_frame *frame, uint32_t pid)
{
    bool generated = !frame->image || frame->image->kind == VP_IMAGE_GENERATED;
    return (struct function_key){
        .path = generated ? 0 : (uintptr_t)frame->image->path,
        .symbol = (uintptr_t)frame->symbol,
        .start = vp_frame_has_start(frame) ? frame->address - frame->symbol_offset : 0,
        .machine = frame->machine,
        .pid = generated ? pid : VP_NO_TASK,
        .build_id = generated ? (struct vp_build_id){0} : frame->image->build_id,
    };
}

bool vp_hot_function_holds(const struct vp_profile *profile, const struct vp_hot_function *function,
                           uint32_t frame, uint32_t pid)
{
    struct function_key own = key_of(&profile->frames.at[function->frame], function->pid);
    struct function_key other = key_of(&profile->frames.at[frame], pid);
    return memcmp(&own, &other, sizeof own) == 0;
}

static int compare_functions(const void *left, const void *right)
{
    const struct vp_hot_function *a = left, *b = right;
    if (a->self != b->self)
        return VP_COMPARE(b->self, a->self);
    return a->calls != b->calls ? VP_COMPARE(b->calls, a->calls) : VP_COMPARE(a->frame, b->frame);
}

static struct vp_tally tally_by_process_and_frame(const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    VP_FREED uint32_t *pids = vp_alloc(profile->contexts.count, sizeof *pids);
    for (size_t i = 0; i < profile->contexts.count; i++)
        pids[i] = profile->tasks.at[profile->contexts.at[i].task].pid;
    return vp_tally(selection, pids, NULL);
}

vp_hot_functions vp_find_hot_functions(const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    vp_hot_functions functions = {0};
    VP_FREED VP_VEC(struct place) places = {0};
    VP_SCOPED(vp_intern_free) struct vp_intern keys = {0};
    VP_SCOPED(vp_map_free) struct vp_map known = {0};
    VP_SCOPED(vp_tally_free) struct vp_tally tally = tally_by_process_and_frame(selection);
    while (vp_tally_next_group(&tally)) {
        for (size_t i = 1; i < tally.branches.count; i++) {
            const struct vp_branch *branch = &tally.branches.at[i];
            uint32_t pid = tally.group, index = branch->item;
            if (!selection->frames[index])
                continue;
            uint64_t number = vp_map_get(&known, (uint64_t)pid << 32 | index);
            if (!number) {
                struct function_key key = key_of(&profile->frames.at[index], pid);
                uint32_t function = vp_intern(&keys, &key, sizeof key, NULL);
                if (function >= functions.count)
                    vp_vec_push(&functions, (struct vp_hot_function){.frame = index, .pid = key.pid});
                vp_vec_push(
                    &places,
                    (struct place){function, {profile->frames.at[index].symbol_offset, 0, 0, index}, 0});
                vp_map_put(&known, (uint64_t)pid << 32 | index, number = places.count);
            }
            struct place *place = &places.at[number - 1];
            if (branch->number >= place->counted_until) {
                place->spot.calls += branch->total;
                place->counted_until = branch->end;
            }
            place->spot.calls -= branch->self;
            place->spot.self += branch->self;
        }
    }
    VP_EACH (place, &places) {
        struct vp_hot_function *function = &functions.at[place->function];
        function->self += place->spot.self;
        function->calls += place->spot.calls;
        vp_vec_push(&function->spots, place->spot);
    }
    VP_EACH (function, &functions)
        vp_vec_sort(&function->spots, vp_compare_leading_key);
    vp_vec_sort(&functions, compare_functions);
    return functions;
}

void vp_hot_functions_free(vp_hot_functions *functions)
{
    VP_EACH (function, functions)
        vp_vec_free(&function->spots);
    vp_vec_free(functions);
}
