/* closed.h: finds a VMM's page that NUMA balancing has closed, through the host's own page tables. */
#pragma once

#include "guest/x86/paging.h"
#include "source/kvm/bpf/maps.h"
#include "source/kvm/x86/kernel.h"

/* Higher bits of a host's physical address may select a key of memory encryption. */
#define HOST_FRAME UINT64_C(0x3ffffffff000)
#define LOWEST_WITH_4_LEVELS UINT64_C(0xffff800000000000)
enum { CLOSED = 0x100 }; /* Linux's _PAGE_PROTNONE, in an entry that is not present */

/* Where the host's kernel maps all of physical memory, by a page whose two addresses KVM keeps. */
static inline uint64_t direct_map_of(struct kvm_vcpu *vcpu, uint64_t top_table)
{
    struct vcpu_svm *svm = (struct vcpu_svm *)vcpu;
    return ON_AMD ? (uint64_t)BPF_CORE_READ(svm, vmcb01.ptr) - (BPF_CORE_READ(svm, vmcb01.pa) & HOST_FRAME)
                  : top_table - (BPF_CORE_READ((struct vcpu_vmx *)vcpu, vmcs01.host_state.cr3) & HOST_FRAME);
}

__noinline uint64_t closed_page_address(uint64_t vcpu_address, uint64_t address)
{
    struct task_struct *task = bpf_get_current_task_btf();
    uint64_t table = (uint64_t)BPF_CORE_READ(task, mm, pgd);
    uint64_t direct_map = direct_map_of((struct kvm_vcpu *)vcpu_address, table);
    if (direct_map % (1 << 30) != 0)
        return 0;
    for (int level = direct_map < LOWEST_WITH_4_LEVELS ? 4 : 3; level >= 0; level--) {
        uint64_t entry = 0;
        bpf_probe_read_kernel(&entry, sizeof entry,
                              (void *)vp_x86_entry_at(VP_PAGING_5_LEVEL, level, table, address));
        /* A closed entry has its address inverted, against the L1 terminal fault. */
        if (vp_x86_is_page(VP_PAGING_5_LEVEL, level, entry))
            return (entry & (VP_X86_PRESENT | CLOSED)) == CLOSED
                       ? direct_map + vp_x86_physical(VP_PAGING_5_LEVEL, level, ~entry & HOST_FRAME, address)
                       : 0;
        if (!(entry & VP_X86_PRESENT))
            return 0;
        table = direct_map + (entry & HOST_FRAME);
    }
    return 0;
}
