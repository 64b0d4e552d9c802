#include <string.h>

#include "object/ranges.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    VP_FREED char *line = memcpy(vp_alloc(size + 1, 1), data, size);
    VP_SCOPED(vp_ranges_free) struct vp_ranges ranges = {0};
    struct vp_err err = {0};
    if (!vp_ranges_parse_line(&ranges, line, &err) && (ranges.list.count > 0 || !*err.cause))
        abort();
    VP_EACH (range, &ranges.list)
        if (!*range->name || (!range->removed && range->end <= range->start))
            abort();
    return 0;
}
