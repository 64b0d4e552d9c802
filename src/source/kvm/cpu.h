/* cpu.h: what KVM and its guests do differently on each CPU. See unwind/arch.h for how to add one. */
#pragma once

#include <linux/kvm.h>

#include "base/error.h"
#include "capture/snapshot.h"

/* Which of the CPU's kinds of virtualization the host has. Only that CPU's BPF code knows the numbers. */
uint32_t vp_kvm_variant(void);
bool vp_kvm_variant_is_loaded(struct vp_err *err) VP_MUST_USE;
/* Will samples have the vCPU's stack pointer and page tables? */
bool vp_kvm_has_all_registers(void);
/* The kernel's own name for an exit's reason, in lower case. It lives for ever. */
const char *vp_kvm_exit_name(uint32_t variant, uint8_t reason);

/* The reason of an exit for an interrupt of the host's, as KVM's tracepoint gives it. */
uint32_t vp_kvm_interrupt_reason(void);

/* The registers to ask KVM for: see sync.h. */
extern const uint64_t vp_kvm_synced_fields;
/* Sets all of the state but its time, weight and vCPU. False unless the page is of the exit at that address.
 */
bool vp_kvm_synced_state(const struct kvm_run *run, uint64_t pc, struct vp_vcpu_state *out);
/* For a thread that we hold. If it has just been interrupted in KVM_RUN, this is true, and the thread will
 * make that call again, so that its VMM never learns of the hold. A signal of its own still ends the call. */
bool vp_kvm_run_again(uint32_t tid);

/* What a guest's Linux notes for crash dumps. */
struct vp_kernel_note {
    uint64_t table, root; /* the top page table's virtual and physical address */
    uint64_t sections;    /* the address of its table of memory sections; 0 if it has none */
    uint32_t paging;
};

#define VP_KERNEL_NOTE_HEADING "OSRELEASE="
/* `text` ends in a NUL. Only a 64-bit kernel's note is understood. */
bool vp_kernel_note_parse(const char *text, struct vp_kernel_note *out);
/* Could a 64-bit Linux have its own code there, not counting modules? */
bool vp_may_be_kernel_code(uint64_t address);
