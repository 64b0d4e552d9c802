/* instruction_lengths FILE: for each hexadecimal address on its input, prints the length of the instruction
 * there. */
#include <fcntl.h>
#include <stdio.h>

#include "object/elf.h"
#include "unwind/arch.h"

int main(int argc, char **argv)
{
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    if (argc < 2 || !vp_elf_open_fd(&elf, open(argv[1], O_RDONLY | O_CLOEXEC)))
        return 2;
    struct vp_bytes loaded = vp_elf_by_address(&elf);
    struct vp_code code = {.bytes = &loaded};
    struct vp_effects effects;
    vp_effects_start(&effects);
    for (char line[32]; fgets(line, sizeof line, stdin);)
        printf("%u\n", vp_arch_of(elf.abi)->execute(&code, strtoull(line, NULL, 16), &effects).length);
    return 0;
}
