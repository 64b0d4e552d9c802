/* What is needed to list all tasks, and to tell what each does. */
#include "guest/linux/derive/steps.h"

/* A kernel thread is alone in its process, so its link and the list's head point to each other. The head lies
 * a few words into a structure that the task points to. */
static uint64_t head_of_threads(const struct vp_derivation *d, uint64_t task, int link)
{
    uint64_t head = vp_word_at(d, task, link);
    return head != task + (uint64_t)link && head == vp_word_at(d, task, link + d->word) &&
                   vp_word_at(d, head, 0) == task + (uint64_t)link &&
                   vp_word_at(d, head, d->word) == task + (uint64_t)link
               ? head
               : 0;
}

static bool holds_threads(const struct vp_derivation *d, int signal, int head, int link)
{
    const uint64_t alone[] = {d->init_task, d->tasks[VP_KTHREADD], d->tasks[VP_KTHREADD + 1]};
    for (size_t i = 0; i < VP_COUNT(alone); i++)
        if (vp_word_at(d, alone[i], signal) + (uint64_t)head != head_of_threads(d, alone[i], link))
            return false;
    return true;
}

bool vp_derive_threads(struct vp_derivation *d)
{
    int name = vp_settled(d, VP_F_TASK_NAME);
    for (int link = vp_settled(d, VP_F_TASK_LEADER); link < name; link += d->word) {
        if (!head_of_threads(d, d->tasks[VP_KTHREADD], link))
            continue;
        for (int head = 12; head <= 16; head += 4)
            if (vp_settle_word(d, VP_F_TASK_SIGNAL,
                               VP_ONLY(at, name, name + 512, d->word, holds_threads(d, at, head, link))))
                return vp_settle(d, VP_F_SIGNAL_THREADS, head, 2 * d->word) &&
                       vp_settle(d, VP_F_TASK_THREAD_LINK, link, 2 * d->word) &&
                       vp_settle(d, VP_F_TASK_LINK, d->task_list, 2 * d->word);
    }
    return false;
}

/* The idle task always runs, kthreadd nearly always sleeps, and some worker has no work. */
static bool holds_states(const struct vp_derivation *d, int at)
{
    enum { RUNNING = 0, INTERRUPTIBLE = 1, IDLE = 0x402 };
    bool has_idle = false;
    for (size_t i = 0; i < d->task_count; i++)
        has_idle |= vp_number_at(d, d->tasks[i], at, 4) == IDLE;
    return has_idle && vp_number_at(d, d->init_task, at, 4) == RUNNING &&
           vp_number_at(d, d->tasks[VP_KTHREADD], at, 4) == INTERRUPTIBLE;
}

bool vp_derive_task_state(struct vp_derivation *d)
{
    int stack = vp_settled(d, VP_F_TASK_STACK);
    return vp_settle(d, VP_F_TASK_STATE, VP_ONLY(at, VP_MAX(stack - 8, 0), stack, 4, holds_states(d, at)), 4);
}

/* That function reads one member of a CPU's run queue. */
bool vp_derive_io_waiters(struct vp_derivation *d)
{
    enum { LARGEST_QUEUE = 16 * 1024 };
    struct vp_kernel_addresses *at = &d->kernel->at;
    uint64_t queue = 0;
    int member = -1, members = 0;
    if (at->run_queues && vp_has(d->kernel, VP_F_QUEUE_IO_WAITERS))
        return true;
    const vp_mentions *code = vp_mentions_in(d, "nr_iowait_cpu");
    VP_EACH (mention, code) {
        if (mention->kind == VP_MENTION_CONSTANT && mention->value != at->per_cpu_offsets && members == 0)
            queue = mention->value;
        if (mention->kind == VP_MENTION_MEMBER && mention->access == VP_ACCESS_LOAD &&
            mention->value < LARGEST_QUEUE && (int)mention->value != member) {
            member = (int)mention->value;
            members++;
        }
    }
    /* The first CPU's queue points to that CPU's idle task. */
    if (!queue || members != 1 ||
        vp_offset_of(d, vp_per_cpu(d->kernel, 0, queue), LARGEST_QUEUE, d->init_task) < 0)
        return true; /* the code will not change */
    at->run_queues = queue;
    return vp_settle(d, VP_F_QUEUE_IO_WAITERS, member, 4);
}
