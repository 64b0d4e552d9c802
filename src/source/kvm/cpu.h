/* cpu.h: what KVM and its guests do differently on each CPU. See unwind/arch.h for how to add one. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Which of the CPU's kinds of virtualization the host has. Only that CPU's BPF code knows the numbers. */
uint32_t vp_kvm_variant(void);
bool vp_kvm_variant_is_loaded(struct vp_err *err) VP_MUST_USE;
/* Will samples have the vCPU's stack pointer and page tables? */
bool vp_kvm_has_all_registers(void);
/* The kernel's own name for an exit's reason, in lower case. It lives for ever. */
const char *vp_kvm_exit_name(uint32_t variant, uint8_t reason);

/* What a guest's Linux notes for crash dumps. */
struct vp_kernel_note {
    uint64_t table, root; /* the top page table's virtual and physical address */
    uint32_t paging;
};

#define VP_KERNEL_NOTE_HEADING "OSRELEASE="
/* `text` ends in a NUL. Only a 64-bit kernel's note is understood. */
bool vp_kernel_note_parse(const char *text, struct vp_kernel_note *out);
/* Could a 64-bit Linux have its own code there, not counting modules? */
bool vp_may_be_kernel_code(uint64_t address);
