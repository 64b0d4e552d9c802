#include "base/cpu.h"

static uint64_t cycles(void)
{
    return __builtin_ia32_rdtsc();
}

const struct vp_host_cpu vp_host_cpu = {
    .abi = VP_ABI_X86_64, VP_ABI_I386, .ioctl_number = 16, .cycles = cycles, .family = "x86-64"};
