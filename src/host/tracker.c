#include "host/tracker.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "host/kernel.h"
#include "host/named_ranges.h"
#include "host/process.h"
#include "host/tasks.h"
#include "object/hypervisor_image.h"

enum { SITE_BITS = 14 };

struct space {
    struct vp_address_space base;
    const struct vp_tracker *tracker;
    struct vp_process *process;
};

struct vp_tracker {
    struct vp_tasks tasks;
    struct vp_host_kernel kernel;
    struct vp_hypervisor_image hypervisor;
    bool hypervisor_works_for_any;
    struct vp_host_kernel former_kernel; /* as it was until some time before: */
    uint64_t kernel_changed;
    struct vp_named_ranges ranges;
    struct vp_image unsampled;
    struct vp_frame unsampled_frame;
    struct vp_sites *sites;
    struct vp_walker *walker;
    struct space space; /* of the sample at hand */
    vp_frames frames;
    char vcpu_name[24];
};

struct vp_tracker *vp_tracker_new(const struct vp_tracker_options *options)
{
    struct vp_tracker *tracker = vp_new(struct vp_tracker);
    tracker->tasks = (struct vp_tasks){.jits = options->jits,
                                       .new_generator = options->new_generator,
                                       .context = options->context,
                                       .instances = options->instances,
                                       .live = options->live,
                                       .reads_cgroups = options->reads_cgroups};
    if (options->search)
        tracker->tasks.files.imported =
            (struct vp_file_finder){.open = vp_search_open, .context = (void *)options->search};
    else
        tracker->tasks.files.parser = vp_parser_new();
    tracker->sites = vp_sites_new(SITE_BITS);
    tracker->walker = vp_walker_new(tracker->sites);
    return tracker;
}

void vp_tracker_free(struct vp_tracker *tracker)
{
    vp_tasks_free(&tracker->tasks);
    vp_host_kernel_free(&tracker->kernel);
    vp_hypervisor_image_free(&tracker->hypervisor);
    vp_host_kernel_free(&tracker->former_kernel);
    vp_named_ranges_free(&tracker->ranges);
    vp_vec_free(&tracker->frames);
    vp_walker_free(tracker->walker);
    vp_sites_free(tracker->sites);
    vp_parser_free(tracker->tasks.files.parser);
    free(tracker);
}

struct vp_parser *vp_tracker_parser(const struct vp_tracker *tracker)
{
    return tracker->tasks.files.parser;
}

struct vp_sites *vp_tracker_sites(const struct vp_tracker *tracker)
{
    return tracker->sites;
}

struct vp_address_space *vp_tracker_space(struct vp_tracker *tracker)
{
    return &tracker->space.base;
}

static void replace_kernel(struct vp_tracker *tracker, const struct vp_event *event)
{
    vp_host_kernel_free(&tracker->former_kernel);
    tracker->former_kernel = tracker->kernel;
    tracker->kernel = (struct vp_host_kernel){0};
    tracker->kernel_changed = event->time;
    vp_host_kernel_load(&tracker->kernel, event->kernel.symbols, event->kernel.modules);
    if (tracker->tasks.live)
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
    } else if (event->kind == VP_EVENT_HYPERVISOR) {
        vp_hypervisor_image_load(&tracker->hypervisor, event);
        tracker->hypervisor_works_for_any = event->hypervisor.works_for_any;
    } else {
        vp_tasks_apply(&tracker->tasks, event);
    }
}

static struct vp_region *region_at(struct vp_address_space *space, uint64_t address)
{
    struct vp_region *region = vp_process_region(((struct space *)space)->process, address);
    return region && region->since <= space->time ? region : NULL;
}

static bool read_memory(struct vp_address_space *space, uint64_t address, void *out, size_t count)
{
    return vp_read_process(space->tid, address, out, count);
}

/* A sample of any task may be another's that has the same files, but not the same generated code. */
static struct vp_jit *jit_of(struct vp_address_space *space)
{
    return space->tid == VP_ANY_TASK ? NULL : ((struct space *)space)->process->jit;
}

