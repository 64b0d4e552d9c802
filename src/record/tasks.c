#include "record/tasks.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"

/* A thread runs on in the kernel after its exit is announced, and its samples still need its name. */
#define EXIT_GRACE VP_SECOND

static void set_name(char name[VP_NAME_SIZE], const char *to)
{
    snprintf(name, VP_NAME_SIZE, "%s", to);
}

static struct vp_process *new_process(struct vp_tasks *tasks, uint32_t pid, const char *name)
{
    struct vp_process *process = vp_new(struct vp_process);
    process->pid = pid;
    set_name(process->name, name);
    vp_map_put_pointer(&tasks->processes, pid, process);
    return process;
}

static void free_thread(struct vp_tasks *tasks, struct vp_thread *thread)
{
    struct vp_process *process = thread->process;
    free(thread);
    if (--process->threads > 0)
        return;
    if (vp_map_get_pointer(&tasks->processes, process->pid) == process)
        vp_map_remove(&tasks->processes, process->pid);
    VP_EACH (region, &process->regions)
        vp_files_release(&tasks->files, region->file);
    vp_vec_free(&process->regions);
    free(process);
}

/* Replaces any thread that had this id. */
static struct vp_thread *new_thread(struct vp_tasks *tasks, struct vp_process *process, uint32_t tid,
                                    const char *name)
{
    struct vp_thread *thread = vp_new(struct vp_thread), *old = vp_map_get_pointer(&tasks->threads, tid);
    thread->process = process;
    process->threads++;
    set_name(thread->name, name);
    vp_map_put_pointer(&tasks->threads, tid, thread);
    if (old)
        free_thread(tasks, old);
    return thread;
}

struct vp_thread *vp_tasks_thread(struct vp_tasks *tasks, uint32_t pid, uint32_t tid)
{
    struct vp_process *process = vp_map_get_pointer(&tasks->processes, pid);
    struct vp_thread *thread = vp_map_get_pointer(&tasks->threads, tid);
    if (thread && thread->process == process)
        return thread;
    if (!process)
        process = new_process(tasks, pid,
                              pid == 0            ? "[idle]"
                              : pid == VP_NO_TASK ? "[exiting]"
                                                  : "[unknown]");
    return new_thread(tasks, process, tid, process->name);
}

static struct vp_region shared(struct vp_region region)
{
    if (region.file)
        region.file->users++;
    return region;
}

/* A new mapping replaces whatever it overlaps. */
static void add_region(struct vp_tasks *tasks, struct vp_process *process, struct vp_region added)
{
    size_t count = process->regions.count;
    vp_vec_reserve(&process->regions, count + 2);
    struct vp_region *regions = process->regions.at, pieces[3];
    size_t first = vp_vec_upper_bound(&process->regions, added.start);
    first -= first > 0 && regions[first - 1].end > added.start;
    size_t after = vp_vec_upper_bound(&process->regions, added.end - 1), piece_count = 0;
    if (first < after && regions[first].start < added.start) {
        pieces[piece_count] = shared(regions[first]);
        pieces[piece_count++].end = added.start;
    }
    pieces[piece_count++] = added;
    if (first < after && regions[after - 1].end > added.end) {
        struct vp_region rest = shared(regions[after - 1]);
        rest.offset += added.end - rest.start;
        rest.start = added.end;
        pieces[piece_count++] = rest;
    }
    for (size_t i = first; i < after; i++)
        vp_files_release(&tasks->files, regions[i].file);
    memmove(regions + first + piece_count, regions + after, (count - after) * sizeof *regions);
    memcpy(regions + first, pieces, piece_count * sizeof *regions);
    process->regions.count = count - (after - first) + piece_count;
}

const struct vp_region *vp_process_region(const struct vp_process *process, uint64_t address)
{
    size_t before = vp_vec_upper_bound(&process->regions, address);
    return before && address < process->regions.at[before - 1].end ? &process->regions.at[before - 1] : NULL;
}

