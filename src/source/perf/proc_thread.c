#include "source/perf/proc_thread.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "stream/wait.h"
#include "unwind/arch.h"

static void read_status(struct vp_proc_thread *thread)
{
    VP_FREED char *text = vp_read_textf(VP_MIB, "/proc/%u/task/%u/status", thread->pid, thread->tid);
    const char *state = text ? strstr(text, "\nState:\t") : NULL;
    thread->state = 0;
    if (state && !strchr("ZX", state[strlen("\nState:\t")]))
        thread->state = state[strlen("\nState:\t")];
    thread->switches = vp_number_after(text, "\nvoluntary_ctxt_switches:", 10) +
                       vp_number_after(text, "\nnonvoluntary_ctxt_switches:", 10);
}

/* "NUMBER ARGUMENT... SP PC", or "-1 SP PC" outside a call. The kernel answers only once the thread has left
 * its CPU. */
static void read_call(struct vp_proc_thread *thread)
{
    enum { MOST_WORDS = 8 };
    VP_FREED char *text = vp_read_textf(512, "/proc/%u/task/%u/syscall", thread->pid, thread->tid);
    thread->is_denied = !text && (errno == EPERM || errno == EACCES);
    if (text && vp_starts_with(text, "running"))
        thread->state = 'R';
    if (!text || thread->state == 'R')
        return;
    char *rest;
    uint64_t words[MOST_WORDS];
    size_t count = 0;
    thread->call = (uint64_t)strtoll(text, &rest, 10);
    while (count < MOST_WORDS && *rest == ' ')
        words[count++] = strtoull(rest, &rest, 16);
    if (count < 2 || words[count - 1] == 0)
        return;
    bool narrow = (words[count - 1] | words[count - 2]) <= UINT32_MAX;
    thread->argument = words[0];
    thread->registers.abi = narrow && vp_host_cpu.narrow_abi ? vp_host_cpu.narrow_abi : vp_host_cpu.abi;
    vp_register_set(&thread->registers, vp_arch_of(thread->registers.abi)->sp, words[count - 2]);
    vp_register_set(&thread->registers, vp_arch_of(thread->registers.abi)->pc, words[count - 1]);
}

struct vp_proc_thread vp_proc_thread_read(uint32_t pid, uint32_t tid)
{
    struct vp_proc_thread thread = {pid, tid, .call = UINT64_MAX};
    read_status(&thread);
    if (thread.state)
        read_call(&thread);
    return thread;
}

bool vp_proc_thread_stood_still(const struct vp_proc_thread *thread)
{
    struct vp_proc_thread now = *thread;
    read_status(&now);
    return now.state == thread->state && now.switches == thread->switches;
}

char *vp_proc_thread_kernel_frames(const struct vp_proc_thread *thread, vp_frames *frames)
{
    static struct vp_image image;
    char *text = vp_read_textf(64 * VP_KIB, "/proc/%u/task/%u/stack", thread->pid, thread->tid);
    text = text ? text : vp_read_textf(256, "/proc/%u/task/%u/wchan", thread->pid, thread->tid);
    for (char *rest = text, *line; (line = vp_next_line(&rest));) {
        char *name = strstr(line, "] ") ? strstr(line, "] ") + 2 : line;
        name[strcspn(name, "+")] = 0;
        struct vp_frame frame = vp_mark(&image, "[kernel]", name, 0);
        frame.mode = VP_MODE_KERNEL;
        if (*name && *name != '0')
            vp_vec_push(frames, frame);
    }
    return text;
}

static void describe_descriptor(const struct vp_proc_thread *thread, struct vp_wait_object *out)
{
    VP_FREED char *link =
        vp_format("/proc/%u/task/%u/fd/%" PRIu32, thread->pid, thread->tid, (uint32_t)thread->argument);
    char path[PATH_MAX] = "";
    /* The file itself is not asked, since its file system may be what hangs. */
    if (readlink(link, path, sizeof path - 1) <= 0)
        return;
    if (vp_starts_with(path, "pipe:[") || vp_starts_with(path, "socket:["))
        vp_wait_object_set(out, "%.*s %" PRIu64, (int)strcspn(path, ":"), path,
                           vp_number_after(path, "[", 10));
    else if (*path == '/')
        vp_wait_object_set(
            out, "%s %s",
            vp_starts_with(path, "/dev/") && !vp_starts_with(path, "/dev/shm/") ? "device" : "file", path);
}

