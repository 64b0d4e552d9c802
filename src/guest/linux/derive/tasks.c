/* The members of a task. Much is known of the first three: their ids, names, parents and flags. */
#include <string.h>

#include "guest/linux/cpu.h"
#include "guest/linux/derive/steps.h"

enum {
    STACK_END_MAGIC = 0x57ac6e9d,
    PF_NOFREEZE = 0x8000,
    PF_KTHREAD = 0x200000,
    NAME_BYTES = 16,
    MM_BYTES = 1024,
};

static uint64_t next_task(const struct vp_derivation *d, uint64_t task, int list)
{
    uint64_t link = vp_word_at(d, task, list);
    return link && vp_word_at(d, link, d->word) == task + (uint64_t)list ? link - (uint64_t)list : 0;
}

static bool is_task_list(const struct vp_derivation *d, int list)
{
    uint64_t second = next_task(d, next_task(d, d->init_task, list), list);
    return second && vp_text_is(d, second + vp_offset(d->kernel, VP_F_TASK_NAME), "kthreadd");
}

static bool is_idle_name(const struct vp_derivation *d, uint64_t address)
{
    return vp_text_is(d, address, "swapper/0") || vp_text_is(d, address, "swapper");
}

bool vp_derive_task_list(struct vp_derivation *d)
{
    if (!d->init_task ||
        (!vp_has(d->kernel, VP_F_TASK_NAME) &&
         !vp_settle(d, VP_F_TASK_NAME,
                    VP_FIRST(at, 0, VP_TASK_BYTES, d->word, is_idle_name(d, d->init_task + (uint64_t)at)),
                    NAME_BYTES)))
        return false;
    int list = d->task_list ? d->task_list
                            : VP_ONLY(at, 0, vp_settled(d, VP_F_TASK_NAME), d->word, is_task_list(d, at));
    if (list < 0)
        return false;
    d->task_list = list;
    d->kernel->at.first_task = d->init_task;
    d->task_count = 0;
    uint64_t task = d->init_task;
    do {
        d->tasks[d->task_count++] = task;
        task = next_task(d, task, list);
    } while (task && task != d->init_task && d->task_count < VP_SAMPLE_TASKS / 2);

    /* A large machine has hundreds of kernel threads before its second program, so go back from the end. */
    size_t oldest = d->task_count;
    for (task = d->init_task; d->task_count < VP_SAMPLE_TASKS; d->task_count++) {
        uint64_t earlier = vp_word_at(d, task, list + d->word) - (uint64_t)list;
        if (earlier == d->tasks[oldest - 1] || next_task(d, earlier, list) != task)
            break;
        memmove(d->tasks + oldest + 1, d->tasks + oldest, (d->task_count - oldest) * sizeof d->tasks[0]);
        d->tasks[oldest] = task = earlier;
    }
    return d->task_count > VP_KTHREADD + 1;
}

static bool is_stack(const struct vp_derivation *d, uint64_t stack)
{
    return stack % VP_PAGE == 0 && vp_word_at(d, stack, 0) == STACK_END_MAGIC;
}

static bool holds_stacks(const struct vp_derivation *d, int at)
{
    for (size_t i = 0; i <= VP_KTHREADD; i++)
        if (!is_stack(d, vp_word_at(d, d->tasks[i], at)))
            return false;
    return true;
}

/* The thread's id and then the process's, which are equal in the tasks of this list. */
static bool holds_ids(const struct vp_derivation *d, int at)
{
    for (size_t i = 0; i < d->task_count; i++) {
        uint64_t id = vp_number_at(d, d->tasks[i], at, 4);
        if (id != vp_number_at(d, d->tasks[i], at + 4, 4) || (i <= VP_KTHREADD ? id != i : id <= VP_KTHREADD))
            return false;
    }
    return true;
}

