#include <cpuid.h>
#include <string.h>

#include "perfabi/platform.h"

enum { FIRST_LEAF = 0x40000000, LEAF_STEP = 0x100, HYPERVISOR_BIT = 31 };

bool vp_hypervisor_signatures(const char *sysfs, char out[static 2][13])
{
    (void)sysfs;
    unsigned a, words[4] = {0};
    __cpuid(1, a, words[0], words[1], words[2]);
    if (!(words[1] >> HYPERVISOR_BIT))
        return false;
    for (unsigned i = 0; i < 2; i++) {
        __cpuid(FIRST_LEAF + i * LEAF_STEP, a, words[0], words[1], words[2]);
        memcpy(out[i], words, 13);
    }
    return true;
}
