#include "host/tracker.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "host/kernel.h"
#include "host/named_ranges.h"
#include "host/unwinder.h"
#include "object/xen_image.h"
#include "process/walk.h"

struct vp_tracker {
    struct vp_tasks tasks;
    struct vp_host_kernel kernel;
    struct vp_xen_image xen;
    bool on_xen, xen_for_any_domain;
    struct vp_host_kernel former_kernel; /* as it was until some time before: */
    uint64_t kernel_changed;
    struct vp_named_ranges ranges;
    struct vp_image anonymous, unsampled;
    struct vp_frame unsampled_frame;
    struct vp_process *current; /* and its sample: */
    const struct vp_event *event;
    vp_frames frames, quick_frames;
    struct vp_unwinder *unwinder;
    struct vp_trace trace;
    char vcpu_name[24];
};

struct vp_tracker *vp_tracker_new(void)
{
    struct vp_tracker *tracker = vp_new(struct vp_tracker);
    tracker->anonymous =
        (struct vp_image){.serial = vp_image_serial(), .path = "[anon]", .kind = VP_IMAGE_GENERATED};
    tracker->unwinder = vp_unwinder_new(NULL);
    return tracker;
}

struct vp_tracker *vp_tracker_new_for_import(const struct vp_search *search)
{
    struct vp_tracker *tracker = vp_tracker_new();
    tracker->tasks.files.imported = (struct vp_file_finder){vp_search_open, (void *)search};
    return tracker;
}

void vp_tracker_free(struct vp_tracker *tracker)
{
    vp_tasks_free(&tracker->tasks);
    vp_host_kernel_free(&tracker->kernel);
    vp_xen_image_free(&tracker->xen);
    vp_host_kernel_free(&tracker->former_kernel);
    vp_named_ranges_free(&tracker->ranges);
    vp_vec_free(&tracker->frames);
    vp_vec_free(&tracker->quick_frames);
    vp_unwinder_free(tracker->unwinder);
    free(tracker);
}

void vp_tracker_use_jits(struct vp_tracker *tracker, struct vp_jits *jits)
{
    tracker->tasks.jits = jits;
}

void vp_tracker_read_cgroups(struct vp_tracker *tracker)
{
    tracker->tasks.reads_cgroups = true;
}

static void replace_kernel(struct vp_tracker *tracker, const struct vp_event *event)
{
    vp_host_kernel_free(&tracker->former_kernel);
    tracker->former_kernel = tracker->kernel;
    tracker->kernel = (struct vp_host_kernel){0};
    tracker->kernel_changed = event->time;
    vp_host_kernel_load(&tracker->kernel, event->kernel.symbols, event->kernel.modules);
    if (tracker->tasks.jits) /* the recording is of this machine, now */
        vp_host_kernel_read_build_ids(&tracker->kernel);
}

void vp_tracker_apply(struct vp_tracker *tracker, const struct vp_event *event)
{
    if (event->kind == VP_EVENT_KERNEL) {
        replace_kernel(tracker, event);
    } else if (event->kind == VP_EVENT_KERNEL_FUNCTION) {
        vp_host_kernel_add(&tracker->kernel, &event->function);
    } else if (event->kind == VP_EVENT_RANGE) {
        vp_named_ranges_apply(&tracker->ranges, &event->range, event->time);
    } else if (event->kind == VP_EVENT_XEN) {
        vp_xen_image_load(&tracker->xen, event->xen.symbols, &event->xen.build_id);
        tracker->on_xen = true;
        tracker->xen_for_any_domain = event->xen.for_any_domain;
    } else {
        vp_tasks_apply(&tracker->tasks, event);
    }
}

static bool locate(void *context, uint64_t address, struct vp_location *out)
{
    struct vp_tracker *tracker = context;
    const struct vp_event *event = tracker->event;
    struct vp_jit *jit = event->pid == VP_ANY_TASK ? NULL : tracker->current->jit;
    const struct vp_region *region = vp_process_region(tracker->current, address);
    if (region && region->doubtful)
        vp_tasks_check_region(&tracker->tasks, tracker->current, event->tid, address);
    if (region && region->file && !region->doubtful) {
        out->object = region->file->object;
        out->offset = address - region->start + region->offset;
        return true;
    }
    if (vp_named_ranges_name(&tracker->ranges, address, event->time, false, &out->frame))
        return true;
    if (region && jit) {
        vp_jit_name(jit, event->tid, address, event->time, &out->frame);
        out->lacks_frame_pointer = vp_jit_lacks_frame_pointers(jit);
    } else if (region) {
        out->frame.image = &tracker->anonymous;
    }
    return region != NULL;
}

