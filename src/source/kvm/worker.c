#include "source/kvm/worker.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/remedy.h"
#include "base/text.h"
#include "source/kvm/roots.h"
#include "source/kvm/sleeps.h"
#include "source/kvm/stops.h"
#include "unwind/arch.h"

#define SURVEY_INTERVAL (250 * VP_MILLISECOND)
#define FIRST_SEARCH (5 * VP_SECOND)
#define LATER_SEARCH (50 * VP_MILLISECOND)

struct worker {
    struct vp_hv hv;
    struct vp_bpf_ring ring;
    struct vp_kvm_survey survey;
    uint64_t slots_hash, surveyed;
    bool needs_root; /* the snapshots have none of their own */
    struct vp_kvm_roots roots;
    struct vp_kvm_stops stops;
    struct vp_kvm_sleeps sleeps;
    uint32_t programs; /* the highest number of a vCPU that has one, plus one */
    struct vp_snapshot amended;
};

/* A worker is a process of its own. */
static const struct vp_kvm_orders *orders;

static bool read_guest(void *context, uint64_t address, void *out, size_t count)
{
    const struct vp_hv *hv = context;
    return vp_ram_map_read(&hv->ram, vp_bytes_of_fd(hv->memory_fd, UINT64_MAX), address, out, count);
}

/* A slot may be the registers of a device that is passed through, which a read would disturb. */
static void drop_device_slots(struct worker *worker)
{
    VP_FREED char *maps = vp_proc_maps(orders->vmm.pid, orders->vmm.pid);
    struct vp_proc_region region;
    if (!maps)
        worker->survey.slots.count = 0;
    for (char *rest = maps; maps && vp_proc_next_region(&rest, &region);)
        VP_EACH (slot, &worker->survey.slots)
            if (slot->host_address < region.end && region.start < slot->host_address + slot->size &&
                vp_kvm_is_device(region.path))
                slot->size = 0;
}

/* True if they have changed. */
static bool adopt_slots(struct worker *worker)
{
    struct vp_ram_map *ram = &worker->hv.ram;
    uint64_t hash = 0;
    VP_EACH (slot, &worker->survey.slots)
        hash += vp_hash_mix(vp_hash_mix(slot->start + 1, slot->size), slot->host_address);
    if (hash == worker->slots_hash)
        return false;
    worker->slots_hash = hash;
    drop_device_slots(worker);
    vp_vec_sort(&worker->survey.slots, vp_kvm_compare_sizes);
    ram->count = 0;
    for (size_t i = worker->survey.slots.count; i-- > 0 && ram->count < VP_MAX_RAM_REGIONS;)
        if (worker->survey.slots.at[i].size > 0)
            ram->regions[ram->count++] = worker->survey.slots.at[i];
    qsort(ram->regions, ram->count, sizeof ram->regions[0], vp_compare_leading_key);
    vp_bpf_put(orders->handles.memories, &orders->vmm.pid, ram);
    return true;
}

/* Their numbers are below `limit`. */
static void set_vcpus(struct worker *worker, uint32_t count, uint32_t limit, bool changed)
{
    struct vp_hv *hv = &worker->hv;
    uint32_t before = hv->vcpus - hv->absent_vcpus;
    hv->vcpus = VP_MIN(VP_MAX(hv->vcpus, limit), (uint32_t)VP_MAX_VCPUS);
    count = VP_MIN(VP_MAX(count, before), hv->vcpus);
    hv->absent_vcpus = hv->vcpus - count;
    if (changed || count != before)
        hv->listener.changed(hv->listener.context);
}

static bool survey(struct worker *worker)
{
    struct vp_vmm vmm = {.pid = orders->vmm.pid};
    if (!orders->has_programs) {
        vp_vmm_count(&vmm);
        set_vcpus(worker, vmm.vcpus, vmm.id_limit, false);
        return vmm.vcpus > 0;
    }
    if (!vp_kvm_survey(&orders->handles, orders->vmm.pid, &worker->survey))
        return false;
    VP_EACH (vcpu, &worker->survey.vcpus)
        vmm.vcpus = VP_MAX(vmm.vcpus, vcpu->state.vcpu + 1);
    set_vcpus(worker, vmm.vcpus, vmm.vcpus, adopt_slots(worker));
    return true;
}

