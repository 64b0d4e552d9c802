#include "source/perf/saved.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/thread.h"
#include "perfabi/bpf.h"
#include "perfabi/registers.h"
#include "relay/hold.h"
#include "source/perf/saved_shared.h"

#define PATIENCE (500 * VP_MILLISECOND)
enum { HOLDER_STACK = 256 << 10 };

extern const struct vp_bpf_code vp_saved_code;

void vp_saved_registers_read(struct vp_saved_registers *saved, uint32_t pid)
{
    struct vp_err why_not;
    if (!saved->tried && vp_bpf_usable(&why_not))
        saved->bpf = vp_bpf_load(&vp_saved_code, &(struct vp_bpf_setup){0}, &why_not);
    saved->tried = true;
    saved->bytes.count = 0;
    vp_map_free(&saved->places);
    VP_CLOSED int fd = saved->bpf ? vp_bpf_iterate(vp_bpf_program(saved->bpf, "on_task"), pid) : -1;
    for (ssize_t count = 1; fd >= 0 && (count > 0 || (count < 0 && errno == EAGAIN));)
        count = vp_read_some(fd, &saved->bytes, 65536);
    for (size_t at = 0; saved->bytes.count - at >= sizeof(struct vp_saved_thread);
         at += sizeof(struct vp_saved_thread))
        vp_map_put(&saved->places, ((const struct vp_saved_thread *)(saved->bytes.at + at))->tid, at + 1);
}

bool vp_saved_registers_of(const struct vp_saved_registers *saved, uint32_t tid, uint64_t switches,
                           struct vp_registers *out)
{
    uint64_t place = vp_map_get(&saved->places, tid);
    const struct vp_saved_thread *thread =
        place ? (const struct vp_saved_thread *)(saved->bytes.at + place - 1) : NULL;
    return thread && thread->switches == switches &&
           vp_parse_saved_registers(thread->registers, (size_t)thread->length, out);
}

void vp_saved_registers_free(struct vp_saved_registers *saved)
{
    vp_bpf_free(saved->bpf);
    vp_buffer_free(&saved->bytes);
    vp_map_free(&saved->places);
}

struct hold {
    uint32_t pid, tid;
    void (*use)(void *context, const struct vp_registers *registers);
    void *context;
    bool done;
};

/* A thread that never stops, as in a hung mount, can be let go only by its tracer's exit. */
static void *hold_on_own_thread(void *context)
{
    static struct vp_holder holder;
    struct hold *hold = context;
    uint8_t bytes[sizeof((struct vp_saved_thread *)0)->registers];
    struct iovec room = {bytes, sizeof bytes};
    struct vp_registers registers;
    if (!holder.patience && !vp_holder_init(&holder))
        return NULL;
    holder.patience = PATIENCE;
    if (vp_hold_begin(&holder, (pid_t)hold->pid, (pid_t)hold->tid) != VP_HOLD_TAKEN)
        return NULL;
    hold->done = ptrace(PTRACE_GETREGSET, (pid_t)hold->tid, (void *)NT_PRSTATUS, &room) == 0 &&
                 vp_parse_saved_registers(bytes, room.iov_len, &registers);
    if (hold->done)
        hold->use(hold->context, &registers);
    vp_hold_end(&holder);
    return NULL;
}

bool vp_with_thread_held(uint32_t pid, uint32_t tid,
                         void (*use)(void *context, const struct vp_registers *registers), void *context)
{
    struct hold hold = {pid, tid, use, context, false};
    pthread_t thread;
    return vp_thread_start(&thread, HOLDER_STACK, hold_on_own_thread, &hold) &&
           pthread_join(thread, NULL) == 0 && hold.done;
}
