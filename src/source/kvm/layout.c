#include "source/kvm/layout.h"

#include "base/proc.h"
#include "base/text.h"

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
            region.end - region.start >= VP_KVM_LEAST_RAM)
            vp_vec_push(&all, (struct vp_ram_region){0, region.end - region.start, region.start});
    vp_vec_sort(&all, vp_kvm_compare_sizes);
    for (size_t i = all.count - VP_MIN(all.count, (size_t)MOST_MAPPINGS); i < all.count; i++)
        vp_vec_push(out, all.at[i]);
}
