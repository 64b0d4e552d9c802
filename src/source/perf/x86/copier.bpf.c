/* Runs at each sample, and copies the used pages of the thread's stack, and of the stack that it came from.
 */
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

#include "source/perf/copier_shared.h"

struct task_struct;
struct vm_area_struct;

/* The verifier knows the settings, and checks each such read against the kernel's types. */
#define MEMBER(type, pointer, name) (*(type *)((char *)(pointer) + settings.members.name))
#define WORD(pointer, name) MEMBER(uint64_t, pointer, name)

#define SHARED_ARRAY(name, size)                                                                             \
    struct {                                                                                                 \
        __uint(type, BPF_MAP_TYPE_ARRAY);                                                                    \
        __uint(map_flags, BPF_F_MMAPABLE);                                                                   \
        __uint(key_size, sizeof(uint32_t));                                                                  \
        __uint(value_size, size);                                                                            \
    } name SEC(".maps")

SHARED_ARRAY(pages, VP_COPIER_PAGE);
SHARED_ARRAY(labels, sizeof(struct vp_copier_label));
SHARED_ARRAY(cursors, sizeof(struct vp_copier_cursor));
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, VP_COPIER_PAGE);
} doorbell SEC(".maps");

const volatile struct vp_copier_settings settings SEC(".rodata.settings");

enum {
    MAIN_STACK_REACH = 128 << 20, /* the kernel keeps this much free for it */
    THREAD_STACK_REACH = 256 << 20,
    GOROUTINE_REACH = 1 << 30,
    WORTH_CHECKING = 64 << 10,
};
/* Go's struct g starts with its stack's bounds. The members of its struct m have moved from release to
 * release. */
enum { G_HIGH = 8, G_M = 48, G_SAVED_SP = 56, M_WORDS = 48 };
/* A signal's ucontext lies just under the FPU's state, which is aligned to 64 bytes. */
enum { SIGNAL_FRAME_PLACES = 256, UCONTEXT_SIZE = 448, UCONTEXT_STACK = 16, UCONTEXT_SP = 160 };
enum { NARROW_CODE = 0x23, NARROW_STACK = 0x2b };

/* The kernel checks a global function apart from its callers, which makes loading several times quicker. */
#define VERIFIED_ONCE __attribute__((noinline))

struct copy {
    uint64_t head, tail, at, end, known_end;
    uint32_t first_slot;
    bool full;
};

static uint64_t word_at(uint64_t address)
{
    uint64_t word = 0;
    bpf_probe_read_user(&word, sizeof word, (void *)address);
    return word;
}

static struct vp_copier_label *label_at(const struct copy *copy, uint64_t position)
{
    uint32_t slot = copy->first_slot + (position & (settings.slots - 1));
    return bpf_map_lookup_elem(&labels, &slot);
}

static long copy_page(uint32_t unused __attribute__((unused)), struct copy *copy)
{
    uint32_t slot = copy->first_slot + (copy->head & (settings.slots - 1));
    void *page = bpf_map_lookup_elem(&pages, &slot);
    struct vp_copier_label *label = label_at(copy, copy->head);
    uint64_t at = copy->at, start = at & -VP_COPIER_PAGE;
    if (at >= copy->end || !page || !label || (copy->full = copy->head - copy->tail >= settings.slots))
        return 1;
    copy->at = start + VP_COPIER_PAGE;
    /* A large frame may have pages that were never touched. */
    if (bpf_probe_read_user(page, VP_COPIER_PAGE, (void *)start) != 0)
        return copy->known_end ? 0 : 1;
    label->address = at;
    copy->head++;
    return 0;
}

VERIFIED_ONCE int copy_range(struct copy *progress, uint64_t sp, uint64_t end)
{
    if (!progress)
        return 0;
    struct copy copy = *progress; /* a loop's state must be on the stack */
    copy.at = sp;
    copy.known_end = end;
    copy.end = !end ? sp + settings.guess : end - sp > settings.most ? sp + settings.most : end;
    bpf_loop(settings.most / VP_COPIER_PAGE + 2, copy_page, &copy, 0);
    *progress = copy;
    return 0;
}

