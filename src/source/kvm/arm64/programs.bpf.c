/* The arm64 part of the BPF programs: a vCPU's registers as of its last exit. KVM saves the general ones at
 * each exit. Without VHE it saves the system registers too. With VHE those stay in the CPU, where BPF cannot
 * read them, and KVM's copies are of the last time that the thread left its CPU or KVM_RUN. */
#include "source/kvm/arm64/kernel.h"

#include "guest/arm64/state.h"
#include "source/kvm/arm64/chain.h"
#include "source/kvm/arm64/closed.h"
#include "source/kvm/arm64/memory.h"
#include "source/kvm/bpf/no_kicks.h"
#include "source/kvm/bpf/programs.h"

#define HCR_IN_USE UINT64_C(1)
#define HCR_64_BIT_KERNEL (UINT64_C(1) << 31)
#define HCR_VHE (UINT64_C(1) << 34)
#define ON_NO_STACK (-UINT64_C(16))
enum { OWN_STACK_POINTER = 1 };                   /* in PSTATE: the level's own, and not SP_EL0 */
enum { AFFINITY = 0xffffff, IN_SOFTIRQ = 0x100 }; /* in MPIDR, and in a task's preempt_count */
enum { WITH_SERROR_BIT = 31, CLASS_SHIFT = 26 };

#define SYSTEM_REGISTER(vcpu, name) system_register(vcpu, bpf_core_enum_value(enum vcpu_sysreg, name))

static inline uint64_t system_register(struct kvm_vcpu *vcpu, uint64_t number)
{
    uint64_t value;
    bpf_probe_read_kernel(&value, sizeof value,
                          (char *)&ARM(vcpu)->arch.ctxt.sys_regs + number * sizeof value);
    return value;
}

static inline bool is_protected(struct kvm_vcpu *vcpu)
{
    struct kvm___arm64 *kvm = KVM_OF(vcpu);
    return bpf_core_field_exists(kvm->arch.pkvm.is_protected) && BPF_CORE_READ(kvm, arch.pkvm.is_protected);
}

/* Its registers are then elsewhere, and may be its hypervisor's or those of a guest of its own. */
static inline bool has_own_el2(struct kvm_vcpu *vcpu)
{
    return bpf_core_field_exists(ARM(vcpu)->arch.ctxt.vncr_array) &&
           BPF_CORE_READ(ARM(vcpu), arch.ctxt.vncr_array);
}

/* Old copies serve for what a running kernel never changes: its own tables, and its per-CPU offset. The
 * task then gives the program's tables. The kernel's stack is walked by its frame records, and none lies
 * below x29. The pc that an exception has just interrupted is not to be had. */
static inline void do_without_system_registers(struct vp_vcpu_state *state, bool has_sp)
{
    uint64_t *value = state->registers.value;
    state->flags |= VP_VCPU_OLD_ROOT;
    state->parked.pc = state->parked.link = 0;
    if (state->kernel_root && ((state->flags & VP_VCPU_USER) || value[VP_ARM64_PC] >> 63))
        state->page_root = state->kernel_root;
    if (!has_sp)
        value[VP_ARM64_SP] =
            (value[VP_X29] ^ value[VP_ARM64_PC]) >> 63 || !value[VP_X29] ? ON_NO_STACK : value[VP_X29];
}

