/* kernel_names.h: asks the kernel for one name at a time, through BPF. To read all of /proc/kallsyms would
 * cost more than the rest of a short recording. */
#pragma once

#include "stream/event.h"

struct vp_kernel_names;

/* NULL where BPF may not be used, or the kernel's addresses are hidden. */
struct vp_kernel_names *vp_kernel_names_open(void);
void vp_kernel_names_free(struct vp_kernel_names *names);

/* The function that is there now; its strings last until the next call. */
bool vp_kernel_names_find(struct vp_kernel_names *names, uint64_t address, struct vp_kernel_function *out);
/* Is it in the kernel's own code, which never changes its names? */
bool vp_kernel_names_is_fixed(const struct vp_kernel_names *names, uint64_t address);

/* Cuts up the kernel's "NAME+0xOFFSET/0xSIZE [MODULE]" for that address. */
bool vp_kernel_names_parse(char *text, uint64_t address, struct vp_kernel_function *out);
