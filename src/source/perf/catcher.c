#include "source/perf/catcher.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/cpu.h"
#include "base/file.h"
#include "base/thread.h"
#include "capture/process_programs.h"
#include "capture/ranges.h"
#include "perfabi/records.h"
#include "source/perf/still.h"
#include "unwind/arch.h"

/* The scheduler lets a waking thread in either at once, or at its next tick. At once takes a few
 * microseconds. */
#define AT_ONCE (100 * VP_MICROSECOND)
#define LONGEST_IN_KERNEL (20 * VP_MILLISECOND)
#define LONGEST_CAPTURE VP_MILLISECOND
#define SHORTEST_SLICE (100 * VP_MICROSECOND)
enum { MAX_WAITING_BYTES = 4 << 20, THREAD_STACK = 256 << 10 };

/* In a queue, followed by a snapshot's bytes. */
struct catch
{
    uint64_t time;
    uint32_t tid, length;
};

struct cpu {
    struct vp_catcher *catcher;
    struct vp_ring ring; /* our own view of it */
    pthread_t thread;
    pid_t tid;              /* -1 if it cannot run there */
    uint64_t done_until;    /* the time of the last sample that it has dealt with */
    struct vp_buffer queue; /* under the lock */
    size_t taken;
};

struct layout {
    uint64_t sample_type, read_format, sample_regs_user;
};

struct vp_catcher {
    int doorbell;
    VP_VEC(struct cpu *) cpus; /* by number */
    struct vp_arena lent;
    vp_windows windows;

    pthread_mutex_t lock;
    struct vp_process_programs programs; /* only the recorder's thread changes these */
    VP_VEC(struct layout) layouts;
    struct vp_map layout_by_id; /* an index + 1 */
    bool ending;
};

/* True if no ordinary thread can then keep the CPU from us. Otherwise we ask for a short slice, for which
 * Linux 6.12 and later let us in at once; before 6.6 they do so for any thread that mostly sleeps. */
static bool ask_for_precedence(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice, deadline, period;
    } attributes = {sizeof attributes, SCHED_OTHER, .nice = nice(0), .slice = SHORTEST_SLICE};
    if (pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){1}) == 0)
        return true;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
    return false;
}

/* False unless the record is a sample of a process with a program. */
static bool parse(struct vp_catcher *catcher, const struct perf_event_header *record, struct vp_event *sample,
                  struct vp_process_program *program)
{
    struct vp_cursor body = vp_perf_body(record);
    pthread_mutex_lock(&catcher->lock);
    uint64_t number = vp_map_get(&catcher->layout_by_id, vp_cursor_u64(&body));
    const struct vp_process_program *found =
        vp_process_programs_find(&catcher->programs, vp_cursor_at(body, 16, 4));
    struct layout layout = number ? catcher->layouts.at[number - 1] : (struct layout){0};
    if (found)
        *program = *found;
    pthread_mutex_unlock(&catcher->lock);
    struct perf_event_attr attr = {.sample_type = layout.sample_type,
                                   .read_format = layout.read_format,
                                   .sample_regs_user = layout.sample_regs_user};
    return found && number && vp_perf_parse_sample(vp_arch_of(vp_host_cpu.abi)->name, &attr, record, sample);
}

static void enqueue(struct cpu *cpu, const struct vp_event *sample, const struct vp_snapshot *snapshot)
{
    pthread_mutex_lock(&cpu->catcher->lock);
    if (cpu->queue.count < MAX_WAITING_BYTES) {
        vp_buffer_put(&cpu->queue, &(struct catch){sample->time, sample->tid, snapshot->byte_count},
                      sizeof(struct catch));
        vp_buffer_put(&cpu->queue, snapshot->bytes, snapshot->byte_count);
    }
    pthread_mutex_unlock(&cpu->catcher->lock);
}

