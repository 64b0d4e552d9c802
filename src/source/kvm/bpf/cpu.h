/* cpu.h: what each CPU gives the BPF programs. Its file defines `struct sample_context`, includes programs.h
 * and either kick.h or no_kicks.h, and then defines these. */
#pragma once

#include "source/kvm/bpf/maps.h"

/* Sets all of the state but its time and weight. False if not even the program counter is to be had. */
bool read_state(uint64_t vcpu_address, struct vp_vcpu_state *state, struct cpu_room *room);
static inline bool has_stack_pointer(const struct vp_vcpu_state *state);
/* Did the interrupt that we are in end the guest's run? */
static inline bool interrupted_guest(struct kvm_vcpu *vcpu, bool by_nmi);
/* Does read_state give the registers of the exit that is being handled? */
static inline bool exit_has_settled(struct kvm_vcpu *vcpu);
/* Of that exit; below VP_KVM_REASONS. */
static inline uint32_t handled_reason(const struct vp_kvm_vcpu *thread);
/* These two are for the tracepoints kvm_entry and kvm_exit, and the second only for the latter. */
static inline struct kvm_vcpu *traced_vcpu(struct bpf_raw_tracepoint_args *context);
static inline uint32_t traced_reason(struct bpf_raw_tracepoint_args *context);
/* Sets what only some CPUs have: see struct vp_kvm_found_vcpu. */
static inline void describe_vcpu(struct kvm_vcpu *vcpu, struct vp_kvm_found_vcpu *found);
/* For each sample that goes on to perf's ring: see chains.h. */
static inline void send_host_chain(struct sample_context *context, uint8_t counter);
/* Fills in the rest of the capturer's snapshot, whose state is set. The program may be NULL. */
static void capture(struct capturer *capturer, const struct vp_capture_program *program);

/* These come from kick.h or no_kicks.h. */
enum kick { NO_KICKS, PASSED_OVER, KICKED };
static inline enum kick kick(struct vp_kvm_vcpu *thread, struct vp_kvm_claim *claim, uint64_t tag);
static inline bool take_synced_state(struct capturer *capturer, struct vp_kvm_vcpu *thread);
