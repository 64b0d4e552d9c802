#include "source/kvm/layout.h"

#include "base/proc.h"
#include "base/text.h"

#define MIB UINT64_C(0x100000)
#define HIGH_RAM (4096 * MIB)
#define STEP (32 * MIB)
enum { MOST_MAPPINGS = 4 };

bool vp_kvm_is_device(const char *path)
{
    static const char *const memory[] = {"/dev/shm/", "/dev/hugepages", "/dev/zero", "/dev/dax"};
    for (size_t i = 0; i < VP_COUNT(memory); i++)
        if (vp_starts_with(path, memory[i]))
            return false;
    return vp_starts_with(path, "/dev/") || vp_starts_with(path, "/sys/") ||
           vp_starts_with(path, "anon_inode:");
}

int vp_kvm_compare_sizes(const void *left, const void *right)
{
    return VP_COMPARE(((const struct vp_ram_region *)left)->size,
                      ((const struct vp_ram_region *)right)->size);
}

void vp_kvm_ram_mappings(uint32_t pid, vp_kvm_mappings *out)
{
    VP_FREED char *maps = vp_proc_maps(pid, pid);
    VP_FREED vp_kvm_mappings all = {0};
    struct vp_proc_region region;
    for (char *rest = maps; maps && vp_proc_next_region(&rest, &region);)
        if (region.permissions[1] == 'w' && !vp_kvm_is_device(region.path) &&
            region.end - region.start >= STEP)
            vp_vec_push(&all, (struct vp_ram_region){0, region.end - region.start, region.start});
    vp_vec_sort(&all, vp_kvm_compare_sizes);
    for (size_t i = all.count - VP_MIN(all.count, (size_t)MOST_MAPPINGS); i < all.count; i++)
        vp_vec_push(out, all.at[i]);
}

static void add(vp_kvm_layouts *out, uint64_t low_size, uint64_t low_at, uint64_t high_size, uint64_t high_at)
{
    /* No VMM makes a hole below the first gigabyte. */
    uint64_t high_start = low_size < 1024 * MIB ? low_size : HIGH_RAM;
    if (low_size <= HIGH_RAM)
        vp_vec_push(out, (struct vp_kvm_layout){{0, low_size, low_at}, {high_start, high_size, high_at}});
}

static void add_from(const vp_kvm_mappings *mappings, size_t index, uint64_t start, uint64_t size,
                     vp_kvm_layouts *out)
{
    add(out, size, start, 0, 0);
    /* QEMU cuts one mapping in two. */
    for (uint64_t low = 1024 * MIB; low < VP_MIN(size, HIGH_RAM); low += STEP)
        add(out, low, start, size - low, start + low);
    /* Others map each part by itself. The second then lies below the first, and the two may show as one. */
    VP_EACH (other, mappings)
        if (other != &mappings->at[index])
            add(out, size, start, other->size, other->host_address);
    for (uint64_t low = STEP; low < VP_MIN(size, HIGH_RAM); low += STEP)
        add(out, low, start + size - low, size - low, start);
}

void vp_kvm_usual_layouts(const vp_kvm_mappings *mappings, vp_kvm_layouts *out)
{
    for (size_t i = mappings->count; i-- > 0;) {
        /* A small neighbour, on either side, may show as a part of it. */
        uint64_t size = mappings->at[i].size, start = mappings->at[i].host_address, odd = size % MIB;
        add_from(mappings, i, start, size - odd, out);
        if (odd)
            add_from(mappings, i, start + odd, size - odd, out);
    }
}

uint64_t vp_kvm_sure_low_ram(const struct vp_kvm_layout *layout, uint64_t known)
{
    uint64_t size = layout->low.size;
    return VP_MIN(size, size < 2816 * MIB ? size : VP_MAX(2048 * MIB, known + 64 * MIB));
}
