/* libvirt.h: from a libvirt domain to the process that runs it. */
#pragma once

#include "source/kvm/vmm.h"

/* By its name, UUID or id. libvirtd is asked only if no running guest has that name or UUID. */
bool vp_libvirt_find(const char *domain, struct vp_vmm *out, struct vp_err *err) VP_MUST_USE;
