/* fake_arm64.h: arm64 page tables in a fake machine, built from the formats in Arm's manual. */
#pragma once

#include "guest/arm64/state.h"
#include "unit/fake_machine.h"

#define ARM_USER (UINT64_C(1) << 6)
#define ARM_READ_ONLY (UINT64_C(1) << 7)
#define ARM_KERNEL_NEVER_RUNS (UINT64_C(1) << 53)
#define ARM_USER_NEVER_RUNS (UINT64_C(1) << 54)
enum { EL0 = 0, EL1 = 5 };

struct geometry {
    unsigned page_bits, address_bits, levels;
    bool wide; /* physical addresses have 52 bits */
};

static inline uint64_t arm_tcr(const struct geometry *g)
{
    static const uint64_t lower[] = {0, 2, 1}, upper[] = {2, 1, 3};
    uint64_t size = 64 - g->address_bits, kind = (g->page_bits - 12) / 2;
    return size | lower[kind] << 14 | size << 16 | upper[kind] << 30 | (uint64_t)(g->wide ? 6 : 5) << 32 |
           (uint64_t)(g->wide && g->page_bits < 16) << 59;
}

static inline uint64_t arm_pages(struct machine *machine, const struct geometry *g, size_t bytes)
{
    uint64_t size = UINT64_C(1) << g->page_bits;
    machine->used = (machine->used + size - 1) & -size;
    return machine_pages(machine, (size_t)((bytes + size - 1) & -size));
}

static inline uint64_t arm_encoded(const struct geometry *g, uint64_t physical)
{
    if (g->page_bits == 16)
        return (physical & 0xffffffff0000) | physical >> 48 << 12;
    return g->wide ? (physical & 0x3fffffffff000) | physical >> 50 << 8 : physical | 3 << 8; /* shareable */
}

/* `leaf` is 0 for a page, and higher for a block. */
static inline void arm_map(struct machine *machine, const struct geometry *g, uint64_t table,
                           uint64_t address, uint64_t physical, unsigned leaf, uint64_t rights)
{
    for (unsigned level = g->levels - 1;; level--) {
        unsigned shift = g->page_bits + level * (g->page_bits - 3);
        unsigned index_bits = VP_MIN(g->page_bits - 3, g->address_bits - shift);
        uint64_t *slot = (uint64_t *)(machine->bytes + table) + (address >> shift) % (1u << index_bits);
        if (level == leaf) {
            *slot = arm_encoded(g, physical) | rights | 1 << 10 | (leaf ? 1 : 3);
            break;
        }
        *slot = *slot ? *slot : arm_pages(machine, g, 1) | 3;
        table = *slot & 0xfffff000;
    }
    machine_refresh(machine);
}

/* Maps adjacent pages. */
static inline void arm_map_all(struct machine *machine, const struct geometry *g, uint64_t table,
                               uint64_t address, uint64_t physical, size_t count, uint64_t rights)
{
    for (size_t done = 0; done < count; done += (size_t)1 << g->page_bits)
        arm_map(machine, g, table, address + done, physical + done, 0, rights);
}

/* The registers have an ASID, and the bit that shares the tables between CPUs. */
static inline struct vp_vcpu_state arm_state(const struct geometry *g, uint64_t lower, uint64_t upper,
                                             uint64_t pstate, uint64_t pc)
{
    struct vp_vcpu_state state = {.registers.value[VP_ARM64_PC] = pc};
    vp_arm64_set_state(&state, &(struct vp_arm64_system){pstate, .sctlr = 1, arm_tcr(g),
                                                         lower | UINT64_C(0x1234) << 48 | 1,
                                                         upper | UINT64_C(0x1235) << 48 | 1});
    return state;
}
