/* Runs a capture program at each of the host's samples, and puts what it copies in the CPU's ring. */
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

#include "capture/evaluate.h"
#include "source/perf/copier_shared.h"

/* The verifier knows the settings, and checks each such read against the kernel's types. */
#define WORD(pointer, offset) (*(uint64_t *)((char *)(pointer) + settings.offset))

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

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(key_size, sizeof(uint64_t));
    __uint(value_size, sizeof(struct vp_process_program));
    __uint(max_entries, VP_MAX_PROCESS_PROGRAMS);
} processes SEC(".maps");

const volatile struct vp_copier_settings settings SEC(".rodata.settings");

struct capturer {
    uint64_t head, tail;
    uint32_t first_slot, full;
    uint32_t packs, packed; /* `packed`: the bytes in use of the last slot */
    struct vp_evaluator evaluator;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct capturer));
    __uint(max_entries, 1);
} capturers SEC(".maps");

static uint32_t next_slot(const struct capturer *capturer)
{
    return capturer->first_slot + (capturer->head & (settings.slots - 1));
}

static uint64_t capturer_read(struct capturer *capturer __attribute__((unused)), uint64_t space,
                              uint64_t address, uint32_t width)
{
    uint64_t value = 0;
    if (space == VP_HOST_KERNEL_SPACE)
        bpf_probe_read_kernel(&value, width, (void *)address);
    else
        bpf_probe_read_user(&value, width, (void *)address);
    return value;
}

enum { LARGEST_PIECE = 1024 - sizeof(struct vp_copied_range), LAST_PLACE = VP_COPIER_PAGE - 1024 };

/* Adds a piece of at most LARGEST_PIECE bytes: the word, or with a length of 0 what is at the address. */
static __always_inline uint64_t pack(struct capturer *capturer, uint64_t address, uint64_t length,
                                     uint64_t word)
{
    uint64_t place = capturer->packed;
    bool is_new = place == 0 || place > LAST_PLACE;
    place = is_new ? 0 : place;
    uint32_t slot = capturer->first_slot + ((capturer->head - !is_new) & (settings.slots - 1));
    uint8_t *page = bpf_map_lookup_elem(&pages, &slot);
    struct vp_copier_label *label = bpf_map_lookup_elem(&labels, &slot);
    capturer->full |= is_new && capturer->head - capturer->tail >= settings.slots;
    VP_CHECKED_AS_IT_IS(place);
    VP_CHECKED_AS_IT_IS(length);
    if (!page || !label || capturer->full || place > LAST_PLACE || length > LARGEST_PIECE)
        return 0;
    struct vp_copied_range *range = (struct vp_copied_range *)(page + (place & ~7));
    if (length == 0)
        *(uint64_t *)(range + 1) = word;
    else if (bpf_probe_read_user(range + 1, length, (void *)address) != 0)
        return 0;
    *range = (struct vp_copied_range){address, length ? length : sizeof word};
    label->address = VP_COPIER_PACKED;
    label->length = capturer->packed = place + sizeof *range + (range->length + 7) / 8 * 8;
    capturer->head += is_new;
    return length;
}

static void capturer_note(struct capturer *capturer, uint64_t address, uint64_t value)
{
    pack(capturer, address, 0, value);
}

/* Only the process's own memory is ever copied. The read begins at the page's start, so that the slots of
 * adjacent pages join up. */
static uint64_t capturer_copy(struct capturer *capturer, uint64_t space, uint64_t address, uint64_t most)
{
    uint64_t piece = VP_COPIER_PAGE - address % VP_COPIER_PAGE;
    piece = piece < LARGEST_PIECE ? piece : LARGEST_PIECE;
    if (capturer->packs)
        return pack(capturer, address, most < piece ? most : piece, 0);
    uint32_t slot = next_slot(capturer);
    void *page = bpf_map_lookup_elem(&pages, &slot);
    struct vp_copier_label *label = bpf_map_lookup_elem(&labels, &slot);
    uint64_t skipped = address % VP_COPIER_PAGE, end = skipped + most;
    VP_CHECKED_AS_IT_IS(end);
    end = end < VP_COPIER_PAGE ? end : VP_COPIER_PAGE;
    capturer->full = capturer->head - capturer->tail >= settings.slots;
    if (!page || !label || capturer->full || space != VP_HOST_USER_SPACE ||
        bpf_probe_read_user(page, end, (void *)(address - skipped)) != 0)
        return 0;
    label->address = address;
    label->length = end - skipped;
    capturer->head++;
    return end - skipped;
}

/* Every sample that goes on into perf's ring has a copy, if only an empty one, so the two stay in step. */
SEC("perf_event")
int copy_stack(void *context __attribute__((unused)))
{
    uint32_t cpu = bpf_get_smp_processor_id();
    volatile struct vp_copier_cursor *cursor = bpf_map_lookup_elem(&cursors, &cpu);
    struct capturer *capturer = bpf_map_lookup_elem(&capturers, &(uint32_t){0});
    if (!cursor || !capturer)
        return 1;
    uint64_t start = cursor->head, began = bpf_ktime_get_ns(), sp = 0;
    capturer->head = start;
    capturer->tail = cursor->tail;
    capturer->first_slot = cpu * settings.slots;
    capturer->full = start - capturer->tail >= settings.slots;
    struct vp_copier_label *first = bpf_map_lookup_elem(&labels, &(uint32_t){next_slot(capturer)});
    struct task_struct *task = bpf_get_current_task_btf();
    if (first && !capturer->full && WORD(task, task_mm)) {
        struct vp_evaluator *evaluator = &capturer->evaluator;
        evaluator->registers[VP_IN_TASK] = (uint64_t)task;
        evaluator->registers[VP_IN_SP] = sp = WORD(bpf_task_pt_regs(task), saved_sp);
        evaluator->registers[VP_IN_FP] = WORD(bpf_task_pt_regs(task), saved_fp);
        uint64_t input = settings.goroutine_input;
        if (input && input < VP_INPUTS)
            evaluator->registers[input] = WORD(bpf_task_pt_regs(task), saved_goroutine);
        capturer->packs = capturer->packed = 0;
        const struct vp_capture_program *program = (const struct vp_capture_program *)&settings.program;
        VP_CHECKED_AS_IT_IS(program); /* or the compiler takes it for all zeros */
        vp_evaluate(evaluator, capturer, program);
        capturer->packs = true;
        vp_evaluate_process(evaluator, capturer,
                            bpf_map_lookup_elem(&processes, &(uint64_t){bpf_get_current_pid_tgid() >> 32}));
    }
    if (capturer->head - capturer->tail >= settings.slots / 4)
        bpf_ringbuf_output(&doorbell, &cpu, sizeof cpu, 0);
    if (!first || capturer->full) {
        cursor->lost++;
        return 0;
    }
    if (capturer->head == start) {
        first->length = 0;
        capturer->head++;
    }
    first->began = began;
    first->ended = bpf_ktime_get_ns();
    first->sp = sp;
    first->slots = capturer->head - start;
    __asm__ volatile("" ::: "memory");
    cursor->head = capturer->head;
    return 1;
}

char licence[] SEC("license") = "GPL";
