#include "base/cpuset.h"

#include "base/file.h"
#include "base/text.h"

static void add_range(struct vp_cpuset *set, uint64_t first, uint64_t last)
{
    for (uint64_t cpu = first; cpu <= last && cpu < VP_MAX_CPUS; cpu++)
        vp_cpuset_add(set, (uint32_t)cpu);
}

bool vp_cpuset_parse(const char *text, struct vp_cpuset *out)
{
    *out = (struct vp_cpuset){0};
    VP_FREED char *copy = vp_strdup(text);
    for (char *rest = copy, *range; (range = strsep(&rest, ","));) {
        const char *start = strsep(&range, "-");
        uint64_t first, last;
        if (!vp_parse_number(start, 0, VP_MAX_CPUS - 1, &first) ||
            !vp_parse_number(range ? range : start, first, VP_MAX_CPUS - 1, &last))
            return false;
        add_range(out, first, last);
    }
    return true;
}

void vp_cpuset_online(struct vp_cpuset *out)
{
    VP_FREED char *text = vp_read_text("/sys/devices/system/cpu/online", 64 * VP_KIB);
    if (text && vp_cpuset_parse(text, out))
        return;
    long count = sysconf(_SC_NPROCESSORS_ONLN);
    *out = (struct vp_cpuset){0};
    add_range(out, 0, count > 0 ? (uint64_t)count - 1 : 0);
}

unsigned vp_cpuset_count(const struct vp_cpuset *set)
{
    unsigned count = 0;
    for (size_t i = 0; i < VP_COUNT(set->bits); i++)
        count += (unsigned)__builtin_popcountll(set->bits[i]);
    return count;
}