static long own_switches(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

static void catch_samples(struct cpu *cpu, struct vp_still *still, bool has_precedence)
{
    struct vp_catcher *catcher = cpu->catcher;
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGIO);
    while (!__atomic_load_n(&catcher->ending, __ATOMIC_ACQUIRE)) {
        uint64_t asleep_since = vp_now();
        sigwaitinfo(&wanted, NULL);
        long switches = own_switches();
        uint64_t woken = vp_now(), since = woken - (has_precedence ? LONGEST_IN_KERNEL : AT_ONCE);
        for (const struct perf_event_header *record;
             (record = vp_ring_next_sample(&cpu->ring, VP_MAX(since, asleep_since))) &&
             cpu->ring.next_time <= woken;) {
            struct vp_event sample = {.time = cpu->ring.next_time};
            struct vp_process_program program;
            const struct vp_snapshot *snapshot =
                parse(catcher, record, &sample, &program) ? vp_still_capture(still, &sample, &program) : NULL;
            /* The thread's CPU must have been ours all along. */
            if (snapshot && own_switches() == switches)
                enqueue(cpu, &sample, snapshot);
        }
        __atomic_store_n(&cpu->done_until, cpu->ring.next_time, __ATOMIC_RELEASE);
        if (vp_ring_is_filling(&cpu->ring))
            eventfd_write(catcher->doorbell, 1);
    }
}

static void *run(void *argument)
{
    struct cpu *cpu = argument;
    size_t size = CPU_ALLOC_SIZE(cpu->ring.cpu + 1);
    VP_FREED cpu_set_t *set = vp_alloc(size, 1);
    CPU_SET_S(cpu->ring.cpu, size, set);
    bool bound = sched_setaffinity(0, size, set) == 0, has_precedence = bound && ask_for_precedence();
    struct vp_still *still = vp_still_new();
    __atomic_store_n(&cpu->tid, bound ? (pid_t)syscall(SYS_gettid) : -1, __ATOMIC_RELEASE);
    if (bound)
        catch_samples(cpu, still, has_precedence);
    vp_still_free(still);
    return NULL;
}

static void pause_briefly(void)
{
    struct timespec length = vp_timespec(AT_ONCE / 2);
    nanosleep(&length, NULL);
}

/* NULL if no thread can be started. */
static struct cpu *start_thread(struct vp_catcher *catcher, const struct vp_ring *ring)
{
    struct cpu *cpu = vp_new(struct cpu);
    *cpu = (struct cpu){catcher, {ring->control, ring->data, ring->size, .cpu = ring->cpu}, .tid = 0};
    bool started = vp_thread_start(&cpu->thread, THREAD_STACK, run, cpu);
    while (started && !__atomic_load_n(&cpu->tid, __ATOMIC_ACQUIRE))
        pause_briefly();
    if (!started)
        free(cpu);
    return started ? cpu : NULL;
}

bool vp_catcher_watch(struct vp_catcher *catcher, int event, const struct perf_event_attr *layout,
                      const struct vp_ring *ring)
{
    while (catcher->cpus.count <= ring->cpu)
        vp_vec_push(&catcher->cpus, NULL);
    struct cpu **cpu = &catcher->cpus.at[ring->cpu];
    uint64_t id;
    if ((!*cpu && !(*cpu = start_thread(catcher, ring))) || (*cpu)->tid < 0 ||
        ioctl(event, PERF_EVENT_IOC_ID, &id) != 0)
        return false;
    pthread_mutex_lock(&catcher->lock);
    if (!vp_map_get(&catcher->layout_by_id, id)) {
        vp_vec_push(&catcher->layouts,
                    (struct layout){layout->sample_type, layout->read_format, layout->sample_regs_user});
        vp_map_put(&catcher->layout_by_id, id, catcher->layouts.count);
    }
    pthread_mutex_unlock(&catcher->lock);
    /* The signal goes to our own thread. */
    return fcntl(event, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, (*cpu)->tid}) == 0 &&
           fcntl(event, F_SETFL, O_ASYNC) == 0;
}

