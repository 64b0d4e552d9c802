#include "source/summary.h"

#include "base/buffer.h"

enum { MAX_MACHINES = 4096 };

bool vp_summary_machine(struct vp_summary *summary, const char *guest, uint32_t *number)
{
    bool added;
    /* A guest's key has its NUL, so that none is the host's. */
    *number = vp_intern(&summary->machines, guest ? guest : "", guest ? strlen(guest) + 1 : 0, &added);
    if (added && *number < MAX_MACHINES)
        vp_emit(summary->sink,
                &(struct vp_event){.kind = VP_EVENT_MACHINE,
                                   .machine = *number,
                                   .description = {guest ? guest : "host", guest ? "imported" : "host", "",
                                                   summary->method, 0, 0}});
    return *number < MAX_MACHINES;
}

const struct vp_image *vp_summary_image(struct vp_summary *summary, const char *path, unsigned mode,
                                        const struct vp_build_id *build_id)
{
    struct vp_image image = {.kind = mode != VP_MODE_USER ? VP_IMAGE_KERNEL : VP_IMAGE_FILE};
    if (mode == VP_MODE_USER && path[0] == '[' && strcmp(path, "[vdso]") != 0)
        image.kind = VP_IMAGE_GENERATED;
    if (build_id)
        image.build_id = *build_id;
    VP_SCOPED(vp_buffer_free) struct vp_buffer key = {0};
    vp_buffer_string(&key, path);
    vp_buffer_le(&key, image.kind, 1);
    vp_buffer_put(&key, image.build_id.bytes, image.build_id.length);
    bool added;
    uint32_t number = vp_intern(&summary->image_keys, key.at, key.count, &added);
    if (added) {
        image.serial = vp_image_serial();
        image.path = vp_intern_at(&summary->image_keys, number);
        vp_vec_push(&summary->images, vp_arena_copy(&summary->image_keys.arena, &image, sizeof image));
    }
    return summary->images.at[number];
}

void vp_summary_counter(const struct vp_summary *summary, uint32_t number, const char *name,
                        uint64_t frequency)
{
    vp_emit(summary->sink, &(struct vp_event){.kind = VP_EVENT_COUNTER,
                                              .counter = {number, {name, name, "", .frequency = frequency}}});
}

void vp_summary_sample(const struct vp_summary *summary, struct vp_sample *sample, uint64_t count)
{
    bool has_no_pid = sample->task.pid == 0 || sample->task.pid == VP_NO_TASK;
    sample->cpu = VP_NO_CPU;
    sample->repeats = count - 1;
    sample->inferred = VP_MIN(sample->inferred, sample->repeats);
    sample->mode =
        has_no_pid && strcmp(sample->task.thread, "[idle]") == 0 ? VP_MODE_IDLE : sample->frames[0].mode;
    vp_emit_sample(summary->sink, sample);
}

void vp_summary_free(struct vp_summary *summary)
{
    vp_intern_free(&summary->machines);
    vp_intern_free(&summary->image_keys);
    vp_vec_free(&summary->images);
}
