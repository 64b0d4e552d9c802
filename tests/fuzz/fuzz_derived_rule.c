#include <stdlib.h>

#include "base/memory.h"
#include "unwind/derive.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input is code, of the ABI that its length picks. A rule must be one that the parser's answer may carry.
 */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct vp_arch *arch = vp_arch_of(1 + size / 2 % (VP_ABI_COUNT - 1));
    struct vp_code_source code = {.bytes = vp_bytes_of_memory(data, size)};
    for (uint64_t address = 0; address < VP_MIN(size, 64u); address += 1 + data[address] % 15) {
        struct vp_made_rule made;
        const struct vp_rule *rule = &made.rule;
        if (!vp_derive_rule(arch, &code, address, data[address] % 2, size % 2 * arch->alignment, &made))
            continue;
        if (rule->saved_count > VP_MAX_REGISTERS || rule->cfa.number >= VP_MAX_REGISTERS ||
            !vp_rule_saved(rule, arch->pc) || vp_rule_expression_bytes(rule) > sizeof made.expressions)
            abort();
    }
    for (size_t at = 0, stub; at < size; at += stub)
        if ((stub = arch->plt_stub_size(data + at, size - at, 0)) <= size - at)
            arch->plt_slot(data + at, stub, at, 0);
    arch->entry_code_size(data, size);
    arch->makes_frame(data, size);
    return 0;
}
