#include "source/kvm/kvm.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/file.h"
#include "base/remedy.h"
#include "base/text.h"
#include "perfabi/open.h"
#include "source/kvm/guest.h"
#include "source/kvm/host.h"
#include "source/kvm/libvirt.h"
#include "source/kvm/stops.h"
#include "source/kvm/worker.h"

static bool is_readable(const struct vp_vmm *vmm, struct vp_err *err)
{
    if (vmm->machines > 1)
        return vp_fail(err, VP_E_UNSUPPORTED, "run virtprof-agent in them, or give each a process of its own",
                       "process %u runs %u machines, whose time cannot be told apart", vmm->pid,
                       vmm->machines);
    if (vmm->is_refused)
        return vp_vmm_refuse(vmm->pid, err);
    VP_CLOSED int memory = vp_openf(O_RDONLY, "/proc/%u/mem", vmm->pid);
    if (memory < 0)
        return vp_fail_errno(err, VP_RUN_AS_ROOT, "cannot read the memory of process %u", vmm->pid);
    return geteuid() == 0 || vp_perf_paranoid_level() <= 0 ||
           vp_fail(err, VP_E_DENIED, VP_RUN_AS_ROOT,
                   "may not sample the host's CPUs, on which process %u runs", vmm->pid);
}

static bool find_by_pid(const char *target, struct vp_vmm *vmm, struct vp_err *err)
{
    uint64_t pid;
    if (!vp_parse_number(target, 1, INT32_MAX, &pid))
        return vp_fail(err, VP_E_USAGE, "virtprof guests lists each guest's process",
                       "'%s' is not a process id", target);
    return vp_vmm_read((uint32_t)pid, vmm, err);
}

static struct vp_source *open_guest(const struct vp_guest_spec *spec, uint32_t machine, struct vp_err *err)
{
    struct vp_vmm vmm;
    if (!(spec->kind->target_is_pid ? find_by_pid : vp_libvirt_find)(spec->target, &vmm, err))
        return NULL;
    VP_FREED char *remedy = vp_format("%s, and %s", vp_kvm_cpu.how_to_load,
                                      VP_REMEDY("record as root with -a", "record with -a"));
    if (!spec->router)
        return vp_fail_null(err, VP_E_UNSUPPORTED, remedy,
                            "the recording began without the host's events for KVM guests");
    return is_readable(&vmm, err) ? vp_kvm_guest_open(spec, &vmm, machine, err) : NULL;
}

static uint32_t process_by_pid(const char *target, struct vp_err *err)
{
    struct vp_vmm vmm;
    return find_by_pid(target, &vmm, err) ? vmm.pid : 0;
}

static uint32_t process_of_domain(const char *target, struct vp_err *err)
{
    struct vp_vmm vmm;
    return vp_libvirt_find(target, &vmm, err) ? vmm.pid : 0;
}

static void identify(struct vp_guest_spec *spec)
{
    spec->identity.pid = spec->kind->process_of(spec->target, &(struct vp_err){0});
}

static void discover(vp_found_guests *found)
{
    VP_FREED vp_vmms vmms = {0};
    vp_vmm_find_all(&vmms);
    struct vp_err why_not;
    bool has_programs = vmms.count > 0 && vp_kvm_programs_possible(&why_not);
    VP_EACH (vmm, &vmms) {
        struct vp_found_guest guest = {.pid = vmm->pid, .vcpus = vmm->vcpus};
        snprintf(guest.target, sizeof guest.target, "%u", vmm->pid);
        snprintf(guest.name, sizeof guest.name, "%s", vmm->name);
        if (is_readable(vmm, &guest.problem))
            snprintf(guest.method, sizeof guest.method, has_programs ? "%s" : "%s (%s)",
                     vp_kvm_method_words(vp_kvm_method_for(vmm, has_programs, true)), why_not.cause);
        vp_vec_push(found, guest);
    }
}

static bool name_of_process(uint32_t pid, char name[static 64])
{
    struct vp_vmm vmm = {.pid = pid};
    if (!vp_vmm_is_qemu(pid) && !(vp_kvm_is_loaded() && vp_vmm_count(&vmm) && vmm.vcpus > 0))
        return false;
    vp_vmm_find_name(&vmm);
    memcpy(name, vmm.name, sizeof vmm.name);
    return true;
}

const struct vp_guest_kind vp_kvm_kind = {
    .name = "kvm",
    .sampling = VP_SAMPLED_ON_HOST_EVENTS,
    .target_is_pid = true,
    .open = open_guest,
    .hv = &vp_kvm_ops,
    .identify = identify,
    .discover = discover,
    .process_of = process_by_pid,
    .name_of_process = name_of_process,
    .new_router = vp_kvm_host_new,
};

const struct vp_guest_kind vp_libvirt_kind = {
    .name = "libvirt",
    .sampling = VP_SAMPLED_ON_HOST_EVENTS,
    .open = open_guest,
    .hv = &vp_kvm_ops,
    .identify = identify,
    .process_of = process_of_domain,
    .new_router = vp_kvm_host_new,
};