static bool update(struct vp_hv *hv, struct vp_err *err)
{
    struct worker *worker = (struct worker *)hv;
    if (vp_now() - worker->surveyed < SURVEY_INTERVAL)
        return true;
    if (!survey(worker))
        return vp_fail(err, VP_E_GONE, NULL, "it has ended");
    VP_EACH (vcpu, &worker->survey.vcpus)
        if (vcpu->is_refused)
            return vp_vmm_refuse(orders->vmm.pid, err);
    if (worker->needs_root)
        vp_kvm_roots_search(&worker->roots, worker->surveyed ? LATER_SEARCH : FIRST_SEARCH);
    vp_kvm_stops_update(&worker->stops, &worker->survey);
    vp_kvm_sleeps_update(&worker->sleeps, &worker->survey);
    worker->surveyed = vp_now();
    return true;
}

static void supply_root(struct worker *worker, struct vp_vcpu_state *state)
{
    struct vp_kvm_roots *roots = &worker->roots;
    if (vp_vcpu_has_own_root(state))
        return;
    if (!(state->flags & VP_VCPU_NESTED) &&
        !vp_kvm_roots_check(roots, state->registers.value[vp_arch_of(vp_host_cpu.abi)->pc]))
        worker->hv.listener.reset(worker->hv.listener.context);
    if (roots->root && ((state->flags & VP_VCPU_PC_ONLY) || state->paging == roots->paging)) {
        state->page_root = roots->root;
        state->paging = roots->paging;
    }
}

/* Only for warming up: the vCPU runs on, so the registers are a hint. */
static enum vp_hv_result snapshot(struct vp_hv *hv, uint32_t number, const struct vp_capture_program *program,
                                  struct vp_snapshot *out)
{
    struct worker *worker = (struct worker *)hv;
    if (number == 0)
        survey(worker);
    out->state = (struct vp_vcpu_state){.registers.abi = vp_host_cpu.abi, .flags = VP_VCPU_PC_ONLY};
    VP_EACH (vcpu, &worker->survey.vcpus)
        if (vcpu->state.vcpu == number)
            out->state = vcpu->state;
    supply_root(worker, &out->state);
    vp_hv_capture(hv, program, out);
    return VP_HV_TAKEN;
}

static enum vp_hv_result hold(struct vp_hv *hv, uint32_t vcpu, const struct vp_capture_program *program,
                              struct vp_snapshot *out)
{
    struct worker *worker = (struct worker *)hv;
    /* Without BPF, the guest's RAM is known only once its kernel is. */
    return orders->has_programs || worker->roots.root ? vp_kvm_stops_hold(&worker->stops, vcpu, program, out)
                                                      : VP_HV_ABSENT;
}

/* For a list of tasks. While its thread sleeps, a vCPU has the registers of its last exit. */
static bool copy_asleep(struct worker *worker, uint32_t number, const struct vp_capture_program *program,
                        struct vp_snapshot *out)
{
    uint32_t pid = orders->vmm.pid, tid = vp_kvm_sleeping_thread(&worker->sleeps, number);
    struct vp_schedstat before, after;
    if (!tid || !orders->has_programs || !vp_proc_schedstat(pid, tid, &before) ||
        !vp_kvm_sleeping_thread(&worker->sleeps, number) || !survey(worker))
        return false;
    VP_EACH (vcpu, &worker->survey.vcpus) {
        if (vcpu->state.vcpu != number)
            continue;
        out->state = vcpu->state;
        out->state.flags |= VP_VCPU_HELD;
        out->state.weight = vp_kvm_tag(VP_KVM_ASLEEP, 0, 0);
        supply_root(worker, &out->state);
        vp_hv_capture(&worker->hv, program, out);
        return vp_proc_schedstat(pid, tid, &after) && after.arrivals == before.arrivals;
    }
    return false;
}

static bool look(struct vp_hv *hv, uint32_t vcpu, const struct vp_capture_program *program,
                 struct vp_snapshot *out)
{
    struct worker *worker = (struct worker *)hv;
    if (orders->spec.waits == VP_WAITS_LISTED)
        return copy_asleep(worker, vcpu, program, out);
    if (vp_now() < worker->sleeps.paging_until && vp_kvm_sleeping_thread(&worker->sleeps, vcpu) &&
        survey(worker))
        vp_kvm_sleeps_update(&worker->sleeps, &worker->survey);
    return vp_kvm_sleeps_look(&worker->sleeps, vcpu, program, out);
}

