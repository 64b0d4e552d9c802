#include "query/merge.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "store/format.h"

void vp_merge_begin(struct vp_merge *merge, uint64_t realtime)
{
    merge->realtime = realtime;
    vp_writer_begin(merge->writer, 0, realtime, merge->command);
}

static uint32_t add_machine(struct vp_merge *merge, struct vp_machine machine, const char *host_name,
                            bool chosen)
{
    bool is_host = !vp_machine_is_guest(&machine), added;
    VP_FREED char *name = !host_name                          ? vp_strdup(machine.name)
                          : !is_host && chosen                ? vp_format("%s/%s", host_name, machine.name)
                          : strcmp(machine.name, "host") == 0 ? vp_strdup(host_name)
                                                              : vp_strdup(machine.name);
    uint32_t number = vp_intern(&merge->machines, name, strlen(name), &added);
    /* Samples that were taken at different rates cannot be added up. */
    for (unsigned attempt = 1;
         !added && host_name && !(chosen && merge->frequencies.at[number] == machine.frequency); attempt++) {
        VP_FREED char *other = attempt == 1 && !is_host && !chosen
                                   ? vp_format("%s/%s", host_name, name)
                                   : vp_format("%s-%u", name, attempt + is_host);
        number = vp_intern(&merge->machines, other, strlen(other), &added);
    }
    machine.name = vp_intern_at(&merge->machines, number);
    if (added) {
        vp_vec_push(&merge->frequencies, machine.frequency);
        vp_writer_machine(merge->writer, number, &machine);
    }
    return number;
}

/* A day of windows has the same kernel and files in each. Their serials are odd. */
static uint64_t image_serial(struct vp_merge *merge, const struct vp_profile_image *file, bool of_one_host)
{
    const struct vp_image *image = &file->image;
    if (!of_one_host || (image->kind != VP_IMAGE_KERNEL && image->build_id.length == 0))
        return 2 * merge->images++;
    VP_SCOPED(vp_buffer_free) struct vp_buffer key = {0};
    vp_buffer_le(&key, file->of_guest, 1);
    vp_buffer_string(&key, image->path);
    vp_buffer_put(&key, image->build_id.bytes, image->build_id.length);
    return 2 * (uint64_t)vp_intern(&merge->shared_images, key.at, key.count, NULL) + 1;
}

static void write_notes(struct vp_merge *merge, const struct vp_profile *profile, const uint32_t *machines)
{
    VP_EACH (note, &profile->notes) {
        VP_FREED char *key = vp_format("%u %s", machines[note->machine], note->text);
        bool added;
        vp_intern(&merge->notes, key, strlen(key), &added);
        if (added)
            vp_writer_note(merge->writer,
                           &(struct vp_note){machines[note->machine], note->text, note->remedy});
    }
}

bool vp_merge_add(struct vp_merge *merge, const struct vp_profile *profile, const char *host_name,
                  bool chosen, struct vp_err *err)
{
    if (merge->machines.keys.count + profile->machines.count > VP_MAX_MACHINES ||
        merge->counters.keys.count + profile->counters.count > VP_MAX_COUNTERS)
        return vp_fail(err, VP_E_UNSUPPORTED, "merge fewer profiles",
                       "there are too many machines or events");
    VP_FREED uint32_t *machines = vp_alloc(profile->machines.count, sizeof *machines);
    VP_FREED uint32_t *counters = vp_alloc(profile->counters.count, sizeof *counters);
    for (size_t i = 0; i < profile->machines.count; i++)
        machines[i] = add_machine(merge, profile->machines.at[i], host_name, chosen);
    for (size_t i = 0; i < profile->counters.count; i++) {
        const struct vp_counter *counter = &profile->counters.at[i];
        bool added;
        VP_FREED char *key = vp_format("%s %" PRIu64, counter->name, host_name ? 0 : counter->period);
        counters[i] = vp_intern(&merge->counters, key, strlen(key), &added);
        if (added)
            vp_writer_counter(merge->writer, counters[i], counter);
    }
    uint64_t start = merge->realtime ? profile->start_realtime - merge->realtime : 0;
    /* Samples are stored to the microsecond, so the first may lie just before the start. */
    uint64_t earliest = profile->start;
    VP_EACH (sample, &profile->samples)
        earliest = VP_MIN(earliest, sample->time);
    VP_FREED uint64_t *images = vp_alloc(profile->images.count, sizeof *images);
    for (size_t i = 0; i < profile->images.count; i++)
        images[i] = image_serial(merge, profile->images.at[i], !host_name);
    struct vp_profile content = *profile;
    if (!host_name) {
        write_notes(merge, profile, machines);
        content.notes.count = 0;
    }
    vp_profile_write_content(merge->writer, &content,
                             &(struct vp_renumbering){machines, counters, start - earliest, images});
    merge->end = VP_MAX(merge->end, start + profile->end - earliest);
    merge->incomplete |= !vp_profile_complete(profile);
    if (!vp_profile_complete(profile) && profile->machines.count > 0)
        vp_writer_note(merge->writer,
                       &(struct vp_note){machines[0], "its profile was incomplete when it was merged", ""});
    return true;
}

bool vp_merge_finish(struct vp_merge *merge, struct vp_err *err)
{
    return (merge->incomplete ? vp_writer_flush : vp_writer_finish)(merge->writer, merge->end, err);
}

void vp_merge_free(struct vp_merge *merge)
{
    vp_intern_free(&merge->machines);
    vp_intern_free(&merge->counters);
    vp_intern_free(&merge->shared_images);
    vp_intern_free(&merge->notes);
    vp_vec_free(&merge->frequencies);
}
