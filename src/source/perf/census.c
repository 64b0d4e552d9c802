#include "source/perf/census.h"

#include <fcntl.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "base/remedy.h"
#include "capture/pieces.h"
#include "capture/process_programs.h"
#include "source/perf/proc_thread.h"
#include "source/perf/saved.h"
#include "source/perf/still.h"
#include "source/perf/survey.h"
#include "stream/held.h"
#include "stream/wait.h"
#include "unwind/arch.h"

enum { ATTEMPTS = 6, PF_KTHREAD = 0x200000, LARGEST_STACK = 64 << 20, GUESSED_STACK = 256 << 10 };

struct lock_waiter {
    struct vp_proc_thread thread;
    struct vp_sample *sample;
};

struct census {
    struct vp_source source;
    const struct vp_sink *sink;
    vp_ids pids;
    struct vp_survey survey;
    struct vp_process_programs programs;
    struct vp_saved_registers saved;
    struct vp_still *still;
    struct vp_map clocks;
    VP_VEC(uint64_t) mapping_ends; /* these two are of the process at hand */
    VP_VEC(struct lock_waiter) lock_waiters;

    /* Of the thread at hand. */
    struct vp_event copy;
    struct vp_buffer stack;
    struct vp_stack_window windows[VP_MAX_RANGES];
    struct vp_sample *named;
    vp_frames frames, marked;
};

static void copy_stack(void *context, const struct vp_registers *registers)
{
    struct census *census = context;
    struct vp_event *copy = &census->copy;
    const struct vp_arch *arch = vp_arch_of(registers->abi);
    uint64_t sp = registers->value[arch->sp];
    size_t before = vp_vec_upper_bound(&census->mapping_ends, sp);
    uint64_t length = before < census->mapping_ends.count ? census->mapping_ends.at[before] - sp : UINT64_MAX;
    /* A goroutine's or a coroutine's lies in a heap. */
    length = length > LARGEST_STACK / 8 ? GUESSED_STACK : VP_MIN(length, (uint64_t)VP_MAX_COPIED_STACK);
    VP_CLOSED int memory = vp_openf(O_RDONLY, "/proc/%u/task/%u/mem", copy->pid, copy->tid);
    uint8_t *room = vp_buffer_room(&census->stack, (size_t)length);
    ssize_t count = pread(memory, room, (size_t)length, (off_t)sp);
    copy->raw.user = *registers;
    copy->raw.address = registers->value[arch->pc];
    copy->raw.stack = room;
    copy->raw.stack_length = (size_t)VP_MAX(count, 0);
    const struct vp_process_program *program = vp_process_programs_find(&census->programs, copy->pid);
    const struct vp_snapshot *more = program ? vp_still_capture(census->still, copy, program) : NULL;
    copy->raw.more_stack = more ? vp_snapshot_windows(more, census->windows) : NULL;
}

static void keep_named(void *context, const struct vp_event *event)
{
    struct census *census = context;
    free(census->named);
    census->named = vp_sample_hold(event->sample, &(size_t){0});
}

/* Sets `named`. With no registers, that has the task alone. */
static void name_copy(struct census *census)
{
    const struct vp_sink keeper = {keep_named, census};
    census->copy.time = vp_now();
    census->copy.raw.owner = &keeper;
    vp_emit(census->sink, &census->copy);
    census->copy.raw.owner = NULL;
    if (!census->copy.raw.user.abi)
        census->named->depth = 0;
}

/* `holds` allows to stop a thread that sleeps. VP_END_COMPLETE if `copy` is good. */
static enum vp_stack_end take_copy(struct census *census, const struct vp_proc_thread *thread, bool holds)
{
    struct vp_registers registers = thread->registers;
    census->copy = (struct vp_event){.kind = VP_EVENT_RAW_SAMPLE,
                                     .pid = thread->pid,
                                     .tid = thread->tid,
                                     .raw = {.cpu = VP_NO_CPU, .mode = VP_MODE_USER, .has_stacks = true}};
    if (thread->is_denied)
        return VP_END_TASK_DENIED;
    if (thread->state == 'R' || holds)
        return vp_with_thread_held(thread->pid, thread->tid, copy_stack, census) ? VP_END_COMPLETE
                                                                                 : VP_END_TASK_RUNS;
    if (registers.abi) {
        vp_saved_registers_of(&census->saved, thread->tid, thread->switches, &registers);
        copy_stack(census, &registers);
    }
    if (vp_proc_thread_stood_still(thread))
        return VP_END_COMPLETE;
    census->copy.raw.user = (struct vp_registers){0};
    return VP_END_TASK_MOVED;
}

