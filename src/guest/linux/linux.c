#include "guest/linux/linux.h"

#include <string.h>

#include "base/clock.h"
#include "base/hash.h"
#include "guest/linux/capture.h"
#include "guest/linux/cpu.h"
#include "guest/linux/gaps.h"
#include "guest/linux/history.h"
#include "guest/linux/waits/census.h"
#include "guest/linux/waits/off_cpu.h"
#include "unwind/stack.h"

enum remark { SAID_GAPS = 1, SAID_NO_WAITS = 2 };
#define PATIENCE_WITH_GAPS (2 * VP_SECOND)

struct cpu {
    uint64_t hint, task_pointer;
    bool settled;
};

enum {
    RECENT_TASKS = 64,
    READS_PER_SEARCH = 1 << 22,
    MAX_DOUBTS = 16, /* samples in a row that do not show the kernel, before it is looked for anew */
};

struct recent_task {
    struct vp_task_identity identity;
    uint64_t stack, root; /* root: 0 until it has been seen in user mode */
};

struct vp_linux {
    struct vp_guest_common *guest;
    unsigned versions; /* of the kernel, and of what is known of it */
    unsigned said;
    uint64_t last_check;
    /* The rest is of one boot. */
    unsigned doubts;
    bool confirmed;           /* the sample at hand has shown the kernel */
    struct vp_kernel *kernel; /* NULL until it is found */
    struct vp_gaps *gaps;     /* NULL if it says all that we need */
    struct vp_code *code;
    struct vp_user *user;
    struct vp_guest_task task;
    struct vp_kernel_trace trace;
    struct cpu cpus[VP_MAX_VCPUS];
    struct recent_task recent[RECENT_TASKS];
    size_t recent_count;
    struct vp_history history;
    uint64_t waits_wanted; /* since when */
    struct vp_sleepers *sleepers;
    struct vp_off_cpu_tasks *off_cpu;
    struct vp_census *census;
};

/* Learns what the vCPU's capture program needs. */
static void meet_vcpu(struct vp_linux *system, const struct vp_vcpu_state *state)
{
    struct cpu *cpu = state->vcpu < VP_MAX_VCPUS ? &system->cpus[state->vcpu] : NULL;
    if (cpu && vp_tasks_readable(system->kernel) && !(state->flags & VP_VCPU_PC_ONLY) &&
        (!cpu->settled || (state->cpu_hint && cpu->hint != state->cpu_hint))) {
        cpu->hint = state->cpu_hint;
        cpu->task_pointer = system->kernel->cpu->task_pointer(system->kernel, state, &cpu->settled);
    }
}

/* The address of that vCPU's pointer to its task; 0 if it is not known. */
static uint64_t task_pointer_of(const struct vp_linux *system, uint32_t vcpu)
{
    return vcpu < VP_MAX_VCPUS ? system->cpus[vcpu].task_pointer : 0;
}

/* Reads the task, if the sample's registers bear out that it is the one. */
static bool try_task(struct vp_linux *system, const struct vp_moment *moment, uint64_t address)
{
    if (!vp_task_read(system->kernel, address, NULL, &system->task))
        return false;
    return moment->state->flags & VP_VCPU_USER
               ? vp_task_still_owns(system->kernel, &system->task, &moment->space)
               : vp_is_on_stack(system->kernel, moment, system->task.stack);
}

/* A task that was met before this sample and is unchanged after it. Page tables tell only the process, so
 * they serve for one with a single thread. */
static bool try_recent_tasks(struct vp_linux *system, const struct vp_moment *moment)
{
    bool user = moment->state->flags & VP_VCPU_USER;
    for (struct recent_task *task = system->recent; task < system->recent + RECENT_TASKS; task++) {
        if (!task->identity.address || (user ? task->root != vp_space_table(&moment->space)
                                             : !vp_is_on_stack(system->kernel, moment, task->stack)))
            continue;
        if (user && vp_peek(system->kernel, task->identity.mm, VP_F_MM_USERS) != 1)
            return false;
        if (try_task(system, moment, task->identity.address) &&
            memcmp(&system->task.identity, &task->identity, sizeof task->identity) == 0)
            return true;
        *task = (struct recent_task){0};
    }
    return false;
}

static void remember_task(struct vp_linux *system, const struct vp_moment *moment)
{
    size_t index = 0;
    while (index < RECENT_TASKS && system->recent[index].identity.address != system->task.identity.address)
        index++;
    index = index < RECENT_TASKS ? index : system->recent_count++ % RECENT_TASKS;
    system->recent[index] =
        (struct recent_task){system->task.identity, system->task.stack,
                             moment->state->flags & VP_VCPU_USER ? vp_space_table(&moment->space) : 0};
}

