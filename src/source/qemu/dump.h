/* dump.h: a guest that is the ELF file of QEMU's dump-guest-memory, or of virsh dump --memory-only. */
#pragma once

#include "relay/hypervisor.h"
#include "relay/kind.h"

extern const struct vp_guest_kind vp_dump_kind;

/* All zero is empty. */
struct vp_dump {
    struct vp_ram_map ram; /* its host addresses are offsets in the file */
    VP_VEC(struct vp_vcpu_state) vcpus;
};

/* The bytes are not trusted. `name` is for messages. Free `vcpus` either way. */
bool vp_dump_parse(struct vp_bytes bytes, const char *name, struct vp_dump *out, struct vp_err *err)
    VP_MUST_USE;
