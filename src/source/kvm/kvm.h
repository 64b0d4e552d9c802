/* kvm.h: guests that run under this machine's KVM, whatever started them (docs/kvm.md). */
#pragma once

#include "relay/kind.h"

extern const struct vp_guest_kind vp_kvm_kind, vp_libvirt_kind;
