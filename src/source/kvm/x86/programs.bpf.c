/* The x86 part of the BPF programs: a vCPU's registers as of its last exit. KVM's own copies are often those
 * of an earlier exit: on AMD the VMCB has the true ones, and elsewhere only what KVM marks as available
 * counts. */
#include "source/kvm/x86/kernel.h"

#include "source/kvm/bpf/kick.h"
#include "source/kvm/bpf/programs.h"
#include "source/kvm/x86/closed.h"
#include "source/kvm/x86/memory.h"
#include "source/kvm/x86/synced.h"

#define X86(vcpu) ((struct kvm_vcpu___x86 *)(vcpu))
#define KVM_OF(vcpu) ((struct kvm___x86 *)BPF_CORE_READ(vcpu, kvm))
/* A register's number among KVM's marks, by its two names. Where a kernel has neither of two layouts, here
 * and below, the second is left unguarded: the programs are then refused, and do not guess. */
#define MARK(older, newer)                                                                                   \
    (bpf_core_enum_value_exists(enum kvm_reg, older) ? bpf_core_enum_value(enum kvm_reg, older)              \
                                                     : bpf_core_enum_value(enum kvm_reg___7_2, newer))

enum { SVM_CODE_64 = 1 << 9, SVM_NESTED_PAGING = 1, SVM_SEV = 2 };
enum { VMX_SS = 2, VMX_SS_RIGHTS_CACHED = 1 << (VMX_SS * 4 + 3) };

/* Only on AMD. */
static inline const uint8_t *vmcb_of(struct kvm_vcpu *vcpu)
{
    return (const uint8_t *)BPF_CORE_READ((struct vcpu_svm *)vcpu, vmcb);
}

static inline uint32_t svm_exit_code(struct kvm_vcpu *vcpu)
{
    uint32_t code;
    bpf_probe_read_kernel(&code, sizeof code, vmcb_of(vcpu) + VMCB_EXIT);
    return code;
}

static inline bool is_cached(struct kvm_vcpu *vcpu, unsigned number)
{
    uint64_t marks = bpf_core_field_exists(X86(vcpu)->arch.regs_avail)
                         ? BPF_CORE_READ(X86(vcpu), arch.regs_avail)
                         : BPF_CORE_READ((struct kvm_vcpu___7_2 *)vcpu, arch.regs_avail[0]);
    return marks >> number & 1;
}

static inline bool is_encrypted(struct kvm_vcpu *vcpu)
{
    struct kvm___x86 *kvm = KVM_OF(vcpu);
    return BPF_CORE_READ(X86(vcpu), arch.guest_state_protected) ||
           (bpf_core_field_exists(kvm->arch.has_protected_state) &&
            BPF_CORE_READ(kvm, arch.has_protected_state));
}

static inline uint64_t cached_pc(struct kvm_vcpu *vcpu)
{
    uint64_t pc;
    if (bpf_core_enum_value_exists(enum kvm_reg, VCPU_REGS_RIP) &&
        !bpf_core_field_exists(X86(vcpu)->arch.rip))
        bpf_probe_read_kernel(&pc, sizeof pc, (char *)&X86(vcpu)->arch.regs + VCPU_REGS_RIP * sizeof pc);
    else
        pc = BPF_CORE_READ(X86(vcpu), arch.rip);
    return pc;
}

/* KVM numbers the registers as instructions do, and so does DWARF for i386, but not for x86-64. */
static inline void renumber_for_64_bits(uint64_t *value)
{
    uint64_t cx = value[VP_ECX], sp = value[VP_ESP], bp = value[VP_EBP];
    value[VP_RDX] = value[VP_EDX];
    value[VP_RCX] = cx;
    value[VP_RSI] = value[VP_ESI];
    value[VP_RDI] = value[VP_EDI];
    value[VP_RBP] = bp;
    value[VP_RSP] = sp;
}

static inline void settle_registers(struct vp_registers *registers, bool wide, bool has_sp)
{
    if (!has_sp)
        registers->value[VCPU_REGS_RSP] = 0;
    if (wide) {
        renumber_for_64_bits(registers->value);
        registers->abi = VP_ABI_X86_64;
        registers->known = ((2u << VP_RIP) - 1) & ~((uint32_t)!has_sp << VP_RSP);
        return;
    }
    registers->value[VP_EIP] = registers->value[VCPU_REGS_RIP];
    for (int i = 0; i <= VP_EIP; i++)
        registers->value[i] = (uint32_t)registers->value[i];
    registers->abi = VP_ABI_I386;
    registers->known = ((2u << VP_EIP) - 1) & ~((uint32_t)!has_sp << VP_ESP);
}