static bool has_all_registers(const struct vp_registers *registers)
{
    return !registers->abi || vp_register_known(registers, vp_arch_of(registers->abi)->fp);
}

/* Leaves the thread's stack in `frames`, which borrow from `named` and from *kernel_text. */
static enum vp_stack_end read_stack(struct census *census, const struct vp_proc_thread *thread, bool holds,
                                    char **kernel_text)
{
    census->frames.count = 0;
    free(*kernel_text);
    *kernel_text = thread->state == 'R' ? NULL : vp_proc_thread_kernel_frames(thread, &census->frames);
    enum vp_stack_end end = take_copy(census, thread, holds);
    name_copy(census);
    census->frames.count *= end == VP_END_COMPLETE || end == VP_END_TASK_DENIED;
    for (size_t i = 0; i < census->named->depth; i++)
        vp_vec_push(&census->frames, census->named->frames[i]);
    return end != VP_END_COMPLETE || !census->copy.raw.user.abi ? end : census->named->end;
}

static void emit_thread(struct census *census, const struct vp_proc_thread *thread, enum vp_stack_end end,
                        uint64_t waited)
{
    const vp_frames *frames = &census->frames;
    struct vp_wait_object object = {0};
    if (thread->state == 'S' || thread->state == 'D')
        object = vp_proc_thread_object(thread, frames->at, frames->count);
    census->marked.count = 0;
    vp_wait_push_marks(&census->marked, 0, thread->state == 'R', frames->count ? object.text : "");
    VP_EACH (frame, frames)
        vp_vec_push(&census->marked, *frame);
    struct vp_sample sample = *census->named;
    sample.weight = waited;
    sample.end = end;
    sample.frames = census->marked.at;
    sample.depth = census->marked.count;
    sample.wait = (struct vp_wait){
        object.owner,
        thread->state == 'R' ? VP_WAIT_RUNNING : vp_wait_kind_of(thread->state, frames->at, frames->count),
        (uint16_t)thread->state};
    if (object.owner)
        vp_vec_push(&census->lock_waiters,
                    (struct lock_waiter){*thread, vp_sample_hold(&sample, &(size_t){0})});
    else
        vp_emit_sample(census->sink, &sample);
}

/* Threads are read one after another, so a lock that changes hands could seem to close a ring of waiters.
 * Those that have not run since were all waiting at one time. */
static void emit_lock_waiters(struct census *census)
{
    VP_EACH (waiter, &census->lock_waiters) {
        if (!vp_proc_thread_stood_still(&waiter->thread))
            waiter->sample->wait.owner = 0;
        vp_emit_sample(census->sink, waiter->sample);
        free(waiter->sample);
    }
    vp_vec_free(&census->lock_waiters);
}

/* /proc gives two registers, and a stop gives all. The thread then goes back into its call, and *thread
 * becomes that. */
static enum vp_stack_end read_stack_by_hold(struct census *census, struct vp_proc_thread *thread,
                                            char **kernel_text)
{
    enum { TRIES = 1000, PAUSE_MICROSECONDS = 200 };
    enum vp_stack_end end = read_stack(census, thread, true, kernel_text);
    const struct vp_registers *held = &census->copy.raw.user;
    if (!held->abi)
        return read_stack(census, thread, false, kernel_text);
    unsigned sp = vp_arch_of(held->abi)->sp;
    if (held->value[sp] != thread->registers.value[sp]) {
        census->frames.count = 0;
        return VP_END_TASK_MOVED;
    }
    struct vp_proc_thread again = vp_proc_thread_read(thread->pid, thread->tid);
    for (unsigned i = 0; again.state == 'R' && i < TRIES && again.switches <= thread->switches + 2; i++) {
        usleep(PAUSE_MICROSECONDS);
        again = vp_proc_thread_read(thread->pid, thread->tid);
    }
    if (again.registers.value[sp] == held->value[sp] && again.argument == thread->argument)
        thread->switches = again.switches;
    return end;
}

static void list_thread(struct census *census, uint32_t pid, uint32_t tid)
{
    VP_FREED char *kernel_text = NULL;
    for (unsigned attempt = 1;; attempt++) {
        struct vp_proc_thread thread = vp_proc_thread_read(pid, tid);
        if (!thread.state)
            return;
        if (attempt > 1)
            vp_saved_registers_read(&census->saved, pid);
        uint64_t waited = thread.state == 'R' ? 0 : vp_proc_thread_waited(&thread, &census->clocks);
        enum vp_stack_end end = read_stack(census, &thread, false, &kernel_text);
        bool lacks_registers = end != VP_END_COMPLETE && !has_all_registers(&census->copy.raw.user);
        if (lacks_registers && !census->saved.bpf && thread.state == 'S' &&
            vp_call_survives_stop(thread.registers.abi, thread.call))
            end = read_stack_by_hold(census, &thread, &kernel_text);
        /* A walk that finds the process's runtime lets the next copy its frames. */
        bool may_do_better = end == VP_END_TASK_MOVED || (lacks_registers && census->saved.bpf) ||
                             (attempt == 1 && end != VP_END_COMPLETE &&
                              (end == VP_END_RUNTIME_NOT_COPIED || thread.state == 'R'));
        if (attempt == ATTEMPTS || !may_do_better) {
            emit_thread(census, &thread, end, waited);
            return;
        }
    }
}

