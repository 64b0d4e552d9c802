/* closed.h: finds a VMM's page that NUMA balancing has closed, through the host's own page tables. */
#pragma once

#include "guest/arm64/paging.h"
#include "source/kvm/arm64/kernel.h"
#include "source/kvm/bpf/maps.h"

/* Linux has moved its mark for such an entry. But it has always been invalid, not global, and executable at
 * no level, which a swapped page's entry never is. */
#define CLOSED (UINT64_C(3) << 53 | 1 << 11)
enum { VALID = 1 };

static inline uint32_t host_paging(void)
{
    uint64_t size = host_half_size();
    unsigned bits = 0;
    for (unsigned step = 32; step > 0; step /= 2)
        bits += step & -(unsigned)((-(size >> (bits + step))) >> 63);
    unsigned granule = settings.page_size == 4096    ? VP_ARM64_4K
                       : settings.page_size == 16384 ? VP_ARM64_16K
                                                     : VP_ARM64_64K;
    return vp_arm64_paging(granule + (bits > 48 && granule != VP_ARM64_64K ? VP_ARM64_4K_LPA2 : 0), bits);
}

__noinline uint64_t closed_page_address(uint64_t vcpu_address, uint64_t address)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct kvm___arm64 *kvm = KVM_OF((struct kvm_vcpu *)vcpu_address);
    /* Where the host's kernel maps all of physical memory, by a table whose two addresses KVM keeps. */
    uint64_t known = BPF_CORE_READ(kvm, arch.mmu.pgd_phys);
    uint64_t linear_map = (uint64_t)BPF_CORE_READ(kvm, arch.mmu.pgt, pgd) - known;
    uint64_t table = (uint64_t)BPF_CORE_READ(task, mm, pgd);
    uint32_t paging = host_paging();
    if (!known || linear_map % (1 << 21) != 0)
        return 0;
    for (unsigned i = 0, level = vp_arm64_levels(paging) - 1; i < VP_ARM64_MOST_LEVELS; i++, level--) {
        uint64_t entry = 0;
        bpf_probe_read_kernel(&entry, sizeof entry, (void *)vp_arm64_entry_at(paging, level, table, address));
        if ((entry & (CLOSED | VALID)) == CLOSED)
            return linear_map + vp_arm64_physical(paging, level, entry, address);
        if (!vp_arm64_is_table(level, entry))
            return 0;
        table = linear_map + vp_arm64_frame(paging, entry);
    }
    return 0;
}