static inline void read_kvm_paging(struct kvm_vcpu *vcpu, struct vp_vcpu_state *state)
{
    state->paging = vp_x86_paging(BPF_CORE_READ(X86(vcpu), arch.cr0), BPF_CORE_READ(X86(vcpu), arch.cr4),
                                  BPF_CORE_READ(X86(vcpu), arch.efer) & VP_X86_EFER_LONG_MODE);
    state->page_root = BPF_CORE_READ(X86(vcpu), arch.cr3);
}

static inline void read_vmcb(struct kvm_vcpu *vcpu, struct vp_vcpu_state *state, struct vmcb_parts *parts)
{
    const uint8_t *vmcb = vmcb_of(vcpu);
    bpf_probe_read_kernel(&parts->exit, sizeof parts->exit, vmcb + VMCB_EXIT);
    bpf_probe_read_kernel(&parts->saved, sizeof parts->saved, vmcb + VMCB_SAVED);
    bpf_probe_read_kernel(&parts->state, sizeof parts->state, vmcb + VMCB_STATE);
    state->paging =
        vp_x86_paging(parts->state.cr0, parts->state.cr4, parts->saved.efer & VP_X86_EFER_LONG_MODE);
    state->page_root = parts->state.cr3;
    /* With shadow paging those are the shadow's, and KVM sees each change of the guest's own. */
    if (!(parts->exit.features & SVM_NESTED_PAGING))
        read_kvm_paging(vcpu, state);
    uint64_t *value = state->registers.value;
    bool wide = state->paging >= VP_PAGING_4_LEVEL && (parts->saved.cs.attributes & SVM_CODE_64);
    value[VP_EAX] = parts->state.rax;
    value[VCPU_REGS_RSP] = parts->state.rsp;
    value[VCPU_REGS_RIP] = parts->state.rip + (wide ? 0 : parts->saved.cs.base);
    settle_registers(&state->registers, wide, true);
    state->cpu_hint = parts->saved.gdt.base;
    state->flags |=
        (parts->saved.cpl == 3 ? VP_VCPU_USER : 0) | (parts->exit.features & SVM_SEV ? VP_VCPU_ENCRYPTED : 0);
}

static inline bool runs_user_code(struct kvm_vcpu *vcpu, const struct vp_vcpu_state *state)
{
    struct vcpu_vmx *vmx = (struct vcpu_vmx *)vcpu;
    if (!ON_AMD && is_cached(vcpu, MARK(VCPU_EXREG_SEGMENTS, VCPU_REG_SEGMENTS)) &&
        (BPF_CORE_READ(vmx, segment_cache.bitmask) & VMX_SS_RIGHTS_CACHED))
        return (BPF_CORE_READ(vmx, segment_cache.seg[VMX_SS].ar) >> 5 & 3) == 3;
    return state->paging >= VP_PAGING_4_LEVEL && (int64_t)state->registers.value[VCPU_REGS_RIP] >= 0;
}

static inline bool has_stack_pointer(const struct vp_vcpu_state *state)
{
    return vp_register_known(&state->registers, state->registers.abi == VP_ABI_X86_64 ? VP_RSP : VP_ESP);
}

static inline bool is_synced(struct kvm_vcpu *vcpu)
{
    uint64_t fields;
    bpf_probe_read_kernel(&fields, sizeof fields, &BPF_CORE_READ(vcpu, run)->kvm_valid_regs);
    return fields == VP_X86_SYNCED;
}

static inline void identify(struct kvm_vcpu *vcpu, struct vp_vcpu_state *state)
{
    state->vcpu = BPF_CORE_READ(vcpu, vcpu_idx);
    state->hardware_id_plus_one = BPF_CORE_READ(vcpu, vcpu_id) + 1;
    state->flags |= BPF_CORE_READ(X86(vcpu), stat.guest_mode) ? VP_VCPU_NESTED : 0;
}

/* The VMM's page may be stale, so it counts only where it agrees with KVM's cache. */
__noinline bool read_synced_state(uint64_t vcpu_address, struct vp_vcpu_state *state, struct cpu_room *room)
{
    struct kvm_vcpu *vcpu = (struct kvm_vcpu *)vcpu_address;
    struct synced {
        struct kvm_regs general;
        struct kvm_sregs system;
    } *synced = (struct synced *)room;
    _Static_assert(sizeof *synced <= sizeof *room, "the registers fit");
    if (!state || !room || !is_synced(vcpu))
        return false;
    bpf_probe_read_kernel(synced, sizeof *synced, &BPF_CORE_READ(vcpu, run)->s);
    if (synced->general.rip != cached_pc(vcpu) ||
        synced->general.rsp != BPF_CORE_READ(X86(vcpu), arch.regs[VCPU_REGS_RSP]) ||
        synced->system.cr3 != BPF_CORE_READ(X86(vcpu), arch.cr3))
        return false;
    vp_x86_state_of_synced(&synced->general, &synced->system, state);
    identify(vcpu, state);
    return true;
}

