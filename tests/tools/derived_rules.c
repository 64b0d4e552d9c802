/* derived_rules FILE [named]: for each instruction of the file, holds the rule that its code gives against
 * the one in its unwind tables. With "named", the function's start is known. Prints "PLACES DERIVED
 * DIFFERENT". */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "object/elf.h"
#include "unwind/cfi.h"

/* A value may be both in its register and on the stack, and a frame known by two registers. */
static bool differ(const struct vp_rule *ours, const struct vp_rule *theirs)
{
    if (ours->cfa.number == theirs->cfa.number && ours->cfa.operand != theirs->cfa.operand)
        return true;
    for (size_t i = 0; i < ours->saved_count; i++) {
        const struct vp_saved *own = &ours->saved[i], *other = vp_rule_saved(theirs, own->number);
        if (own->how == VP_RECOVER_AT_OFFSET && other && other->how == own->how &&
            other->operand != own->operand)
            return true;
    }
    return false;
}

int main(int argc, char **argv)
{
    struct stat status;
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    VP_CLOSED int fd = argc > 1 ? open(argv[1], O_RDONLY | O_CLOEXEC) : -1;
    if (fstat(fd, &status) != 0)
        return 2;
    struct vp_bytes file = vp_bytes_of_fd(fd, (uint64_t)status.st_size);
    VP_FREED uint8_t *bytes = vp_bytes_copy(&file, 0, file.size, VP_MIB * 1024);
    if (!bytes || !vp_elf_open(&elf, vp_bytes_of_memory(bytes, (size_t)file.size)))
        return 2;
    const struct vp_arch *arch = vp_arch_of(elf.abi);
    const struct vp_elf_section *text = vp_elf_section(&elf, ".text"),
                                *frames = vp_elf_section(&elf, ".eh_frame");
    struct vp_cfi *cfi = vp_cfi_new(
        &(struct vp_cfi_source){elf.bytes, arch, .frames = {frames->offset, frames->address, frames->size}});
    struct vp_bytes loaded = vp_elf_by_address(&elf);
    uint64_t places = 0, derived = 0, different = 0;
    for (uint64_t pc = text->address + VP_CALL_BYTES; pc < text->address + text->size;
         pc += arch->alignment) {
        uint8_t code[VP_CALL_BYTES];
        vp_bytes_read(&loaded, pc - sizeof code, code, sizeof code);
        bool follows_call = arch->call_before(code, &(int64_t){0}) != VP_CALL_NONE;
        for (uint64_t address = pc - follows_call; address <= pc; address++) {
            struct vp_rule ours;
            const struct vp_rule *theirs = vp_cfi_rule(cfi, address, &(bool){0});
            if (!theirs || theirs->outermost)
                continue;
            places++;
            if (!arch->derive_rule(&loaded, address, argc > 2 ? address - theirs->into_function : 0, &ours))
                continue;
            derived++;
            if (differ(&ours, theirs) && different++ < 1000)
                fprintf(stderr, "%" PRIx64 ": %d, not %d\n", address, ours.cfa.operand, theirs->cfa.operand);
        }
    }
    vp_cfi_free(cfi);
    printf("%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", places, derived, different);
    return 0;
}
