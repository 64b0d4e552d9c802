#include "stream/sample.h"

#include <stdatomic.h>
#include <string.h>

bool vp_build_id_equal(const struct vp_build_id *a, const struct vp_build_id *b)
{
    return a->length == b->length && memcmp(a->bytes, b->bytes, a->length) == 0;
}

const char *vp_mode_name(unsigned mode)
{
    static const char *const names[VP_MODE_COUNT] = {"user", "kernel", "hypervisor", "idle", "host", "steal"};
    return mode < VP_MODE_COUNT ? names[mode] : "other";
}

uint64_t vp_image_serial(void)
{
    static _Atomic uint64_t last;
    return ++last;
}
