/* worker.h: a KVM guest's probe. It keeps the BPF programs told of the guest's RAM and capture programs, and
 * passes the snapshots in the guest's ring on to the sandboxed reader. */
#pragma once

#include "source/kvm/orders.h"

extern const struct vp_hv_ops vp_kvm_ops;