static bool holds_leaders(const struct vp_derivation *d, int at)
{
    for (size_t i = 0; i < d->task_count; i++)
        if (vp_word_at(d, d->tasks[i], at) != d->tasks[i])
            return false;
    return true;
}

static bool holds_parents(const struct vp_derivation *d, int at)
{
    for (size_t i = 0; i <= VP_KTHREADD; i++)
        if (vp_word_at(d, d->tasks[i], at) != d->init_task)
            return false;
    return vp_word_at(d, d->tasks[VP_KTHREADD + 1], at) == d->tasks[VP_KTHREADD];
}

static bool holds_flags(const struct vp_derivation *d, int at)
{
    uint64_t wanted = PF_KTHREAD | PF_NOFREEZE;
    return (vp_number_at(d, d->init_task, at, 4) & wanted) == PF_KTHREAD &&
           !(vp_number_at(d, d->tasks[VP_INIT_TASK], at, 4) & PF_KTHREAD) &&
           (vp_number_at(d, d->tasks[VP_KTHREADD], at, 4) & wanted) == wanted;
}

static int find_page_tables(const struct vp_derivation *d, uint64_t mm)
{
    return VP_FIRST(at, 0, MM_BYTES, d->word, d->kernel->cpu->is_process_root(d, mm, vp_word_at(d, mm, at)));
}

/* A kernel thread has no address space. In a program, `active_mm` comes next and is the same. */
static bool holds_address_spaces(const struct vp_derivation *d, int at)
{
    uint64_t mm = vp_word_at(d, d->tasks[VP_INIT_TASK], at);
    return mm && mm == vp_word_at(d, d->tasks[VP_INIT_TASK], at + d->word) &&
           !vp_word_at(d, d->init_task, at) && !vp_word_at(d, d->tasks[VP_KTHREADD], at) &&
           find_page_tables(d, mm) >= 0;
}

bool vp_derive_tasks(struct vp_derivation *d)
{
    int word = d->word, name = vp_settled(d, VP_F_TASK_NAME);
    int stack = VP_FIRST(at, 0, name, word, holds_stacks(d, at));
    int ids = VP_ONLY(at, 0, name, 4, holds_ids(d, at));
    /* The real parent comes before the tracer. */
    int parent = VP_ONLY(at, 0, name, word, holds_parents(d, at) && holds_parents(d, at + word));
    return vp_settle_word(d, VP_F_TASK_STACK, stack) && vp_settle(d, VP_F_TASK_TID, ids, 4) &&
           vp_settle(d, VP_F_TASK_PID, ids + 4, 4) && vp_settle_word(d, VP_F_TASK_PARENT, parent) &&
           vp_settle_word(d, VP_F_TASK_LEADER, VP_ONLY(at, parent, name, word, holds_leaders(d, at))) &&
           vp_settle(d, VP_F_TASK_FLAGS, VP_ONLY(at, stack + word, stack + word + 16, 4, holds_flags(d, at)),
                     4) &&
           vp_settle_word(d, VP_F_TASK_MM, VP_ONLY(at, 0, ids, word, holds_address_spaces(d, at))) &&
           vp_settle_word(d, VP_F_MM_ROOT,
                          find_page_tables(d, vp_peek(d->kernel, d->tasks[VP_INIT_TASK], VP_F_TASK_MM)));
}

bool vp_is_task(const struct vp_derivation *d, uint64_t address)
{
    uint64_t leader = vp_peek(d->kernel, address, VP_F_TASK_LEADER);
    return leader && vp_peek(d->kernel, leader, VP_F_TASK_LEADER) == leader &&
           is_stack(d, vp_peek(d->kernel, address, VP_F_TASK_STACK));
}

static bool points_to_task(const struct vp_derivation *d, uint64_t address)
{
    return vp_is_task(d, vp_word_at(d, d->word == 8 ? address : (uint32_t)address, 0));
}

