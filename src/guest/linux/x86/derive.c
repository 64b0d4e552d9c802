#include "guest/linux/x86/derive.h"

#include "guest/linux/derive/steps.h"

/* That function starts a walk from the kernel's own tables, whose address it loads from init_mm. */
bool vp_x86_derive_root_table(struct vp_derivation *d)
{
    uint64_t image = vp_ksyms_address(d->symbols, "_stext");
    const vp_mentions *code = vp_mentions_in(d, "lookup_address");
    VP_EACH (mention, code) {
        uint64_t table = mention->kind == VP_MENTION_VARIABLE ? vp_word_at(d, mention->value, 0) : 0;
        if (table > image && vp_kernel_adopt_root(d->kernel, table))
            return true;
    }
    return false;
}

/* gettid loads little but the current task. */
bool vp_x86_derive_current_task(struct vp_derivation *d)
{
    struct vp_kernel_addresses *at = &d->kernel->at;
    const vp_mentions *code = vp_mentions_in(d, "__x64_sys_gettid __ia32_sys_gettid sys_gettid");
    VP_EACH (mention, code) {
        if (mention->access != VP_ACCESS_LOAD || mention->kind == VP_MENTION_MEMBER)
            continue;
        at->current_task = mention->value;
        if (mention->kind == VP_MENTION_VARIABLE) /* built for one CPU */
            return vp_is_task(d, vp_word_at(d, at->current_task, 0));
        break;
    }
    return vp_derive_per_cpu_offsets(d);
}

static uint64_t apic_id_of(const struct vp_derivation *d, uint64_t cpu, uint64_t variable)
{
    return vp_number_at(d, vp_per_cpu(d->kernel, cpu, variable), 0, 2);
}

/* One function starts by comparing its argument with the count of CPUs. The other looks up a CPU's APIC id,
 * which must differ between the first two. */
bool vp_x86_derive_hardware_ids(struct vp_derivation *d)
{
    enum { MOST_CPUS = 8192 };
    struct vp_kernel_addresses *at = &d->kernel->at;
    const vp_mentions *code = vp_mentions_in(d, "default_cpu_present_to_apicid");
    VP_EACH (mention, code)
        if (!at->cpu_count && mention->kind == VP_MENTION_VARIABLE && mention->width == 4)
            at->cpu_count = mention->value;
    uint64_t count = vp_number_at(d, at->cpu_count, 0, 4);
    if (count < 2 || count > MOST_CPUS) {
        at->cpu_count = 0;
        return true;
    }
    code = vp_mentions_in(d, "default_send_IPI_single_phys");
    VP_EACH (mention, code) {
        if (mention->kind == VP_MENTION_CONSTANT && apic_id_of(d, 0, mention->value) < MOST_CPUS &&
            apic_id_of(d, 0, mention->value) != apic_id_of(d, 1, mention->value)) {
            at->hardware_id = mention->value;
            return true;
        }
    }
    return false;
}

/* A system call starts by parking the user's stack pointer in a spare slot of the task state segment. */
bool vp_x86_derive_entry(struct vp_derivation *d)
{
    enum { SPARE_SLOT = 20 };
    const vp_mentions *code = vp_mentions_in(d, "entry_SYSCALL_64");
    VP_EACH (mention, code) {
        if (mention->access == VP_ACCESS_STORE && mention->kind != VP_MENTION_MEMBER &&
            mention->value % VP_PAGE == SPARE_SLOT) {
            d->kernel->at.task_segment = mention->value - SPARE_SLOT;
            return vp_settle_word(d, VP_F_PARKED_SP, SPARE_SLOT);
        }
    }
    return true; /* the code will not change */
}

/* A thread's state starts with three segment descriptors. The kernel's saved stack pointer follows them, in a
 * 32-bit kernel after one more word. In a 64-bit kernel, four selectors and the base of FS come next. */
bool vp_x86_derive_thread_pointer(struct vp_derivation *d)
{
    enum { DESCRIPTORS = 24, SELECTORS = 8, LARGEST_TASK = 16 * 1024 };
    uint64_t task = d->tasks[VP_KTHREADD], stack = vp_peek(d->kernel, task, VP_F_TASK_STACK);
    const vp_mentions *code = vp_mentions_in(d, "__switch_to_asm");
    int sp = VP_ONLY(at, vp_settled(d, VP_F_TASK_NAME), LARGEST_TASK, d->word,
                     vp_mentions_offset(code, at) && vp_word_at(d, task, at) - stack < d->kernel->stack_size);
    if (!vp_settle_word(d, VP_F_TASK_SAVED_SP, sp))
        return false;
    if (d->word == 4)
        return vp_word_at(d, task, sp - 4) - stack <= d->kernel->stack_size &&
               vp_settle(d, VP_F_TASK_THREAD_POINTER_32, sp - 4 - DESCRIPTORS, DESCRIPTORS);
    int base = sp + 8 + SELECTORS;
    return vp_mentions_offset(vp_mentions_in(d, "x86_fsbase_read_task __switch_to"), base) &&
           vp_settle_word(d, VP_F_TASK_THREAD_POINTER, base) &&
           vp_settle(d, VP_F_TASK_THREAD_POINTER_32, sp - DESCRIPTORS, DESCRIPTORS);
}

/* Every process's tables map the kernel too. */
bool vp_x86_is_process_root(const struct vp_derivation *d, uint64_t mm, uint64_t table)
{
    (void)mm;
    return vp_kernel_is_root(d->kernel, table);
}
