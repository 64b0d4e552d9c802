#include "process/address_space.h"

static bool read_memory(struct vp_address_space *space, uint64_t address, void *out, size_t count)
{
    return space->ops->read && space->ops->read(space, address, out, count);
}

void vp_region_check(struct vp_region *region, struct vp_address_space *space, uint64_t address, bool filled)
{
    uint8_t running[VP_COMPARED_BYTES], stored[VP_COMPARED_BYTES];
    address -= address % VP_COMPARED_BYTES;
    if (!read_memory(space, address, running, VP_COMPARED_BYTES))
        return;
    /* The last piece of a file is shorter. */
    size_t count = VP_COMPARED_BYTES;
    while (count > 1 && !vp_file_read(region->file, address - region->start + region->offset, stored, count))
        count /= 2;
    bool alike = count > 1 && memcmp(running, stored, count) == 0;
    if (!alike && filled) {
        vp_file_release(region->file);
        region->file = NULL;
    }
    /* Padding is alike in any two programs, and proves nothing. */
    region->doubtful = region->file && (!alike || memcmp(stored, stored + 1, count - 1) == 0);
}

bool vp_read_function(struct vp_address_space *space, const struct vp_frame *frame, uint8_t *out)
{
    uint64_t start = frame->address - frame->symbol_offset;
    return frame->image->kind == VP_IMAGE_FILE
               ? vp_file_read(vp_file_of(frame->image), start, out, frame->symbol_size)
               : read_memory(space, start, out, frame->symbol_size);
}
