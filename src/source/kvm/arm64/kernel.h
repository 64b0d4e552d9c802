/* kernel.h: as bpf/kernel.h, for what only arm64 has. */
#pragma once

#include "source/kvm/arm64/shared.h"
#include "source/kvm/bpf/kernel.h"

/* The kernel's struct user_pt_regs, which is ABI. In a vCPU's, `sp` is SP_EL0. */
struct saved_registers {
    uint64_t x[31], sp, pc, pstate;
};

/* The start of a perf event program's context. */
struct sample_context {
    struct saved_registers registers;
    uint64_t period;
};

/* libbpf finds their real values. */
enum vcpu_sysreg {
    MPIDR_EL1,
    SCTLR_EL1,
    TCR_EL1,
    TTBR0_EL1,
    TTBR1_EL1,
    TPIDR_EL1,
    TPIDRRO_EL0,
    ELR_EL1,
    SP_EL1
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct user_pt_regs {
    uint64_t pc;
};
struct pt_regs {
    uint64_t stackframe[2];
};
struct frame_record_meta {
    uint64_t type;
};
struct pt_regs___6_13 {
    struct frame_record_meta stackframe;
};

struct kvm_cpu_context {
    struct user_pt_regs regs;
    uint64_t sys_regs[1];
    uint64_t *vncr_array;
};
struct kvm_vcpu_fault_info {
    uint64_t esr_el2;
};
struct kvm_vcpu_arch {
    struct kvm_cpu_context ctxt;
    uint64_t hcr_el2;
    struct kvm_vcpu_fault_info fault;
};
struct preempt_notifier {
    struct hlist_node link;
};
struct kvm_vcpu___arm64 {
    struct preempt_notifier preempt_notifier;
    int cpu;
    struct kvm_vcpu_arch arch;
};

struct kvm_pgtable {
    uint64_t *pgd;
};
struct kvm_s2_mmu {
    uint64_t pgd_phys;
    struct kvm_pgtable *pgt;
};
struct kvm_protected_vm {
    bool is_protected;
};
struct kvm_arch {
    struct kvm_s2_mmu mmu;
    struct kvm_protected_vm pkvm;
};
struct kvm___arm64 {
    struct mm_struct *mm;
    struct kvm_arch arch;
};

struct mm_struct {
    struct pgd *pgd;
    unsigned long task_size;
};
struct thread_info {
    uint64_t preempt_count;
};
struct task_struct___arm64 {
    struct thread_info thread_info;
    struct hlist_head preempt_notifiers;
};

#pragma clang attribute pop

#define ARM(vcpu) ((struct kvm_vcpu___arm64 *)(vcpu))
#define KVM_OF(vcpu) ((struct kvm___arm64 *)BPF_CORE_READ(vcpu, kvm))

/* The one that the current thread is in a call for; or NULL. KVM asks to be told when such a thread is
 * preempted, and nothing else in the kernel does. */
static inline struct kvm_vcpu *loaded_vcpu(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    char *link = (char *)BPF_CORE_READ((struct task_struct___arm64 *)task, preempt_notifiers.first);
    if (!link)
        return NULL;
    struct kvm_vcpu *vcpu =
        (struct kvm_vcpu *)(link - bpf_core_field_offset(struct kvm_vcpu___arm64, preempt_notifier.link));
    struct kvm___arm64 *kvm = KVM_OF(vcpu);
    return BPF_CORE_READ(kvm, mm) == BPF_CORE_READ(task, mm) ? vcpu : NULL;
}

/* The size of each half of the host's addresses, by a thread of a 64-bit program. */
static inline uint64_t host_half_size(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    return BPF_CORE_READ(task, mm, task_size);
}
