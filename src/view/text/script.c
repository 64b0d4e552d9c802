#include <inttypes.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "view/text/text.h"

static const char *frame_line(struct vp_labels *labels, uint32_t index)
{
    const struct vp_frame *frame = &labels->profile->frames.at[index];
    const char *path = !frame->image                                 ? "[unknown]"
                       : strcmp(frame->image->path, "[kernel]") == 0 ? "[kernel.kallsyms]"
                                                                     : frame->image->path;
    if (frame->symbol && vp_frame_is_in_source(frame) && frame->address > 0)
        return vp_label(labels, "%16x %s+0x0 (%s:%" PRIu64 ")", 0,
                        vp_frame_label(labels, index, VP_KEY_SYMBOL), path, frame->address);
    if (!frame->symbol)
        return vp_label(labels, "%16" PRIx64 " [unknown] (%s)", frame->address, path);
    return vp_label(labels, "%16" PRIx64 " %s+0x%" PRIx32 " (%s)", frame->address,
                    vp_frame_label(labels, index, VP_KEY_SYMBOL), frame->symbol_offset, path);
}

static void print_heading(FILE *out, const struct vp_profile *profile, const struct vp_profile_sample *sample)
{
    const struct vp_context *context = &profile->contexts.at[sample->context];
    const struct vp_task *task = &profile->tasks.at[context->task];
    fprintf(out, "%s %5" PRId32 " ", *task->thread ? task->thread : ":-1", (int32_t)task->tid);
    if (context->cpu != VP_NO_CPU)
        fprintf(out, "[%03" PRIu32 "] ", context->cpu);
    fprintf(out, "%5" PRIu64 ".%06" PRIu64 ": %10" PRIu64 " %s: ", sample->time / VP_SECOND,
            sample->time % VP_SECOND / VP_MICROSECOND, sample->weight * context->count,
            profile->counters.at[context->event].name);
    fprintf(out, context->data_address ? "%16" PRIx64 "\n" : "\n", context->data_address);
}

void vp_print_script(FILE *out, const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    VP_FREED struct line {
        const char *text;
        size_t length;
    } *lines = vp_alloc(profile->frames.count, sizeof *lines);
    VP_SCOPED(vp_buffer_free) struct vp_buffer text = {0};
    VP_EACH (sample, &profile->samples) {
        if (ferror(out))
            return;
        if (!vp_selected(selection, sample) ||
            profile->contexts.at[sample->context].mode == VP_MODE_UNSAMPLED)
            continue;
        print_heading(out, profile, sample);
        for (uint32_t stack = sample->stack; stack; stack = profile->stacks.at[stack].parent) {
            uint32_t frame = profile->stacks.at[stack].item;
            struct line *line = &lines[frame];
            if (!line->text) {
                line->text = frame_line(selection->labels, frame);
                line->length = strlen(line->text);
            }
            vp_buffer_put(&text, "\t", 1);
            vp_buffer_put(&text, line->text, line->length);
            vp_buffer_put(&text, "\n", 1);
            if (text.count >= 64 * VP_KIB || !profile->stacks.at[stack].parent) {
                fwrite(text.at, 1, text.count, out);
                text.count = 0;
            }
        }
        /* perf's layout has no place for these but the root of the stack. */
        const struct vp_context *context = &profile->contexts.at[sample->context];
        const struct vp_machine *machine = &profile->machines.at[context->machine];
        if (vp_end_is_early(context->end))
            fprintf(out, "\t%16x [truncated] ([virtprof])\n", 0);
        if (vp_machine_is_guest(machine))
            fprintf(out, "\t%16x [guest %s] ([virtprof])\n", 0, machine->name);
        fputc('\n', out);
    }
}
