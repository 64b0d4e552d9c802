#include "stream/wait.h"

#include <fnmatch.h>
#include <string.h>

/* A wait shows within this many frames of where the task entered the kernel. */
enum { TELLING_FRAMES = 16, LIBRARY_FRAMES = 4 };

static const char *const kernel_io[] = {
    "io_schedule*",           "jbd2_log_wait_commit",  "xlog_wait*", "balance_dirty_pages",
    "wb_wait_for_completion", "rpc_wait_bit_killable", NULL};
static const char *const kernel_locks[] = {"__mutex_lock*",     "rwsem_down_*",      "rt_mutex_slowlock*",
                                           "futex_lock_pi",     "percpu_rwsem_wait", "*lock_inode_wait",
                                           "do_lock_file_wait", "fcntl_setlk",       NULL};
static const char *const pthread_mutexes[] = {"*pthread_mutex_lock*", "*pthread_mutex_timedlock*",
                                              "*pthread_mutex_clocklock*", NULL};
static const char *const user_locks[] = {"*pthread_rwlock_*lock*",
                                         "__lll_lock_wait*",
                                         "*lock_contended*",
                                         "PyThread_acquire_lock*",
                                         "_PyMutex_Lock*",
                                         "_ZN13ObjectMonitor5enter*",
                                         "_ZN13ObjectMonitor6EnterI*",
                                         "*AbstractQueuedSynchronizer.acquire*",
                                         "*StampedLock.acquire*",
                                         "rb_mutex_lock",
                                         "LWLockAcquire*",
                                         "ProcSleep",
                                         NULL};
/* These wait for work or for an event, and are built on the locks above. The first count only as a script's
 * innermost function, since what they call may take a lock of its own. */
static const char *const script_conditions[] = {
    "Condition.wait", "Thread._wait_for_tstate_lock", "Thread.join", "_shutdown", "_worker", NULL};
static const char *const conditions[] = {"*ConditionObject.await*", "*Latch.await", NULL};

uint32_t vp_wait_event_among(const char *const *events, size_t count)
{
    uint32_t place = 0;
    while (place < count && strncasecmp(events[place], VP_OFF_CPU_EVENT, strlen(VP_OFF_CPU_EVENT)) != 0)
        place++;
    return place;
}

const char *vp_wait_name(unsigned kind)
{
    static const char *const names[VP_WAIT_COUNT] = {"-",   "io",      "lock",  "kernel", "stopped",
                                                     "cpu", "running", "sleep", "idle"};
    return kind < VP_WAIT_COUNT ? names[kind] : "other";
}

static bool any_is(const struct vp_frame *frames, size_t count, const char *const *patterns)
{
    for (const struct vp_frame *frame = frames; frame < frames + count; frame++)
        for (const char *const *pattern = patterns; frame->symbol && *pattern; pattern++)
            if ((**pattern == '*' || **pattern == *frame->symbol) && fnmatch(*pattern, frame->symbol, 0) == 0)
                return true;
    return false;
}

static size_t kernel_depth(const struct vp_frame *frames, size_t depth)
{
    size_t count = 0;
    while (count < depth && frames[count].mode == VP_MODE_KERNEL)
        count++;
    return count;
}

bool vp_waits_for_pthread_mutex(const struct vp_frame *frames, size_t depth)
{
    size_t first = kernel_depth(frames, depth);
    return any_is(frames + first, VP_MIN(depth - first, (size_t)LIBRARY_FRAMES), pthread_mutexes);
}

static bool waits_for_condition(const struct vp_frame *frames, size_t count)
{
    size_t innermost = 0;
    while (innermost < count && !(frames[innermost].flags & VP_FRAME_INTERPRETED))
        innermost++;
    return any_is(frames, count, conditions) ||
           (innermost < count && any_is(frames + innermost, 1, script_conditions));
}

enum vp_wait_kind vp_wait_kind_of(char state, const struct vp_frame *frames, size_t depth)
{
    size_t first = kernel_depth(frames, depth), count = VP_MIN(depth - first, (size_t)TELLING_FRAMES);
    if (state == 'R')
        return VP_WAIT_CPU;
    if (state == 'T' || state == 't')
        return VP_WAIT_STOPPED;
    if (state != 0 && state != 'S' && state != 'D')
        return VP_WAIT_IDLE;
    if (any_is(frames, first, kernel_io))
        return VP_WAIT_IO;
    if (any_is(frames, first, kernel_locks))
        return VP_WAIT_LOCK;
    if (state == 'D')
        return VP_WAIT_KERNEL;
    return vp_waits_for_pthread_mutex(frames, depth) ||
                   (any_is(frames + first, count, user_locks) && !waits_for_condition(frames + first, count))
               ? VP_WAIT_LOCK
               : VP_WAIT_SLEEP;
}

void vp_wait_revise(struct vp_sample *sample)
{
    /* Without the script's frames, its wait for an event would look like one for a lock. */
    if ((sample->wait.kind != VP_WAIT_SLEEP && sample->wait.kind != VP_WAIT_IDLE) ||
        sample->end == VP_END_RUNTIME_NOT_COPIED)
        return;
    size_t marks = 0;
    while (marks < sample->depth && sample->frames[marks].mode != VP_MODE_KERNEL)
        marks++;
    if (vp_wait_kind_of((char)sample->wait.state, sample->frames + marks, sample->depth - marks) ==
        VP_WAIT_LOCK)
        sample->wait.kind = VP_WAIT_LOCK;
}

void vp_wait_push_marks(vp_frames *frames, uint32_t machine, bool runnable, const char *object)
{
    static struct vp_image leaves, objects;
    vp_vec_push(frames, vp_mark(&leaves, VP_OFF_CPU_IMAGE, runnable ? "[runnable]" : "[blocked]", machine));
    if (*object)
        vp_vec_push(frames, vp_mark(&objects, VP_OBJECT_IMAGE, object, machine));
}
