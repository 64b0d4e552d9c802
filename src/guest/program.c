#include "guest/program.h"

#include <string.h>

enum { CHUNK = 16 * 1024, MAX_COMPARED = 256 << 20, SITE_BITS = 10 };

struct vp_program {
    struct vp_address_space space;
    const struct vp_elf *elf;
    struct vp_file *file;
    struct vp_region region; /* the last one asked for */
    struct vp_sites *sites;
    struct vp_walker *walker;
};

static bool is_code(const struct vp_elf_segment *segment)
{
    return segment->type == PT_LOAD && (segment->flags & PF_X);
}

static const struct vp_elf_segment *code_at(const struct vp_elf *elf, uint64_t address)
{
    VP_EACH (segment, &elf->segments)
        if (is_code(segment) && address - segment->address < segment->file_size)
            return segment;
    return NULL;
}

bool vp_program_covers(const struct vp_elf *elf, uint64_t address)
{
    return code_at(elf, address) != NULL;
}

static bool is_in_memory(const struct vp_elf *elf, const struct vp_space *space, uint64_t offset,
                         uint64_t address, uint64_t size)
{
    uint8_t in_file[CHUNK], in_guest[CHUNK];
    for (uint64_t done = 0; done < size; done += CHUNK) {
        size_t count = (size_t)VP_MIN(size - done, (uint64_t)CHUNK);
        if (size > MAX_COMPARED || !vp_bytes_read(&elf->bytes, offset + done, in_file, count) ||
            !vp_space_read(space, address + done, in_guest, count) || memcmp(in_file, in_guest, count) != 0)
            return false;
    }
    return true;
}

bool vp_program_is_loaded(const struct vp_elf *elf, const struct vp_space *space)
{
    /* The id is the better witness: a kernel may patch its code. */
    const struct vp_elf_section *id = vp_elf_section(elf, ".note.gnu.build-id");
    if (id && (id->flags & SHF_ALLOC) && elf->build_id.length > 0 &&
        is_in_memory(elf, space, id->offset, id->address, id->size))
        return true;
    /* By sections where there are any, since one segment often holds both code and variables. */
    bool any = false;
    VP_EACH (section, &elf->sections) {
        if (section->type != SHT_PROGBITS || !(section->flags & SHF_EXECINSTR))
            continue;
        if (!is_in_memory(elf, space, section->offset, section->address, section->size))
            return false;
        any = true;
    }
    if (any)
        return true;
    VP_EACH (segment, &elf->segments) {
        if (is_code(segment) &&
            !is_in_memory(elf, space, segment->offset, segment->address, segment->file_size))
            return false;
        any |= is_code(segment);
    }
    return any;
}

static struct vp_region *region_at(struct vp_address_space *space, uint64_t address)
{
    struct vp_program *program = (struct vp_program *)space;
    const struct vp_elf_segment *code = code_at(program->elf, address);
    if (code)
        program->region = (struct vp_region){code->address, code->address + code->file_size, code->offset,
                                             program->file, false};
    return code ? &program->region : NULL;
}

struct vp_program *vp_program_new(const char *path, const struct vp_elf *elf,
                                  const struct vp_file_finder *finder)
{
    struct vp_program *program = vp_new(struct vp_program);
    program->elf = elf;
    program->file = vp_new(struct vp_file);
    vp_file_from_object(program->file, vp_object_from_bytes(path, elf->bytes, finder), true);
    program->sites = vp_sites_new(SITE_BITS);
    program->walker = vp_walker_new(program->sites);
    return program;
}

void vp_program_free(struct vp_program *program)
{
    if (!program)
        return;
    vp_file_release(program->file);
    vp_walker_free(program->walker);
    vp_sites_free(program->sites);
    free(program);
}

enum vp_stack_end vp_program_walk(struct vp_program *program, const struct vp_registers *registers,
                                  const struct vp_stack_window *stack, uint8_t mode, bool pc_lags,
                                  vp_frames *frames)
{
    static const struct vp_address_space_ops ops = {.region_at = region_at};
    program->space = (struct vp_address_space){&ops, .mode = mode, .pc_lags = pc_lags};
    if (stack)
        return vp_walk_stack(program->walker, &program->space, registers, stack, frames);
    vp_walk_leaf(program->walker, &program->space, registers->value[vp_arch_of(registers->abi)->pc], frames);
    return VP_END_COPY_TOO_SHORT;
}
