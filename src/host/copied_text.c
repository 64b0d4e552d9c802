#include "host/copied_text.h"

#include <fcntl.h>

#include "base/file.h"

enum { COMPARED = 512 };

enum vp_likeness vp_compare_with_file(const struct vp_region *region, uint32_t tid, uint64_t address)
{
    const struct vp_elf *elf = vp_object_elf(region->file->object);
    uint8_t running[COMPARED], stored[COMPARED];
    address -= address % COMPARED;
    uint64_t offset = address - region->start + region->offset;
    size_t count =
        elf && offset < elf->bytes.size ? (size_t)VP_MIN(elf->bytes.size - offset, (uint64_t)COMPARED) : 0;
    if (count < 2)
        return VP_UNLIKE;
    VP_FREED char *path = vp_format("/proc/%u/mem", tid);
    VP_CLOSED int memory = open(path, O_RDONLY | O_CLOEXEC);
    if (!vp_read_at(memory, address, running, count) || !vp_bytes_read(&elf->bytes, offset, stored, count))
        return VP_UNTOLD;
    if (memcmp(running, stored, count) != 0)
        return VP_UNLIKE;
    return memcmp(stored, stored + 1, count - 1) == 0 ? VP_UNTOLD : VP_ALIKE;
}
