#include <cpuid.h>
#include <string.h>

#include "perfabi/platform.h"

enum { FIRST_LEAF = 0x40000000, LEAF_STEP = 0x100, HYPERVISOR_BIT = 31 };

bool vp_hypervisor_signature(char out[static 13])
{
    unsigned a, words[4] = {0};
    __cpuid(1, a, words[0], words[1], words[2]);
    if (!(words[1] >> HYPERVISOR_BIT))
        return false;
    __cpuid(FIRST_LEAF, a, words[0], words[1], words[2]);
    memcpy(out, words, 13);
    /* KVM and Xen may pose as Hyper-V first, and then give their own name next. */
    __cpuid(FIRST_LEAF + LEAF_STEP, a, words[0], words[1], words[2]);
    if (memcmp(words, "KVMKVM", 6) == 0 || memcmp(words, "XenVMM", 6) == 0)
        memcpy(out, words, 13);
    return true;
}
