/* speedscope's JSON: one sampled profile for each thread, in order of time, weighed in samples. */
#include <inttypes.h>

#include "view/export/export.h"
#include "view/export/threads.h"
#include "view/json.h"

static void write_track(FILE *out, struct vp_tracks *tracks, const struct vp_track *track)
{
    const struct vp_profile *profile = tracks->selection->profile;
    const struct vp_task *task = &profile->tasks.at[track->context->task];
    const char *name = vp_track_process(tracks, track);
    if (task->tid != VP_NO_TASK)
        name = vp_label(tracks->selection->labels, "%s: %s (%" PRIu32 ")", name, task->thread, task->tid);
    vp_json_text(out, "\n{\"type\":\"sampled\",\"unit\":\"none\",\"name\":", name);
    vp_json_worth(out, ",\"startValue\":0,\"endValue\":", track->total);
    fputs(",\"samples\":[", out);

    VP_FREED VP_VEC(double) weights = {0};
    VP_FREED vp_track_stack stack = {0}, before = {0};
    VP_EACH (sample, &track->samples) {
        vp_track_stack spare = before;
        before = stack;
        stack = spare;
        vp_tracks_stack(tracks, *sample, &stack);
        if (!weights.count || stack.count != before.count ||
            memcmp(stack.at, before.at, stack.count * sizeof *stack.at) != 0) {
            fputs(weights.count ? ",[" : "[", out);
            for (size_t i = stack.count; i-- > 0;)
                fprintf(out, "%" PRIu32 "%c", stack.at[i], i ? ',' : ']');
            vp_vec_push(&weights, 0);
        }
        weights.at[weights.count - 1] += vp_sample_worth(profile, *sample);
    }
    fputs("],\"weights\":[", out);
    VP_EACH (weight, &weights)
        vp_json_worth(out, weight == weights.at ? "" : ",", *weight);
    fputs("]}", out);
}

void vp_export_speedscope(FILE *out, const struct vp_selection *selection)
{
    VP_SCOPED(vp_tracks_free) struct vp_tracks tracks = vp_tracks_build(selection);
    fputs("{\"$schema\":\"https://www.speedscope.app/"
          "file-format-schema.json\",\"exporter\":\"virtprof@" VP_VERSION "\"",
          out);
    vp_json_text(out, ",\"name\":", *selection->profile->command ? selection->profile->command : "virtprof");
    fputs(",\"activeProfileIndex\":0,\"profiles\":[", out);
    VP_EACH (track, &tracks.tracks) {
        fputs(track == tracks.tracks.at ? "" : ",", out);
        write_track(out, &tracks, track);
    }
    fputs("],\n\"shared\":{\"frames\":[", out);
    for (uint32_t i = 0; i < tracks.frames.keys.count; i++) {
        const struct vp_track_frame *frame = vp_intern_at(&tracks.frames, i);
        vp_json_text(out, i ? ",\n{\"name\":" : "{\"name\":", frame->name);
        vp_json_text(out, ",\"file\":", frame->image);
        if (frame->line)
            fprintf(out, ",\"line\":%" PRIu32, frame->line);
        fputc('}', out);
    }
    fputs("]}}\n", out);
}
