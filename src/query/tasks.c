#include "query/tasks.h"

#include "query/waits.h"
#include "stream/wait.h"

static uint64_t key_of(uint32_t machine, uint32_t tid)
{
    return (uint64_t)machine << 32 | tid;
}

/* Of all tasks, whatever the filter. Each task is followed once, so a long chain costs no more than a short.
 */
static void find_owners(vp_listed_tasks *tasks)
{
    VP_SCOPED(vp_map_free) struct vp_map by_id = {0};
    VP_FREED size_t *reached_from = vp_alloc(tasks->count, sizeof *reached_from);
    VP_FREED size_t *next = vp_alloc(tasks->count, sizeof *next); /* each plus one */
    for (size_t i = 0; i < tasks->count; i++)
        vp_map_put(&by_id, key_of(tasks->at[i].context->machine, tasks->at[i].task->tid), i + 1);
    for (size_t i = 0; i < tasks->count; i++) {
        const struct vp_context *context = tasks->at[i].context;
        next[i] = context->wait.owner
                      ? (size_t)vp_map_get(&by_id, key_of(context->machine, context->wait.owner))
                      : 0;
        tasks->at[i].owner = next[i] ? tasks->at[next[i] - 1].task : NULL;
    }
    uint32_t deadlocks = 0;
    for (size_t start = 1; start <= tasks->count; start++) {
        size_t at = start;
        for (; at && !reached_from[at - 1]; at = next[at - 1])
            reached_from[at - 1] = start;
        if (!at || reached_from[at - 1] != start)
            continue;
        for (deadlocks++; !tasks->at[at - 1].deadlock; at = next[at - 1])
            tasks->at[at - 1].deadlock = deadlocks;
    }
}

static unsigned tier_of(const struct vp_listed_task *task)
{
    unsigned kind = task->context->wait.kind;
    return kind == VP_WAIT_RUNNING || kind == VP_WAIT_CPU ? 1
           : vp_wait_holds_up(kind)                       ? 0
           : kind == VP_WAIT_IDLE                         ? 3
                                                          : 2;
}

static int compare_tasks(const void *left, const void *right)
{
    const struct vp_listed_task *a = left, *b = right;
    const int orders[] = {VP_COMPARE(a->context->machine, b->context->machine),
                          VP_COMPARE(a->group, b->group), VP_COMPARE(tier_of(a), tier_of(b)),
                          VP_COMPARE(b->waited, a->waited), VP_COMPARE(a->task->tid, b->task->tid)};
    for (size_t i = 0; i < VP_COUNT(orders); i++)
        if (orders[i])
            return orders[i];
    return 0;
}

/* A group's number is the order in which its first task comes. */
static void group(vp_listed_tasks *tasks, const struct vp_profile *profile, const uint32_t *class_of_frame)
{
    VP_SCOPED(vp_intern_free) struct vp_intern groups = {0};
    VP_FREED VP_VEC(uint32_t) key = {0};
    VP_EACH (task, tasks) {
        const struct vp_context *context = task->context;
        const uint32_t head[] = {context->machine, context->wait.state, context->wait.kind, context->end};
        key.count = 0;
        for (size_t i = 0; i < VP_COUNT(head); i++)
            vp_vec_push(&key, head[i]);
        for (uint32_t stack = task->stack; stack; stack = profile->stacks.at[stack].parent)
            vp_vec_push(&key, class_of_frame[profile->stacks.at[stack].item]);
        task->group = vp_intern(&groups, key.at, key.count * sizeof *key.at, NULL);
    }
}

vp_listed_tasks vp_list_selected_tasks(const struct vp_selection *selection, const uint32_t *class_of_frame)
{
    const struct vp_profile *profile = selection->profile;
    vp_listed_tasks tasks = {0};
    VP_EACH (sample, &profile->samples) {
        const struct vp_context *context = &profile->contexts.at[sample->context];
        struct vp_listed_task task = {context, &profile->tasks.at[context->task], .waited = sample->weight,
                                      .group = vp_selected(selection, sample)};
        if (context->wait.kind == VP_WAIT_NONE)
            continue;
        task.stack = vp_wait_stack(selection->labels, sample->stack, &task.object);
        vp_vec_push(&tasks, task);
    }
    find_owners(&tasks);
    vp_vec_filter(task, &tasks, task->group); /* which so far tells whether it is selected */
    vp_vec_sort(&tasks, compare_tasks);
    group(&tasks, profile, class_of_frame);
    vp_vec_sort(&tasks, compare_tasks);
    return tasks;
}
