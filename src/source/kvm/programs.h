/* programs.h: the BPF programs that sample KVM guests, once loaded. */
#pragma once

#include "base/memory.h"
#include "perfabi/bpf.h"
#include "source/kvm/chains.h"
#include "source/kvm/cpu.h"
#include "stream/router.h"

/* Descriptors, and nothing else: a worker is handed the struct as an array. */
struct vp_kvm_handles {
    int claims, vcpus, memories, captures, processes, kicks, rings, iterator;
};

struct vp_kvm_programs {
    struct vp_bpf *bpf;
    struct vp_kvm_handles handles;
    VP_VEC(int) events;
    struct vp_kvm_chains chains;
};

/* What can be told without loading them. */
bool vp_kvm_programs_possible(struct vp_err *err) VP_MUST_USE;
/* Exits are counted for the VMMs that are claimed. Free it either way. */
bool vp_kvm_programs_load(struct vp_kvm_programs *programs, struct vp_router_options options,
                          struct vp_err *err) VP_MUST_USE;
void vp_kvm_programs_free(struct vp_kvm_programs *programs);

/* One process's guest, as KVM has it now. All zero is empty. */
struct vp_kvm_survey {
    VP_VEC(struct vp_kvm_found_vcpu) vcpus;
    VP_VEC(struct vp_ram_region) slots;
};
/* Replaces what it held. False if the process has no vCPU. */
bool vp_kvm_survey(const struct vp_kvm_handles *handles, uint32_t pid, struct vp_kvm_survey *out);
void vp_kvm_survey_free(struct vp_kvm_survey *survey);
