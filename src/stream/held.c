#include "stream/held.h"

#include <string.h>

#include "base/memory.h"

static const char *put_text(char **room, const char *text)
{
    const char *copy = *room;
    *room = stpcpy(*room, text) + 1;
    return copy;
}

static bool has_new_image(const struct vp_frame *frames, size_t index)
{
    return frames[index].image && (index == 0 || frames[index].image != frames[index - 1].image);
}

struct vp_sample *vp_sample_hold(const struct vp_sample *sample, size_t *bytes)
{
    const struct vp_frame *frames = sample->frames;
    size_t images = 0;
    size_t text =
        strlen(sample->task.process) + strlen(sample->task.thread) + strlen(sample->task.cgroup) + 3;
    for (size_t i = 0; i < sample->depth; i++) {
        images += has_new_image(frames, i);
        text += (has_new_image(frames, i) ? strlen(frames[i].image->path) + 1 : 0) +
                (frames[i].symbol ? strlen(frames[i].symbol) + 1 : 0);
    }
    size_t size = sizeof *sample + sample->depth * sizeof *frames + images * sizeof *frames->image;
    struct vp_sample *held = vp_alloc(1, size + text + sample->code.length);
    *bytes += size + text + sample->code.length;
    struct vp_frame *own = (struct vp_frame *)(held + 1);
    struct vp_image *image = (struct vp_image *)(own + sample->depth);
    char *room = (char *)held + size;
    *held = *sample;
    held->frames = own;
    for (size_t i = 0; i < sample->depth; i++) {
        if (has_new_image(frames, i)) {
            *image = *frames[i].image;
            image++->path = put_text(&room, frames[i].image->path);
        }
        own[i] = frames[i];
        own[i].image = frames[i].image ? image - 1 : NULL;
        own[i].symbol = frames[i].symbol ? put_text(&room, frames[i].symbol) : NULL;
    }
    held->task.process = put_text(&room, sample->task.process);
    held->task.thread = put_text(&room, sample->task.thread);
    held->task.cgroup = put_text(&room, sample->task.cgroup);
    if (sample->code.length > 0)
        held->code.bytes = memcpy(room, sample->code.bytes, sample->code.length);
    return held;
}
