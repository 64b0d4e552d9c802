/* registers.h: a thread's or vCPU's general registers, as sources deliver them and unwinders use them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum vp_abi { VP_ABI_NONE, VP_ABI_X86_64, VP_ABI_I386, VP_ABI_ARM64, VP_ABI_COUNT };
enum { VP_MAX_REGISTERS = 33 };

struct vp_registers {
    _Alignas(8) uint64_t value[VP_MAX_REGISTERS]; /* by the ABI's DWARF numbers */
    uint64_t known;                               /* one bit for each */
    uint32_t abi, unused;
};

static inline bool vp_register_known(const struct vp_registers *registers, uint64_t number)
{
    return number < VP_MAX_REGISTERS && (registers->known >> number & 1);
}

static inline void vp_register_set(struct vp_registers *registers, unsigned number, uint64_t value)
{
    registers->value[number] = value;
    registers->known |= UINT64_C(1) << number;
}

static inline void vp_register_forget(struct vp_registers *registers, unsigned number)
{
    registers->known &= ~(UINT64_C(1) << number);
}
