/* saved.h: the user's registers of this machine's threads. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "base/registers.h"

/* Through BPF, which disturbs no thread. All zero is new. */
struct vp_saved_registers {
    struct vp_bpf *bpf;
    bool tried;
    struct vp_buffer bytes;
    struct vp_map places; /* by thread, an offset + 1 */
};

/* Reads those of all its threads, if BPF is to be had. */
void vp_saved_registers_read(struct vp_saved_registers *saved, uint32_t pid);
/* False unless they were read when the thread had that count of context switches. */
bool vp_saved_registers_of(const struct vp_saved_registers *saved, uint32_t tid, uint64_t switches,
                           struct vp_registers *out);
void vp_saved_registers_free(struct vp_saved_registers *saved);

/* Holds the thread while `use` runs, on another thread of ours. False if it did not stop soon. */
bool vp_with_thread_held(uint32_t pid, uint32_t tid,
                         void (*use)(void *context, const struct vp_registers *registers), void *context);
