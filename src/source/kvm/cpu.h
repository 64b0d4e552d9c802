/* cpu.h: what KVM does differently on each CPU. See unwind/arch.h for how to add one. */
#pragma once

#include <linux/kvm.h>

#include "base/error.h"
#include "capture/snapshot.h"
#include "source/kvm/guests.h"

/* Which of the CPU's kinds of virtualization the host has. Only that CPU's BPF code knows the numbers. */
uint32_t vp_kvm_variant(void);
bool vp_kvm_variant_is_loaded(struct vp_err *err) VP_MUST_USE;
/* Will BPF find a vCPU's stacks and page tables without a stop? */
bool vp_kvm_has_all_registers(void);
/* The kernel's own name for an exit's reason, in lower case. It lives for ever. */
const char *vp_kvm_exit_name(uint32_t variant, uint8_t reason);
/* The reason of an exit for an interrupt of the host's, as KVM's tracepoint gives it. */
uint32_t vp_kvm_interrupt_reason(void);
/* May there be guests here that lose a page when the host reads it? Only BPF can tell which they are. */
bool vp_kvm_protects_guests(void);

/* How KVM hands a vCPU's registers to the VMM: see sync.h. */
struct vp_kvm_sync_ops {
    uint64_t fields; /* those to ask for */
    /* Sets all of the state but its time, weight and vCPU. False unless the page is of the exit at that
     * address. */
    bool (*state)(const struct kvm_run *run, uint64_t pc, struct vp_vcpu_state *out);
    /* For a thread that we hold. If it has just been interrupted in KVM_RUN, this is true, and the thread
     * will make that call again, so that its VMM never learns of the hold. A signal of its own still ends the
     * call. */
    bool (*run_again)(uint32_t tid);
};

struct vp_kvm_cpu {
    const char *how_to_load; /* a remedy for a host without KVM */
    const struct vp_kvm_guests *guests;
    const struct vp_kvm_sync_ops *sync;  /* NULL if it has no such way: no vCPU is then stopped */
    const char *reason_field, *pc_field; /* of the tracepoint kvm_exit */
    bool traces_exit_last;               /* always after the interrupt that caused it has been served */
    /* Perf calls all samples in KVM_RUN the guest's, and gives them no stack of the host: see chains.h. */
    bool hides_host_work;
    /* The functions in which the thread of a vCPU that is switched off may sleep, if not as a halted one. */
    const char *off_in[3];
    /* A kind of guest that is refused, and the words in QEMU's -cpu that ask for one; or NULL. */
    const char *refused_guest, *refused_option;
};

extern const struct vp_kvm_cpu vp_kvm_cpu;
