/* cfi.h: the call frame information of one file, .eh_frame or .debug_frame. An FDE is read and evaluated
 * only when an address in it is first asked for, and the rule is kept. So is a failure to read it: what falls
 * in a hole is not read again. Addresses are link-time addresses. */
#pragma once

#include "base/bytes.h"
#include "unwind/arch.h"
#include "unwind/rule.h"

struct vp_cfi_range {
    uint64_t offset, address, size; /* size 0: absent */
};

struct vp_cfi_source {
    struct vp_bytes bytes; /* borrowed */
    const struct vp_arch *arch;
    struct vp_cfi_range frames; /* with a header, any range that holds .eh_frame will do */
    struct vp_cfi_range header; /* .eh_frame_hdr; without it the frames are indexed once */
    bool debug_frame;
};

struct vp_cfi;

struct vp_cfi *vp_cfi_new(const struct vp_cfi_source *source);
void vp_cfi_free(struct vp_cfi *cfi);

/* Valid until the next call. If NULL, *unreadable tells a failed read from the absence of a rule. */
const struct vp_rule *vp_cfi_rule(struct vp_cfi *cfi, uint64_t address, bool *unreadable);
/* The bounds of the FDE that covers the address. This counts as a call for the lifetime of a rule. */
bool vp_cfi_function(struct vp_cfi *cfi, uint64_t address, uint64_t *start, uint64_t *size);
/* Does a function with an FDE start within (after, last]? */
bool vp_cfi_function_starts_within(struct vp_cfi *cfi, uint64_t after, uint64_t last);
