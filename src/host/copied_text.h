/* copied_text.h: a program may replace its code with an anonymous copy, to have it on huge pages. The file
 * still describes it, if the bytes are the same. */
#pragma once

#include "host/tasks.h"

enum vp_likeness { VP_ALIKE, VP_UNLIKE, VP_UNTOLD /* unreadable, or too uniform to tell */ };

/* Compares the thread's memory near an address in the region with the region's file. */
enum vp_likeness vp_compare_with_file(const struct vp_region *region, uint32_t tid, uint64_t address);
