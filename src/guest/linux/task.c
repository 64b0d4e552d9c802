#include "guest/linux/task.h"

#include <stdio.h>
#include <string.h>

enum {
    PF_IO_WORKER = 0x10,
    PF_KTHREAD = 0x200000,
    PF_RANDOMIZE = 0x400000,
    LARGEST_PID = 1 << 22,
    MAX_CONTROLLERS = 32,
    MAX_PID_LEVEL = 32,
};

bool vp_tasks_readable(const struct vp_kernel *kernel)
{
    return kernel->at.current_task && vp_has(kernel, VP_F_TASK_TID) && vp_has(kernel, VP_F_TASK_NAME) &&
           vp_has(kernel, VP_F_TASK_MM) && vp_has(kernel, VP_F_TASK_STACK);
}

struct source {
    const struct vp_kernel *kernel;
    const struct vp_stack_window *copied;
    uint64_t task;
};

static uint64_t bytes_at(const struct source *source, uint32_t offset, unsigned width)
{
    uint64_t value = 0;
    if (!vp_stack_read(source->copied, source->task + offset, width, &value))
        vp_space_number(&source->kernel->space, source->task + offset, width, &value);
    return value;
}

static uint64_t member(const struct source *source, enum vp_field field)
{
    const struct vp_place *place = &source->kernel->layout.of[field];
    return place->present ? bytes_at(source, place->offset, VP_MIN(place->size, 8u)) : 0;
}

static void read_name(const struct source *source, char out[VP_TASK_NAME])
{
    uint32_t offset = vp_offset(source->kernel, VP_F_TASK_NAME);
    uint64_t halves[] = {bytes_at(source, offset, 8), bytes_at(source, offset + 8, 8)};
    memcpy(out, halves, sizeof halves);
    out[sizeof halves] = 0;
}

static struct vp_task_identity identify(const struct source *source)
{
    return (struct vp_task_identity){source->task, member(source, VP_F_TASK_MM),
                                     member(source, VP_F_TASK_START), member(source, VP_F_TASK_EXECS),
                                     member(source, VP_F_TASK_TID)};
}

bool vp_path_prepend(const struct vp_kernel *kernel, struct vp_path *path, uint64_t name)
{
    char part[256];
    if (!name || !vp_space_string(&kernel->space, name, part, sizeof part) || strlen(part) >= path->start)
        return false;
    path->start -= strlen(part) + 1;
    path->text[path->start] = '/';
    memcpy(path->text + path->start + 1, part, strlen(part));
    return true;
}

/* "" if it cannot be read. The length of a path bounds the walk. */
static void cgroup_path(const struct vp_kernel *kernel, uint64_t cgroup, char out[VP_MAX_PATH])
{
    struct vp_path path = {.start = VP_MAX_PATH - 1};
    uint64_t node = vp_peek(kernel, cgroup, VP_F_CGROUP_NODE);
    for (uint64_t parent; (parent = vp_peek(kernel, node, VP_F_NODE_PARENT));)
        node = vp_path_prepend(kernel, &path, vp_peek(kernel, node, VP_F_NODE_NAME)) ? parent : 0;
    snprintf(out, VP_MAX_PATH, "%s", !node ? "" : path.text[path.start] ? path.text + path.start : "/");
}

/* In the unified hierarchy; where that is the root, in the first older hierarchy in which it is not. */
static void read_cgroup(const struct vp_kernel *kernel, uint64_t set, char out[VP_MAX_PATH])
{
    if (set && set == kernel->at.init_cgroups) {
        snprintf(out, VP_MAX_PATH, "/");
        return;
    }
    cgroup_path(kernel, vp_peek(kernel, set, VP_F_CGROUPS_UNIFIED), out);
    const struct vp_place *controllers = &kernel->layout.of[VP_F_CGROUPS_CONTROLLERS];
    uint64_t count = VP_MIN(controllers->size / kernel->word, (unsigned)MAX_CONTROLLERS);
    for (uint64_t i = 0; i < count && strcmp(out, "/") == 0; i++) {
        uint64_t state = vp_peek_word(kernel, set + controllers->offset + i * kernel->word);
        if (state)
            cgroup_path(kernel, vp_peek(kernel, state, VP_F_CONTROLLER_CGROUP), out);
    }
}

