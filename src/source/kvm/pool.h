/* pool.h: puts stacks that were taken at a lower rate in the place of the samples without one. Each of those
 * gives its weight and its count to the nearest in time that has a stack and is in its lane: of the same
 * vCPU, event, stratum and side, which is the guest's own code or the host's work for it. So the host's
 * events alone decide how much time each lane has, and when. All zero but for the first two members is empty.
 */
#pragma once

#include "base/clock.h"
#include "base/memory.h"
#include "stream/event.h"

/* A sample with no stack this near is stored as it is. */
#define VP_KVM_POOL_REACH VP_SECOND

enum vp_kvm_role {
    VP_KVM_ALONE,      /* it neither gives nor takes */
    VP_KVM_GIVES,      /* it has no stack */
    VP_KVM_TAKES,      /* it has one, and a weight of its own */
    VP_KVM_ONLY_TAKES, /* it is no sample of an event, and is dropped if it gets no weight */
};

struct vp_kvm_pool {
    const struct vp_sink *sink;
    /* How many may give to one from before it, and how many from after. Where stacks fail for a while, those
     * at the edges must not stand for all of it. */
    uint32_t most_givers;
    VP_VEC(struct vp_kvm_pooled {
        struct vp_sample *sample;
        uint64_t lane;
        size_t size;
        uint32_t later_givers;
        enum vp_kvm_role role;
    })
    waiting;
    size_t bytes;
};

/* Within a lane, those that only take come in order and early, and the others in order. */
void vp_kvm_pool_put(struct vp_kvm_pool *pool, const struct vp_sample *sample, enum vp_kvm_role role,
                     uint32_t stratum);
/* Emits those whose fate is sure. No more is expected from before `time`, even in a lane that has gone quiet.
 */
void vp_kvm_pool_settle(struct vp_kvm_pool *pool, uint64_t time);
void vp_kvm_pool_free(struct vp_kvm_pool *pool);
