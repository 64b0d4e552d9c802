#include "guest/program.h"

#include <string.h>

enum { CHUNK = 16 * 1024, MAX_COMPARED = 256 << 20 };

static bool is_code(const struct vp_elf_segment *segment)
{
    return segment->type == PT_LOAD && (segment->flags & PF_X);
}

bool vp_program_covers(const struct vp_elf *elf, uint64_t address)
{
    VP_EACH (segment, &elf->segments)
        if (is_code(segment) && address - segment->address < segment->file_size)
            return true;
    return false;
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

bool vp_program_locate(void *program, uint64_t address, struct vp_location *out)
{
    const struct vp_program *self = program;
    if (!vp_program_covers(self->elf, address) || !vp_elf_offset_of(self->elf, address, &out->offset))
        return false;
    out->object = self->object;
    return true;
}