/* idle_cpu indexes that table. The first CPU's area must then have a task in the place for it. */
bool vp_derive_per_cpu_offsets(struct vp_derivation *d)
{
    struct vp_kernel_addresses *at = &d->kernel->at;
    const vp_mentions *code = vp_mentions_in(d, "idle_cpu");
    VP_EACH (mention, code) {
        uint64_t offset = vp_word_at(d, mention->value, 0);
        if (at->current_task && offset && points_to_task(d, offset + at->current_task)) {
            at->per_cpu_offsets = mention->value;
            return true;
        }
    }
    return false;
}

/* The list is in order of birth, but for tasks that were born at once. The same moment follows by the clock
 * that counts suspension too, and the first tasks were born before any of that. */
static bool holds_start_times(const struct vp_derivation *d, int at)
{
    enum { MILLISECOND = 1000000 };
    uint64_t last = 0;
    size_t out_of_order = 0;
    for (size_t i = 0; i < d->task_count; i++) {
        uint64_t time = vp_number_at(d, d->tasks[i], at, 8), again = vp_number_at(d, d->tasks[i], at + 8, 8);
        if (again < time || time >> 60 || (i == 0 && again) ||
            (i <= VP_KTHREADD + 1 && again - time > 100 * (uint64_t)MILLISECOND))
            return false;
        out_of_order += time < last;
        last = time;
    }
    return last > MILLISECOND && out_of_order <= d->task_count / 16;
}

/* The counts of context switches come just before the times. */
bool vp_derive_start_times(struct vp_derivation *d)
{
    const vp_mentions *scheduler = vp_mentions_in(d, "__schedule");
    int word = d->word;
    int start =
        VP_ONLY(at, vp_settled(d, VP_F_TASK_LEADER), vp_settled(d, VP_F_TASK_NAME), word,
                vp_mentions_offset(scheduler, at - 2 * word) && vp_mentions_offset(scheduler, at - word) &&
                    vp_word_at(d, d->tasks[VP_KTHREADD], at - 2 * word) && holds_start_times(d, at));
    return vp_settle(d, VP_F_TASK_START, start, 8) && vp_settle_word(d, VP_F_TASK_YIELDS, start - 2 * word) &&
           vp_settle_word(d, VP_F_TASK_PREEMPTIONS, start - word);
}

/* The count that a task was born with comes before its own. Of the first tasks, only init has run a program.
 */
static bool holds_exec_counts(const struct vp_derivation *d, int at, int width)
{
    enum { MOST_BY_INIT = 1000 };
    for (size_t i = 0; i <= VP_KTHREADD + 1; i++) {
        uint64_t own = vp_number_at(d, d->tasks[i], at, width);
        if (vp_number_at(d, d->tasks[i], at - width, width) || own > MOST_BY_INIT ||
            (own > 0) != (i == VP_INIT_TASK))
            return false;
    }
    return true;
}

bool vp_derive_exec_counts(struct vp_derivation *d)
{
    /* That function compares the two counts. */
    const vp_mentions *code = vp_mentions_in(d, "do_notify_parent");
    for (int width = 8; width >= 4; width /= 2)
        if (vp_settle(d, VP_F_TASK_EXECS,
                      VP_ONLY(at, vp_settled(d, VP_F_TASK_NAME), VP_TASK_BYTES, 4,
                              vp_mentions_offset(code, at) && vp_mentions_offset(code, at - width) &&
                                  holds_exec_counts(d, at, width)),
                      width))
            return true;
    return false;
}

/* The one bit there that the code both sets and clears; or 0. */
static unsigned bit_set_and_cleared(const vp_mentions *code, int offset)
{
    uint8_t set = 0, cleared = 0;
    VP_EACH (mention, code) {
        if (mention->kind != VP_MENTION_MEMBER || mention->value != (uint64_t)offset)
            continue;
        set |= mention->access == VP_ACCESS_OR ? (uint8_t)mention->constant : 0;
        cleared |= mention->access == VP_ACCESS_AND ? (uint8_t)~mention->constant : 0;
    }
    return set == cleared && __builtin_popcount(set) == 1 ? set : 0;
}