static bool find_task(struct vp_linux *system, const struct vp_moment *moment)
{
    const struct vp_kernel *kernel = system->kernel;
    if (!vp_tasks_readable(kernel) || moment->state->vcpu >= VP_MAX_VCPUS || moment->late)
        return false;
    if (!moment->task && !vp_vcpu_has_own_root(moment->state))
        return false;
    if (moment->task)
        return vp_task_read(kernel, moment->task, moment->copied, &system->task);
    /* The CPU has run on since, perhaps to another task. */
    if (try_recent_tasks(system, moment))
        return true;
    if (!try_task(system, moment, vp_peek_word(kernel, system->cpus[moment->state->vcpu].task_pointer)))
        return false;
    remember_task(system, moment);
    return true;
}

static void resolve_counted(void *state, const struct vp_counted *counted, struct vp_task *task)
{
    struct vp_linux *system = state;
    struct vp_history_names names = {system->kernel, system->code, system->user};
    const struct vp_guest_task *own =
        system->doubts == 0 ? vp_history_resolve(&system->history, &names, counted, &system->guest->frames)
                            : NULL;
    if (own)
        *task = vp_task_of(own);
}

static enum vp_stack_end resolve_frames(struct vp_linux *system, const struct vp_moment *moment,
                                        struct vp_task *task, vp_frames *frames)
{
    const struct vp_vcpu_state *state = moment->state;
    const struct vp_guest_task *own = &system->task;
    vp_code_next_sample(system->code);
    if (!moment->late)
        vp_user_tend(system->user, state->time);
    bool has_task = !(state->flags & VP_VCPU_HALTED) && find_task(system, moment);
    if (has_task)
        *task = vp_task_of(own);
    vp_history_add(&system->history, state, has_task && moment->task ? own : NULL);

    struct vp_task_walk walk = {system->kernel,        system->code,   system->user,
                                has_task ? own : NULL, &system->trace, task_pointer_of(system, state->vcpu)};
    if ((state->flags & VP_VCPU_USER) && has_task)
        return vp_task_walk_from_user(&walk, moment, frames);
    if (state->flags & VP_VCPU_USER) {
        bool bare = !moment->task && !vp_vcpu_has_own_root(state);
        uint8_t why = !vp_tasks_readable(system->kernel) ? VP_UNNAMED_GUEST_LAYOUT_UNKNOWN
                      : bare                             ? VP_UNNAMED_GUEST_ADDRESS_ONLY
                      : moment->late                     ? VP_UNNAMED_GUEST_READ_LATE
                      : moment->task                     ? VP_UNNAMED_GUEST_CORRUPT
                                                         : VP_UNNAMED_GUEST_TASK_GONE;
        vp_vec_push(frames, (struct vp_frame){.address = moment->pc, .mode = VP_MODE_USER, .unnamed = why});
        return why == VP_UNNAMED_GUEST_TASK_GONE ? VP_END_GUEST_TASK_GONE : VP_END_GUEST_UNKNOWN;
    }
    if (moment->stacks && vp_arch_of(state->registers.abi)->word == system->kernel->word)
        return vp_task_walk_from_kernel(&walk, moment, frames);
    vp_vec_push(frames, vp_code_frame(system->code, moment->pc));
    return VP_END_GUEST_UNKNOWN;
}

static bool open_state(struct vp_guest_common *guest, void **state, struct vp_err *err)
{
    (void)err;
    struct vp_linux *system = *state = vp_new(struct vp_linux);
    system->guest = guest;
    return true;
}

static void stop_waits(void *state, uint64_t deadline)
{
    struct vp_linux *system = state;
    if (system->off_cpu)
        vp_off_cpu_tasks_stop(system->off_cpu, deadline);
}

static void finish_waits(void *state)
{
    struct vp_linux *system = state;
    vp_off_cpu_tasks_finish(system->off_cpu, vp_now());
    vp_census_finish(system->census, vp_now());
    vp_sleepers_free(system->sleepers);
    system->off_cpu = NULL;
    system->census = NULL;
    system->sleepers = NULL;
}

static void reset(void *state)
{
    struct vp_linux *system = state;
    if (!system->kernel)
        return;
    vp_user_free(system->user);
    vp_code_free(system->code);
    vp_gaps_free(system->gaps);
    vp_kernel_free(system->kernel);
    memset(&system->doubts, 0, sizeof *system - offsetof(struct vp_linux, doubts));
}

static void free_state(void *state)
{
    reset(state);
    free(state);
}

