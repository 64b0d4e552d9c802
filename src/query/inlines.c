#include "query/inlines.h"

#include "query/naming.h"

enum { MAX_ADDED = 1 << 24 }; /* frames, and nodes of the tree of stacks */

/* The frames that follow one, outermost first. */
struct run {
    uint32_t first, count;
};

/* Each frame is at the line where the next was inlined; the last is at its address's own. */
static struct run add_frames(struct vp_profile *profile, uint32_t outer, struct vp_lines *lines)
{
    struct vp_inlined calls[VP_MAX_INLINED];
    struct vp_frame frame = profile->frames.at[outer];
    struct run run = {(uint32_t)profile->frames.count,
                      (uint32_t)vp_lines_inlined(lines, frame.address, calls)};
    frame.unnamed = VP_NAMED;
    frame.flags &= (uint8_t)~VP_FRAME_HAS_START;
    for (uint32_t i = run.count; i-- > 0; outer = (uint32_t)profile->frames.count - 1) {
        if (calls[i].call.file)
            vp_profile_set_line(profile, outer, vp_intern_string(&profile->strings, calls[i].call.file),
                                (uint32_t)calls[i].call.number);
        frame.symbol = vp_intern_string(&profile->strings, calls[i].name);
        vp_vec_push(&profile->frames, frame);
    }
    return run;
}

static struct run *find_runs(struct vp_profile *profile, const struct vp_search *search)
{
    size_t count = profile->frames.count;
    struct run *runs = vp_alloc(count, sizeof *runs);
    VP_FREED vp_places places = vp_profile_places(profile, vp_frame_is_in_file);
    struct vp_lines *lines = NULL;
    VP_EACH (place, &places) {
        if (place == places.at || place[-1].image != place->image) {
            vp_lines_free(lines);
            lines = vp_profile_lines(profile, profile->frames.at[place->frame].image, search);
        }
        if (lines && profile->frames.count - count < MAX_ADDED)
            runs[place->frame] = add_frames(profile, place->frame, lines);
    }
    vp_lines_free(lines);
    return runs;
}

void vp_profile_expand_inlines(struct vp_profile *profile, const struct vp_search *search)
{
    VP_FREED struct run *runs = find_runs(profile, search);
    VP_FREED struct vp_node *old = profile->stacks.at;
    size_t count = profile->stacks.count;
    VP_FREED uint32_t *renumbered = vp_alloc(count, sizeof *renumbered);
    memset(&profile->stacks, 0, sizeof profile->stacks);
    vp_vec_push(&profile->stacks, (struct vp_node){0});
    for (size_t i = 1; i < count; i++) {
        vp_vec_push(&profile->stacks, (struct vp_node){renumbered[old[i].parent], old[i].item});
        struct run run = profile->stacks.count - i < MAX_ADDED ? runs[old[i].item] : (struct run){0};
        for (uint32_t frame = run.first; frame < run.first + run.count; frame++) {
            struct vp_node node = {(uint32_t)profile->stacks.count - 1, frame};
            vp_vec_push(&profile->stacks, node);
        }
        renumbered[i] = (uint32_t)profile->stacks.count - 1;
    }
    VP_EACH (sample, &profile->samples)
        sample->stack = renumbered[sample->stack];
}
