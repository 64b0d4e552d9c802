#include "perfabi/registers.h"

#include <linux/perf_event.h>

#include "base/cpu.h"
#include "perfabi/cpu.h"

static const struct vp_perf_cpu *const cpus[VP_ABI_COUNT] = {
    [VP_ABI_X86_64] = &vp_perf_x86, [VP_ABI_ARM64] = &vp_perf_arm64};

static const struct vp_perf_cpu *cpu_of(const char *arch, uint64_t mask)
{
    for (size_t i = 0; i < VP_ABI_COUNT; i++)
        if (cpus[i] && cpus[i]->recognises(arch, mask))
            return cpus[i];
    return NULL;
}

uint64_t vp_perf_register_mask(void)
{
    return cpus[vp_host_cpu.abi]->mask();
}

bool vp_perf_parse_registers(struct vp_cursor *c, const char *arch, uint64_t mask, struct vp_registers *out)
{
    uint64_t abi = vp_cursor_u64(c), values[VP_PERF_REGISTERS];
    if (abi == PERF_SAMPLE_REGS_ABI_NONE)
        return true;
    for (uint64_t left = mask; left; left &= left - 1)
        values[__builtin_ctzll(left)] = vp_cursor_u64(c);
    const struct vp_perf_cpu *cpu = cpu_of(arch, mask);
    if (cpu && abi <= PERF_SAMPLE_REGS_ABI_64)
        cpu->from_sample(values, mask, abi == PERF_SAMPLE_REGS_ABI_64, out);
    return !cpu || abi != PERF_SAMPLE_REGS_ABI_32 || out->known;
}

uint64_t vp_perf_link_among(const char *arch, uint64_t mask, const struct vp_registers *registers)
{
    const struct vp_perf_cpu *cpu = cpu_of(arch, mask);
    uint64_t known = cpu ? cpu->link_mask & registers->known : 0;
    return known ? registers->value[__builtin_ctzll(known)] : 0;
}

uint64_t vp_perf_link_mask(void)
{
    return cpus[vp_host_cpu.abi]->link_mask;
}

uint64_t vp_perf_parse_link(struct vp_cursor *c, const char *arch, uint64_t mask, uint64_t pc)
{
    const struct vp_perf_cpu *cpu = cpu_of(arch, mask);
    uint64_t link = 0;
    for (uint64_t left = vp_cursor_u64(c) == PERF_SAMPLE_REGS_ABI_NONE ? 0 : mask; left; left &= left - 1) {
        uint64_t value = vp_cursor_u64(c);
        link = cpu && (left & -left) == cpu->link_mask ? cpu->kernel_return(value, pc) : link;
    }
    return link;
}

bool vp_parse_saved_registers(const uint8_t *bytes, size_t length, struct vp_registers *out)
{
    return cpus[vp_host_cpu.abi]->from_saved(bytes, length, out);
}