/* We learn of a change of modules only afterwards. Until then an address could have been either's. */
static void name_in_kernel(struct vp_tracker *tracker, uint64_t address, uint64_t time,
                           struct vp_frame *frame)
{
    vp_host_kernel_name(&tracker->kernel, address, frame);
    if (time < tracker->kernel_changed) {
        struct vp_frame former = *frame;
        vp_host_kernel_name(&tracker->former_kernel, address, &former);
        bool in_module = frame->symbol && frame->image != &tracker->kernel.images.at[0].image;
        if (former.symbol && !frame->symbol)
            *frame = former;
        else if (in_module && (former.symbol ? strcmp(former.symbol, frame->symbol) != 0
                                             : vp_host_kernel_lost_module(&tracker->former_kernel,
                                                                          &tracker->kernel, address)))
            *frame = (struct vp_frame){.address = address,
                                       .machine = frame->machine,
                                       .mode = frame->mode,
                                       .unnamed = VP_UNNAMED_NO_MAPPING};
    }
    if (!frame->symbol)
        vp_named_ranges_name(&tracker->ranges, address, time, true, frame);
}

static void add_kernel_frames(struct vp_tracker *tracker, const struct vp_event *event)
{
    const struct vp_raw_sample *raw = &event->raw;
    bool interrupted = true;
    for (size_t i = 0; i < VP_MAX(raw->kernel_depth, 1u); i++) {
        struct vp_frame frame = {.machine = event->machine, .mode = VP_MODE_KERNEL};
        name_in_kernel(tracker, i == 0 ? raw->address : raw->kernel_chain[i] - !interrupted, event->time,
                       &frame);
        vp_vec_push(&tracker->frames, frame);
        /* Above an interrupt's entry stub comes the very instruction that it interrupted. */
        interrupted = frame.symbol && vp_starts_with(frame.symbol, "asm_");
    }
}

/* Is the kernel, whose frames are all that there are so far, within a function with this in its name? */
static bool kernel_is_in(const struct vp_tracker *tracker, const char *part_of_name)
{
    VP_EACH (frame, &tracker->frames)
        if (frame->symbol && strstr(frame->symbol, part_of_name))
            return true;
    return false;
}

static bool has_user_stack(const struct vp_raw_sample *raw)
{
    return raw->stack_length > 0 || raw->more_stack;
}

/* Between two programs, and once its memory is gone, a thread has registers but no user stack at all. */
static bool is_between_programs(const struct vp_tracker *tracker, const struct vp_thread *thread,
                                const struct vp_raw_sample *raw)
{
    if (has_user_stack(raw) && !thread->process->fresh)
        return false;
    return kernel_is_in(tracker, "execve") ||
           (!has_user_stack(raw) && (thread->exited || kernel_is_in(tracker, "do_exit")));
}

/* The kernel has followed frame pointers, and goes on through whatever it finds where there is none. */
static enum vp_stack_end add_chained_frames(struct vp_tracker *tracker, const struct vp_walk *walk,
                                            const struct vp_raw_sample *raw)
{
    vp_walk_leaf(walk, raw->mode == VP_MODE_USER ? raw->address : raw->user_chain[0], &tracker->frames);
    for (size_t i = 1; i < raw->user_depth; i++) {
        if (!vp_process_region(tracker->current, raw->user_chain[i] - 1))
            return VP_END_NO_MAPPING;
        vp_walk_leaf(walk, raw->user_chain[i] - 1, &tracker->frames);
        tracker->frames.at[tracker->frames.count - 1].flags |= VP_FRAME_GUESSED;
    }
    return raw->kernel_chain_cut ? VP_END_TOO_DEEP : VP_END_COMPLETE;
}

bool vp_tracker_is_overfull(const struct vp_tracker *tracker)
{
    return tracker->tasks.overfull;
}

bool vp_tracker_knows_thread(const struct vp_tracker *tracker, uint32_t pid, uint32_t tid)
{
    return vp_tasks_find_thread(&tracker->tasks, pid, tid) != NULL;
}

const struct vp_process *vp_tracker_quick_process(const struct vp_tracker *tracker,
                                                  const struct vp_event *event)
{
    const struct vp_raw_sample *raw = &event->raw;
    bool fits = vp_arch_of(raw->user.abi) && has_user_stack(raw) && !raw->in_guest &&
                tracker->ranges.by_user.entries.count == 0;
    return fits ? vp_map_get_pointer(&tracker->tasks.processes, event->pid) : NULL;
}

static enum vp_stack_end add_unwound_frames(struct vp_tracker *tracker, const struct vp_walk *walk,
                                            const struct vp_unwound *unwound)
{
    vp_frames *frames = &tracker->frames;
    for (const struct vp_frame *frame = unwound->frames; frame < unwound->frames + unwound->depth; frame++) {
        if (frame->image)
            vp_vec_push(frames, *frame);
        else
            vp_walk_leaf(walk, frame->address, frames);
        frames->at[frames->count - 1].machine = walk->machine;
        frames->at[frames->count - 1].flags |= frame->flags;
    }
    return unwound->end;
}

