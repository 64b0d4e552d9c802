#include "source/perf/family.h"

#include "base/file.h"

static void end_member(struct vp_family *family, struct vp_member *member, uint64_t time)
{
    member->exited = time;
    family->uncloned -= member->unclones[0] >= 0;
    vp_fd_drop(&member->unclones[0]);
    vp_fd_drop(&member->unclones[1]);
}

static void remove_member(struct vp_family *family, uint32_t tid)
{
    struct vp_member *member = vp_family_find(family, tid);
    if (!member)
        return;
    end_member(family, member, 1);
    free(member);
    vp_map_remove(&family->members, tid);
}

struct vp_member *vp_family_add(struct vp_family *family, uint32_t pid, uint32_t tid)
{
    struct vp_member *member = vp_family_find(family, tid);
    if (member && member->pid == pid && !member->exited)
        return member;
    remove_member(family, tid);
    member = vp_new(struct vp_member);
    *member = (struct vp_member){.pid = pid, .order = family->joined++, .unclones = {-1, -1}};
    vp_map_put_pointer(&family->members, tid, member);
    return member;
}

static void apply_fork(struct vp_family *family, const struct vp_event *event)
{
    struct vp_member *parent = vp_family_find(family, event->parent.tid);
    if (family->sees_strangers && (!parent || parent->exited || parent->pid != event->parent.pid))
        return;
    bool inherits = parent && parent->sampled_by_task && parent->sampled_by_task <= event->time;
    if (inherits && ++parent->forks == 2)
        vp_vec_push(&family->forkers, event->parent.tid);
    struct vp_member *child = vp_family_add(family, event->pid, event->tid);
    child->sampled_by_task = inherits ? event->time : child->sampled_by_task;
}

void vp_family_apply(struct vp_family *family, const struct vp_event *event)
{
    struct vp_member *member = vp_family_find(family, event->tid);
    if (event->kind == VP_EVENT_FORK) {
        apply_fork(family, event);
    } else if (!member || member->pid != event->pid) {
        return;
    } else if (event->kind == VP_EVENT_EXIT) {
        end_member(family, member, event->time);
    } else if (event->kind == VP_EVENT_EXEC) {
        /* Another thread that calls exec ends the first, and takes its id. */
        member->exited = 0;
        member->awaits_exec = false;
        vp_vec_push(&family->new_programs, event->pid);
    }
}

const struct vp_member *vp_family_owner(struct vp_family *family, const struct vp_event *sample)
{
    const struct vp_member *member = vp_family_find(family, sample->tid);
    if (!member || member->pid != sample->pid || member->awaits_exec)
        return NULL;
    /* The kernel also announces an exit for the exec of a set-uid program, whose mappings we do not get. */
    if (member->exited &&
        (sample->raw.mode == VP_MODE_USER || sample->time > member->exited + VP_EXIT_GRACE)) {
        remove_member(family, sample->tid);
        return NULL;
    }
    return member;
}

vp_ids vp_family_processes(struct vp_family *family, uint64_t now)
{
    struct place {
        uint64_t order;
        uint32_t pid;
    };
    VP_FREED VP_VEC(struct place) living = {0};
    VP_FREED vp_ids gone = {0};
    vp_ids pids = {0};
    size_t position = 0;
    for (const struct vp_map_slot *slot; (slot = vp_map_next(&family->members, &position));) {
        const struct vp_member *member = (const struct vp_member *)(uintptr_t)slot->value;
        if (!member->exited)
            vp_vec_push(&living, (struct place){member->order, member->pid});
        else if (member->exited + VP_EXIT_GRACE < now)
            vp_vec_push(&gone, (uint32_t)slot->key);
    }
    VP_EACH (tid, &gone)
        remove_member(family, *tid);
    vp_vec_sort(&living, vp_compare_leading_key);
    VP_SCOPED(vp_map_free) struct vp_map listed = {0};
    VP_EACH (place, &living) {
        if (!vp_map_get(&listed, place->pid))
            vp_vec_push(&pids, place->pid);
        vp_map_put(&listed, place->pid, true);
    }
    return pids;
}

void vp_family_lose(struct vp_family *family, uint32_t pid, uint64_t now)
{
    size_t position = 0;
    for (struct vp_member *member; (member = vp_map_next_pointer(&family->members, &position));)
        if (member->pid == pid && !member->exited)
            end_member(family, member, now);
}

void vp_family_free(struct vp_family *family)
{
    size_t position = 0;
    for (struct vp_member *member; (member = vp_map_next_pointer(&family->members, &position));) {
        end_member(family, member, 1);
        free(member);
    }
    vp_map_free(&family->members);
    vp_vec_free(&family->new_programs);
    vp_vec_free(&family->forkers);
}
