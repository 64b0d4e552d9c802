#include "query/labels.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "object/demangle/demangle.h"
#include "query/naming.h"
#include "stream/wait.h"

const char *const vp_key_names[VP_KEY_COUNT] = {"machine", "cgroup", "process", "pid",  "thread",
                                                "tid",     "cpu",    "event",   "data", "wait",
                                                "mode",    "image",  "symbol",  "line", "address"};

const char *vp_label(struct vp_labels *labels, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    VP_FREED char *raw = vp_vformat(format, args);
    va_end(args);
    VP_FREED char *text = vp_text_printable(raw);
    return vp_intern_string(&labels->texts, text);
}

static const char *number_label(struct vp_labels *labels, uint32_t number)
{
    return number == UINT32_MAX ? vp_label(labels, VP_NO_NUMBER) : vp_label(labels, "%" PRIu32, number);
}

const char *vp_context_label(struct vp_labels *labels, uint32_t index, enum vp_key key)
{
    const struct vp_profile *profile = labels->profile;
    const struct vp_context *context = &profile->contexts.at[index];
    const struct vp_task *task = &profile->tasks.at[context->task];
    switch (key) {
    case VP_KEY_MACHINE:
        return vp_intern_string(&labels->texts, profile->machines.at[context->machine].name);
    case VP_KEY_CGROUP:
        return vp_intern_string(&labels->texts, *task->cgroup ? task->cgroup : "[unknown]");
    case VP_KEY_PROCESS:
        return vp_intern_string(&labels->texts, task->process);
    case VP_KEY_THREAD:
        return vp_intern_string(&labels->texts, task->thread);
    case VP_KEY_PID:
        return number_label(labels, task->pid);
    case VP_KEY_TID:
        return number_label(labels, task->tid);
    case VP_KEY_DATA:
        return vp_label(labels, context->data_address ? "0x%" PRIx64 : "[unknown]", context->data_address);
    case VP_KEY_WAIT:
        return vp_intern_string(&labels->texts, vp_wait_name(context->wait.kind));
    case VP_KEY_CPU:
        return number_label(labels, context->cpu);
    default:
        return vp_intern_string(&labels->texts, profile->counters.at[context->event].name);
    }
}

static const char *image_name(const struct vp_image *image)
{
    return image->path[0] == '[' ? image->path : vp_base_name(image->path);
}

static const char *place_label(struct vp_labels *labels, const struct vp_frame *frame, uint64_t address)
{
    if (vp_frame_is_in_source(frame) && frame->symbol)
        return vp_label(labels, "%s:%" PRIu64, image_name(frame->image), address);
    if (vp_frame_is_in_file(frame))
        return vp_label(labels, "%s+0x%" PRIx64, image_name(frame->image), address);
    return vp_label(labels, "0x%" PRIx64, address);
}

const char *vp_start_label(struct vp_labels *labels, const struct vp_frame *frame)
{
    uint64_t start = frame->address - (vp_frame_has_start(frame) ? frame->symbol_offset : 0);
    return place_label(labels, frame, start);
}

static const char *symbol_label(struct vp_labels *labels, const struct vp_frame *frame)
{
    if (frame->flags & VP_FRAME_HAS_START)
        return vp_label(labels, "[unnamed in %s]", vp_start_label(labels, frame));
    if (!frame->symbol)
        return frame->image && !vp_frame_is_in_source(frame)
                   ? vp_label(labels, "[unnamed in %s]", image_name(frame->image))
                   : vp_label(labels, "[unknown]");
    const char *label = vp_map_get_pointer(&labels->symbols, (uintptr_t)frame->symbol);
    if (!label) {
        VP_FREED char *demangled = vp_demangle(frame->symbol);
        label = vp_label(labels, "%s", demangled ? demangled : frame->symbol);
        vp_map_put_pointer(&labels->symbols, (uintptr_t)frame->symbol, (void *)label);
    }
    return label;
}

/* Image by image, so that one file's DWARF is open at a time. */
static void find_lines(struct vp_labels *labels)
{
    const struct vp_profile *profile = labels->profile;
    labels->lines = vp_alloc(profile->frames.count, sizeof *labels->lines);
    VP_FREED vp_places places =
        labels->search ? vp_profile_places(profile, vp_frame_is_in_file) : (vp_places){0};
    struct vp_lines *lines = NULL;
    VP_EACH (place, &places) {
        if (place == places.at || place[-1].image != place->image) {
            vp_lines_free(lines);
            lines = vp_profile_lines(profile, profile->frames.at[place->frame].image, labels->search);
        }
        struct vp_line line;
        if (lines && vp_lines_find(lines, place->address, &line))
            labels->lines[place->frame] = vp_label(labels, "%s:%d", vp_base_name(line.file), line.number);
    }
    vp_lines_free(lines);
}

static const char *line_label(struct vp_labels *labels, uint32_t index)
{
    const struct vp_profile_line *known =
        index < labels->profile->lines.count ? &labels->profile->lines.at[index] : NULL;
    if (known && known->file)
        return vp_label(labels, "%s:%" PRIu32, vp_base_name(known->file), known->number);
    if (!labels->lines)
        find_lines(labels);
    const struct vp_frame *frame = &labels->profile->frames.at[index];
    if (labels->lines[index])
        return labels->lines[index];
    const char *symbol = symbol_label(labels, frame);
    return frame->symbol ? vp_label(labels, "[no line in %s]", symbol) : symbol;
}

const char *vp_frame_label(struct vp_labels *labels, uint32_t index, enum vp_key key)
{
    const struct vp_frame *frame = &labels->profile->frames.at[index];
    switch (key) {
    case VP_KEY_MODE:
        return vp_intern_string(&labels->texts, vp_mode_name(frame->mode));
    case VP_KEY_IMAGE:
        if (frame->image && (frame->flags & VP_FRAME_JIT) && strcmp(frame->image->path, "[anon]") == 0)
            return vp_label(labels, "[jit]"); /* its name came later */
        return vp_label(labels, "%s", frame->image ? image_name(frame->image) : "[unknown]");
    case VP_KEY_SYMBOL:
        return symbol_label(labels, frame);
    case VP_KEY_LINE:
        return line_label(labels, index);
    default:
        return place_label(labels, frame, frame->address);
    }
}

void vp_labels_free(struct vp_labels *labels)
{
    vp_intern_free(&labels->texts);
    vp_map_free(&labels->symbols);
    free(labels->lines);
}
