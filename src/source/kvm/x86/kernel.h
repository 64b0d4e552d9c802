/* kernel.h: as bpf/kernel.h, for what only x86 has. */
#pragma once

#include "source/kvm/bpf/kernel.h"
#include "source/kvm/x86/shared.h"

#define ON_AMD (settings.variant == VP_KVM_AMD)

enum { KVM_REGISTERS = 16 };
enum { KVM_HANDLING_IRQ = 1, KVM_HANDLING_NMI };
enum kvm_reg { VCPU_REGS_RSP = 4, VCPU_REGS_RIP = 16, VCPU_EXREG_CR3, VCPU_EXREG_SEGMENTS };
enum kvm_reg___7_2 { VCPU_REG_RIP, VCPU_REG_CR3, VCPU_REG_SEGMENTS };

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
    unsigned long rip; /* since Linux 7.2; before that, it follows the others in `regs` */
    uint32_t regs_avail;
    unsigned long cr0, cr3, cr4;
    uint64_t efer;
    uint8_t handling_intr_from_guest;
    bool guest_state_protected;
};
struct kvm_vcpu_stat {
    uint64_t guest_mode, exits;
};
struct kvm_vcpu___x86 {
    struct kvm_vcpu_arch arch;
    struct kvm_vcpu_stat stat;
};

struct kvm_vcpu_arch___7_2 {
    unsigned long regs_avail[1];
};
struct kvm_vcpu___7_2 {
    struct kvm_vcpu_arch___7_2 arch;
};

struct kthread_worker {
    struct task_struct *task;
};
struct kvm_pit {
    struct kthread_worker *worker;
};
struct kvm_arch {
    struct kvm_pit *vpit;
    bool has_protected_state;
};
struct kvm___x86 {
    struct kvm_arch arch;
};
struct mm_struct {
    struct pgd *pgd;
};

struct kvm_vmcb_info {
    struct vmcb *ptr;
    unsigned long pa;
};
struct vcpu_svm {
    struct vmcb *vmcb;
    struct kvm_vmcb_info vmcb01;
};

union vmx_exit_reason {
    uint32_t full;
};
struct kvm_save_segment {
    uint32_t ar;
};
struct vmcs_host_state {
    unsigned long cr3;
};
struct loaded_vmcs {
    struct vmcs_host_state host_state;
};
struct vcpu_vmx {
    struct loaded_vmcs vmcs01;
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