static enum vp_stack_end unwind(struct vp_tracker *tracker, const struct vp_walk *walk,
                                const struct vp_event *event)
{
    const struct vp_process *process = vp_tracker_quick_process(tracker, event);
    vp_frames *quick = &tracker->quick_frames;
    quick->count = 0;
    enum vp_stack_end end = process ? vp_unwinder_walk(tracker->unwinder, process, &event->raw, quick) : 0;
    if (quick->count > 0)
        return add_unwound_frames(tracker, walk, &(struct vp_unwound){quick->at, quick->count, end});
    struct vp_stack_window room;
    return vp_walk_stack(walk, &event->raw.user, vp_raw_sample_stack(&event->raw, &room), &tracker->frames);
}

static enum vp_stack_end add_user_frames(struct vp_tracker *tracker, const struct vp_thread *thread,
                                         const struct vp_event *event, const struct vp_unwound *unwound)
{
    const struct vp_raw_sample *raw = &event->raw;
    const struct vp_arch *arch = vp_arch_of(raw->user.abi);
    struct vp_walk walk = {locate, tracker, event->machine, VP_MODE_USER, false, &tracker->trace};
    tracker->current = thread->process;
    if (raw->user_depth > 0)
        return add_chained_frames(tracker, &walk, raw);
    if (raw->mode == VP_MODE_USER && !arch) {
        vp_walk_leaf(&walk, raw->address, &tracker->frames);
        return VP_END_NO_USER_STATE;
    }
    if (raw->kernel_chain_cut && raw->mode != VP_MODE_USER)
        return VP_END_TOO_DEEP;
    if (raw->mode != VP_MODE_USER &&
        (!arch || raw->user.value[arch->pc] == 0 || is_between_programs(tracker, thread, raw)))
        return VP_END_COMPLETE;
    enum vp_stack_end end =
        unwound ? add_unwound_frames(tracker, &walk, unwound) : unwind(tracker, &walk, event);
    return end != VP_END_COMPLETE && !has_user_stack(raw) ? VP_END_NO_USER_STATE : end;
}

/* The address is Xen's or a virtual machine's: none of this machine's names apply. */
static void add_foreign_frame(struct vp_tracker *tracker, const struct vp_event *event)
{
    vp_vec_push(&tracker->frames, (struct vp_frame){.address = event->raw.address,
                                                    .machine = event->machine,
                                                    .mode = event->raw.mode,
                                                    .unnamed = event->raw.in_guest ? VP_UNNAMED_IN_GUEST
                                                                                   : VP_UNNAMED_NO_MAPPING});
}

/* A sample of Xenoprof's, with the callers that Xen found by frame pointers, for as long as they have names.
 */
static struct vp_task add_frames_of_any_task(struct vp_tracker *tracker, const struct vp_event *event)
{
    const struct vp_raw_sample *raw = &event->raw;
    struct vp_walk walk = {locate, tracker, event->machine, VP_MODE_USER, false, &tracker->trace};
    bool only = false;
    tracker->current = raw->mode == VP_MODE_USER
                           ? vp_tasks_find_owner(&tracker->tasks, raw->address, event->time, &only)
                           : NULL;
    for (size_t i = 0; i < VP_MAX(raw->kernel_depth, 1u); i++) {
        uint64_t address = i == 0 ? raw->address : raw->kernel_chain[i] - 1;
        struct vp_frame frame = {.address = address,
                                 .machine = event->machine,
                                 .mode = raw->mode,
                                 .unnamed = VP_UNNAMED_TASK_UNKNOWN};
        if (raw->mode == VP_MODE_HYPERVISOR)
            frame = vp_xen_frame(&tracker->xen, address, event->machine);
        else if (raw->mode == VP_MODE_KERNEL)
            vp_host_kernel_name(&tracker->kernel, address, &frame);
        if (tracker->current)
            vp_walk_leaf(&walk, address, &tracker->frames);
        else
            vp_vec_push(&tracker->frames, frame);
        if (i > 0 && !tracker->frames.at[i].image) {
            tracker->frames.count--;
            break;
        }
        tracker->frames.at[i].flags |= i > 0 && raw->mode != VP_MODE_HYPERVISOR ? VP_FRAME_GUESSED : 0;
    }
    if (only)
        return (struct vp_task){tracker->current->pid, VP_NO_TASK, tracker->current->name,
                                tracker->current->name, ""};
    snprintf(tracker->vcpu_name, sizeof tracker->vcpu_name, "[vcpu %u]", raw->cpu);
    return (struct vp_task){VP_NO_TASK, VP_NO_TASK, tracker->vcpu_name, tracker->vcpu_name, ""};
}

