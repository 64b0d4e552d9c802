#include "perfabi/counter.h"

#include "perfabi/platform.h"

const struct vp_perf_variant *vp_perf_counter_on(const struct vp_perf_counter *counter, uint32_t cpu)
{
    for (size_t i = 0; i < counter->variant_count; i++)
        if (counter->variants[i].everywhere || vp_cpuset_has(&counter->variants[i].cpus, cpu))
            return &counter->variants[i];
    return NULL;
}

void vp_perf_counter_apply(const struct vp_perf_counter *counter, const struct vp_perf_variant *variant,
                           struct perf_event_attr *attr)
{
    attr->type = variant->type;
    attr->config = variant->config[0];
    attr->config1 = variant->config[1];
    attr->config2 = variant->config[2];
    attr->exclude_user = counter->exclude_user;
    attr->exclude_kernel = counter->exclude_kernel;
    attr->exclude_hv = counter->exclude_hypervisor;
    attr->precise_ip = counter->precision & VP_BEST_PRECISION;
    attr->exclude_host = vp_perf_counter_is_hardware(counter) && counter->side == VP_GUEST_SIDE;
    /* With a mediated PMU, any other event is refused while a guest runs, and keeps new ones from starting.
     */
    attr->exclude_guest = (vp_perf_counter_is_hardware(counter) && counter->side == VP_HOST_SIDE) ||
                          (vp_perf_counter_is_on_core(counter) && vp_pmu_is_mediated());
}

/* Intel turns precise events off for a guest, and AMD makes them with IBS, which is another PMU. */
bool vp_perf_counter_sees_guests(const struct vp_perf_counter *counter)
{
    return !vp_perf_counter_is_hardware(counter) ||
           (vp_perf_counter_is_on_core(counter) && counter->precision == 0 && !vp_pmu_is_mediated());
}

bool vp_perf_counters_fire_together(const struct vp_perf_counter *one, const struct vp_perf_counter *other)
{
    return one->class != VP_COUNTS_TIME && one->variants[0].type == PERF_TYPE_SOFTWARE &&
           other->variants[0].type == PERF_TYPE_SOFTWARE &&
           one->variants[0].config[0] == other->variants[0].config[0];
}