static inline bool read_cache(struct kvm_vcpu *vcpu, struct vp_vcpu_state *state)
{
    /* On AMD, KVM marks these as available even while they are stale. */
    bool has_root = !ON_AMD && is_cached(vcpu, MARK(VCPU_EXREG_CR3, VCPU_REG_CR3));
    bool has_sp = has_root && is_cached(vcpu, VCPU_REGS_RSP);
    state->registers.value[VCPU_REGS_RIP] = cached_pc(vcpu);
    read_kvm_paging(vcpu, state);
    state->flags |= (runs_user_code(vcpu, state) ? VP_VCPU_USER : 0) | (has_root ? 0 : VP_VCPU_OLD_ROOT);
    settle_registers(&state->registers, state->paging >= VP_PAGING_4_LEVEL, has_sp);
    return is_cached(vcpu, MARK(VCPU_REGS_RIP, VCPU_REG_RIP));
}

__noinline bool read_state(uint64_t vcpu_address, struct vp_vcpu_state *state, struct cpu_room *room)
{
    struct kvm_vcpu *vcpu = (struct kvm_vcpu *)vcpu_address;
    if (!state || !room)
        return false;
    state->cpu_hint = state->flags = 0;
    identify(vcpu, state);
    /* Its time is counted all the same. */
    if (is_encrypted(vcpu)) {
        state->registers.abi = VP_ABI_NONE;
        state->flags |= VP_VCPU_ENCRYPTED;
        return true;
    }
    bpf_core_read(state->registers.value, KVM_REGISTERS * sizeof(uint64_t), &X86(vcpu)->arch.regs);
    if (settings.cached_only)
        return read_cache(vcpu, state);
    _Static_assert(sizeof(struct vmcb_parts) <= sizeof *room, "the VMCB's parts fit");
    read_vmcb(vcpu, state, (struct vmcb_parts *)room);
    return true;
}

static inline uint32_t exit_reason(struct kvm_vcpu *vcpu)
{
    struct vcpu_vmx *vmx = (struct vcpu_vmx *)vcpu;
    struct vcpu_vmx___6_16 *newer = (struct vcpu_vmx___6_16 *)vcpu;
    uint32_t code;
    if (ON_AMD)
        code = svm_exit_code(vcpu);
    else if (bpf_core_field_exists(vmx->exit_reason))
        code = (uint16_t)BPF_CORE_READ(vmx, exit_reason.full);
    else
        code = (uint16_t)BPF_CORE_READ(newer, vt.exit_reason.full);
    if (code - VP_KVM_HIGH_CODES < VP_KVM_OTHER_REASON - VP_KVM_HIGH_REASONS)
        return code - VP_KVM_HIGH_CODES + VP_KVM_HIGH_REASONS;
    return code < VP_KVM_HIGH_REASONS ? code : VP_KVM_OTHER_REASON;
}

static inline uint32_t handled_reason(const struct vp_kvm_vcpu *thread)
{
    return exit_reason((struct kvm_vcpu *)thread->address);
}

static inline struct kvm_vcpu *traced_vcpu(struct bpf_raw_tracepoint_args *context)
{
    return (struct kvm_vcpu *)context->args[0];
}

static inline uint32_t traced_reason(struct bpf_raw_tracepoint_args *context)
{
    return exit_reason(traced_vcpu(context));
}

/* Perf has the stacks of all but the world switch. */
static inline void send_host_chain(struct sample_context *context __attribute__((unused)),
                                   uint8_t counter __attribute__((unused)))
{
}

/* KVM also lets in, and calls the guest's, an interrupt that came after an exit of another kind. */
static inline bool interrupted_guest(struct kvm_vcpu *vcpu, bool by_nmi)
{
    if (BPF_CORE_READ(X86(vcpu), arch.handling_intr_from_guest) !=
        (by_nmi ? KVM_HANDLING_NMI : KVM_HANDLING_IRQ))
        return false;
    return exit_reason(vcpu) == (ON_AMD   ? by_nmi ? VP_SVM_EXIT_NMI : VP_SVM_EXIT_INTERRUPT
                                 : by_nmi ? VP_VMX_EXIT_NMI
                                          : VP_VMX_EXIT_INTERRUPT);
}

static inline uint64_t exit_count(struct kvm_vcpu *vcpu)
{
    return BPF_CORE_READ(X86(vcpu), stat.exits);
}

static inline void describe_vcpu(struct kvm_vcpu *vcpu, struct vp_kvm_found_vcpu *found)
{
    struct kvm___x86 *kvm = KVM_OF(vcpu);
    if (bpf_core_field_exists(kvm->arch.vpit))
        found->timer_thread = BPF_CORE_READ(kvm, arch.vpit, worker, task, tgid);
}

/* Just after an exit on Intel, the marks of what is cached are still those from before it. */
static inline bool exit_has_settled(struct kvm_vcpu *vcpu)
{
    return ON_AMD || BPF_CORE_READ(vcpu, mode) == OUTSIDE_GUEST_MODE;
}
