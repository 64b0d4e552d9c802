/* exits.h: why a guest's vCPUs leave it, as the BPF programs count that. */
#pragma once

#include "source/kvm/programs.h"
#include "source/kvm/threads.h"

/* What has been emitted so far. */
struct vp_kvm_exit_totals {
    uint64_t count[VP_KVM_REASONS], time[VP_KVM_REASONS];
};

/* Emits what the threads have added since the last call; with a NULL sink, passes over it. */
void vp_kvm_exits_collect(struct vp_kvm_exit_totals *totals, const struct vp_kvm_handles *handles,
                          const struct vp_kvm_threads *threads, const struct vp_sink *sink);
