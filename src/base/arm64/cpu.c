#include "base/cpu.h"

static uint64_t cycles(void)
{
    uint64_t count;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
}

const struct vp_host_cpu vp_host_cpu = {
    .abi = VP_ABI_ARM64, VP_ABI_NONE, .ioctl_number = 29, .cycles = cycles, .family = "arm"};
