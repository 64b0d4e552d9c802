#include "capture/snapshot.h"

#include "base/cursor.h"
#include "base/memory.h"

const struct vp_stack_window *vp_snapshot_windows(const struct vp_snapshot *snapshot,
                                                  struct vp_stack_window windows[VP_MAX_RANGES])
{
    struct vp_cursor c =
        vp_cursor_on(snapshot->bytes, VP_MIN(snapshot->byte_count, (uint32_t)VP_SNAPSHOT_BYTES));
    size_t count = 0;
    for (; count < VP_MAX_RANGES; count++) {
        vp_cursor_take(&c, -c.offset % sizeof(uint64_t));
        uint64_t address = vp_cursor_u64(&c), length = vp_cursor_u64(&c);
        const uint8_t *bytes = vp_cursor_take(&c, length);
        if (c.bad)
            break;
        windows[count] = (struct vp_stack_window){address, bytes, (size_t)length, NULL};
        if (count > 0)
            windows[count - 1].next = &windows[count];
    }
    return count > 0 ? windows : NULL;
}
