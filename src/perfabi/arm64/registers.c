/* Perf's bits, the kernel's saved registers and DWARF's numbers all have the same order. */
#include "unwind/arm64/registers.h"
#include "base/cursor.h"
#include "perfabi/cpu.h"

#define ALL ((UINT64_C(2) << VP_ARM64_PC) - 1)

static bool recognises(const char *machine, uint64_t mask)
{
    const uint64_t vector_length = UINT64_C(1) << 46; /* which perf adds where the CPU has SVE */
    return machine ? strcmp(machine, "aarch64") == 0 || strcmp(machine, "arm64") == 0
                   : (mask & ~vector_length) == ALL;
}

static uint64_t wanted_mask(void)
{
    return ALL;
}

static void from_sample(const uint64_t values[VP_PERF_REGISTERS], uint64_t mask, bool wide,
                        struct vp_registers *out)
{
    for (unsigned i = 0; wide && i <= VP_ARM64_PC; i++)
        if (mask >> i & 1)
            vp_register_set(out, i, values[i]);
    if (vp_register_known(out, VP_ARM64_SP) && vp_register_known(out, VP_ARM64_PC))
        out->abi = VP_ABI_ARM64;
}

/* A signature leaves bit 55, which is set for the kernel's addresses. Its code lies within 2 GiB. */
static uint64_t kernel_return(uint64_t address, uint64_t pc)
{
    return address >> 55 & 1 && address % 4 == 0 ? pc + (uint64_t)vp_sign_extend(address - pc, 32) : 0;
}

static bool from_saved(const uint8_t *bytes, size_t length, struct vp_registers *out)
{
    enum { STATE = (VP_ARM64_PC + 1) * sizeof(uint64_t), RUNS_32_BIT = 0x10 };
    if (length < STATE + sizeof(uint64_t) || (bytes[STATE] & RUNS_32_BIT))
        return false;
    *out = (struct vp_registers){.abi = VP_ABI_ARM64};
    for (unsigned i = 0; i <= VP_ARM64_PC; i++)
        vp_register_set(out, i, vp_load(bytes + i * sizeof(uint64_t), 8));
    return true;
}

const struct vp_perf_cpu vp_perf_arm64 = {recognises,  wanted_mask,   from_sample,
                                          1 << VP_X30, kernel_return, from_saved};