/* The vPMU gives Xen's address with the mode that dom0 was last in, and no registers to unwind by. */
static struct vp_task add_xen_frame(struct vp_tracker *tracker, const struct vp_event *event)
{
    vp_vec_push(&tracker->frames, vp_xen_frame(&tracker->xen, event->raw.address, event->machine));
    if (tracker->xen_for_any_domain)
        return (struct vp_task){VP_NO_TASK, VP_NO_TASK, "[xen]", "[xen]", ""};
    const struct vp_thread *thread = vp_tasks_thread(&tracker->tasks, event->pid, event->tid);
    return (struct vp_task){event->pid, event->tid, thread->process->name, thread->name, ""};
}

static void resolve_from_xen(struct vp_tracker *tracker, const struct vp_event *event, struct vp_sample *out)
{
    const struct vp_raw_sample *raw = &event->raw;
    tracker->frames.count = 0;
    struct vp_task task =
        (event->pid == VP_ANY_TASK ? add_frames_of_any_task : add_xen_frame)(tracker, event);
    *out = (struct vp_sample){
        .time = event->time,
        .weight = raw->weight,
        .machine = event->machine,
        .cpu = raw->cpu,
        .event = raw->counter,
        .mode = tracker->frames.at[0].mode,
        .end = raw->has_stacks ? VP_END_XEN_GAVE_NO_MORE : VP_END_NOT_RECORDED,
        .task = task,
        .frames = tracker->frames.at,
        .depth = tracker->frames.count,
    };
}

static void resolve_unsampled(struct vp_tracker *tracker, const struct vp_event *event, struct vp_sample *out)
{
    *out = vp_unsampled_time(event->machine, (unsigned)event->raw.address, &tracker->unsampled,
                             &tracker->unsampled_frame);
    out->time = event->time;
    out->weight = event->raw.weight;
    out->event = event->raw.counter;
}

/* The idle task also serves interrupts, and that is work. Its callers tell which it is doing. An imported
 * sample may have none, and is then idle only in a function that waits. */
static bool is_idle(const struct vp_tracker *tracker, const struct vp_event *event)
{
    static const char *const waits[] = {"idle", "halt", "mwait", "xen_hypercall", "cpu_relax"};
    if (event->pid != 0 || event->raw.mode != VP_MODE_KERNEL || kernel_is_in(tracker, "asm_") ||
        kernel_is_in(tracker, "softirq"))
        return false;
    bool idle = event->raw.kernel_depth > 0 || !tracker->frames.at[0].symbol;
    for (size_t i = 0; !idle && i < VP_COUNT(waits); i++)
        idle = kernel_is_in(tracker, waits[i]);
    return idle;
}

void vp_tracker_resolve(struct vp_tracker *tracker, const struct vp_event *event,
                        const struct vp_unwound *unwound, struct vp_sample *out)
{
    const struct vp_raw_sample *raw = &event->raw;
    tracker->event = event;
    if (raw->mode == VP_MODE_UNSAMPLED) {
        resolve_unsampled(tracker, event, out);
        return;
    }
    if (tracker->on_xen &&
        (event->pid == VP_ANY_TASK || (vp_is_xen_address(raw->address) && !raw->in_guest))) {
        resolve_from_xen(tracker, event, out);
        return;
    }
    struct vp_thread *thread = vp_tasks_thread(&tracker->tasks, event->pid, event->tid);
    enum vp_stack_end end = VP_END_GUEST_UNKNOWN;
    tracker->frames.count = 0;
    if (event->time > tracker->kernel_changed + VP_SECOND && tracker->former_kernel.images.count > 0)
        vp_host_kernel_free(&tracker->former_kernel);
    if (raw->in_guest || raw->mode == VP_MODE_HYPERVISOR) {
        add_foreign_frame(tracker, event);
    } else {
        if (raw->mode == VP_MODE_KERNEL)
            add_kernel_frames(tracker, event);
        else
            thread->process->fresh = false;
        end = add_user_frames(tracker, thread, event, unwound);
    }
    for (size_t i = 0; thread->process->jit && i < tracker->frames.count; i++)
        vp_jit_sampled(thread->process->jit, &tracker->frames.at[i], event->time);
    bool idle = is_idle(tracker, event);
    *out = (struct vp_sample){
        .time = event->time,
        .data_address = raw->data_address,
        .weight = raw->weight,
        .machine = event->machine,
        .cpu = raw->cpu,
        .event = raw->counter,
        .mode = idle ? VP_MODE_IDLE : raw->mode,
        .end = (uint8_t)(raw->has_stacks ? end : VP_END_NOT_RECORDED),
        .task = {event->pid, event->tid, thread->process->name, thread->name,
                 vp_tasks_cgroup(&tracker->tasks, thread->process, event->time)},
        .frames = tracker->frames.at,
        .depth = raw->has_stacks ? tracker->frames.count : 1,
    };
}
