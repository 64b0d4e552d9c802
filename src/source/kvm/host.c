#include "source/kvm/host.h"

#include <sys/resource.h>

#include "base/clock.h"
#include "base/file.h"
#include "source/kvm/vmm.h"

#define PID_LIFETIME (2 * VP_SECOND)

static void attach(struct vp_router *router, int event, const struct vp_routed_counter *facts)
{
    struct vp_kvm_host *host = (struct vp_kvm_host *)router;
    while (host->counters.count <= facts->number)
        vp_vec_push(&host->counters, (struct vp_kvm_counter){.facts = *facts});
    uint64_t cookie = facts->number | (facts->host_too ? 0 : VP_KVM_NOT_FOR_HOST) |
                      (facts->side == VP_GUEST_SIDE ? VP_KVM_ONLY_IN_GUEST : 0) |
                      (facts->side == VP_HOST_SIDE ? VP_KVM_ONLY_IN_HOST : 0) |
                      (facts->is_hardware ? VP_KVM_BY_NMI : 0) | (facts->delayed ? VP_KVM_ONLY_CHAINS : 0);
    bool attached = host->programs.bpf && (!facts->delayed || vp_kvm_cpu.hides_host_work) &&
                    vp_bpf_attach_event(host->programs.bpf, "on_sample", event, cookie);
    host->counters.at[facts->number].without_programs |= !attached || facts->delayed;
}

static void restore(struct vp_router *router, struct vp_event *sample)
{
    vp_kvm_chains_restore(&((struct vp_kvm_host *)router)->programs.chains, sample);
}

static uint32_t vmm_served_by(struct vp_kvm_host *host, const struct vp_event *sample)
{
    uint64_t known = vp_map_get(&host->served, sample->pid);
    if (!known)
        vp_map_put(&host->served, sample->pid, known = vp_vmm_served_by(sample->pid) + UINT64_C(1));
    return (uint32_t)(known - 1);
}

static const struct vp_sink *owner(struct vp_router *router, const struct vp_event *sample)
{
    struct vp_kvm_host *host = (struct vp_kvm_host *)router;
    if (sample->time > host->forget_at) {
        vp_map_free(&host->served);
        vp_map_free(&host->strangers);
        host->forget_at = sample->time + PID_LIFETIME;
    }
    if (sample->raw.in_guest && router->find_guests && !vp_map_get_pointer(&host->owners, sample->pid) &&
        !vp_map_get(&host->strangers, sample->pid)) {
        vp_map_put(&host->strangers, sample->pid, 1);
        router->find_guests(router->context);
    }
    const struct vp_sink *sink = vp_map_get_pointer(&host->owners, sample->pid);
    if (sink || host->owners.count == 0 || sample->pid == 0 || sample->raw.mode != VP_MODE_KERNEL ||
        sample->raw.stack_length > 0)
        return sink;
    return vp_map_get_pointer(&host->owners, vmm_served_by(host, sample));
}

static uint64_t intercepted(struct vp_router *router, uint32_t cpu, uint32_t counter)
{
    const struct vp_bpf *bpf = ((struct vp_kvm_host *)router)->programs.bpf;
    struct vp_kvm_intercepted counts;
    return bpf && vp_bpf_get(vp_bpf_map(bpf, "intercepted"), &cpu, &counts)
               ? counts.by_counter[counter & VP_KVM_COUNTER_MASK]
               : 0;
}

static void replace(struct vp_router *router, uint32_t counter)
{
    struct vp_kvm_host *host = (struct vp_kvm_host *)router;
    if (counter < host->counters.count)
        host->counters.at[counter].replaced = true;
}

static void free_host(struct vp_router *router)
{
    struct vp_kvm_host *host = (struct vp_kvm_host *)router;
    vp_kvm_programs_free(&host->programs);
    vp_host_neighbours_free(&host->neighbours);
    vp_vec_free(&host->counters);
    vp_map_free(&host->owners);
    vp_map_free(&host->served);
    vp_map_free(&host->strangers);
    free(host);
}

struct vp_router *vp_kvm_host_new(struct vp_router_options options)
{
    if (!vp_kvm_is_loaded())
        return NULL;
    struct vp_kvm_host *host = vp_new(struct vp_kvm_host);
    host->router = (struct vp_router){.attach = attach,
                                      .restore = restore,
                                      .owner = owner,
                                      .intercepted = intercepted,
                                      .replace = replace,
                                      .free = free_host};
    host->is_recorded = options.host_is_recorded;
    vp_raise_file_limit();
    if (!options.may_use_bpf)
        vp_err_set(&host->why_not, VP_E_USAGE, NULL, "--no-bpf was given");
    else if (!vp_kvm_programs_load(&host->programs, options, &host->why_not))
        vp_kvm_programs_free(&host->programs);
    return &host->router;
}
