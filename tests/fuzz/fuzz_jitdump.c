#include "object/jitdump.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Reading a file in two parts gives what reading it at once does. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct vp_jit_clocks now = {.ours = 1000000,
                                             .monotonic = 1000000,
                                             .realtime = UINT64_C(1) << 60,
                                             .cycles = 3000000,
                                             .cycles_per_nanosecond = 3};
    struct vp_jitdump whole = {0}, parts = {0};
    vp_jitdump_add(&whole, data, size, &now);
    size_t first = vp_jitdump_add(&parts, data, size / 2, &now);
    vp_jitdump_add(&parts, data + first, size - first, &now);
    if (whole.names.entries.count != parts.names.entries.count || whole.lines.count != parts.lines.count)
        abort();
    VP_EACH (entry, &whole.names.entries)
        vp_jitdump_line(&whole, entry, entry->start + entry->size - 1);
    vp_jitdump_free(&whole);
    vp_jitdump_free(&parts);
    return 0;
}
