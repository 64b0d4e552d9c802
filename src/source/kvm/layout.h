/* layout.h: where a guest's RAM may lie in its VMM, for when BPF cannot ask KVM. These are guesses, which the
 * guest's own kernel has to bear out: see roots.h. */
#pragma once

#include "base/memory.h"
#include "relay/hypervisor.h"

#define VP_KVM_LEAST_RAM (UINT64_C(32) << 20) /* of a part that is looked for */

/* Only their sizes and host addresses are set. */
typedef VP_VEC(struct vp_ram_region) vp_kvm_mappings;

/* Is a mapping of that path one that a read could disturb? */
bool vp_kvm_is_device(const char *path);
/* Of two struct vp_ram_region. */
int vp_kvm_compare_sizes(const void *left, const void *right);
/* Appends the process's largest writable mappings, the smallest first. */
void vp_kvm_ram_mappings(uint32_t pid, vp_kvm_mappings *out);

/* VMMs put RAM below a hole for devices, and the rest above it. */
struct vp_kvm_layout {
    struct vp_ram_region low, high; /* the second may be empty */
};
typedef VP_VEC(struct vp_kvm_layout) vp_kvm_layouts;
