/* jvm.h: asks a running HotSpot JVM for the names of its compiled code, as jcmd's Compiler.perfmap does. It
 * never blocks, and never sends a signal that the JVM would not take as a request to attach. */
#pragma once

#include "base/buffer.h"
#include "host/process.h"
#include "object/perfmap.h"

struct vp_jvm {
    enum { VP_JVM_IDLE, VP_JVM_SIGNALLED, VP_JVM_ASKED, VP_JVM_REFUSED } state;
    int socket;
    uint64_t deadline, asked; /* asked: when, for the newest map */
    struct vp_buffer answer;
    bool frame_pointers, knows_flags, keeps_map;
    char refusal[160];
};

/* Guesses `frame_pointers` from its command line, until the JVM can be asked. */
void vp_jvm_init(struct vp_jvm *jvm, const struct vp_host_process *process);
/* Takes a request for the map one step on; call it every few milliseconds. True once `map` has the answer. */
bool vp_jvm_step(struct vp_jvm *jvm, struct vp_host_process *process, struct vp_perfmap *map);
/* Leaves no file behind. */
void vp_jvm_free(struct vp_jvm *jvm, const struct vp_host_process *process);
