#include "source/qemu/heap.h"

#include "base/proc.h"

#define MAX_SEARCHED_REGION (512 * VP_MIB)
#define PIECE (256 * VP_KIB)

static bool holds_guest_ram(const struct vp_ram_map *ram, const struct vp_proc_region *region)
{
    for (uint32_t i = 0; i < ram->count; i++)
        if (ram->regions[i].host_address - region->start < region->end - region->start)
            return true;
    return false;
}

void vp_heap_visit(const struct vp_emulator_access *access, bool proper, vp_heap_visitor *visit,
                   void *context)
{
    VP_FREED char *maps = vp_proc_maps((uint32_t)access->pid, (uint32_t)access->pid);
    VP_FREED uint8_t *bytes = vp_realloc(NULL, PIECE + VP_HEAP_OVERLAP, 1);
    struct vp_proc_region region;
    for (char *rest = maps; vp_proc_next_region(&rest, &region);) {
        if (strcmp(region.permissions, "rw-p") != 0 || strcmp(region.path, proper ? "[heap]" : "") != 0 ||
            region.end - region.start > MAX_SEARCHED_REGION || holds_guest_ram(access->ram, &region))
            continue;
        for (uint64_t at = region.start; at < region.end; at += PIECE) {
            size_t length = (size_t)VP_MIN(PIECE, region.end - at);
            memset(bytes + length, 0, VP_HEAP_OVERLAP);
            if (access->process.read(access->process.context, at, bytes,
                                     (size_t)VP_MIN(PIECE + VP_HEAP_OVERLAP, region.end - at)))
                visit(context, at, bytes, length);
        }
    }
}
