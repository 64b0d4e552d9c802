#include "source/perf/copier.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/cpu.h"
#include "base/file.h"
#include "capture/ranges.h"
#include "guest/linux/cpu.h"
#include "guest/linux/user_stacks.h"
#include "perfabi/bpf.h"
#include "perfabi/bpf_ring.h"
#include "perfabi/programs.h"
#include "source/perf/pairing.h"
#include "unwind/arch.h"

extern const struct vp_bpf_code vp_copier_code;

#define RING_BYTES (8 * VP_MIB)
#define ALL_RINGS_BYTES (256 * VP_MIB)
#define SMALLEST_RING (256 * VP_KIB)

struct reader {
    struct vp_pairing pairing;
    uint64_t reported_lost;
};

enum { PAGES, LABELS, CURSORS, ARRAYS };

struct vp_copier {
    struct vp_bpf *bpf;
    struct vp_bpf_ring doorbell;
    struct vp_copier_settings settings;
    uint32_t cpus;
    struct {
        void *at;
        size_t size;
    } arrays[ARRAYS];
    struct reader *readers;
    vp_windows windows;
};

static bool map_arrays(struct vp_copier *copier, const struct vp_bpf_size *sizes)
{
    static const size_t item_size[ARRAYS] = {VP_COPIER_PAGE, sizeof(struct vp_copier_label),
                                             sizeof(struct vp_copier_cursor)};
    for (size_t i = 0; i < ARRAYS; i++) {
        size_t size = sizes[i].entries * item_size[i];
        void *at = mmap(NULL, size, PROT_READ | (i == CURSORS ? PROT_WRITE : 0), MAP_SHARED,
                        vp_bpf_map(copier->bpf, sizes[i].map), 0);
        if (at == MAP_FAILED)
            return false;
        madvise(at, size, MADV_DONTFORK); /* a guest's sandbox must not see the host's stacks */
        copier->arrays[i].at = at;
        copier->arrays[i].size = size;
    }
    return vp_bpf_ring_map(&copier->doorbell, vp_copier_fd(copier), VP_COPIER_PAGE);
}

/* Since Linux 6.16 the file can be mapped, which is far quicker. */
static bool read_layout(struct vp_layout *layout)
{
    struct stat status = {0};
    VP_CLOSED int fd = open("/sys/kernel/btf/vmlinux", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) != 0)
        return false;
    size_t size = (size_t)status.st_size;
    uint8_t *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    bool found = bytes != MAP_FAILED;
    if (!found) {
        bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        if (bytes == MAP_FAILED)
            return false;
        found = vp_read_at(fd, 0, bytes, size);
    }
    found = found && vp_layout_from_btf(layout, bytes, size, sizeof(uint64_t));
    munmap(bytes, size);
    return found && layout->of[VP_F_TASK_MM].present && layout->of[VP_F_SAVED_SP].present;
}

static void write_program(struct vp_capture_program *program, const struct vp_layout *layout,
                          struct vp_stack_limits limits)
{
    struct vp_builder b = vp_builder_on(program);
    struct vp_thread_steps thread = {vp_linux_cpu_of(vp_host_cpu.abi),
                                     layout,
                                     sizeof(uint64_t),
                                     limits,
                                     vp_step_variable(&b, vp_constant(VP_HOST_KERNEL_SPACE)),
                                     vp_constant(VP_HOST_USER_SPACE)};
    vp_write_user_stacks(&b, &thread, vp_input(VP_IN_SP));
    vp_builder_finish(&b);
}

struct vp_copier *vp_copier_open(uint32_t stack_bytes, size_t ring_bytes, struct vp_err *err)
{
    if (vp_tracing_programs_loaded())
        return vp_fail_null(
            err, VP_E_UNSUPPORTED, "end the tools that loaded them: bpftool prog lists them",
            "BPF tracing programs are loaded, and the kernel would drop the samples within them");
    struct vp_layout layout;
    if (!vp_bpf_usable(err))
        return NULL;
    if (!read_layout(&layout))
        return vp_fail_null(err, VP_E_UNSUPPORTED, NULL, "the kernel's BTF does not describe its tasks");
    struct vp_copier *copier = vp_new(struct vp_copier);
    copier->cpus = vp_bpf_cpus();
    copier->cpus += copier->cpus == 0;
    size_t size = SMALLEST_RING;
    while (size * 2 <= (ring_bytes ? ring_bytes : VP_MIN(RING_BYTES, ALL_RINGS_BYTES / copier->cpus)))
        size *= 2;
    struct vp_stack_limits limits = vp_stack_limits(stack_bytes, 0);
    limits.most = (uint32_t)VP_MIN(limits.most, size / 2 - 4 * (size_t)VP_COPIER_PAGE);
    limits.guess = VP_MIN(limits.guess, limits.most);
    copier->settings = (struct vp_copier_settings){.slots = (uint32_t)(size / VP_COPIER_PAGE),
                                                   .task_mm = layout.of[VP_F_TASK_MM].offset,
                                                   .saved_sp = layout.of[VP_F_SAVED_SP].offset};
    const struct vp_linux_cpu *cpu = vp_linux_cpu_of(vp_host_cpu.abi);
    copier->settings.saved_fp = copier->settings.saved_sp + cpu->saved_fp_offset;
    copier->settings.saved_goroutine = copier->settings.saved_sp + cpu->saved_goroutine_offset;
    copier->settings.goroutine_input = cpu->goroutine_input;
    write_program(&copier->settings.program, &layout, limits);
    uint32_t slots = copier->settings.slots * copier->cpus;
    const struct vp_bpf_size sizes[] = {{"pages", slots}, {"labels", slots}, {"cursors", copier->cpus}, {0}};
    copier->readers = vp_alloc(copier->cpus, sizeof *copier->readers);
    copier->bpf =
        vp_bpf_load(&vp_copier_code,
                    &(struct vp_bpf_setup){sizes, &copier->settings, sizeof copier->settings, NULL}, err);
    if (copier->bpf &&
        (map_arrays(copier, sizes) || vp_fail_errno(err, NULL, "cannot map BPF's buffers for stacks")))
        return copier;
    vp_copier_free(copier);
    return NULL;
}

