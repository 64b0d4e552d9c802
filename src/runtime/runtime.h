/* runtime.h: an interpreter or a virtual machine, as one table of operations. It only reads memory, and
 * cannot tell a host from a guest. All that it reads is untrusted.
 * 1. `open` runs once for each file that has its marker, and `attach` once for each process that maps one.
 * 2. `write_capture` says what has to be copied at each sample, besides the thread's stack.
 * 3. While a stack is unwound, `step` is offered each frame that is in that file or in none.
 * 4. `name` then puts the runtime's functions among the native frames.
 * To add one: a folder beside this file, a line in runtimes.c, and a snapshot in tests/replays/runtimes. */
#pragma once

#include "capture/builder.h"
#include "runtime/binary.h"
#include "runtime/sample.h"

enum { VP_VERSION_TEXT = 64 };

struct vp_runtime {
    const char *title;
    const char *marker;  /* a symbol that only its file exports */
    const char *symbols; /* how the names of all that it needs start, with spaces between */
    /* Gives what all processes of the file share, or NULL if the version is not known. It may write that
     * version, for the user. The binary outlasts the result. */
    void *(*open)(const struct vp_binary *binary, char version[static VP_VERSION_TEXT]);
    void (*close)(void *build);
    /* Gives the process's state. `bias` turns an address as linked into one in memory. The process may not
     * have run any of the file's code yet. */
    void *(*attach)(const void *build, uint64_t bias);
    void (*detach)(void *state);
    /* Returns VP_END_COMPLETE; VP_END_TOO_DEEP, if the outermost of its frames are missing; or a reason for
     * which vp_end_lacks_runtime_frames, and all that it did to the sample is then undone. */
    enum vp_stack_end (*name)(void *state, struct vp_runtime_sample *sample);

    /* These two may be NULL. The first starts with VP_IN_SPACE, VP_IN_THREAD, VP_IN_SP and VP_IN_FP. */
    void (*write_capture)(const void *state, struct vp_builder *b);
    /* As vp_code_ops has it. The sample has no native frames yet. If its pc lags, the same frame may be
     * offered several times, with other registers. */
    bool (*step)(void *state, struct vp_runtime_sample *sample, const struct vp_registers *frame,
                 bool interrupted, struct vp_registers *caller, enum vp_stack_end *end);
};

/* Ends with NULL. */
extern const struct vp_runtime *const vp_runtimes[];

/* Leaves the block unless `thread`, a pthread_t, is that of the sampled thread. */
static inline void vp_step_only_if_sampled_thread(struct vp_builder *b, struct vp_operand thread)
{
    vp_step_only_if(b, vp_within(b, vp_plus(vp_input(VP_IN_THREAD), VP_THREAD_REACH), thread,
                                 vp_constant(2 * VP_THREAD_REACH)));
}

/* Loads a pointer from the process. */
static inline struct vp_operand vp_step_pointer(struct vp_builder *b, struct vp_operand base, int64_t offset)
{
    return vp_step_load(b, vp_input(VP_IN_SPACE), vp_plus(base, offset), sizeof(uint64_t));
}
