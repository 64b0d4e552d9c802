/* intake.h: sorts what a KVM guest's reader has named, by the tag that each snapshot was given: into samples,
 * stacks that stand for samples, causes of the host's work, and sites of exits. */
#pragma once

#include "source/kvm/host.h"
#include "source/kvm/join.h"
#include "source/kvm/orders.h"
#include "source/kvm/threads.h"

struct vp_kvm_intake {
    const struct vp_kvm_host *host;
    const struct vp_kvm_orders *orders;
    struct vp_kvm_threads *threads;
    struct vp_kvm_join join;
    struct vp_kvm_pool pool; /* its sink takes all the results, and is for the caller to set */
    uint64_t started;        /* exits before then are left out */
    uint64_t read_until;     /* the time of the latest snapshot that the reader has named */
    uint64_t received;       /* of the samples that were sent to the reader */
    uint64_t main_samples;   /* those among them that are of the threads' event */
};

/* Borrows all three. */
void vp_kvm_intake_open(struct vp_kvm_intake *intake, const struct vp_kvm_host *host,
                        const struct vp_kvm_orders *orders, struct vp_kvm_threads *threads);
/* The sample's weight is its tag. */
void vp_kvm_intake_take(struct vp_kvm_intake *intake, struct vp_sample sample);
/* Emits what has waited for long enough; at the end, everything. */
void vp_kvm_intake_settle(struct vp_kvm_intake *intake, bool at_end);
void vp_kvm_intake_free(struct vp_kvm_intake *intake);
