#include "base/cursor.h"
#include "object/member.h"
#include "object/packed.h"
#include "object/split_dwarf.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input is a .dwp or .dwo file, and also one that may have members. What comes out of it must open again.
 */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct vp_bytes bytes = vp_bytes_of_memory(data, size);
    struct vp_members members = {0};
    vp_member_start(&members, &bytes, size);
    vp_map_free(&members.starts);
    free(vp_member_path(&bytes, "outer", size / 2));

    VP_SCOPED(vp_split_file_close) struct vp_split_file file = {0};
    if (!vp_split_file_open(&file, bytes))
        return 0;
    const struct vp_elf_section *index = vp_debug_section(&file.elf, ".debug_cu_index");
    for (uint64_t slot = 0; slot < 4; slot++) {
        uint64_t id = index ? vp_cursor_at(vp_cursor_on(data, size), index->offset + 16 + 8 * slot, 8) : 0;
        VP_SCOPED(vp_buffer_free) struct vp_buffer unit = {0};
        VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
        if (vp_split_file_extract(&file, id, &unit) &&
            (!vp_elf_open(&elf, vp_bytes_of_memory(unit.at, unit.count)) ||
             !vp_elf_section(&elf, ".debug_info.dwo")))
            abort();
    }
    return 0;
}
