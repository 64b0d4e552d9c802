#include "capture/snapshot.h"

#include "base/memory.h"

const struct vp_stack_window *vp_snapshot_windows(const struct vp_snapshot *snapshot,
                                                  struct vp_stack_window windows[VP_MAX_CAPTURES])
{
    const struct vp_stack_window *first = NULL;
    uint32_t size = VP_MIN(snapshot->byte_count, (uint32_t)VP_MAX_CAPTURE_BYTES);
    for (uint32_t i = VP_MIN(snapshot->capture_count, (uint32_t)VP_MAX_CAPTURES); i-- > 0;) {
        const struct vp_capture *part = &snapshot->captures[i];
        if (part->offset > size || part->length > size - part->offset)
            continue;
        windows[i] =
            (struct vp_stack_window){part->address, snapshot->bytes + part->offset, part->length, first};
        first = &windows[i];
    }
    return first;
}
