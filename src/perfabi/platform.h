/* platform.h: what this machine is, which decides what can be done about its counters. */
#pragma once

#include <stdbool.h>

struct vp_platform {
    const char *key;        /* for JSON: "bare-metal", "kvm" and so on */
    const char *pmu_remedy; /* how to get working counters */
    char description[64];
    bool in_container;
};

struct vp_platform vp_platform(void);
/* As with perf, SYSFS_PATH stands in for /sys. */
const char *vp_sysfs(void);
/* Do KVM's guests get the PMU to themselves while they run? */
bool vp_pmu_is_mediated(void);
/* The names that the CPU gives for its hypervisor, which may pose as another first. False if it admits to
 * none. Each architecture has its own. */
bool vp_hypervisor_signatures(const char *sysfs, char out[static 2][13]);
