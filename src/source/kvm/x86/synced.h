/* synced.h: the registers that KVM copies to a vCPU's `kvm_run` page, read in C and in BPF. */
#pragma once

#include <linux/kvm.h>

#include "guest/x86/paging.h"
#include "unwind/x86/registers.h"

enum { VP_X86_SYNCED = KVM_SYNC_X86_REGS | KVM_SYNC_X86_SREGS };
enum { VP_X86_RUN_IS_NESTED = 4 }; /* among the page's flags, since Linux 6.11 */

/* Sets all of the state but its time, weight, vCPU and hardware id. */
static inline void vp_x86_state_of_synced(const struct kvm_regs *general, const struct kvm_sregs *system,
                                          struct vp_vcpu_state *state)
{
    uint64_t *value = state->registers.value;
    state->paging = vp_x86_paging(system->cr0, system->cr4, system->efer & VP_X86_EFER_LONG_MODE);
    state->page_root = system->cr3;
    state->cpu_hint = system->gdt.base;
    state->flags = system->ss.dpl == 3 ? VP_VCPU_USER : 0;
    if (state->paging >= VP_PAGING_4_LEVEL && system->cs.l) {
        value[VP_RAX] = general->rax;
        value[VP_RBX] = general->rbx;
        value[VP_RCX] = general->rcx;
        value[VP_RDX] = general->rdx;
        value[VP_RSI] = general->rsi;
        value[VP_RDI] = general->rdi;
        value[VP_RSP] = general->rsp;
        value[VP_RBP] = general->rbp;
        /* From here on, both have them in one order. */
        __builtin_memcpy(&value[VP_R8], (const uint64_t *)general + 8, (VP_RIP + 1 - VP_R8) * sizeof *value);
        state->registers.abi = VP_ABI_X86_64;
        state->registers.known = (2u << VP_RIP) - 1;
        return;
    }
    __builtin_memset(value, 0, sizeof state->registers.value);
    value[VP_EAX] = (uint32_t)general->rax;
    value[VP_EBX] = (uint32_t)general->rbx;
    value[VP_ECX] = (uint32_t)general->rcx;
    value[VP_EDX] = (uint32_t)general->rdx;
    value[VP_ESI] = (uint32_t)general->rsi;
    value[VP_EDI] = (uint32_t)general->rdi;
    value[VP_ESP] = (uint32_t)general->rsp;
    value[VP_EBP] = (uint32_t)general->rbp;
    value[VP_EIP] = (uint32_t)(system->cs.base + general->rip);
    state->registers.abi = VP_ABI_I386;
    state->registers.known = (2u << VP_EIP) - 1;
}