static bool adopt_kernel(struct vp_linux *system, const struct vp_space *space, struct vp_discovery *found)
{
    struct vp_guest_common *guest = system->guest;
    const struct vp_given *given = &guest->given;
    uint64_t slide = 0;
    bool matches = given->kind != VP_GIVEN_NOTHING && vp_given_matches(given, space, &found->symbols, &slide);
    struct vp_kernel *kernel = system->kernel =
        vp_kernel_new(space, found, matches ? &given->symbols : NULL, slide, matches ? &given->layout : NULL);
    if (!kernel)
        return false;
    kernel->hosts = guest->systems;
    system->gaps = vp_gaps_new(kernel, found, guest->options.wishes);
    system->code = vp_code_new(kernel);
    system->user = vp_user_new(kernel, &guest->options);
    system->versions++;
    if (given->kind != VP_GIVEN_NOTHING && !matches)
        vp_guest_refuse_kernel(guest, "Linux ", kernel->release);
    return true;
}

static bool find(void *state, const struct vp_moment *moment)
{
    struct vp_linux *system = state;
    struct vp_guest_common *guest = system->guest;
    struct vp_space space = vp_vcpu_space(&guest->ram, moment->state, UINT64_MAX);
    const struct vp_linux_cpu *cpu = vp_linux_cpu_of(vp_paging_format(space.paging)->abi);
    uint64_t roots[VP_MAX_KERNEL_ROOTS];
    size_t count = cpu ? cpu->kernel_roots(&space, roots) : 0;
    uint64_t hint = moment->state->flags & VP_VCPU_USER ? 0 : moment->pc;
    bool adopted = false;
    for (size_t i = 0; i < count && !adopted; i++) {
        space.root = roots[i];
        struct vp_discovery found;
        vp_ram_start(&guest->ram, &guest->options.memory, READS_PER_SEARCH);
        adopted = (vp_discover(&space, hint, &found) || vp_given_discover(&guest->given, &space, &found)) &&
                  adopt_kernel(system, &space, &found);
        vp_ksyms_free(&found.symbols);
    }
    return system->confirmed = adopted;
}

static enum vp_system_check check(void *state, const struct vp_moment *moment)
{
    struct vp_linux *system = state;
    system->confirmed = false;
    /* A late sample needs no check if the kernel was seen both before it and after it. */
    if (moment->late && system->doubts == 0 && system->last_check > moment->state->time &&
        moment->space.paging == system->kernel->space.paging)
        return VP_SYSTEM_RUNS;
    system->last_check = vp_now();
    enum vp_presence presence = vp_kernel_check(system->kernel, moment->state, moment->pc);
    system->confirmed = presence == VP_KERNEL_RUNNING;
    /* A process that has ended proves nothing, and nor does a vCPU that is not started. */
    bool ended = presence == VP_KERNEL_UNTOLD && vp_vcpu_has_own_root(moment->state);
    if (system->confirmed)
        system->doubts = 0;
    else if (!ended && moment->space.paging != VP_PAGING_OFF)
        system->doubts++;
    return presence == VP_KERNEL_GONE || system->doubts > MAX_DOUBTS ? VP_SYSTEM_GONE
           : presence == VP_KERNEL_ELSEWHERE                         ? VP_SYSTEM_ELSEWHERE
                                                                     : VP_SYSTEM_RUNS;
}

static void fill_gaps(struct vp_linux *system, const struct vp_moment *moment)
{
    if (vp_gaps_tend(system->gaps, moment->state->flags & VP_VCPU_USER)) {
        system->versions++;
        memset(system->cpus, 0, sizeof system->cpus);
    }
    if (vp_gaps_remain(system->gaps))
        vp_guest_remark(system->guest, &system->said, SAID_GAPS,
                        "the guest's kernel does not describe itself fully, and the rest could not be worked "
                        "out, so its programs have no names",
                        "add kernel=FILE, a vmlinux with DWARF, to --guest");
}

static void resolve(void *state, const struct vp_moment *moment, struct vp_sample *out)
{
    struct vp_linux *system = state;
    if (system->confirmed && system->gaps)
        fill_gaps(system, moment);
    if (system->confirmed)
        meet_vcpu(system, moment->state);
    if (system->census && system->confirmed)
        vp_census_see(system->census, moment, task_pointer_of(system, moment->state->vcpu));
    out->end = resolve_frames(system, moment, &out->task, &system->guest->frames);
}

