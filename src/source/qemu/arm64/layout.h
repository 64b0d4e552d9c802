/* layout.h: where an emulated arm64 CPU's system registers lie in its state. The monitor shows none of them,
 * and they move from release to release. But QEMU has a record for each in its heap, by which it emulates the
 * instructions that read them: that starts with a pointer to the register's name, and has its offset. */
#pragma once

#include "source/qemu/cpu.h"

enum vp_arm64_place {
    /* The first six are in the same order for both levels. */
    VP_SCTLR_EL1,
    VP_TCR_EL1,
    VP_TTBR0_EL1,
    VP_TTBR1_EL1,
    VP_TPIDR_EL1,
    VP_ELR_EL1,
    VP_SP_EL0,
    VP_TPIDR_EL0,
    VP_TPIDRRO_EL0,
    /* A CPU need not have the rest. */
    VP_SCTLR_EL2,
    VP_TCR_EL2,
    VP_TTBR0_EL2,
    VP_TTBR1_EL2,
    VP_TPIDR_EL2,
    VP_ELR_EL2,
    VP_HCR_EL2,
    VP_ARM64_PLACES
};

enum { VP_ARM64_STATE_BYTES = 4096 }; /* they all lie in this much of it */

/* An offset is 0 for a register that the CPU lacks. */
bool vp_qemu_arm64_layout(const struct vp_emulator_access *access, uint16_t offsets[VP_ARM64_PLACES]);
