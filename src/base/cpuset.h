/* cpuset.h: sets of CPUs, written as the kernel writes them: "0-3,8". */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { VP_MAX_CPUS = 8192 };

struct vp_cpuset {
    uint64_t bits[VP_MAX_CPUS / 64];
};

bool vp_cpuset_parse(const char *text, struct vp_cpuset *out);
void vp_cpuset_online(struct vp_cpuset *out);
unsigned vp_cpuset_count(const struct vp_cpuset *set);

static inline bool vp_cpuset_has(const struct vp_cpuset *set, uint32_t cpu)
{
    return cpu < VP_MAX_CPUS && (set->bits[cpu / 64] >> (cpu % 64) & 1);
}

static inline void vp_cpuset_add(struct vp_cpuset *set, uint32_t cpu)
{
    set->bits[cpu / 64] |= UINT64_C(1) << (cpu % 64);
}