/* Where that vCPU's run queue counts its tasks that wait for I/O; 0 if that is not known. */
static uint64_t io_waiters_of(const struct vp_linux *system, uint32_t vcpu)
{
    const struct vp_kernel *kernel = system->kernel;
    uint64_t task_pointer = task_pointer_of(system, vcpu), queue = kernel->at.run_queues;
    if (!kernel->root_is_own || !queue || !vp_has(kernel, VP_F_QUEUE_IO_WAITERS))
        return 0;
    queue = task_pointer ? task_pointer - kernel->at.current_task + queue : vp_per_cpu(kernel, vcpu, queue);
    return (kernel->word == 8 ? queue : (uint32_t)queue) + vp_offset(kernel, VP_F_QUEUE_IO_WAITERS);
}

static bool waits_for_io(const void *state, const struct vp_moment *moment)
{
    uint64_t count, address = io_waiters_of(state, moment->state->vcpu);
    return address && vp_stack_read(moment->copied, address, sizeof(int32_t), &count) && (int32_t)count > 0;
}

static void start_waits(struct vp_linux *system, uint64_t now)
{
    const struct vp_guest_options *options = &system->guest->options;
    system->sleepers = vp_new(struct vp_sleepers);
    system->sleepers->guest = system->guest;
    system->sleepers->kernel = system->kernel;
    system->sleepers->code = system->code;
    system->sleepers->user = system->user;
    if (options->waits == VP_WAITS_LISTED)
        system->census = vp_census_new(system->sleepers);
    else
        system->off_cpu = vp_off_cpu_tasks_new(system->sleepers, options->wait_period, now);
}

static uint64_t tend_waits(void *state, uint64_t now)
{
    struct vp_linux *system = state;
    system->waits_wanted = system->waits_wanted ? system->waits_wanted : now;
    if (!system->sleepers && vp_waits_readable(system->kernel))
        start_waits(system, now);
    if (system->sleepers)
        return system->census ? vp_census_tend(system->census, now)
                              : vp_off_cpu_tasks_tend(system->off_cpu, now);
    if (system->gaps && now - system->waits_wanted < PATIENCE_WITH_GAPS)
        return now + 20 * VP_MILLISECOND;
    vp_guest_remark(system->guest, &system->said, SAID_NO_WAITS,
                    "its kernel's list of tasks could not be found, so tasks that wait are missing",
                    "add kernel=FILE, a vmlinux with DWARF, to --guest");
    return system->guest->options.waits == VP_WAITS_LISTED ? 0 : now + VP_SECOND;
}

static uint64_t lasting_root(const void *state)
{
    const struct vp_kernel *kernel = ((const struct vp_linux *)state)->kernel;
    return kernel->root_is_own ? kernel->space.root : 0;
}

static uint64_t capture_version(const void *state, uint32_t vcpu)
{
    const struct vp_linux *system = state;
    if (!system->kernel->root_is_own)
        return 1;
    uint64_t kernel = vp_hash_mix(system->kernel->space.root, system->versions);
    return vp_hash_mix(kernel, task_pointer_of(system, vcpu)) | 2;
}

static void write_capture(const void *state, uint32_t vcpu, struct vp_builder *b)
{
    const struct vp_linux *system = state;
    struct vp_stack_limits limits = vp_guest_stack_limits(&system->guest->options);
    const struct vp_space *space = &system->kernel->space;
    uint64_t io_waiters = io_waiters_of(system, vcpu);
    if (io_waiters)
        VP_IF (b, vp_flags_are(b, VP_VCPU_HALTED, VP_VCPU_HALTED))
            vp_step_copy(b, vp_constant(vp_guest_space(space->root, space->paging)), vp_constant(io_waiters),
                         vp_constant(sizeof(int32_t)));
    /* A kernel that has panicked halts in the task that made it. */
    if (system->guest->options.waits == VP_WAITS_LISTED)
        VP_BLOCK (b)
            vp_step_set(b, vp_input(VP_IN_FLAGS),
                        vp_step_mask(b, vp_input(VP_IN_FLAGS), ~(uint64_t)VP_VCPU_HALTED));
    vp_write_linux_capture(b, system->kernel, task_pointer_of(system, vcpu), &limits);
}

static const char *release(const void *state)
{
    return ((const struct vp_linux *)state)->kernel->release;
}

const struct vp_guest_system vp_linux_system = {
    .open = open_state,
    .resolve = resolve,
    .free = free_state,
    .find = find,
    .check = check,
    .reset = reset,
    .write_capture = write_capture,
    .capture_version = capture_version,
    .release = release,
    .resolve_counted = resolve_counted,
    .lasting_root = lasting_root,
    .waits_for_io = waits_for_io,
    .tend_waits = tend_waits,
    .stop_waits = stop_waits,
    .finish_waits = finish_waits,
};
