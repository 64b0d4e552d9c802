#include "source/kvm/programs.h"

#include "base/file.h"
#include "base/map.h"
#include "perfabi/open.h"
#include "perfabi/records.h"
#include "source/kvm/last_exit.h"

enum { LEAST_VCPUS = 512, VCPUS_PER_CPU = 16 };
enum { LEAST_CHAIN_BYTES = 1 << 20, CHAIN_BYTES_PER_CPU = 1 << 18, MOST_CHAIN_BYTES = 1 << 26 };

extern const struct vp_bpf_code vp_kvm_code;

bool vp_kvm_programs_possible(struct vp_err *err)
{
    return vp_bpf_usable(err) && vp_kvm_variant_is_loaded(err);
}

static int open_event(struct vp_kvm_programs *programs, uint32_t type, uint64_t config, uint32_t cpu)
{
    struct perf_event_attr attr = vp_perf_attr(type, config);
    int event = vp_perf_open(&attr, -1, (int)cpu, 0);
    if (event >= 0)
        vp_vec_push(&programs->events, event);
    return event;
}

/* Two events without a ring on each online CPU, which make KVM cache the guest's address: at a sample (see
 * send_guest_sample), and at each exit. Without the second, fewer exits have a known site. */
static bool open_pokes(struct vp_kvm_programs *programs, uint32_t cpus, bool at_exits)
{
    struct vp_kvm_tracepoints tracepoints;
    at_exits = at_exits && vp_kvm_tracepoints_find(&tracepoints);
    for (uint32_t cpu = 0; cpu < cpus; cpu++) {
        int event = open_event(programs, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_BPF_OUTPUT, cpu);
        if (event >= 0 ? !vp_bpf_put(vp_bpf_map(programs->bpf, "pokes"), &cpu, &event) : errno != ENODEV)
            return false;
        if (at_exits)
            open_event(programs, PERF_TYPE_TRACEPOINT, tracepoints.exit, cpu);
    }
    return true;
}

bool vp_kvm_programs_load(struct vp_kvm_programs *programs, struct vp_router_options options,
                          struct vp_err *err)
{
    if (!vp_kvm_programs_possible(err))
        return false;
    uint32_t cpus = vp_bpf_cpus(), vcpus = VP_MAX((uint32_t)LEAST_VCPUS, VCPUS_PER_CPU * cpus);
    struct vp_kvm_settings settings = {vp_kvm_variant(), !vp_kvm_has_all_registers(), options.awaits_guests,
                                       options.counts_exits, (uint32_t)getpagesize()};
    bool kicks = settings.cached_only && options.may_stop;
    uint32_t chain_bytes = LEAST_CHAIN_BYTES;
    while (chain_bytes < VP_MIN(cpus * CHAIN_BYTES_PER_CPU, (uint32_t)MOST_CHAIN_BYTES))
        chain_bytes *= 2;
    const struct vp_bpf_size sizes[] = {{"scratches", cpus},
                                        {"kick_scratches", kicks ? cpus : 1},
                                        {"vcpus", vcpus},
                                        {"captures", vcpus},
                                        {"intercepted", cpus},
                                        {vp_kvm_cpu.hides_host_work ? "chains" : NULL, chain_bytes},
                                        {0}};
    struct vp_bpf_setup setup = {sizes, &settings, sizeof settings,
                                 kicks || !vp_kvm_cpu.sync ? NULL : "on_return"};
    struct vp_bpf *bpf = vp_bpf_load(&vp_kvm_code, &setup, err);
    if (!(programs->bpf = bpf))
        return false;
    programs->handles = (struct vp_kvm_handles){vp_bpf_map(bpf, "claims"),    vp_bpf_map(bpf, "vcpus"),
                                                vp_bpf_map(bpf, "memories"),  vp_bpf_map(bpf, "captures"),
                                                vp_bpf_map(bpf, "processes"), vp_bpf_map(bpf, "kicks"),
                                                vp_bpf_map(bpf, "rings"),     vp_bpf_program(bpf, "on_file")};
    bool attached = ((!settings.cached_only || open_pokes(programs, cpus, options.counts_exits)) &&
                     (!vp_kvm_cpu.hides_host_work ||
                      vp_bpf_ring_map(&programs->chains.ring, vp_bpf_map(bpf, "chains"), chain_bytes)) &&
                     (!kicks || (vp_bpf_attach_tracepoint(bpf, "on_run", "kvm_fpu") &&
                                 vp_bpf_attach_tracepoint(bpf, "on_return", "kvm_userspace_exit"))) &&
                     (!options.counts_exits || (vp_bpf_attach_tracepoint(bpf, "on_entry", "kvm_entry") &&
                                                vp_bpf_attach_tracepoint(bpf, "on_exit", "kvm_exit"))));
    if (programs->chains.ring.size)
        vp_bpf_ring_withhold(&programs->chains.ring);
    return attached || vp_fail_errno(err, "raise the limit on open files", "cannot attach the BPF programs");
}

void vp_kvm_programs_free(struct vp_kvm_programs *programs)
{
    VP_EACH (event, &programs->events)
        close(*event);
    vp_vec_free(&programs->events);
    vp_kvm_chains_free(&programs->chains);
    vp_bpf_free(programs->bpf);
    programs->bpf = NULL;
}

bool vp_kvm_survey(const struct vp_kvm_handles *handles, uint32_t pid, struct vp_kvm_survey *out)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer bytes = {0};
    VP_CLOSED int fd = vp_bpf_iterate(handles->iterator, pid);
    for (ssize_t count = 1; fd >= 0 && (count > 0 || (count < 0 && errno == EAGAIN));)
        count = vp_read_some(fd, &bytes, 65536);
    out->vcpus.count = out->slots.count = 0;
    uint64_t vm = 0;
    VP_SCOPED(vp_map_free) struct vp_map seen = {0};
    bool is_repeat = false; /* a VMM may have several descriptors for one vCPU */
    for (size_t offset = 0; bytes.count - offset >= VP_KVM_SLOT_FINDING_SIZE;) {
        struct vp_kvm_finding finding = {0};
        memcpy(&finding, bytes.at + offset, VP_MIN(sizeof finding, bytes.count - offset));
        bool is_vcpu = finding.kind == VP_KVM_FOUND_VCPU;
        offset = VP_MIN(bytes.count, offset + (is_vcpu ? sizeof finding : VP_KVM_SLOT_FINDING_SIZE));
        if (finding.pid != pid || (vm && finding.vm != vm))
            continue;
        vm = finding.vm;
        if (is_vcpu) {
            is_repeat = vp_map_get(&seen, finding.vcpu.address);
            vp_map_put(&seen, finding.vcpu.address, 1);
        }
        if (is_repeat)
            continue;
        if (is_vcpu)
            vp_vec_push(&out->vcpus, finding.vcpu);
        else
            vp_vec_push(&out->slots, finding.slot);
    }
    return out->vcpus.count > 0;
}

void vp_kvm_survey_free(struct vp_kvm_survey *survey)
{
    vp_vec_free(&survey->vcpus);
    vp_vec_free(&survey->slots);
}
