#include "object/packed.h"

#include <lzma.h>

#include "base/expansion.h"

enum { MAX_BYTES = 256 << 20, PIECE = 1 << 16, MAX_XZ_MEMORY = 80 << 20 /* xz -9 takes 65 MiB */ };

const struct vp_elf_section *vp_debug_section(const struct vp_elf *elf, const char *name)
{
    VP_FREED char *old_name = vp_format(".z%s", name + 1);
    const struct vp_elf_section *old = vp_elf_section(elf, old_name);
    return old ? old : vp_elf_section(elf, name);
}

bool vp_unpack_mini_debug_info(const struct vp_elf *elf, struct vp_buffer *out)
{
    const struct vp_elf_section *section = vp_elf_section(elf, ".gnu_debugdata");
    VP_FREED uint8_t *packed = vp_elf_copy(elf, section, MAX_BYTES);
    lzma_stream stream = LZMA_STREAM_INIT;
    if (!packed)
        return false;
    lzma_ret result = lzma_stream_decoder(&stream, MAX_XZ_MEMORY, 0);
    stream.next_in = packed;
    stream.avail_in = (size_t)section->size;
    while (result == LZMA_OK && out->count < MAX_BYTES &&
           !vp_is_bomb(section->size, out->count, VP_SECTION_ALLOWANCE, VP_SECTION_RATIO)) {
        stream.next_out = vp_buffer_room(out, PIECE);
        stream.avail_out = PIECE;
        result = lzma_code(&stream, LZMA_FINISH);
        out->count += PIECE - stream.avail_out;
    }
    lzma_end(&stream);
    if (result == LZMA_MEM_ERROR)
        vp_out_of_memory();
    return result == LZMA_STREAM_END;
}

bool vp_elf_holds_bomb(const struct vp_elf *elf)
{
    uint64_t expanded = 0;
    VP_EACH (section, &elf->sections)
        if (__builtin_add_overflow(expanded, vp_section_expanded_size(&elf->bytes, section), &expanded))
            return true;
    return vp_is_bomb(elf->bytes.size, expanded, VP_SECTION_ALLOWANCE, VP_SECTION_RATIO);
}