void vp_copier_free(struct vp_copier *copier)
{
    if (!copier)
        return;
    for (size_t i = 0; i < ARRAYS && copier->arrays[i].at; i++)
        munmap(copier->arrays[i].at, copier->arrays[i].size);
    vp_bpf_ring_unmap(&copier->doorbell);
    vp_bpf_free(copier->bpf);
    vp_vec_free(&copier->windows);
    free(copier->readers);
    free(copier);
}

bool vp_copier_attach(struct vp_copier *copier, int event)
{
    return ioctl(event, PERF_EVENT_IOC_SET_BPF, vp_bpf_program(copier->bpf, "copy_stack")) == 0;
}

void vp_copier_set_program(struct vp_copier *copier, uint64_t pid, const struct vp_process_program *program)
{
    if (program->count > 0)
        vp_bpf_put(vp_bpf_map(copier->bpf, "processes"), &pid, program);
    else
        vp_bpf_remove(vp_bpf_map(copier->bpf, "processes"), &pid);
}

int vp_copier_fd(const struct vp_copier *copier)
{
    return vp_bpf_map(copier->bpf, "doorbell");
}

void vp_copier_acknowledge(struct vp_copier *copier)
{
    for (size_t length; vp_bpf_ring_next(&copier->doorbell, &length);) {
    }
}

static struct vp_copier_cursor *cursor_of(const struct vp_copier *copier, uint32_t cpu)
{
    return (struct vp_copier_cursor *)copier->arrays[CURSORS].at + cpu;
}

static size_t slot_of(const struct vp_copier *copier, uint32_t cpu, uint64_t position)
{
    return (size_t)cpu * copier->settings.slots + (size_t)(position & (copier->settings.slots - 1));
}

static const struct vp_copier_label *label_at(const struct vp_copier *copier, uint32_t cpu, uint64_t position)
{
    return (const struct vp_copier_label *)copier->arrays[LABELS].at + slot_of(copier, cpu, position);
}

static void list_windows(struct vp_copier *copier, uint32_t cpu, uint64_t first, uint32_t count)
{
    copier->windows.count = 0;
    for (uint64_t position = first; position < first + count; position++) {
        const struct vp_copier_label *label = label_at(copier, cpu, position);
        uint64_t address = label->address;
        size_t skipped = address == VP_COPIER_PACKED ? 0 : address % VP_COPIER_PAGE;
        const uint8_t *bytes =
            (uint8_t *)copier->arrays[PAGES].at + slot_of(copier, cpu, position) * VP_COPIER_PAGE + skipped;
        struct vp_stack_window *last =
            copier->windows.count ? &copier->windows.at[copier->windows.count - 1] : NULL;
        if (address == VP_COPIER_PACKED)
            vp_list_ranges(&copier->windows, bytes, label->length);
        else if (last && last->address + last->length == address && last->bytes + last->length == bytes)
            last->length += label->length;
        else if (label->length)
            vp_vec_push(&copier->windows, (struct vp_stack_window){address, bytes, label->length, NULL});
    }
    vp_link_windows(&copier->windows);
}

void vp_copier_release(struct vp_copier *copier)
{
    for (uint32_t cpu = 0; cpu < copier->cpus; cpu++)
        __atomic_store_n(&cursor_of(copier, cpu)->tail, copier->readers[cpu].pairing.next, __ATOMIC_RELEASE);
}

void vp_copier_lend(struct vp_copier *copier, struct vp_event *sample)
{
    struct vp_raw_sample *raw = &sample->raw;
    uint32_t cpu = raw->cpu;
    if (cpu >= copier->cpus)
        return;
    struct vp_pairing *pairing = &copier->readers[cpu].pairing;
    pairing->labels = label_at(copier, cpu, 0);
    pairing->slots = copier->settings.slots;
    const struct vp_arch *arch = vp_arch_of(raw->user.abi);
    uint64_t sp = arch ? raw->user.value[arch->sp] : 0,
             head = __atomic_load_n(&cursor_of(copier, cpu)->head, __ATOMIC_ACQUIRE);
    uint64_t position;
    if (!vp_pair(pairing, head, sample->time, sp, &position))
        return;
    list_windows(copier, cpu, position, label_at(copier, cpu, position)->slots);
    raw->more_stack = arch && copier->windows.count > 0 ? copier->windows.at : NULL;
}

void vp_copier_lost_step(struct vp_copier *copier, uint32_t cpu)
{
    if (cpu < copier->cpus)
        copier->readers[cpu].pairing.out_of_step = true;
}

uint64_t vp_copier_take_lost(struct vp_copier *copier, uint32_t cpu)
{
    if (cpu >= copier->cpus)
        return 0;
    uint64_t before = copier->readers[cpu].reported_lost;
    copier->readers[cpu].reported_lost = __atomic_load_n(&cursor_of(copier, cpu)->lost, __ATOMIC_RELAXED);
    return copier->readers[cpu].reported_lost - before;
}
