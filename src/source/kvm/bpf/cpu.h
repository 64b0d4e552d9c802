/* cpu.h: what each CPU gives the BPF programs. Its file defines `struct sample_context`, includes programs.h,
 * and then defines these. */
#pragma once

#include "source/kvm/bpf/maps.h"

/* These set all of the state but its time and weight. The first is false if not even the program counter is
 * to be had. The second is for a vCPU whose registers KVM has just copied out, and is false if it has not. */
bool read_state(uint64_t vcpu_address, struct vp_vcpu_state *state, struct cpu_room *room);
bool read_synced_state(uint64_t vcpu_address, struct vp_vcpu_state *state, struct cpu_room *room);
static inline bool has_stack_pointer(const struct vp_vcpu_state *state);
/* Will KVM copy the registers out when it returns? */
static inline bool is_synced(struct kvm_vcpu *vcpu);
/* Did the interrupt that we are in end the guest's run? */
static inline bool interrupted_guest(struct kvm_vcpu *vcpu, bool by_nmi);
/* Does read_state give the registers of the exit that is being handled? */
static inline bool exit_has_settled(struct kvm_vcpu *vcpu);
/* Below VP_KVM_REASONS. */
static inline uint32_t exit_reason(struct kvm_vcpu *vcpu);
static inline uint64_t exit_count(struct kvm_vcpu *vcpu);
/* The kernel thread that runs the guest's timer chip; or 0. */
static inline uint32_t timer_thread(struct kvm_vcpu *vcpu);
/* Fills in the rest of the capturer's snapshot, whose state is set. The program may be NULL. */
static void capture(struct capturer *capturer, const struct vp_capture_program *program);
