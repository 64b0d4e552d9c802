#include "object/perfmap.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Reading a file in two parts gives what reading it at once does. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    struct vp_perfmap whole = {0}, parts = {0};
    size_t all = vp_perfmap_add(&whole, text, size), first = vp_perfmap_add(&parts, text, size / 2);
    if (first + vp_perfmap_add(&parts, text + first, size - first) != all ||
        whole.entries.count != parts.entries.count)
        abort();
    VP_EACH (entry, &whole.entries)
        if (!whole.full && whole.entries.count < 1000 &&
            vp_perfmap_find(&whole, entry->start + entry->size - 1) < entry)
            abort();
    vp_perfmap_free(&whole);
    vp_perfmap_free(&parts);
    return 0;
}