__noinline bool read_state(uint64_t vcpu_address, struct vp_vcpu_state *state, struct cpu_room *room)
{
    struct kvm_vcpu *vcpu = (struct kvm_vcpu *)vcpu_address;
    struct vp_arm64_system *system = (struct vp_arm64_system *)room;
    if (!state || !room)
        return false;
    const struct saved_registers *saved = (void *)&ARM(vcpu)->arch.ctxt.regs;
    uint64_t *value = state->registers.value;
    _Static_assert(offsetof(struct saved_registers, pc) == VP_ARM64_PC * sizeof *value,
                   "they are in one order");
    bpf_probe_read_kernel(value, offsetof(struct saved_registers, pstate), saved);
    bpf_probe_read_kernel(&system->pstate, sizeof system->pstate, &saved->pstate);
    system->sp_el0 = value[VP_ARM64_SP];
    system->tpidrro_el0 = SYSTEM_REGISTER(vcpu, TPIDRRO_EL0);
    system->sctlr = SYSTEM_REGISTER(vcpu, SCTLR_EL1);
    system->tcr = SYSTEM_REGISTER(vcpu, TCR_EL1);
    system->ttbr0 = SYSTEM_REGISTER(vcpu, TTBR0_EL1);
    system->ttbr1 = SYSTEM_REGISTER(vcpu, TTBR1_EL1);
    system->tpidr = SYSTEM_REGISTER(vcpu, TPIDR_EL1);
    system->elr = SYSTEM_REGISTER(vcpu, ELR_EL1);
    bool on_sp_el0 = (system->pstate & (VP_ARM64_AARCH32 | OWN_STACK_POINTER)) != OWN_STACK_POINTER;
    if (!on_sp_el0)
        value[VP_ARM64_SP] = SYSTEM_REGISTER(vcpu, SP_EL1);
    vp_arm64_set_state(state, system);
    if ((BPF_CORE_READ(ARM(vcpu), arch.hcr_el2) & HCR_VHE) && BPF_CORE_READ(ARM(vcpu), cpu) >= 0)
        do_without_system_registers(state, on_sp_el0);
    state->vcpu = BPF_CORE_READ(vcpu, vcpu_idx);
    state->hardware_id_plus_one = (SYSTEM_REGISTER(vcpu, MPIDR_EL1) & AFFINITY) + 1;
    state->flags |= has_own_el2(vcpu) ? VP_VCPU_NESTED : 0;
    /* Its time is counted all the same. */
    if (is_protected(vcpu)) {
        state->registers.abi = VP_ABI_NONE;
        state->flags = VP_VCPU_ENCRYPTED;
    }
    return true;
}

static inline bool has_stack_pointer(const struct vp_vcpu_state *state)
{
    return vp_register_known(&state->registers, VP_ARM64_SP);
}

/* After an exit for an interrupt, and no other, KVM lets interrupts in while the time is still the guest's.
 */
static inline bool serves_exit_for_interrupt(void)
{
    return bpf_get_current_task_btf()->flags & PF_VCPU;
}

static inline bool interrupted_guest(struct kvm_vcpu *vcpu __attribute__((unused)),
                                     bool by_nmi __attribute__((unused)))
{
    struct task_struct___arm64 *task = (void *)bpf_get_current_task_btf();
    return serves_exit_for_interrupt() && !(BPF_CORE_READ(task, thread_info.preempt_count) & IN_SOFTIRQ);
}

static inline bool exit_has_settled(struct kvm_vcpu *vcpu __attribute__((unused)))
{
    return true;
}

/* An interrupt that has waited during a trap comes just before the tracepoint. */
static inline uint32_t handled_reason(const struct vp_kvm_vcpu *thread)
{
    struct kvm_vcpu *vcpu = (struct kvm_vcpu *)thread->address;
    if (serves_exit_for_interrupt())
        return VP_ARM64_CLASSES + VP_ARM64_BY_IRQ;
    if (thread->left_at)
        return thread->reason;
    return settings.counts_exits
               ? (BPF_CORE_READ(ARM(vcpu), arch.fault.esr_el2) >> CLASS_SHIFT) % VP_ARM64_CLASSES
               : VP_ARM64_REASON_UNTRACED;
}

static inline struct kvm_vcpu *traced_vcpu(struct bpf_raw_tracepoint_args *context __attribute__((unused)))
{
    return loaded_vcpu();
}

/* The arguments are KVM's code, and the class of the last trap. */
static inline uint32_t traced_reason(struct bpf_raw_tracepoint_args *context)
{
    uint32_t code = (uint32_t)context->args[0] & ~(1u << WITH_SERROR_BIT);
    if (code == VP_ARM64_BY_TRAP)
        return context->args[1] % VP_ARM64_CLASSES;
    return code < VP_ARM64_ENDINGS ? VP_ARM64_CLASSES + code : VP_KVM_OTHER_REASON;
}

static inline void describe_vcpu(struct kvm_vcpu *vcpu, struct vp_kvm_found_vcpu *found)
{
    found->is_refused =
        (BPF_CORE_READ(ARM(vcpu), arch.hcr_el2) & (HCR_IN_USE | HCR_64_BIT_KERNEL)) == HCR_IN_USE;
}
