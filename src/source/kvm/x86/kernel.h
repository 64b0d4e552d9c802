/* kernel.h: as bpf/kernel.h, for what only x86 has. */
#pragma once

#include "source/kvm/bpf/kernel.h"

enum { KVM_REGISTERS = 17 };
enum { KVM_HANDLING_IRQ = 1, KVM_HANDLING_NMI };
enum kvm_reg { VCPU_REGS_RSP = 4, VCPU_REGS_RIP = 16, VCPU_EXREG_CR3, VCPU_EXREG_SEGMENTS };

/* The start of a perf event program's context, which is ABI. */
struct sample_context {
    uint64_t registers[21], period;
};

/* Parts of AMD's control block for a vCPU, whose layout is the CPU's. Each is read in one piece. */
enum { VMCB_EXIT = 0x70, VMCB_SAVED = 0x410, VMCB_STATE = 0x548 };
struct vmcb_segment {
    uint16_t selector, attributes;
    uint32_t limit;
    uint64_t base;
};
struct vmcb_parts {
    struct {
        uint64_t code, details[3], features;
    } exit;
    struct {
        struct vmcb_segment cs, others[4], gdt, tables[3];
        uint8_t reserved[43], cpl;
        uint64_t efer;
    } saved;
    struct {
        uint64_t cr4, cr3, cr0, debug[2], flags, rip, reserved[11], rsp, shadow_stack[3], rax;
    } state;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct kvm_vcpu_arch {
    unsigned long regs[KVM_REGISTERS];
    uint32_t regs_avail;
    unsigned long cr0, cr3, cr4;
    uint64_t efer;
    uint8_t handling_intr_from_guest;
    bool guest_state_protected;
};
struct kvm_vcpu_stat {
    uint64_t guest_mode;
};
struct kvm_vcpu___x86 {
    struct kvm_vcpu_arch arch;
    struct kvm_vcpu_stat stat;
};

struct vcpu_svm {
    struct vmcb *vmcb;
};

union vmx_exit_reason {
    uint32_t full;
};
struct kvm_save_segment {
    uint32_t ar;
};
struct vcpu_vmx {
    union vmx_exit_reason exit_reason;
    struct {
        uint32_t bitmask;
        struct kvm_save_segment seg[8];
    } segment_cache;
};
struct vcpu_vt {
    union vmx_exit_reason exit_reason;
};
struct vcpu_vmx___6_16 {
    struct vcpu_vt vt;
};

#pragma clang attribute pop
