/* kernel.h: names in this machine's kernel and modules, from kallsyms. All zero names nothing. */
#pragma once

#include "object/symbols.h"
#include "stream/event.h"

struct vp_host_kernel_image {
    struct vp_image image;
    uint64_t start, end;
};

struct vp_host_kernel {
    struct vp_symbols symbols;
    VP_VEC(struct vp_host_kernel_image) images; /* the kernel's, then the modules' */
};

/* Replaces what was known. `modules` has "NAME SIZE 0xADDRESS" on each line. */
void vp_host_kernel_load(struct vp_host_kernel *kernel, const char *kallsyms, const char *modules);
/* Ignores one that lies outside its module, as that was when loaded. */
void vp_host_kernel_add(struct vp_host_kernel *kernel, const struct vp_kernel_function *function);
/* Could a module that `former` had, and `kernel` lacks, have been at that address? */
bool vp_host_kernel_lost_module(const struct vp_host_kernel *former, const struct vp_host_kernel *kernel,
                                uint64_t address);
/* Gives the images the build ids of the running kernel and its modules. */
void vp_host_kernel_read_build_ids(struct vp_host_kernel *kernel);
/* Sets the frame's image, address, symbol, symbol_offset and unnamed. */
void vp_host_kernel_name(const struct vp_host_kernel *kernel, uint64_t address, struct vp_frame *frame);
void vp_host_kernel_free(struct vp_host_kernel *kernel);
