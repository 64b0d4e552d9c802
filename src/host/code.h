/* code.h: copies this machine's hot code that annotate could not find again by a build id: the kernel's
 * as it was patched, generated code, the vDSO, and files that have no id. */
#pragma once

#include "process/address_space.h"

struct vp_host_code;

struct vp_host_code *vp_host_code_new(void);
/* May set the sample's code, which is valid until the next call. The sample is the tracker's, and the space
 * its process's. */
void vp_host_code_attach(struct vp_host_code *code, struct vp_address_space *space,
                         const struct vp_raw_sample *raw, struct vp_sample *sample);
/* A new file begins, which has none of the copies so far. */
void vp_host_code_begin_file(struct vp_host_code *code);
void vp_host_code_free(struct vp_host_code *code);
