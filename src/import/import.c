#include "import/import.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/map.h"
#include "host/kernel.h"
#include "host/tracker.h"
#include "import/generator.h"

enum { MAX_GUESTS = 4096, MAX_KERNEL_IMAGES = 4096, SAMPLES_BETWEEN_POLLS = 64 };

struct kernel_image {
    uint64_t start, length;
    struct vp_image image;
};

struct import {
    struct vp_import_job job;
    struct vp_writer *writer;
    struct vp_import_totals *totals;
    void (*show)(const struct vp_note *note);
    struct vp_tracker *tracker;
    struct vp_machine host;
    VP_VEC(struct kernel_image) kernel_images;
    struct vp_host_kernel guest_kernel;
    struct vp_map guests; /* from a hypervisor's pid to a machine */
    struct vp_map vcpus;  /* from a thread to its number plus one */
    uint32_t vcpu_counts[MAX_GUESTS + 1];
    struct vp_jits *jits;
    struct vp_arena names;
    vp_frames frames;
    uint64_t last_time, raw_samples;
    bool begun;
};

static void begin(struct import *import, uint64_t time)
{
    const struct vp_origin *origin = &import->job.origin;
    if (!import->begun)
        vp_writer_begin(import->writer, time, origin->clock_offset ? time + origin->clock_offset : 0,
                        origin->command);
    import->begun = true;
}

static void write_sample(struct import *import, const struct vp_sample *sample)
{
    begin(import, sample->time);
    import->last_time = VP_MAX(import->last_time, sample->time);
    import->totals->samples += sample->repeats + 1;
    vp_writer_sample(import->writer, sample);
}

/* The file tells which part of the kernel a frame is in, and that part's build id, even with no symbols. */
static void place_kernel_frame(const struct import *import, struct vp_frame *frame)
{
    const struct kernel_image *smallest = NULL;
    VP_EACH (part, &import->kernel_images)
        if (frame->address - part->start < part->length && (!smallest || part->length < smallest->length))
            smallest = part;
    if (smallest && (!frame->image || strcmp(frame->image->path, smallest->image.path) == 0))
        frame->image = &smallest->image;
    if (!frame->symbol)
        frame->unnamed = VP_UNNAMED_NOT_IMPORTED;
}

/* A guest is known only as the process that runs it, and a vCPU as one of its threads. */
static void move_to_guest(struct import *import, struct vp_sample *sample, char vcpu_name[static 32])
{
    uint64_t machine = vp_map_get(&import->guests, sample->task.pid);
    if (!machine && import->guests.count == MAX_GUESTS)
        return;
    if (!machine)
        vp_map_put(&import->guests, sample->task.pid, machine = import->guests.count + 1);
    uint64_t key = machine << 32 | sample->task.tid, vcpu = vp_map_get(&import->vcpus, key);
    if (!vcpu) {
        uint32_t met = ++import->vcpu_counts[machine];
        bool numbered = strncmp(sample->task.thread, "CPU ", 4) == 0; /* as QEMU names them */
        vp_map_put(&import->vcpus, key,
                   vcpu = numbered ? strtoul(sample->task.thread + 4, NULL, 10) % 65536 + 1 : met);
        VP_FREED char *name = vp_format("%s-%" PRIu32, sample->task.process, sample->task.pid);
        vp_writer_machine(
            import->writer, (uint32_t)machine,
            &(struct vp_machine){name, "kvm", "", import->host.method, met, import->host.frequency});
    }
    struct vp_frame *leaf = import->frames.at;
    vp_host_kernel_name(&import->guest_kernel, leaf->address, leaf);
    leaf->machine = sample->machine = (uint32_t)machine;
    /* Some kernels mistake the guest's mode. */
    if (leaf->symbol)
        leaf->mode = sample->mode = VP_MODE_KERNEL;
    else
        leaf->unnamed = VP_UNNAMED_NOT_IMPORTED;
    sample->cpu = (uint32_t)vcpu - 1;
    sample->end = VP_END_NOT_RECORDED;
    snprintf(vcpu_name, 32, "[vcpu %" PRIu32 "]", sample->cpu);
    sample->task = (struct vp_task){VP_NO_TASK, VP_NO_TASK, vcpu_name, vcpu_name, ""};
}

