/* ranges.h: ranges of addresses that the user names. Addresses are hexadecimal, with or without 0x, and END
 * is the first that is not in the range. */
#pragma once

#include "base/arena.h"
#include "base/memory.h"
#include "stream/event.h"

/* All zero is empty. */
struct vp_ranges {
    VP_VEC(struct vp_range) list;
    struct vp_arena names;
};

/* Appends "NAME:START:END,...", in which a comma or a dash may also stand before END. */
bool vp_ranges_parse_list(struct vp_ranges *ranges, const char *text, struct vp_err *err) VP_MUST_USE;
/* Appends one line: such a list, "[add_mapping] NAME START END" or "remove_mapping NAME". A blank line or a
 * comment adds nothing. */
bool vp_ranges_parse_line(struct vp_ranges *ranges, const char *line, struct vp_err *err) VP_MUST_USE;
/* Appends a file's lines. `complain` is called for each bad one, up to a limit, and the rest still count. */
bool vp_ranges_read(struct vp_ranges *ranges, const char *path, void (*complain)(const struct vp_err *bad),
                    struct vp_err *err) VP_MUST_USE;
void vp_ranges_free(struct vp_ranges *ranges);