static long note_end(struct task_struct *task __attribute__((unused)), struct vm_area_struct *area,
                     uint64_t *end)
{
    *end = WORD(area, vm_end);
    return 0;
}

static uint64_t thread_pointer(struct task_struct *task)
{
    uint64_t segment = 0; /* a 32-bit program's */
    bpf_probe_read_kernel(&segment, sizeof segment, &WORD(task, tls_array));
    return WORD(task, fsbase) ? WORD(task, fsbase) : (segment >> 16 & 0xffffff) | (segment >> 56 << 24);
}

/* 0 if it is not known, as for a coroutine. The C libraries keep a thread's own data at its stack's end. */
VERIFIED_ONCE uint64_t end_of_stack(uint64_t sp)
{
    struct task_struct *task = bpf_get_current_task_btf();
    uint64_t main_end = WORD(MEMBER(void *, task, mm), start_stack), end = thread_pointer(task), area_end = 0;
    if (main_end - sp < MAIN_STACK_REACH)
        return main_end + 1;
    if (end - sp >= THREAD_STACK_REACH)
        return 0;
    if (end - sp > WORTH_CHECKING)
        bpf_find_vma(task, sp, note_end, &area_end, 0);
    return end - sp <= WORTH_CHECKING || area_end > end ||
                   (!area_end && MEMBER(int, task, pid) != MEMBER(int, task, tgid))
               ? end
               : 0;
}

VERIFIED_ONCE uint64_t end_of_goroutine(uint64_t g, uint64_t sp)
{
    uint64_t bounds[2] = {0};
    if (g >= VP_COPIER_PAGE && g % 8 == 0)
        bpf_probe_read_user(bounds, sizeof bounds, (void *)g);
    return bounds[0] <= sp && sp < bounds[1] && bounds[1] - bounds[0] <= GOROUTINE_REACH && word_at(g + G_M)
               ? bounds[1]
               : 0;
}

struct hunt {
    uint64_t base, own, found;
};

/* The goroutine for which this thread works is the other g, among its m's members, that points back to it. */
static long try_member(uint32_t number, struct hunt *hunt)
{
    uint64_t g = word_at(hunt->base + (uint64_t)8 * number);
    if (g == hunt->own || g < VP_COPIER_PAGE || g % 8 != 0 || word_at(g + G_M) != hunt->base ||
        !end_of_goroutine(g, word_at(g + G_SAVED_SP)))
        return 0;
    hunt->found = g;
    return 1;
}

static long try_signal_frame(uint32_t number, struct hunt *hunt)
{
    uint64_t context = hunt->base - (uint64_t)64 * number - UCONTEXT_SIZE;
    if (word_at(context + UCONTEXT_STACK) != hunt->own)
        return 0;
    hunt->found = word_at(context + UCONTEXT_SP);
    return 1;
}

/* A 32-bit program's is known by its selectors, and by holding the stack pointer twice. */
static long try_narrow_signal_frame(uint32_t number, struct hunt *hunt)
{
    uint32_t words[12] = {0};
    bpf_probe_read_user(words, sizeof words, (void *)(hunt->base - sizeof words - (uint64_t)4 * number));
    if (words[8] != NARROW_CODE || words[11] != NARROW_STACK || words[0] != words[10])
        return 0;
    hunt->found = words[0];
    return 1;
}

/* The stack pointer that a handler on the alternate stack interrupted; or 0. */
VERIFIED_ONCE uint64_t interrupted_sp(uint64_t start, uint64_t end, uint64_t wide_thread_pointer)
{
    struct hunt frame = {end & -64, start, 0};
    if (wide_thread_pointer)
        bpf_loop(SIGNAL_FRAME_PLACES, try_signal_frame, &frame, 0);
    else
        bpf_loop(SIGNAL_FRAME_PLACES * 16, try_narrow_signal_frame, &frame, 0);
    return frame.found;
}

