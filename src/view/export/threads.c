#include "view/export/threads.h"

struct thread_key {
    uint64_t name; /* where there is no id */
    uint32_t machine, pid, tid, unused;
};

static int compare_tracks(const void *left, const void *right)
{
    const struct vp_track *a = left, *b = right;
    bool a_idles = a->context->mode == VP_MODE_IDLE, b_idles = b->context->mode == VP_MODE_IDLE;
    if (a_idles != b_idles)
        return VP_COMPARE(a_idles, b_idles);
    return a->total != b->total ? VP_COMPARE(b->total, a->total) : VP_COMPARE(a->context, b->context);
}

struct vp_tracks vp_tracks_build(const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    struct vp_tracks all = {.selection = selection};
    all.frame_numbers = vp_alloc(profile->frames.count, sizeof *all.frame_numbers);
    vp_intern(&all.frames, &(struct vp_track_frame){"[truncated]", "", VP_MODE_COUNT, 0, 0},
              sizeof(struct vp_track_frame), NULL);
    VP_SCOPED(vp_intern_free) struct vp_intern threads = {0};
    VP_EACH (sample, &profile->samples) {
        if (!vp_selected(selection, sample))
            continue;
        const struct vp_context *context = &profile->contexts.at[sample->context];
        const struct vp_task *task = &profile->tasks.at[context->task];
        struct thread_key key = {task->tid == VP_NO_TASK ? (uintptr_t)task->thread : 0, context->machine,
                                 task->pid, task->tid, 0};
        uint32_t number = vp_intern(&threads, &key, sizeof key, NULL);
        if (number >= all.tracks.count)
            vp_vec_push(&all.tracks, (struct vp_track){0});
        struct vp_track *track = &all.tracks.at[number];
        track->context = context;
        track->total += vp_sample_worth(profile, sample);
        vp_vec_push(&track->samples, sample);
    }
    vp_vec_sort(&all.tracks, compare_tracks);
    return all;
}

void vp_tracks_stack(struct vp_tracks *tracks, const struct vp_profile_sample *sample, vp_track_stack *out)
{
    const struct vp_profile *profile = tracks->selection->profile;
    struct vp_labels *labels = tracks->selection->labels;
    out->count = 0;
    for (uint32_t node = sample->stack; node; node = profile->stacks.at[node].parent) {
        uint32_t index = profile->stacks.at[node].item;
        if (!tracks->frame_numbers[index]) {
            const struct vp_frame *own = &profile->frames.at[index];
            bool has_line = vp_frame_is_in_source(own) && own->address > 0;
            struct vp_track_frame frame = {vp_frame_label(labels, index, VP_KEY_SYMBOL),
                                           has_line ? vp_label(labels, "%s", own->image->path)
                                                    : vp_frame_label(labels, index, VP_KEY_IMAGE),
                                           own->mode, own->flags & VP_FRAME_JIT,
                                           has_line ? (uint32_t)own->address : 0};
            tracks->frame_numbers[index] = vp_intern(&tracks->frames, &frame, sizeof frame, NULL) + 1;
        }
        vp_vec_push(out, tracks->frame_numbers[index] - 1);
    }
    if (vp_end_is_early(profile->contexts.at[sample->context].end))
        vp_vec_push(out, 0);
}

const char *vp_track_process(const struct vp_tracks *tracks, const struct vp_track *track)
{
    const struct vp_profile *profile = tracks->selection->profile;
    const struct vp_machine *machine = &profile->machines.at[track->context->machine];
    const char *process = profile->tasks.at[track->context->task].process;
    if (strcmp(machine->name, "host") == 0)
        return process;
    return vp_label(tracks->selection->labels, "[%s %s] %s", vp_machine_is_guest(machine) ? "guest" : "host",
                    machine->name, process);
}

void vp_tracks_free(struct vp_tracks *tracks)
{
    VP_EACH (track, &tracks->tracks)
        vp_vec_free(&track->samples);
    vp_vec_free(&tracks->tracks);
    vp_intern_free(&tracks->frames);
    free(tracks->frame_numbers);
}
