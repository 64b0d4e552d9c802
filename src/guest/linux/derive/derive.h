/* derive.h: works out what a kernel does not say of itself: the addresses of its variables if kallsyms lists
 * only functions, and the layouts of its structures if it has no BTF. Code and the order of members suggest
 * an answer, and the live structures must bear it out. What they do not bear out stays absent. */
#pragma once

#include "guest/linux/kernel.h"

struct vp_derivation;

/* NULL if the kernel needs none. Otherwise it has searched the kernel's image, which is slow but needed only
 * once. It borrows both arguments; `symbols` are the kernel's own. */
struct vp_derivation *vp_derivation_new(struct vp_kernel *kernel, const struct vp_ksyms *symbols);
void vp_derivation_free(struct vp_derivation *derivation);

/* Adds to the kernel what can be verified now, and tells whether there was any. A later call may add more:
 * the guest may have been booting, may have changed a list as it was read, or may have had no module yet. */
bool vp_derive(struct vp_derivation *derivation);
bool vp_derivation_is_complete(const struct vp_derivation *derivation);
