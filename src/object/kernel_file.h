/* kernel_file.h: one function in a vmlinux or a module's file that has the recorded build id. It is found by
 * its name, since the kernel and its modules are loaded anywhere. */
#pragma once

#include "object/lines.h"

struct vp_kernel_function;

/* A descriptor of candidate number `attempt` for an image in the kernel, or -1. */
int vp_kernel_file_open(const struct vp_image *image, const struct vp_search *search, unsigned attempt);

/* NULL if there is no such file, or its functions of that name cannot be told apart. */
struct vp_kernel_function *vp_kernel_function_open(const struct vp_frame *frame,
                                                   const struct vp_search *search);
/* As it was built, before the kernel patched it. Of length 0 if the file has no code. */
struct vp_code_copy vp_kernel_function_code(const struct vp_kernel_function *function);
bool vp_kernel_function_line(struct vp_kernel_function *function, uint64_t offset, struct vp_line *out);
void vp_kernel_function_free(struct vp_kernel_function *function);