/* If `g` is that of a thread's own stack, as its m's first member says, the goroutine that it works for. */
VERIFIED_ONCE uint64_t goroutine_served(uint64_t g)
{
    struct hunt goroutine = {g >= VP_COPIER_PAGE ? word_at(g + G_M) : 0, g, 0};
    if (goroutine.base >= VP_COPIER_PAGE && word_at(goroutine.base) == g)
        bpf_loop(M_WORDS, try_member, &goroutine, 0);
    return goroutine.found;
}

static bool is_go_thread(uint64_t m)
{
    return word_at(word_at(m) + G_M) == m;
}

static void copy_stacks(struct copy *copy, struct task_struct *task, uint64_t sp)
{
    uint64_t end = WORD(task, sas_ss_sp) + WORD(task, sas_ss_size), other_sp = 0, other_end = 0;
    /* Go keeps its g in the last word before the thread pointer. */
    uint64_t g = WORD(task, fsbase) ? word_at(WORD(task, fsbase) - 8) : 0;
    if (sp - WORD(task, sas_ss_sp) < WORD(task, sas_ss_size)) {
        other_sp = interrupted_sp(WORD(task, sas_ss_sp), end, WORD(task, fsbase));
        other_end = end_of_stack(other_sp);
    } else if (!(end = end_of_goroutine(g, sp)) || word_at(word_at(g + G_M)) == g) {
        uint64_t goroutine = goroutine_served(g), thread_end = end_of_stack(sp);
        end = thread_end ? thread_end : end;
        other_sp = goroutine ? word_at(goroutine + G_SAVED_SP) : 0;
        other_end = goroutine ? word_at(goroutine + G_HIGH) : 0;
        /* To call the vDSO, Go changes stacks and leaves g as it is. */
        uint64_t lowest = g >= VP_COPIER_PAGE && !goroutine ? word_at(g) : 0,
                 own_end = lowest ? end_of_goroutine(g, lowest) : 0;
        if (own_end && sp - lowest >= own_end - lowest && is_go_thread(word_at(g + G_M))) {
            other_sp = own_end - lowest > settings.most ? own_end - settings.most : lowest;
            other_end = own_end;
        }
    }
    copy_range(copy, sp, end);
    if (other_sp)
        copy_range(copy, other_sp, other_end);
}

/* Every sample that goes on into perf's ring has a copy, if only an empty one, so the two stay in step. */
SEC("perf_event")
int copy_stack(void *context __attribute__((unused)))
{
    uint32_t cpu = bpf_get_smp_processor_id();
    volatile struct vp_copier_cursor *cursor = bpf_map_lookup_elem(&cursors, &cpu);
    if (!cursor)
        return 1;
    uint64_t start = cursor->head, began = bpf_ktime_get_ns(), sp = 0;
    struct copy copy = {.head = start, .tail = cursor->tail, .first_slot = cpu * settings.slots};
    struct vp_copier_label *first = label_at(&copy, start);
    struct task_struct *task = bpf_get_current_task_btf();
    copy.full = start - copy.tail >= settings.slots;
    if (first && !copy.full && WORD(task, mm)) {
        sp = WORD(bpf_task_pt_regs(task), sp);
        copy_stacks(&copy, task, sp);
    }
    if (copy.head - copy.tail >= settings.slots / 4)
        bpf_ringbuf_output(&doorbell, &cpu, sizeof cpu, 0);
    if (!first || copy.full) {
        cursor->lost++;
        return 0;
    }
    if (copy.head == start) {
        first->address = 0;
        copy.head++;
    }
    first->began = began;
    first->ended = bpf_ktime_get_ns();
    first->sp = sp;
    first->slots = copy.head - start;
    __asm__ volatile("" ::: "memory");
    cursor->head = copy.head;
    return 1;
}

char licence[] SEC("license") = "GPL";
