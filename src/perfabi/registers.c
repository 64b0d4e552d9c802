#include "perfabi/registers.h"

#include <linux/perf_event.h>

#include "base/cpu.h"
#include "perfabi/cpu.h"

static const struct vp_perf_cpu *const cpus[VP_ABI_COUNT] = {
    [VP_ABI_X86_64] = &vp_perf_x86, [VP_ABI_ARM64] = &vp_perf_arm64};

uint64_t vp_perf_register_mask(void)
{
    return cpus[vp_host_cpu.abi]->mask();
}

void vp_perf_parse_registers(struct vp_cursor *c, const char *arch, uint64_t mask, struct vp_registers *out)
{
    uint64_t abi = vp_cursor_u64(c), values[VP_PERF_REGISTERS];
    if (abi == PERF_SAMPLE_REGS_ABI_NONE)
        return;
    for (uint64_t left = mask; left; left &= left - 1)
        values[__builtin_ctzll(left)] = vp_cursor_u64(c);
    for (size_t i = 0; i < VP_ABI_COUNT && abi <= PERF_SAMPLE_REGS_ABI_64; i++)
        if (cpus[i] && cpus[i]->recognises(arch, mask))
            cpus[i]->from_sample(values, mask, abi == PERF_SAMPLE_REGS_ABI_64, out);
}

bool vp_parse_saved_registers(const uint8_t *bytes, size_t length, struct vp_registers *out)
{
    return cpus[vp_host_cpu.abi]->from_saved(bytes, length, out);
}