static void set_program(struct vp_hv *hv, uint32_t vcpu, const struct vp_capture_program *program)
{
    struct worker *worker = (struct worker *)hv;
    worker->programs = VP_MAX(worker->programs, vcpu + 1);
    if (orders->has_programs)
        vp_bpf_put(orders->handles.captures, &(uint64_t){vp_kvm_capture_key(orders->vmm.pid, vcpu)}, program);
    /* The reader has found the kernel through tables that KVM had from an earlier exit. */
    if (!worker->roots.root && program->kernel_space) {
        worker->roots.root = program->kernel_space & VP_SPACE_ROOT_MASK;
        worker->roots.paging = (uint32_t)(program->kernel_space >> VP_SPACE_PAGING_SHIFT);
    }
}

static void set_process_program(struct vp_hv *hv, uint64_t process, const struct vp_process_program *program)
{
    (void)hv;
    struct vp_kvm_process_key key = {orders->vmm.pid, process};
    if (orders->has_programs && program->count > 0)
        vp_bpf_put(orders->handles.processes, &key, program);
    else if (orders->has_programs)
        vp_bpf_remove(orders->handles.processes, &key);
}

static const struct vp_snapshot *next(struct vp_hv *hv)
{
    struct worker *worker = (struct worker *)hv;
    size_t length;
    const struct vp_snapshot *record;
    do
        record = vp_bpf_ring_next(&worker->ring, &length);
    while (record && record->state.vcpu >= VP_MAX_VCPUS);
    if (!record || !worker->needs_root)
        return record;
    memcpy(&worker->amended, record, length);
    supply_root(worker, &worker->amended.state);
    return &worker->amended;
}

static void list_disks(struct vp_hv *hv, struct vp_disk_source *out)
{
    (void)hv;
    out->pid = orders->vmm.pid;
}

static void detach(struct vp_hv *hv)
{
    struct worker *worker = (struct worker *)hv;
    for (uint32_t vcpu = 0; orders->has_programs && vcpu < worker->programs; vcpu++)
        vp_bpf_remove(orders->handles.captures, &(uint64_t){vp_kvm_capture_key(orders->vmm.pid, vcpu)});
    if (orders->has_programs)
        vp_bpf_remove(orders->handles.memories, &orders->vmm.pid);
    vp_kvm_stops_end(&worker->stops);
    vp_kvm_sleeps_free(&worker->sleeps);
    vp_kvm_survey_free(&worker->survey);
    vp_vec_free(&worker->roots.mappings);
    vp_fd_drop(&worker->roots.pagemap);
    vp_fd_drop(&hv->memory_fd);
    free(worker);
}

static struct vp_hv *attach(const struct vp_guest_spec *spec, const struct vp_hv_listener *listener,
                            struct vp_err *err)
{
    orders = (const struct vp_kvm_orders *)spec;
    struct worker *worker = vp_new(struct worker);
    worker->ring = orders->ring;
    vp_bpf_ring_withhold(&worker->ring);
    worker->needs_root = !orders->has_programs || !vp_kvm_has_all_registers();
    worker->roots = (struct vp_kvm_roots){.guests = vp_kvm_cpu.guests,
                                          .hv = &worker->hv,
                                          .pagemap = vp_openf(O_RDONLY, "/proc/%u/pagemap", orders->vmm.pid),
                                          .guesses_layout = !orders->has_programs};
    if (worker->roots.guesses_layout && !vp_kvm_protects_guests())
        vp_kvm_ram_mappings(orders->vmm.pid, &worker->roots.mappings);
    worker->stops = (struct vp_kvm_stops){.orders = orders, .hv = &worker->hv, .sync.pid = orders->vmm.pid};
    worker->sleeps = (struct vp_kvm_sleeps){.orders = orders, .hv = &worker->hv};
    worker->hv = (struct vp_hv){.listener = *listener,
                                .method = "",
                                .running = true,
                                .event_fd = -1,
                                .memory = {read_guest, worker},
                                .memory_fd = vp_openf(O_RDONLY, "/proc/%u/mem", orders->vmm.pid)};
    if (worker->hv.memory_fd < 0)
        vp_err_set_errno(err, VP_RUN_AS_ROOT, "cannot read the memory of process %u", orders->vmm.pid);
    else if (update(&worker->hv, err))
        return &worker->hv;
    detach(&worker->hv);
    return NULL;
}

const struct vp_hv_ops vp_kvm_ops = {.attach = attach,
                                     .update = update,
                                     .snapshot = snapshot,
                                     .list_disks = list_disks,
                                     .detach = detach,
                                     .next = next,
                                     .set_program = set_program,
                                     .set_process_program = set_process_program,
                                     .hold = hold,
                                     .look = look};
