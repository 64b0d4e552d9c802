#include <stdlib.h>

#include "guest/linux/layout.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct vp_types types;
    struct vp_layout layout;
    if (!vp_types_from_btf(data, size, 8, &types))
        return 0;
    vp_layout_learn(&layout, &types);
    types.free(types.context);
    for (size_t i = 0; i < VP_FIELD_COUNT; i++)
        if ((uint64_t)layout.of[i].offset + layout.of[i].size > VP_MAX_STRUCT)
            abort();
    return 0;
}