bool vp_derive_exec_flag(struct vp_derivation *d)
{
    const vp_mentions *code = vp_mentions_in(d, "bprm_execve __do_execve_file");
    int byte = VP_ONLY(at, vp_settled(d, VP_F_TASK_MM), vp_settled(d, VP_F_TASK_TID), 1,
                       bit_set_and_cleared(code, at));
    if (!vp_settle(d, VP_F_TASK_IN_EXEC, byte, 1))
        return false;
    unsigned bit = bit_set_and_cleared(code, byte);
    d->kernel->layout.of[VP_F_TASK_IN_EXEC].bits += (unsigned)__builtin_ctz(bit);
    return !(vp_number_at(d, d->tasks[VP_KTHREADD], byte, 1) & bit);
}

/* A struct pid ends in a number and a namespace for each level. The first tasks have one level. */
static int find_numbers(const struct vp_derivation *d, int ids)
{
    enum { PID_BYTES = 512 };
    uint64_t first = vp_word_at(d, d->tasks[VP_INIT_TASK], ids),
             second = vp_word_at(d, d->tasks[VP_KTHREADD], ids);
    uint64_t third = vp_word_at(d, d->tasks[VP_KTHREADD + 1], ids);
    if (first == second || !vp_is_kernel_pointer(d, first))
        return -1;
    return VP_FIRST(at, 0, PID_BYTES, d->word,
                    vp_number_at(d, first, at, 4) == 1 && vp_number_at(d, second, at, 4) == 2 &&
                        vp_number_at(d, third, at, 4) ==
                            vp_peek(d->kernel, d->tasks[VP_KTHREADD + 1], VP_F_TASK_TID) &&
                        vp_is_kernel_pointer(d, vp_word_at(d, first, at + d->word)) &&
                        vp_word_at(d, first, at + d->word) == vp_word_at(d, second, at + d->word));
}

bool vp_derive_inner_pids(struct vp_derivation *d)
{
    enum { LEVEL = 4 }; /* after the count of references */
    const vp_mentions *code = vp_mentions_in(d, "task_active_pid_ns");
    int ids = VP_ONLY(at, vp_settled(d, VP_F_TASK_LEADER), vp_settled(d, VP_F_TASK_NAME), d->word,
                      vp_mentions_offset(code, at) && find_numbers(d, at) >= 0);
    return vp_settle_word(d, VP_F_TASK_IDS, ids) && vp_settle(d, VP_F_IDS_NUMBERS, find_numbers(d, ids), 0) &&
           vp_mentions_offset(code, LEVEL) && vp_settle(d, VP_F_IDS_LEVEL, LEVEL, 4) &&
           vp_number_at(d, vp_word_at(d, d->tasks[VP_INIT_TASK], ids), LEVEL, 4) == 0 &&
           vp_settle(d, VP_F_ID, 0, 2 * d->word) && vp_settle(d, VP_F_ID_NUMBER, 0, 4);
}

/* That function copies out the stack's start, size and flags, which lie in this order. */
bool vp_derive_signal_stacks(struct vp_derivation *d)
{
    const vp_mentions *code = vp_mentions_in(d, "__save_altstack");
    int word = d->word;
    int start = VP_ONLY(at, vp_settled(d, VP_F_TASK_NAME), VP_TASK_BYTES, word,
                        vp_mentions_offset(code, at) && vp_mentions_offset(code, at + word) &&
                            vp_mentions_offset(code, at + 2 * word));
    return vp_settle_word(d, VP_F_TASK_SIGNAL_STACK, start) &&
           vp_settle_word(d, VP_F_TASK_SIGNAL_STACK_SIZE, start + word) &&
           !vp_word_at(d, d->tasks[VP_KTHREADD], start) &&
           !vp_word_at(d, d->tasks[VP_KTHREADD], start + word);
}