static void describe_mutex(const struct vp_proc_thread *thread, struct vp_wait_object *out)
{
    VP_CLOSED int memory = vp_openf(O_RDONLY, "/proc/%u/task/%u/mem", thread->pid, thread->tid);
    uint32_t words[VP_MUTEX_WORDS];
    vp_wait_object_set(out, "mutex 0x%" PRIx64, thread->argument);
    if (vp_read_at(memory, thread->argument, words, sizeof words))
        out->owner = vp_proc_thread_by_inner_id(thread->pid, vp_mutex_owner(words));
}

struct vp_wait_object vp_proc_thread_object(const struct vp_proc_thread *thread,
                                            const struct vp_frame *frames, size_t depth)
{
    struct vp_wait_object object = {0};
    enum vp_call_subject subject =
        thread->registers.abi ? vp_call_subject(thread->registers.abi, thread->call) : VP_CALL_ON_NOTHING;
    if (subject == VP_CALL_ON_DESCRIPTOR)
        describe_descriptor(thread, &object);
    else if (subject == VP_CALL_ON_FUTEX && vp_waits_for_pthread_mutex(frames, depth))
        describe_mutex(thread, &object);
    else if (subject == VP_CALL_ON_FUTEX && vp_wait_kind_of('S', frames, depth) == VP_WAIT_LOCK)
        vp_wait_object_set(&object, "futex 0x%" PRIx64, thread->argument);
    return object;
}

/* By its CPU's own clock, which leaves out interrupts and steal; 0 if that is not shown. */
static uint64_t last_ran(const char *path)
{
    VP_FREED char *text = vp_read_text(path, 64 * VP_KIB);
    const char *line = text ? strstr(text, "\nse.exec_start") : NULL,
               *colon = line ? strchr(line, ':') : NULL;
    return colon ? (uint64_t)(strtod(colon + 1, NULL) * VP_MILLISECOND) : 0;
}

enum { NO_CLOCK = 1 };

/* That clock is read by going there, where asking for our CPU time renews our own time stamp. Gives its
 * difference from CLOCK_MONOTONIC, within a few nanoseconds and never 0; or NO_CLOCK. */
static uint64_t clock_offset(uint32_t cpu)
{
    cpu_set_t before, there;
    CPU_ZERO(&there);
    CPU_SET(cpu, &there);
    if (sched_getaffinity(0, sizeof before, &before) != 0 || sched_setaffinity(0, sizeof there, &there) != 0)
        return NO_CLOCK;
    uint64_t now = vp_now();
    vp_clock(CLOCK_THREAD_CPUTIME_ID);
    uint64_t theirs = last_ran("/proc/thread-self/sched");
    sched_setaffinity(0, sizeof before, &before);
    return theirs ? (theirs - now) | 2 : NO_CLOCK;
}

uint64_t vp_proc_thread_waited(const struct vp_proc_thread *thread, struct vp_map *clocks)
{
    VP_FREED char *path = vp_format("/proc/%u/task/%u/sched", thread->pid, thread->tid);
    uint64_t ran = last_ran(path);
    struct vp_proc_status status;
    if (!ran || !vp_proc_status(thread->pid, thread->tid, &status) || status.cpu >= CPU_SETSIZE)
        return 0;
    if (!vp_map_get(clocks, status.cpu))
        vp_map_put(clocks, status.cpu, clock_offset(status.cpu));
    uint64_t offset = vp_map_get(clocks, status.cpu), now = vp_now() + offset;
    return offset == NO_CLOCK ? 0 : now - VP_MIN(ran, now);
}
