/* guest.h: one KVM guest as a source. It puts together what its reader names, the host's work for it, the
 * time in which its vCPUs do not run, and its exits. */
#pragma once

#include "relay/relay.h"
#include "source/kvm/vmm.h"

/* The spec's router is a struct vp_kvm_host. */
struct vp_source *vp_kvm_guest_open(const struct vp_guest_spec *spec, const struct vp_vmm *vmm,
                                    uint32_t machine, struct vp_err *err);
