#include "guest/linux/arm64/derive.h"

#include "guest/linux/derive/steps.h"

/* 0 if there is none among the first `most`. */
static uint64_t first_nonzero_word(const struct vp_kernel *kernel, uint64_t array, uint64_t most)
{
    uint64_t word = 0;
    for (uint64_t i = 0; array && i < most && !word; i++)
        word = vp_peek_word(kernel, array + 8 * i);
    return word;
}

/* Both are macros, but the table of RAM's sections shows them. It is in the map of RAM itself, and points to
 * groups of sections. Each section starts with the address that frame 0's struct page would have, plus flags.
 */
bool vp_arm64_learn_memory_map(struct vp_kernel *kernel, uint64_t variable)
{
    enum { MOST_GROUPS = 1 << 17 };
    struct vp_translation page;
    uint64_t groups = vp_peek_word(kernel, variable);
    if (!vp_space_translate(&kernel->space, groups, &page))
        return false;
    uint64_t sections = first_nonzero_word(kernel, groups, MOST_GROUPS);
    kernel->fixed_direct_map = groups - page.physical;
    kernel->fixed_page_array =
        first_nonzero_word(kernel, sections, vp_page_size(kernel) / 8) & -(uint64_t)VP_PAGE;
    return kernel->fixed_page_array >> 63;
}

bool vp_arm64_derive_memory_map(struct vp_derivation *d)
{
    if (d->kernel->fixed_page_array)
        return true;
    const vp_mentions *code = vp_mentions_in(d, "pfn_to_online_page pfn_valid pfn_is_map_memory");
    VP_EACH (mention, code)
        if (mention->kind == VP_MENTION_VARIABLE && mention->width == 8 &&
            vp_arm64_learn_memory_map(d->kernel, mention->value))
            return true;
    return false;
}

/* Every vCPU has the kernel's own tables, which lie in its image. Those that it boots with stay writable. */
bool vp_arm64_derive_root_table(struct vp_derivation *d)
{
    struct vp_kernel *kernel = d->kernel;
    struct vp_translation page;
    uint64_t table = vp_image_address(kernel, vp_space_table(&kernel->space)) & -vp_page_size(kernel);
    return vp_space_translate(&kernel->space, table, &page) && !page.writable &&
           vp_kernel_adopt_root(kernel, table);
}

/* An exception from a program starts by loading its task. */
bool vp_arm64_derive_current_task(struct vp_derivation *d)
{
    const vp_mentions *code = vp_mentions_in(d, "el0t_64_sync el0_sync");
    VP_EACH (mention, code) {
        if (mention->kind == VP_MENTION_VARIABLE) {
            d->kernel->at.current_task = mention->value;
            return vp_derive_per_cpu_offsets(d);
        }
    }
    return false;
}

/* That function goes through the CPUs, up to their count. */
bool vp_arm64_derive_cpu_count(struct vp_derivation *d)
{
    if (d->kernel->at.cpu_count)
        return true;
    const vp_mentions *code = vp_mentions_in(d, "nr_running");
    VP_EACH (mention, code) {
        if (mention->kind == VP_MENTION_VARIABLE && mention->width == 4 &&
            vp_number_at(d, mention->value, 0, 4) - 1 < VP_MAX_VCPUS) {
            d->kernel->at.cpu_count = mention->value;
            break;
        }
    }
    return true; /* the code will not change */
}

/* A thread's state starts with x19 to x29, the stack pointer and the pc. The thread pointer is the next
 * thing. */
bool vp_arm64_derive_thread_pointer(struct vp_derivation *d)
{
    enum { SP = 11 * 8, THREAD_POINTER = 14 * 8, LARGEST_TASK = 16 * 1024 };
    uint64_t task = d->tasks[VP_KTHREADD], stack = vp_peek(d->kernel, task, VP_F_TASK_STACK);
    const vp_mentions *code = vp_mentions_in(d, "cpu_switch_to");
    int state =
        VP_ONLY(at, vp_settled(d, VP_F_TASK_NAME), LARGEST_TASK, d->word,
                vp_mentions_offset(code, at) && vp_word_at(d, task, at + SP) - stack < d->kernel->stack_size);
    return state >= 0 &&
           vp_mentions_offset(vp_mentions_in(d, "tls_preserve_current_state"), state + THREAD_POINTER) &&
           vp_settle_word(d, VP_F_TASK_SAVED_SP, state + SP) &&
           vp_settle_word(d, VP_F_TASK_THREAD_POINTER, state + THREAD_POINTER);
}

/* A process's tables do not map the kernel. But its mm holds addresses of its code and its stack. */
bool vp_arm64_is_process_root(const struct vp_derivation *d, uint64_t mm, uint64_t table)
{
    enum { MM_BYTES = 1024, ALIGNMENT = 64 };
    struct vp_translation page;
    if (table % ALIGNMENT != 0 || !vp_space_translate(&d->kernel->space, table, &page))
        return false;
    struct vp_space space = {d->kernel->space.ram, page.physical, d->kernel->space.paging};
    return VP_FIRST(at, 0, MM_BYTES, d->word,
                    vp_space_translate(&space, vp_word_at(d, mm, at), &page) && page.user &&
                        page.executable) >= 0;
}
