#include <stdlib.h>

#include "guest/linux/layout.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct vp_layout layout;
    if (!vp_layout_from_btf(&layout, data, size, 8))
        return 0;
    for (size_t i = 0; i < VP_FIELD_COUNT; i++)
        if ((uint64_t)layout.of[i].offset + layout.of[i].size > VP_MAX_STRUCT)
            abort();
    return 0;
}
