#include "source/perf/still.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include "base/cursor.h"
#include "base/file.h"
#include "base/proc.h"
#include "capture/evaluate.h"
#include "unwind/arch.h"

enum { PAGE = VP_CAPTURE_PAGE, PAGES = 16, THREADS = 4, COMPARED_BYTES = 2048, SEARCHED_PAGES = 256 };

struct thread {
    uint32_t tid;
    int memory, status;
    uint64_t pointer; /* for VP_IN_THREAD */
};

struct capturer {
    int memory;
    uint64_t tags[PAGES]; /* a page's address + 1 */
    uint8_t pages[PAGES][PAGE];
    struct vp_snapshot snapshot;
};

struct vp_still {
    struct thread threads[THREADS];
    unsigned opened;
    struct vp_evaluator evaluator;
    struct capturer capturer;
};

static void forget(struct thread *thread)
{
    if (thread->tid) {
        vp_fd_drop(&thread->memory);
        vp_fd_drop(&thread->status);
    }
    thread->tid = 0;
}

struct vp_still *vp_still_new(void)
{
    return vp_new(struct vp_still);
}

void vp_still_free(struct vp_still *still)
{
    for (size_t i = 0; i < THREADS; i++)
        forget(&still->threads[i]);
    free(still);
}

/* The bytes from there to the end of the page, or NULL. */
static const uint8_t *bytes_at(struct capturer *capturer, uint64_t address)
{
    uint64_t start = address - address % PAGE;
    size_t index = (size_t)(start / PAGE % PAGES);
    if (capturer->tags[index] != start + 1) {
        bool read =
            start && start < INT64_MAX && vp_read_at(capturer->memory, start, capturer->pages[index], PAGE);
        capturer->tags[index] = read ? start + 1 : 0;
    }
    return capturer->tags[index] ? capturer->pages[index] + address % PAGE : NULL;
}

static uint64_t capturer_read(struct capturer *capturer, uint64_t space, uint64_t address, uint32_t width)
{
    const uint8_t *bytes = space == VP_HOST_USER_SPACE ? bytes_at(capturer, address) : NULL;
    return bytes ? vp_load(bytes, width) : 0;
}

static uint64_t capturer_copy(struct capturer *capturer, uint64_t space, uint64_t address, uint64_t most)
{
    uint64_t place = vp_snapshot_place(&capturer->snapshot, address),
             length = VP_MIN(most, PAGE - address % PAGE);
    const uint8_t *bytes = space == VP_HOST_USER_SPACE ? bytes_at(capturer, address) : NULL;
    if (!bytes || place + length > VP_SNAPSHOT_BYTES)
        return 0;
    memcpy(capturer->snapshot.bytes + place, bytes, (size_t)length);
    return vp_snapshot_extend(&capturer->snapshot, place, address, length);
}

static void capturer_note(struct capturer *capturer, uint64_t address, uint64_t value)
{
    vp_snapshot_note(&capturer->snapshot, VP_SNAPSHOT_BYTES, address, value);
}

static struct thread *thread_of(struct vp_still *still, uint32_t pid, uint32_t tid)
{
    for (size_t i = 0; i < THREADS; i++)
        if (still->threads[i].tid == tid)
            return &still->threads[i];
    struct thread *thread = &still->threads[still->opened++ % THREADS];
    forget(thread);
    *thread = (struct thread){tid, vp_openf(O_RDONLY, "/proc/%u/task/%u/mem", pid, tid),
                              vp_openf(O_RDONLY, "/proc/%u/task/%u/stat", pid, tid), 0};
    return thread;
}

/* musl's pthread_t lies above the thread's stack. It starts with its own address, and then that of a table
 * which is a little below it. */
static uint64_t search_for_pthread(struct capturer *capturer, uint64_t sp)
{
    enum { TABLE_REACH = 1 << 20 };
    const uint8_t *bytes;
    for (uint64_t at = sp & ~UINT64_C(7);
         at - sp + 8 < (uint64_t)SEARCHED_PAGES * PAGE && (bytes = bytes_at(capturer, at)); at += 8)
        if (vp_load(bytes, 8) == at && at % PAGE < PAGE - 8 && at - vp_load(bytes + 8, 8) - 1 < TABLE_REACH)
            return at;
    return 0;
}

/* Perf does not give the thread pointer. But glibc tells the kernel of a list that is within the pthread_t.
 */
static uint64_t find_thread_pointer(struct capturer *capturer, const struct vp_event *sample, uint64_t sp)
{
    void *list = NULL;
    size_t size;
    syscall(SYS_get_robust_list, sample->tid, &list, &size);
    return list || sample->tid == sample->pid ? (uintptr_t)list : search_for_pthread(capturer, sp);
}

static bool has_same_stack(struct capturer *capturer, const struct vp_raw_sample *raw, uint64_t sp)
{
    size_t count = VP_MIN(raw->stack_length, (size_t)COMPARED_BYTES);
    for (size_t done = 0, part; done < count; done += part) {
        const uint8_t *bytes = bytes_at(capturer, sp + done);
        part = VP_MIN(count - done, (size_t)(PAGE - (sp + done) % PAGE));
        if (!bytes || memcmp(bytes, raw->stack + done, part) != 0)
            return false;
    }
    return count > 0;
}

const struct vp_snapshot *vp_still_capture(struct vp_still *still, const struct vp_event *sample,
                                           const struct vp_process_program *program)
{
    const struct vp_registers *registers = &sample->raw.user;
    const struct vp_arch *arch = vp_arch_of(registers->abi);
    if (!arch)
        return NULL;
    struct capturer *capturer = &still->capturer;
    struct thread *thread = thread_of(still, sample->pid, sample->tid);
    uint64_t sp = registers->value[arch->sp], *inputs = still->evaluator.registers;
    capturer->memory = thread->memory;
    memset(capturer->tags, 0, sizeof capturer->tags);
    if (!bytes_at(capturer, sp)) { /* it may be another program by now */
        forget(thread);
        return NULL;
    }
    if (!has_same_stack(capturer, &sample->raw, sp))
        return NULL;
    thread->pointer = thread->pointer ? thread->pointer : find_thread_pointer(capturer, sample, sp);
    inputs[VP_IN_THREAD] = thread->pointer;
    inputs[VP_IN_SP] = sp;
    inputs[VP_IN_FP] = registers->value[arch->fp];
    vp_snapshot_clear(&capturer->snapshot);
    vp_evaluate_process(&still->evaluator, capturer, program);
    struct vp_proc_status status;
    if (!vp_proc_status_from(thread->status, &status)) {
        forget(thread);
        return NULL;
    }
    return sample->raw.cpu == VP_NO_CPU || status.cpu == sample->raw.cpu ? &capturer->snapshot : NULL;
}
