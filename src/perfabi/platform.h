/* platform.h: what this machine is, which decides what can be done about its counters. */
#pragma once

#include <stdbool.h>

enum vp_platform_kind {
    VP_BARE_METAL,
    VP_ON_KVM,
    VP_ON_EMULATOR,
    VP_XEN_DOM0,
    VP_XEN_PV,
    VP_XEN_HVM,
    VP_ON_OTHER
};

struct vp_platform {
    enum vp_platform_kind kind;
    const char *key; /* for JSON: "bare-metal", "kvm", "xen-dom0" and so on */
    char description[64];
    bool in_container;
};

struct vp_platform vp_platform(void);
/* What the CPU calls its hypervisor; false if it admits to none. One for each architecture. */
bool vp_hypervisor_signature(char out[static 13]);
