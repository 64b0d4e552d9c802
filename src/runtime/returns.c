#include "runtime/returns.h"

uint64_t vp_return_to(const struct vp_arch *arch, struct vp_memory *memory, uint64_t slot, uint64_t start,
                      uint64_t size)
{
    uint64_t word = vp_copied_word(memory, slot), address = word;
    for (size_t i = 0; address - start >= size && vp_nth_bare_address(arch, i, word, &address);)
        i++;
    uint8_t code[VP_CALL_BYTES];
    return address - start < size && vp_read_live(memory, address - sizeof code, code, sizeof code) &&
                   arch->call_before(code, &(int64_t){0}) == VP_CALL_INDIRECT
               ? address
               : 0;
}
