#include "source/qemu/dump.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A dump is refused with a reason, or has vCPUs and all of its RAM. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct vp_dump dump;
    struct vp_err err = {0};
    struct vp_bytes bytes = vp_bytes_of_memory(data, size);
    dump = (struct vp_dump){0};
    bool ok = vp_dump_parse(bytes, "fuzzed", &dump, &err);
    if (ok ? dump.vcpus.count == 0 : !*err.cause)
        abort();
    for (size_t i = 0; ok && i < dump.ram.count; i++) {
        const struct vp_ram_region *region = &dump.ram.regions[i];
        uint8_t last;
        if (!vp_ram_map_read(&dump.ram, bytes, region->start + region->size - 1, &last, 1))
            abort();
    }
    vp_vec_free(&dump.vcpus);
    return 0;
}
