#include "relay/hypervisor.h"

#include "base/memory.h"

bool vp_ram_map_read(const struct vp_ram_map *map, struct vp_bytes host, uint64_t address, void *out,
                     size_t count)
{
    while (count > 0) {
        size_t before = vp_upper_bound(map->regions, map->count, sizeof map->regions[0], address);
        const struct vp_ram_region *region = before ? &map->regions[before - 1] : NULL;
        if (!region || address - region->start >= region->size)
            return false;
        size_t piece = (size_t)VP_MIN(count, region->size - (address - region->start));
        if (!host.read(host.context, region->host_address + (address - region->start), out, piece))
            return false;
        address += piece;
        out = (char *)out + piece;
        count -= piece;
    }
    return true;
}
