/* code.h: what lies at an address in the kernel's half: the kernel itself, a module or a BPF program.
 * The last two come and go, so each is checked against the guest once in every sample that meets it. */
#pragma once

#include "guest/linux/kernel.h"

struct vp_code;

/* Valid until the next vp_code_next_sample. */
struct vp_code_place {
    const struct vp_image *image; /* NULL: in no known code */
    const char *symbol;           /* NULL: none covers it, and start and end are 0 */
    uint64_t start, end;
    const struct vp_orc_table *orc; /* NULL: frame pointers are all that there is */
    uint64_t original;              /* if the code is a copy, of what; that one's rules hold */
};

struct vp_code *vp_code_new(const struct vp_kernel *kernel);
void vp_code_free(struct vp_code *code);
void vp_code_next_sample(struct vp_code *code);

/* Unwind tables are read from the guest only once they are wanted. */
struct vp_code_place vp_code_locate(struct vp_code *code, uint64_t address, bool want_orc);
struct vp_frame vp_code_frame(struct vp_code *code, uint64_t address);