static bool is_long_gone(const struct vp_tasks *tasks, const struct vp_process *process, uint64_t time)
{
    const struct vp_thread *leader = vp_map_get_pointer(&tasks->threads, process->pid);
    return process->threads == 1 && leader && leader->exited && leader->exited + EXIT_GRACE < time;
}

const struct vp_process *vp_tasks_find_owner(const struct vp_tasks *tasks, uint64_t address, uint64_t time,
                                             bool *only)
{
    const struct vp_process *owner = NULL;
    const struct vp_region *first = NULL;
    size_t position = 0;
    *only = false;
    for (const struct vp_process *process; (process = vp_map_next_pointer(&tasks->processes, &position));) {
        const struct vp_region *region = vp_process_region(process, address);
        if (!region || is_long_gone(tasks, process, time))
            continue;
        *only = !first;
        if (!first) {
            owner = process;
            first = region;
        } else if (!region->file || region->file != first->file ||
                   region->start - region->offset != first->start - first->offset) {
            return NULL;
        }
    }
    return owner;
}

static void apply_fork(struct vp_tasks *tasks, const struct vp_event *event)
{
    const struct vp_thread *parent = vp_tasks_thread(tasks, event->parent.pid, event->parent.tid);
    struct vp_process *process = parent->process;
    if (event->pid != event->parent.pid) {
        process = new_process(tasks, event->pid, parent->name);
        VP_EACH (region, &parent->process->regions)
            vp_vec_push(&process->regions, shared(*region));
    }
    new_thread(tasks, process, event->tid, parent->name);
}

static void apply_exit(struct vp_tasks *tasks, const struct vp_event *event)
{
    size_t expired = 0;
    for (; expired < tasks->exits.count && tasks->exits.at[expired].time + EXIT_GRACE < event->time;
         expired++) {
        const struct vp_exit *exit = &tasks->exits.at[expired];
        struct vp_thread *thread = vp_map_get_pointer(&tasks->threads, exit->tid);
        if (thread && thread->exited == exit->time) {
            vp_map_remove(&tasks->threads, exit->tid);
            free_thread(tasks, thread);
        }
    }
    if (expired > 0) {
        tasks->exits.count -= expired;
        memmove(tasks->exits.at, tasks->exits.at + expired, tasks->exits.count * sizeof *tasks->exits.at);
    }
    vp_tasks_thread(tasks, event->pid, event->tid)->exited = event->time;
    vp_vec_push(&tasks->exits, (struct vp_exit){event->time, event->tid});
}

void vp_tasks_apply(struct vp_tasks *tasks, const struct vp_event *event)
{
    if (event->kind == VP_EVENT_FORK) {
        apply_fork(tasks, event);
    } else if (event->kind == VP_EVENT_EXIT) {
        apply_exit(tasks, event);
    } else if (event->kind == VP_EVENT_EXEC) {
        new_thread(tasks, new_process(tasks, event->pid, event->name), event->tid, event->name)
            ->process->fresh = true;
    } else if (event->kind == VP_EVENT_NAME) {
        struct vp_thread *thread = vp_tasks_thread(tasks, event->pid, event->tid);
        set_name(thread->name, event->name);
        if (event->tid == event->pid)
            set_name(thread->process->name, event->name);
    } else if (event->kind == VP_EVENT_MAP && event->map.start + event->map.length > event->map.start) {
        const struct vp_mapping *map = &event->map;
        struct vp_process *process = vp_tasks_thread(tasks, event->pid, event->tid)->process;
        add_region(tasks, process,
                   (struct vp_region){map->start, map->start + map->length, map->offset,
                                      vp_files_get(&tasks->files, event->tid, map)});
    }
}

void vp_tasks_free(struct vp_tasks *tasks)
{
    size_t position = 0;
    for (struct vp_thread *thread; (thread = vp_map_next_pointer(&tasks->threads, &position));)
        free_thread(tasks, thread);
    vp_map_free(&tasks->threads);
    vp_map_free(&tasks->processes);
    vp_vec_free(&tasks->exits);
    vp_files_free(&tasks->files);
}
