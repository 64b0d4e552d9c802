/* line_index.h: where in a perf map's file the last line for each address is. Lines that were replaced take
 * no room. To take less still, neighbours merge into one range that points to several lines. All zero is
 * empty. */
#pragma once

#include "object/perfmap.h"

enum { VP_LINE_OFFSET_BITS = 40 };

struct vp_line_range {
    uint64_t start, last;
    uint64_t since; /* when the newest of its lines was written */
    uint64_t span;  /* from the start of its first line to that of its last */
    uint64_t offset : VP_LINE_OFFSET_BITS;
    uint64_t name_hash : 23; /* 0: it is merged, and may have gaps */
    uint64_t contested : 1;  /* an earlier line may have given an address of it another name */
};

typedef VP_VEC(struct vp_line_range) vp_line_index; /* sorted, and none overlaps another */

uint32_t vp_line_name_hash(const char *name);
/* Adds lines that are later than all before. Each is at `base` plus its tag. */
void vp_line_index_add(vp_line_index *index, const struct vp_perfmap_entry *lines, size_t count,
                       uint64_t base);
/* Merges ranges until there are at most that many, those whose lines are closest first. */
void vp_line_index_coarsen(vp_line_index *index, size_t most);
const struct vp_line_range *vp_line_index_find(const vp_line_index *index, uint64_t address);
