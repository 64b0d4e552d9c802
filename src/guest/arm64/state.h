/* state.h: an arm64 vCPU's state from its system registers, in C or in BPF. */
#pragma once

#include "guest/arm64/paging.h"
#include "unwind/arm64/registers.h"

/* All but the first three are those of the kernel's exception level: EL1, or EL2 with VHE. */
struct vp_arm64_system {
    uint64_t pstate; /* as an SPSR has it */
    uint64_t sp_el0, tpidrro_el0;
    uint64_t sctlr, tcr, ttbr0, ttbr1, tpidr, elr;
};

enum { VP_ARM64_AARCH32 = 0x10 }; /* in PSTATE */

/* Of AArch32's modes, only the user's is told from the rest. */
static inline unsigned vp_arm64_exception_level(uint64_t pstate)
{
    return pstate & VP_ARM64_AARCH32 ? (pstate & 15) != 0 : pstate >> 2 & 3;
}

/* The fields of TCR for one half. */
static inline uint32_t vp_arm64_paging_of_half(uint64_t tcr, bool upper)
{
    enum { LPA2_BIT = 59 };
    uint64_t fields = upper ? tcr >> 16 : tcr;
    unsigned size = fields >> 14 & 3, bits = 64 - (fields & 63);
    unsigned granule = size == (upper ? 1 : 2)   ? VP_ARM64_16K
                       : size == (upper ? 3 : 1) ? VP_ARM64_64K
                                                 : VP_ARM64_4K;
    granule += granule != VP_ARM64_64K && (tcr >> LPA2_BIT & 1) ? VP_ARM64_4K_LPA2 : 0;
    unsigned most = granule >= VP_ARM64_64K ? VP_ARM64_MOST_BITS : 48;
    return vp_arm64_paging((enum vp_arm64_granule)granule, bits > most                  ? most
                                                           : bits < VP_ARM64_LEAST_BITS ? VP_ARM64_LEAST_BITS
                                                                                        : bits);
}

/* Where addresses have 52 bits, the highest four are among the register's lowest. */
static inline uint64_t vp_arm64_root(uint64_t ttbr, uint64_t tcr, uint32_t paging)
{
    enum { WIDEST_OUTPUT = 6 };
    enum vp_arm64_granule granule = vp_arm64_granule(paging);
    bool wide = granule > VP_ARM64_64K || (granule == VP_ARM64_64K && (tcr >> 32 & 7) == WIDEST_OUTPUT);
    return wide ? (ttbr & UINT64_C(0xffffffffffc0)) | (ttbr >> 2 & 15) << 48
                : ttbr & UINT64_C(0xfffffffffff0);
}

/* The caller has put x0 to x30, the stack pointer in use and the pc in `registers.value`. This sets all else
 * but the time, the weight and the vCPU's number and id. It replaces the flags. */
static inline void vp_arm64_set_state(struct vp_vcpu_state *state, const struct vp_arm64_system *system)
{
    enum { MMU_ON = 1, NO_UPPER_HALF = 1 << 23 };
    bool narrow = system->pstate & VP_ARM64_AARCH32, user = vp_arm64_exception_level(system->pstate) == 0;
    state->registers.abi = VP_ABI_ARM64;
    state->registers.known = narrow ? UINT64_C(1) << VP_ARM64_PC : (UINT64_C(2) << VP_ARM64_PC) - 1;
    state->flags = (user ? VP_VCPU_USER : 0) | (narrow ? VP_VCPU_FOREIGN_CODE : 0);
    state->cpu_hint = system->tpidr;
    state->parked.pc = user ? 0 : system->elr;
    state->parked.sp = user ? 0 : system->sp_el0;
    state->parked.link = user ? 0 : system->tpidrro_el0;
    state->page_root = state->kernel_root = 0;
    state->paging = VP_PAGING_OFF;
    if (!(system->sctlr & MMU_ON) || (narrow && !user))
        return;
    /* A state has one kind of tables. The halves differ only while a kernel starts or stops a CPU, and that
     * with the pc in it then counts. */
    uint32_t lower = vp_arm64_paging_of_half(system->tcr, false);
    uint32_t upper = vp_arm64_paging_of_half(system->tcr, true);
    state->paging = state->registers.value[VP_ARM64_PC] >> 63 ? upper : lower;
    if (state->paging == upper && !(system->tcr & NO_UPPER_HALF))
        state->kernel_root = vp_arm64_root(system->ttbr1, system->tcr, upper) | VP_ARM64_UPPER;
    state->page_root =
        state->paging == lower ? vp_arm64_root(system->ttbr0, system->tcr, lower) : state->kernel_root;
}
