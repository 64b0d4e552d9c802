/* jvm.h: asks a running HotSpot JVM for the names of its compiled code, as jcmd's Compiler.perfmap does. It
 * never blocks, and never sends a signal that the JVM would not take as a request to attach. */
#pragma once

#include "base/buffer.h"
#include "host/process.h"
#include "object/perfmap.h"

/* Its state is in the process's generator. */
struct vp_jvm {
    int socket;
    uint64_t deadline;
    struct vp_buffer answer;
    bool knows_flags, keeps_map;
};

/* Guesses from its command line whether it keeps frame pointers, until the JVM can be asked. */
void vp_jvm_init(struct vp_jvm *jvm, struct vp_host_process *process);
/* Takes a request for the map one step on; call it every few milliseconds. True once `map` has the answer. */
bool vp_jvm_step(struct vp_jvm *jvm, struct vp_host_process *process, struct vp_perfmap *map);
/* Leaves no file behind. */
void vp_jvm_free(struct vp_jvm *jvm, struct vp_host_process *process);
