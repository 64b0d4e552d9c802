#include "unwind/arch.h"

extern const struct vp_arch vp_arch_x86_64, vp_arch_i386, vp_arch_arm64;

const struct vp_arch *const vp_arches[VP_ABI_COUNT] = {
    [VP_ABI_X86_64] = &vp_arch_x86_64,
    [VP_ABI_I386] = &vp_arch_i386,
    [VP_ABI_ARM64] = &vp_arch_arm64,
};

enum vp_abi vp_abi_of_elf(unsigned machine, unsigned word)
{
    for (enum vp_abi abi = VP_ABI_NONE + 1; abi < VP_ABI_COUNT; abi++)
        if (vp_arches[abi]->elf_machine == machine && vp_arches[abi]->word == word)
            return abi;
    return VP_ABI_NONE;
}