static bool name_range(struct vp_address_space *space, uint64_t address, struct vp_frame *frame)
{
    return vp_named_ranges_name(&((struct space *)space)->tracker->ranges, address, space->time, false,
                                frame);
}

static struct vp_instance *instance_of(struct vp_address_space *space)
{
    return ((struct space *)space)->process->instance;
}

/* Such a process is never walked ahead, so this is the tracker's own space. */
static bool read_data(struct vp_address_space *space, uint64_t address, void *out, size_t count, bool anew)
{
    (void)anew;
    struct vp_tracker *tracker = (struct vp_tracker *)((char *)space - offsetof(struct vp_tracker, space));
    return vp_tasks_read(&tracker->tasks, tracker->space.process, space->tid, address, out, count);
}

static struct space space_of(const struct vp_tracker *tracker, struct vp_process *process,
                             const struct vp_event *event)
{
    static const struct vp_address_space_ops ops = {region_at,  read_memory, jit_of,
                                                    name_range, instance_of, read_data};
    return (struct space){
        {&ops, event->time, event->machine, event->tid, .mode = VP_MODE_USER, .reads_at_once = true},
        tracker,
        process};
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

/* The kernel follows frame pointers, and so skips the caller of code that has no frame. That is then still in
 * the link register. In other code the register has the next return address of the chain, or one into that
 * code. */
static void add_linked_caller(struct vp_tracker *tracker, const struct vp_event *event)
{
    const struct vp_raw_sample *raw = &event->raw;
    const struct vp_frame *leaf = &tracker->frames.at[tracker->frames.count - 1];
    struct vp_frame frame = {.machine = event->machine, .mode = VP_MODE_KERNEL};
    if (!raw->kernel_link || raw->kernel_depth < 2 || raw->kernel_link == raw->kernel_chain[1] ||
        !leaf->symbol)
        return;
    name_in_kernel(tracker, raw->kernel_link - 1, event->time, &frame);
    bool points_to_function = frame.symbol_offset + 1 == frame.symbol_size; /* the next one */
    if (frame.symbol && !points_to_function &&
        frame.address - frame.symbol_offset != leaf->address - leaf->symbol_offset)
        vp_vec_push(&tracker->frames, frame);
}

static bool is_interrupt_entry(const char *symbol)
{
    for (enum vp_abi abi = VP_ABI_NONE + 1; symbol && abi < VP_ABI_COUNT; abi++)
        if (vp_starts_with(symbol, vp_arch_of(abi)->interrupt_entry))
            return true;
    return false;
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
        if (i == 0)
            add_linked_caller(tracker, event);
        /* Above an interrupt's entry stub comes the very instruction that it interrupted. */
        interrupted = is_interrupt_entry(frame.symbol);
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
    bool exited = thread->exited && thread->exited <= tracker->space.base.time;
    if (has_user_stack(raw) && !thread->process->fresh)
        return false;
    return kernel_is_in(tracker, "execve") ||
           (!has_user_stack(raw) && (exited || kernel_is_in(tracker, "do_exit")));
}

bool vp_tracker_is_overfull(const struct vp_tracker *tracker)
{
    return tracker->tasks.overfull;
}

bool vp_tracker_knows_thread(const struct vp_tracker *tracker, const struct vp_event *event)
{
    const struct vp_thread *thread = vp_tasks_find_thread(&tracker->tasks, event->pid, event->tid);
    return thread && (!thread->exited || event->time < thread->exited + VP_EXIT_GRACE / 2);
}

bool vp_tracker_follows(const struct vp_tracker *tracker, uint32_t pid)
{
    const struct vp_process *process = vp_map_get_pointer(&tracker->tasks.processes, pid);
    return process && (process->instance || (process->jit && vp_jit_is_followed(process->jit, vp_now())));
}

bool vp_tracker_keeps_past(const struct vp_tracker *tracker, const struct vp_event *event)
{
    return vp_tasks_keep_past(&tracker->tasks, event);
}

/* All the windows on its stack; the first may be put in *room. Its ABI is known. */
static const struct vp_stack_window *stack_of(const struct vp_raw_sample *raw, struct vp_stack_window *room)
{
    *room = (struct vp_stack_window){raw->user.value[vp_arch_of(raw->user.abi)->sp], raw->stack,
                                     raw->stack_length, raw->more_stack};
    return raw->stack_length == 0 && raw->more_stack ? raw->more_stack : room;
}

struct vp_unwound vp_tracker_walk_ahead(const struct vp_tracker *tracker, struct vp_walker *walker,
                                        const struct vp_event *event, vp_frames *frames)
{
    const struct vp_raw_sample *raw = &event->raw;
    bool has_registers = vp_arch_of(raw->user.abi) != NULL;
    struct space space = space_of(tracker, vp_map_get_pointer(&tracker->tasks.processes, event->pid), event);
    struct vp_stack_window room;
    if (!space.process || space.process->instance || raw->in_guest || raw->foreign_code ||
        (!has_registers && raw->mode != VP_MODE_USER))
        return (struct vp_unwound){0};
    return vp_walk_ahead(walker, &space.base, raw->address, has_registers ? &raw->user : NULL,
                         has_registers ? stack_of(raw, &room) : NULL, frames);
}

static enum vp_stack_end add_user_frames(struct vp_tracker *tracker, const struct vp_thread *thread,
                                         const struct vp_raw_sample *raw, const struct vp_unwound *unwound)
{
    const struct vp_arch *arch = vp_arch_of(raw->user.abi);
    struct vp_address_space *space = &tracker->space.base;
    bool in_user = raw->mode == VP_MODE_USER;
    if (raw->foreign_code && in_user)
        vp_vec_push(&tracker->frames, (struct vp_frame){.address = raw->address,
                                                        .machine = space->machine,
                                                        .mode = VP_MODE_USER,
                                                        .unnamed = VP_UNNAMED_FOREIGN_CODE});
    if (raw->foreign_code)
        return VP_END_FOREIGN_CODE;
    if (raw->user_depth > 0) {
        enum vp_stack_end end =
            vp_walk_chain(tracker->walker, space, in_user ? raw->address : raw->user_chain[0], raw->user_link,
                          raw->user_chain + 1, raw->user_depth - 1, &tracker->frames);
        return end == VP_END_COMPLETE && raw->kernel_chain_cut ? VP_END_TOO_DEEP : end;
    }
    if (in_user && !arch) {
        vp_walk_leaf(tracker->walker, space, raw->address, &tracker->frames);
        return VP_END_NO_USER_STATE;
    }
    if (raw->kernel_chain_cut && !in_user)
        return VP_END_TOO_DEEP;
    if (!in_user && (!arch || raw->user.value[arch->pc] == 0 || is_between_programs(tracker, thread, raw)))
        return VP_END_COMPLETE;
    struct vp_stack_window room;
    enum vp_stack_end end =
        unwound ? vp_walk_finish(tracker->walker, space, unwound, &tracker->frames)
                : vp_walk_stack(tracker->walker, space, &raw->user, stack_of(raw, &room), &tracker->frames);
    return end != VP_END_COMPLETE && !has_user_stack(raw) ? VP_END_NO_USER_STATE : end;
}

/* The address is a hypervisor's or a virtual machine's: none of this machine's names apply. */
static void add_foreign_frame(struct vp_tracker *tracker, const struct vp_event *event)
{
    vp_vec_push(&tracker->frames, (struct vp_frame){.address = event->raw.address,
                                                    .machine = event->machine,
                                                    .mode = event->raw.mode,
                                                    .unnamed = event->raw.in_guest ? VP_UNNAMED_IN_GUEST
                                                                                   : VP_UNNAMED_NO_MAPPING});
}

/* A sample that the hypervisor took, with the callers that it found by frame pointers, for as long as they
 * have names.
 */
static struct vp_task add_frames_of_any_task(struct vp_tracker *tracker, const struct vp_event *event)
{
    const struct vp_raw_sample *raw = &event->raw;
    bool only = false;
    struct vp_process *owner = raw->mode == VP_MODE_USER
                                   ? vp_tasks_find_owner(&tracker->tasks, raw->address, event->time, &only)
                                   : NULL;
    tracker->space = space_of(tracker, owner, event);
    for (size_t i = 0; i < VP_MAX(raw->kernel_depth, 1u); i++) {
        uint64_t address = i == 0 ? raw->address : raw->kernel_chain[i] - 1;
        struct vp_frame frame = {.address = address,
                                 .machine = event->machine,
                                 .mode = raw->mode,
                                 .unnamed = VP_UNNAMED_TASK_UNKNOWN};
        if (raw->mode == VP_MODE_HYPERVISOR)
            frame = vp_hypervisor_frame(&tracker->hypervisor, address, event->machine);
        else if (raw->mode == VP_MODE_KERNEL)
            vp_host_kernel_name(&tracker->kernel, address, &frame);
        if (owner)
            vp_walk_leaf(tracker->walker, &tracker->space.base, address, &tracker->frames);
        else
            vp_vec_push(&tracker->frames, frame);
        if (i > 0 && !tracker->frames.at[i].image) {
            tracker->frames.count--;
            break;
        }
        tracker->frames.at[i].flags |= i > 0 && raw->mode != VP_MODE_HYPERVISOR ? VP_FRAME_GUESSED : 0;
    }
    if (only)
        return (struct vp_task){owner->pid, VP_NO_TASK, owner->name, owner->name, ""};
    snprintf(tracker->vcpu_name, sizeof tracker->vcpu_name, "[vcpu %u]", raw->cpu);
    return (struct vp_task){VP_NO_TASK, VP_NO_TASK, tracker->vcpu_name, tracker->vcpu_name, ""};
}

/* A virtual PMU gives the hypervisor's address with the mode that this machine was last in, and no registers
 * to unwind by. */
static struct vp_task add_hypervisor_frame(struct vp_tracker *tracker, const struct vp_event *event)
{
    vp_vec_push(&tracker->frames,
                vp_hypervisor_frame(&tracker->hypervisor, event->raw.address, event->machine));
    const char *name = tracker->hypervisor.image.path;
    if (tracker->hypervisor_works_for_any)
        return (struct vp_task){VP_NO_TASK, VP_NO_TASK, name, name, ""};
    const struct vp_thread *thread = vp_tasks_thread(&tracker->tasks, event->pid, event->tid);
    return (struct vp_task){event->pid, event->tid, thread->process->name, thread->name, ""};
}

static void resolve_from_hypervisor(struct vp_tracker *tracker, const struct vp_event *event,
                                    struct vp_sample *out)
{
    const struct vp_raw_sample *raw = &event->raw;
    tracker->frames.count = 0;
    struct vp_task task =
        (event->pid == VP_ANY_TASK ? add_frames_of_any_task : add_hypervisor_frame)(tracker, event);
    *out = (struct vp_sample){
        .time = event->time,
        .weight = raw->weight,
        .machine = event->machine,
        .cpu = raw->cpu,
        .event = raw->counter,
        .mode = tracker->frames.at[0].mode,
        .end = raw->has_stacks ? VP_END_HYPERVISOR_GAVE_NO_MORE : VP_END_NOT_RECORDED,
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
    static const char *const waits[] = {"idle", "halt", "mwait", "hypercall", "cpu_relax"};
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
    if (raw->mode == VP_MODE_UNSAMPLED) {
        resolve_unsampled(tracker, event, out);
        return;
    }
    if (tracker->hypervisor.size &&
        (event->pid == VP_ANY_TASK ||
         (raw->address - tracker->hypervisor.start < tracker->hypervisor.size && !raw->in_guest))) {
        resolve_from_hypervisor(tracker, event, out);
        return;
    }
    struct vp_thread *thread = vp_tasks_thread(&tracker->tasks, event->pid, event->tid);
    enum vp_stack_end end = VP_END_GUEST_UNKNOWN;
    tracker->space = space_of(tracker, thread->process, event);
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
        end = add_user_frames(tracker, thread, raw, unwound);
    }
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