static void list_process(struct census *census, uint32_t pid)
{
    VP_FREED vp_ids tids = {0};
    struct vp_proc_region region;
    vp_proc_threads(pid, &tids);
    vp_survey_process(&census->survey, pid, census->sink);
    census->mapping_ends.count = 0;
    for (size_t i = 0; i < tids.count && census->mapping_ends.count == 0; i++) {
        VP_FREED char *maps = vp_proc_maps(pid, tids.at[i]);
        for (char *rest = maps; maps && vp_proc_next_region(&rest, &region);)
            vp_vec_push(&census->mapping_ends, region.end);
    }
    vp_saved_registers_read(&census->saved, pid);
    VP_EACH (tid, &tids)
        list_thread(census, pid, *tid);
    emit_lock_waiters(census);
}

static void describe(struct vp_source *source, const struct vp_sink *sink)
{
    struct utsname system = {0};
    uname(&system);
    ((struct census *)source)->sink = sink;
    vp_emit(sink, &(struct vp_event){.kind = VP_EVENT_MACHINE,
                                     .description = {"host", "host", system.release, "/proc", 0, 0}});
    vp_emit(sink,
            &(struct vp_event){.kind = VP_EVENT_COUNTER,
                               .counter.description = {VP_OFF_CPU_EVENT, VP_OFF_CPU_EVENT, "", .period = 1}});
}

/* One process at a time, so that guests are served meanwhile. */
static void drain(struct vp_source *source, const struct vp_sink *sink)
{
    (void)sink;
    struct census *census = (struct census *)source;
    list_process(census, census->pids.at[--census->pids.count]);
    source->ended = census->pids.count == 0;
}

static void stop(struct vp_source *source, const struct vp_sink *sink)
{
    (void)sink;
    source->ended = true;
}

static void set_process_program(struct vp_source *source, uint32_t pid,
                                const struct vp_process_program *program)
{
    vp_process_programs_set(&((struct census *)source)->programs, pid, program);
}

static void free_source(struct vp_source *source)
{
    struct census *census = (struct census *)source;
    vp_vec_free(&census->pids);
    vp_survey_free(&census->survey);
    vp_process_programs_free(&census->programs);
    vp_saved_registers_free(&census->saved);
    vp_still_free(census->still);
    vp_map_free(&census->clocks);
    vp_vec_free(&census->mapping_ends);
    vp_buffer_free(&census->stack);
    vp_vec_free(&census->frames);
    vp_vec_free(&census->marked);
    free(census->named);
    free(census);
}

static bool check_process(uint32_t pid, struct vp_err *err)
{
    struct vp_proc_status status;
    if (!vp_proc_is_alive(pid) || !vp_proc_status(pid, pid, &status))
        return vp_fail(err, VP_E_GONE, "ps lists those that there are", "there is no process %u", pid);
    VP_CLOSED int memory = vp_openf(O_RDONLY, "/proc/%u/mem", pid);
    return memory >= 0 || (errno != EACCES && errno != EPERM) || (status.flags & PF_KTHREAD) ||
           vp_fail_errno(err, VP_NEEDS_ROOT("run as root, or as its user with kernel.yama.ptrace_scope=0"),
                         "cannot read process %u", pid);
}

struct vp_source *vp_census_source_open(const vp_ids *pids, struct vp_err *err)
{
    static const struct vp_source_ops ops = {
        .describe = describe, .drain = drain, .stop = stop, .free = free_source};
    VP_SCOPED(vp_map_free) struct vp_map given = {0};
    VP_EACH (pid, pids)
        if (!check_process(vp_proc_process_of(*pid), err))
            return NULL;
    struct census *census = vp_new(struct census);
    census->source = (struct vp_source){.ops = &ops, .set_process_program = set_process_program, .fd = -1};
    census->still = vp_still_new();
    VP_EACH (id, pids) {
        uint32_t pid = vp_proc_process_of(*id);
        if (!vp_map_get(&given, pid))
            vp_vec_push(&census->pids, pid);
        vp_map_put(&given, pid, true);
    }
    vp_proc_add_descendants(&census->pids);
    return &census->source;
}