static void take_raw_sample(struct import *import, const struct vp_event *event)
{
    struct vp_sample sample;
    char vcpu_name[32];
    /* A long map is read in slices. Here nothing else is waiting, so it is read to its end. */
    if (import->raw_samples++ % SAMPLES_BETWEEN_POLLS == 0)
        while (vp_jits_poll(import->jits) <= vp_now()) {
        }
    vp_tracker_resolve(import->tracker, event, NULL, &sample);
    sample.repeats = event->raw.repeats;
    if (import->job.origin.lacks_task_ids)
        sample.task.pid = sample.task.tid = VP_NO_TASK;
    vp_vec_reserve(&import->frames, sample.depth);
    import->frames.count = sample.depth;
    sample.frames = memcpy(import->frames.at, sample.frames, sample.depth * sizeof *sample.frames);
    VP_EACH (frame, &import->frames) {
        if (frame->mode == VP_MODE_KERNEL && !event->raw.in_guest)
            place_kernel_frame(import, frame);
        else if (frame->unnamed == VP_UNNAMED_FILE_UNREADABLE && frame->image->build_id.length == 0)
            frame->unnamed = VP_UNNAMED_NOT_IMPORTED; /* no later search can find it */
    }
    if (event->raw.in_guest)
        move_to_guest(import, &sample, vcpu_name);
    write_sample(import, &sample);
}

static void add_kernel_image(struct import *import, const struct vp_mapping *map)
{
    struct vp_image image = {vp_image_serial(), vp_arena_string(&import->names, map->path), map->build_id,
                             VP_IMAGE_KERNEL};
    if (import->kernel_images.count < MAX_KERNEL_IMAGES)
        vp_vec_push(&import->kernel_images, (struct kernel_image){map->start, map->length, image});
}

static void on_event(void *context, const struct vp_event *event)
{
    struct import *import = context;
    switch (event->kind) {
    case VP_EVENT_RAW_SAMPLE:
        take_raw_sample(import, event);
        break;
    case VP_EVENT_SAMPLE:
        write_sample(import, event->sample);
        break;
    case VP_EVENT_MACHINE:
        import->host.method = vp_arena_string(&import->names, event->description.method);
        import->host.frequency = event->description.frequency;
        vp_writer_event(import->writer, event);
        break;
    case VP_EVENT_COUNTER:
    case VP_EVENT_LOST:
    case VP_EVENT_NOTE:
    case VP_EVENT_LATE_NAME:
        vp_writer_event(import->writer, event);
        if (event->kind == VP_EVENT_NOTE && import->show)
            import->show(&event->note);
        break;
    default:
        if (event->kind == VP_EVENT_MAP && event->pid == VP_NO_TASK)
            add_kernel_image(import, &event->map);
        else
            vp_tracker_apply(import->tracker, event);
    }
}

static bool finish(struct import *import, struct vp_err *err)
{
    if (vp_tracker_is_overfull(import->tracker))
        return vp_fail(err, VP_E_CORRUPT, "record fewer processes at a time",
                       "its processes have over 4 million mappings of code at once");
    begin(import, 0);
    uint64_t end = VP_MAX(import->last_time, import->job.origin.end);
    import->totals->incomplete = import->job.origin.incomplete;
    return (import->totals->incomplete ? vp_writer_flush : vp_writer_finish)(import->writer, end, err);
}

bool vp_import(const struct vp_importer *importer, struct vp_feed *feed,
               const struct vp_import_options *options, struct vp_writer *writer,
               struct vp_import_totals *totals, struct vp_err *err)
{
    VP_FREED struct import *import = vp_new(struct import);
    import->job = (struct vp_import_job){
        .feed = feed, .sink = {on_event, import}, .search = options->search, .kallsyms = options->kallsyms};
    import->writer = writer;
    import->totals = totals;
    import->show = options->show;
    import->jits = vp_jits_new(&import->job.sink);
    import->tracker = vp_tracker_new(&(struct vp_tracker_options){.search = options->search,
                                                                  .jits = import->jits,
                                                                  .new_generator = vp_imported_generator_new,
                                                                  .context = &import->job});
    *totals = (struct vp_import_totals){0};
    if (options->guest_kallsyms)
        vp_host_kernel_load(&import->guest_kernel, options->guest_kallsyms, "");

    bool understood = importer->read(&import->job, err);
    vp_jits_finish(import->jits, VP_SECOND);
    /* Where the feed has failed, that is the cause. */
    bool ok = vp_feed_check(feed, err) && understood && finish(import, err);

    vp_tracker_free(import->tracker);
    vp_host_kernel_free(&import->guest_kernel);
    vp_vec_free(&import->kernel_images);
    vp_vec_free(&import->frames);
    vp_jits_free(import->jits);
    vp_map_free(&import->guests);
    vp_map_free(&import->vcpus);
    vp_arena_free(&import->names);
    return ok;
}
