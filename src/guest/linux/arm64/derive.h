/* derive.h: the steps of a derivation that only arm64 has, as vp_linux_cpu lists them. */
#pragma once

#include "guest/linux/kernel.h"

struct vp_derivation;

/* Where RAM is mapped and where its struct pages lie, from the variable mem_section. False until the kernel
 * has filled that in. */
bool vp_arm64_learn_memory_map(struct vp_kernel *kernel, uint64_t variable);

bool vp_arm64_derive_root_table(struct vp_derivation *d);
bool vp_arm64_derive_current_task(struct vp_derivation *d);
bool vp_arm64_derive_cpu_count(struct vp_derivation *d);
bool vp_arm64_derive_memory_map(struct vp_derivation *d);
bool vp_arm64_derive_thread_pointer(struct vp_derivation *d);
bool vp_arm64_is_process_root(const struct vp_derivation *d, uint64_t mm, uint64_t table);
