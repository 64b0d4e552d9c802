/* named_ranges.h: code that belongs to no file and to no one process: what the kernel generates, and what the
 * user has named. All zero is empty. */
#pragma once

#include "object/perfmap.h"
#include "stream/event.h"

struct vp_named_ranges {
    struct vp_perfmap by_kernel, by_user;
    struct vp_map
        newest_of_name; /* the user's, by a hash; an entry's tag leads to the one before. Both + 1. */
    struct vp_image bpf, ftrace, kprobes, in_kernel, in_user;
};

void vp_named_ranges_apply(struct vp_named_ranges *ranges, const struct vp_range *range, uint64_t time);
/* True if it has set the frame's image and name. The user's name wins. */
bool vp_named_ranges_name(const struct vp_named_ranges *ranges, uint64_t address, uint64_t time,
                          bool in_kernel, struct vp_frame *frame);
void vp_named_ranges_free(struct vp_named_ranges *ranges);