void vp_catcher_ignore(int event)
{
    fcntl(event, F_SETFL, 0);
}

struct vp_catcher *vp_catcher_new(int doorbell)
{
    struct vp_catcher *catcher = vp_new(struct vp_catcher);
    pthread_mutex_init(&catcher->lock, NULL);
    catcher->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    epoll_ctl(doorbell, EPOLL_CTL_ADD, catcher->doorbell, &(struct epoll_event){.events = EPOLLIN});
    return catcher;
}

void vp_catcher_free(struct vp_catcher *catcher)
{
    if (!catcher)
        return;
    __atomic_store_n(&catcher->ending, true, __ATOMIC_RELEASE);
    VP_EACH (each, &catcher->cpus) {
        VP_FREED struct cpu *cpu = *each;
        if (!cpu)
            continue;
        pthread_kill(cpu->thread, SIGIO);
        pthread_join(cpu->thread, NULL);
        vp_buffer_free(&cpu->queue);
        free(cpu->ring.joined);
    }
    vp_fd_drop(&catcher->doorbell);
    vp_vec_free(&catcher->cpus);
    vp_arena_free(&catcher->lent);
    vp_vec_free(&catcher->windows);
    vp_process_programs_free(&catcher->programs);
    vp_vec_free(&catcher->layouts);
    vp_map_free(&catcher->layout_by_id);
    free(catcher);
}

void vp_catcher_set_program(struct vp_catcher *catcher, uint32_t pid,
                            const struct vp_process_program *program)
{
    pthread_mutex_lock(&catcher->lock);
    vp_process_programs_set(&catcher->programs, pid, program);
    pthread_mutex_unlock(&catcher->lock);
}

bool vp_catcher_has_programs(const struct vp_catcher *catcher)
{
    return catcher->programs.by_key.count > 0;
}

/* Takes the sample's entry from the queue, and drops those before it. */
static void take_copies(struct vp_catcher *catcher, struct cpu *cpu, const struct vp_event *sample)
{
    catcher->windows.count = 0;
    pthread_mutex_lock(&catcher->lock);
    for (struct catch entry; cpu->taken < cpu->queue.count; cpu->taken += sizeof entry + entry.length) {
        memcpy(&entry, cpu->queue.at + cpu->taken, sizeof entry);
        if (entry.time > sample->time)
            break;
        if (entry.time == sample->time && entry.tid == sample->tid)
            vp_list_ranges(
                &catcher->windows,
                vp_arena_copy(&catcher->lent, cpu->queue.at + cpu->taken + sizeof entry, entry.length),
                entry.length);
    }
    if (cpu->taken >= cpu->queue.count / 2) {
        vp_buffer_consume(&cpu->queue, cpu->taken);
        cpu->taken = 0;
    }
    pthread_mutex_unlock(&catcher->lock);
}

bool vp_catcher_lend(struct vp_catcher *catcher, struct vp_event *sample)
{
    struct cpu *cpu = sample->raw.cpu < catcher->cpus.count ? catcher->cpus.at[sample->raw.cpu] : NULL;
    if (!vp_process_programs_find(&catcher->programs, sample->pid))
        return false;
    while (cpu && __atomic_load_n(&cpu->done_until, __ATOMIC_ACQUIRE) < sample->time &&
           vp_now() < sample->time + LONGEST_CAPTURE)
        pause_briefly();
    if (cpu) {
        take_copies(catcher, cpu, sample);
        sample->raw.more_stack = vp_link_windows(&catcher->windows);
    }
    return true;
}

void vp_catcher_acknowledge(struct vp_catcher *catcher)
{
    eventfd_read(catcher->doorbell, &(eventfd_t){0});
}

void vp_catcher_release(struct vp_catcher *catcher)
{
    vp_arena_free(&catcher->lent);
}
