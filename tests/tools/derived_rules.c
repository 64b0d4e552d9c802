/* derived_rules FILE EVERY [named]: for one in EVERY of the file's instructions, holds the rule that its code
 * gives against the one in its unwind tables. With "named", the function's start is known. Prints "PLACES
 * DERIVED DIFFERENT CERTAIN_YET_DIFFERENT". */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "object/derived.h"
#include "unwind/cfi.h"

/* A value may be both in its register and on the stack, and a frame known by two registers. */
static bool differ(const struct vp_rule *ours, const struct vp_rule *theirs)
{
    if (ours->cfa.how == VP_RECOVER_IS_OFFSET && theirs->cfa.how == VP_RECOVER_IS_OFFSET &&
        ours->cfa.number == theirs->cfa.number && ours->cfa.operand != theirs->cfa.operand)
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
    VP_CLOSED int fd = argc > 2 ? open(argv[1], O_RDONLY | O_CLOEXEC) : -1;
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
    VP_SCOPED(vp_symbols_free) struct vp_symbols symbols = {0};
    vp_symbols_finish(&symbols);
    vp_symbols_add_plt(&symbols, &elf);
    struct vp_code_source loaded = vp_code_of_file(&elf, &symbols);
    uint64_t places = 0, derived = 0, different = 0, certain = 0, seen = 0,
             every = strtoull(argv[2], NULL, 10);
    struct vp_code code = {.bytes = &loaded.bytes};
    struct vp_effects effects;
    vp_effects_start(&effects);
    for (uint64_t pc = text->address, next; pc < text->address + text->size; pc = next) {
        const struct vp_rule *found = vp_cfi_rule(cfi, pc, &(bool){0});
        struct vp_executed done = arch->execute(&code, pc, &effects);
        next = pc + (found ? done.length : arch->alignment);
        if (!found || found->outermost || done.flow == VP_FLOW_PADDING || done.flow == VP_FLOW_TRAP ||
            seen++ % every != 0)
            continue;
        struct vp_rule theirs = *found;
        /* Only the table tells that a function's cold part starts within its frame. */
        uint64_t start = pc - theirs.into_function;
        const struct vp_rule *first = vp_cfi_rule(cfi, start, &(bool){0});
        if (argc < 4 || !first || first->cfa.number != arch->sp || first->cfa.operand > (int32_t)arch->word)
            start = 0;
        for (int is_call = 0; is_call <= (done.flow == VP_FLOW_CALL); is_call++) {
            struct vp_made_rule ours;
            uint64_t address = is_call ? next - 1 : pc;
            places++;
            if (!vp_derive_rule(arch, &loaded, address, is_call, start, &ours))
                continue;
            derived++;
            if (!differ(&ours.rule, &theirs))
                continue;
            certain += ours.rule.origin == VP_RULE_DERIVED;
            if (different++ < 1000)
                fprintf(stderr, "%" PRIx64 "%s: %d, not %d%s\n", pc, is_call ? " returns" : "",
                        ours.rule.cfa.operand, theirs.cfa.operand,
                        ours.rule.origin == VP_RULE_DERIVED ? ", for certain" : "");
        }
    }
    vp_cfi_free(cfi);
    printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", places, derived, different, certain);
    return 0;
}
