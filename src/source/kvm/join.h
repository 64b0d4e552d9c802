/* join.h: stacks the host's work for a guest on the guest's code that caused it. The two halves of such a
 * sample are taken in one interrupt, but come by different ways and at different times. All zero but for the
 * first three members is empty. */
#pragma once

#include "source/kvm/pool.h"

struct vp_kvm_half;

struct vp_kvm_join {
    struct vp_kvm_pool *pool; /* takes the result */
    uint32_t machine;
    uint32_t host_machine; /* that the host's frames belong to */
    VP_VEC(struct vp_kvm_half *) waiting;
    VP_VEC(struct vp_frame) frames;
    struct vp_image image; /* of the frames that stand for no code */
    size_t bytes;
};

/* `work` is as the host's tracker named it. `vcpu` is VP_NO_CPU on a thread that runs none; unless
 * `has_cause`, it is emitted at once. */
void vp_kvm_join_work(struct vp_kvm_join *join, const struct vp_sample *work, uint32_t vcpu, bool has_cause);
/* The guest's half, taken on the host's thread `tid` during an exit for that reason. The role is the whole
 * sample's. */
void vp_kvm_join_cause(struct vp_kvm_join *join, const struct vp_sample *cause, uint32_t counter,
                       uint32_t tid, const char *reason, enum vp_kvm_role role);
/* Emits the work from before `time`, by when all of its causes have come that ever will. */
void vp_kvm_join_settle(struct vp_kvm_join *join, uint64_t time);
void vp_kvm_join_free(struct vp_kvm_join *join);
