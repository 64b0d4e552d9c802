#include <stdlib.h>

#include "base/memory.h"
#include "unwind/arch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input is arm64 code. A rule must be one that the parser's answer may carry. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct vp_arch *arch = vp_arch_of(VP_ABI_ARM64);
    struct vp_bytes code = vp_bytes_of_memory(data, size);
    for (uint64_t address = 0; address < VP_MIN(size, 64u); address += 1 + data[address] % 7) {
        struct vp_rule rule;
        if (!arch->derive_rule(&code, address, size % 2 * arch->alignment, &rule))
            continue;
        if (rule.saved_count > VP_MAX_REGISTERS || rule.cfa.number >= VP_MAX_REGISTERS ||
            !vp_rule_saved(&rule, arch->pc))
            abort();
    }
    for (size_t at = 0, stub; at < size; at += stub)
        if ((stub = arch->plt_stub_size(data, size, at)) <= size - at)
            arch->plt_slot(data + at, stub, at, 0);
    arch->entry_code_size(data, size);
    arch->makes_frame(data, size);
    return 0;
}
