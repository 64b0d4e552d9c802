#include "query/profile.h"

int vp_compare_places(const void *left, const void *right)
{
    const struct vp_place *a = left, *b = right;
    return a->image != b->image ? VP_COMPARE(a->image, b->image) : VP_COMPARE(a->address, b->address);
}

vp_places vp_profile_places(const struct vp_profile *profile, bool (*wanted)(const struct vp_frame *frame))
{
    vp_places places = {0};
    for (uint32_t i = 0; i < profile->frames.count; i++) {
        const struct vp_frame *frame = &profile->frames.at[i];
        if (frame->image && wanted(frame))
            vp_vec_push(&places, (struct vp_place){frame->image->serial, frame->address, i});
    }
    vp_vec_sort(&places, vp_compare_places);
    return places;
}

void vp_profile_set_line(struct vp_profile *profile, uint32_t frame, const char *file, uint32_t number)
{
    while (profile->lines.count <= frame)
        vp_vec_push(&profile->lines, (struct vp_profile_line){0});
    profile->lines.at[frame] = (struct vp_profile_line){file, number};
}

void vp_cost_add(struct vp_cost *sum, const struct vp_cost *cost)
{
    sum->cpu_time += cost->cpu_time;
    sum->pause_time += cost->pause_time;
    sum->pauses += cost->pauses;
    sum->skipped += cost->skipped;
}

static int compare_times(const void *left, const void *right)
{
    const struct vp_profile_sample *a = left, *b = right;
    if (a->time != b->time)
        return VP_COMPARE(a->time, b->time);
    return a->context != b->context ? VP_COMPARE(a->context, b->context) : VP_COMPARE(a->stack, b->stack);
}

void vp_profile_sort_by_time(struct vp_profile *profile)
{
    vp_vec_sort(&profile->samples, compare_times);
}

void vp_profile_free(struct vp_profile *profile)
{
    VP_EACH (image, &profile->images)
        free(*image);
    vp_vec_free(&profile->machines);
    vp_vec_free(&profile->costs);
    vp_vec_free(&profile->counters);
    vp_vec_free(&profile->images);
    vp_vec_free(&profile->frames);
    vp_vec_free(&profile->stacks);
    vp_vec_free(&profile->tasks);
    vp_vec_free(&profile->series);
    vp_vec_free(&profile->contexts);
    vp_vec_free(&profile->samples);
    vp_vec_free(&profile->losses);
    vp_vec_free(&profile->notes);
    vp_vec_free(&profile->lines);
    vp_vec_free(&profile->code);
    vp_vec_free(&profile->exits);
    vp_intern_free(&profile->strings);
}
