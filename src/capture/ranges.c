#include "capture/ranges.h"

#include "base/cursor.h"

void vp_list_ranges(vp_windows *windows, const uint8_t *bytes, size_t count)
{
    /* Another CPU wrote them, and each range's place depends on the one before. */
    enum { CACHE_LINE = 64 };
    for (size_t at = 0; at < count; at += CACHE_LINE)
        __builtin_prefetch(bytes + at);
    for (struct vp_cursor c = vp_cursor_on(bytes, count);;) {
        vp_cursor_take(&c, -c.offset % sizeof(uint64_t));
        uint64_t address = vp_cursor_u64(&c), length = vp_cursor_u64(&c);
        const uint8_t *copied = vp_cursor_take(&c, length);
        if (c.bad)
            return;
        vp_vec_push(windows, (struct vp_stack_window){address, copied, (size_t)length, NULL});
    }
}

const struct vp_stack_window *vp_link_windows(vp_windows *windows)
{
    for (size_t i = 0; i < windows->count; i++)
        windows->at[i].next = i + 1 < windows->count ? &windows->at[i + 1] : NULL;
    return windows->count > 0 ? windows->at : NULL;
}