bool vp_task_read(const struct vp_kernel *kernel, uint64_t address, const struct vp_stack_window *copied,
                  struct vp_guest_task *out)
{
    struct source source = {kernel, copied, address};
    const struct vp_place *in_exec = &kernel->layout.of[VP_F_TASK_IN_EXEC];
    uint64_t pid = member(&source, VP_F_TASK_PID);
    out->identity = identify(&source);
    out->stack = member(&source, VP_F_TASK_STACK);
    if (!address || !out->stack || pid > LARGEST_PID || out->identity.tid > LARGEST_PID)
        return false;
    out->pid = (uint32_t)pid;
    out->leader = member(&source, VP_F_TASK_LEADER);
    out->kernel_only = pid == 0 || (member(&source, VP_F_TASK_FLAGS) & (PF_KTHREAD | PF_IO_WORKER));
    out->randomised = member(&source, VP_F_TASK_FLAGS) & PF_RANDOMIZE;
    out->switches = vp_has(kernel, VP_F_TASK_YIELDS) + member(&source, VP_F_TASK_YIELDS) +
                    member(&source, VP_F_TASK_PREEMPTIONS);
    out->in_exec = in_exec->present && (bytes_at(&source, in_exec->offset, 1) >> in_exec->bits % 8 & 1);
    read_name(&source, out->thread);
    struct source leader = {kernel, NULL, out->leader};
    bool led_by_another = pid != out->identity.tid && member(&leader, VP_F_TASK_TID) == pid;
    read_name(led_by_another ? &leader : &source, out->process);
    read_cgroup(kernel, member(&source, VP_F_TASK_CGROUPS), out->cgroup);
    return true;
}

bool vp_task_is_unchanged(const struct vp_kernel *kernel, const struct vp_guest_task *task)
{
    struct vp_task_identity now = identify(&(struct source){kernel, NULL, task->identity.address});
    return memcmp(&now, &task->identity, sizeof now) == 0;
}

uint64_t vp_task_root(const struct vp_kernel *kernel, const struct vp_guest_task *task)
{
    struct vp_translation table;
    return task->identity.mm && vp_space_translate(&kernel->space,
                                                   vp_peek(kernel, task->identity.mm, VP_F_MM_ROOT), &table)
               ? table.physical
               : 0;
}

bool vp_task_still_owns(const struct vp_kernel *kernel, const struct vp_guest_task *task,
                        const struct vp_space *space)
{
    /* A freed mm and its page tables are handed out again at once, so they alone prove nothing. */
    uint64_t root = vp_task_is_unchanged(kernel, task) ? vp_task_root(kernel, task) : 0;
    if (!root || vp_space_table(space) == root)
        return root != 0;
    /* Without page-table isolation, the next page may be another process's table. That one maps the task too.
     */
    struct vp_translation page;
    return vp_space_table(space) == (root | vp_paging_format(space->paging)->user_root_bit) &&
           !vp_space_translate(space, task->identity.address, &page);
}

static uint32_t innermost_id(const struct vp_kernel *kernel, uint64_t task, uint32_t outermost)
{
    uint64_t ids = vp_peek(kernel, task, VP_F_TASK_IDS), level = vp_peek(kernel, ids, VP_F_IDS_LEVEL);
    if (level == 0 || level > MAX_PID_LEVEL)
        return outermost;
    uint64_t id = ids + vp_offset(kernel, VP_F_IDS_NUMBERS) + level * kernel->layout.of[VP_F_ID].size;
    return (uint32_t)vp_peek(kernel, id, VP_F_ID_NUMBER);
}

uint32_t vp_task_own_pid(const struct vp_kernel *kernel, const struct vp_guest_task *task)
{
    return innermost_id(kernel, task->leader, task->pid);
}

uint32_t vp_task_own_id(const struct vp_kernel *kernel, uint64_t task)
{
    return innermost_id(kernel, task, (uint32_t)vp_peek(kernel, task, VP_F_TASK_TID));
}
