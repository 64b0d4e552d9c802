#include "guest/linux/waits/task_list.h"

#include "base/map.h"

enum { ATTEMPTS = 3, READS_PER_TASK = 32 };

struct lister {
    const struct vp_kernel *kernel;
    vp_task_addresses *out;
    struct vp_map links; /* that have been met */
    enum vp_loss result;
    uint64_t broken_at;
};

/* The link after `link`; 0 at the head, or where the list is broken. A link that was taken out is poisoned,
 * but only in its way back, so that is what shows whether it is still in the list. */
static uint64_t next_link(struct lister *lister, uint64_t head, uint64_t link)
{
    const struct vp_kernel *kernel = lister->kernel;
    uint64_t next = vp_peek_word(kernel, link);
    if (next == head)
        return 0;
    bool leads_back = next && vp_peek_word(kernel, next + kernel->word) == link;
    if (lister->links.count > 2 * (size_t)VP_MAX_TASKS || lister->out->count >= VP_MAX_TASKS) {
        lister->result = VP_LOSS_TOO_MANY_TASKS;
    } else if (!leads_back || vp_map_get(&lister->links, next)) {
        lister->result =
            lister->result == VP_LOSS_TOO_MANY_TASKS ? lister->result : VP_LOSS_TASK_LIST_CHANGED;
        lister->broken_at = link;
    } else {
        vp_map_put(&lister->links, next, true);
        return next;
    }
    return 0;
}

static void list_threads(struct lister *lister, uint64_t leader)
{
    const struct vp_kernel *kernel = lister->kernel;
    uint64_t shared = vp_peek(kernel, leader, VP_F_TASK_SIGNAL);
    uint64_t head = shared + vp_offset(kernel, VP_F_SIGNAL_THREADS);
    if (!shared) {
        lister->result = VP_LOSS_TASK_LIST_CHANGED;
        lister->broken_at = leader;
    }
    for (uint64_t link = head; shared && (link = next_link(lister, head, link));)
        vp_vec_push(lister->out, link - vp_offset(kernel, VP_F_TASK_THREAD_LINK));
}

static struct lister attempt(const struct vp_kernel *kernel, vp_task_addresses *out)
{
    struct lister lister = {kernel, out, .result = VP_LIST_WHOLE};
    uint64_t head = kernel->at.first_task + vp_offset(kernel, VP_F_TASK_LINK);
    out->count = 0;
    kernel->space.ram->allowance = VP_MAX_TASKS * READS_PER_TASK;
    vp_ram_forget(kernel->space.ram);
    for (uint64_t link = head; (link = next_link(&lister, head, link));)
        list_threads(&lister, link - vp_offset(kernel, VP_F_TASK_LINK));
    vp_map_free(&lister.links);
    return lister;
}

enum vp_loss vp_list_tasks(const struct vp_kernel *kernel, vp_task_addresses *out)
{
    struct lister last = attempt(kernel, out);
    bool same_place = true;
    for (int i = 1; i < ATTEMPTS && last.result == VP_LOSS_TASK_LIST_CHANGED; i++) {
        uint64_t before = last.broken_at;
        last = attempt(kernel, out);
        same_place &= last.broken_at == before;
    }
    return last.result == VP_LOSS_TASK_LIST_CHANGED && same_place ? VP_LOSS_TASK_LIST_CORRUPT : last.result;
}
