#include "source/kvm/sleeps.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/file.h"
#include "relay/vcpu_thread.h"

#define SEARCH_INTERVAL (200 * VP_MILLISECOND)
#define PAGING_LASTS (5 * VP_SECOND)

static struct vp_kvm_sleeper *find(const struct vp_kvm_sleeps *sleeps, uint32_t vcpu)
{
    VP_EACH (thread, &sleeps->threads)
        if (thread->vcpu == vcpu)
            return thread;
    return NULL;
}

static void meet(struct vp_kvm_sleeps *sleeps, uint32_t tid, uint32_t vcpu, uint32_t id)
{
    struct vp_kvm_sleeper *thread = find(sleeps, vcpu);
    if (thread && thread->tid == tid)
        return;
    if (!thread) {
        vp_vec_push(&sleeps->threads, (struct vp_kvm_sleeper){.channel = -1});
        thread = &sleeps->threads.at[sleeps->threads.count - 1];
    }
    vp_fd_drop(&thread->channel);
    *thread = (struct vp_kvm_sleeper){
        tid, vcpu, id, vp_openf(O_RDONLY, "/proc/%u/task/%u/wchan", sleeps->orders->vmm.pid, tid), false};
}

void vp_kvm_sleeps_update(struct vp_kvm_sleeps *sleeps, const struct vp_kvm_survey *survey)
{
    uint32_t pid = sleeps->run_pages.pid = sleeps->orders->vmm.pid, id;
    VP_EACH (vcpu, &survey->vcpus) {
        if (!vcpu->tid)
            continue;
        meet(sleeps, vcpu->tid, vcpu->state.vcpu, vcpu->id);
        find(sleeps, vcpu->state.vcpu)->awaits_pages = vcpu->awaited_pages > 0;
        if (vcpu->awaited_pages > 0)
            sleeps->paging_until = vp_now() + PAGING_LASTS;
    }
    if (sleeps->orders->has_programs ||
        sleeps->threads.count >= sleeps->hv->vcpus - sleeps->hv->absent_vcpus ||
        vp_now() - sleeps->searched < SEARCH_INTERVAL)
        return;
    VP_FREED vp_ids tids = {0};
    vp_proc_threads(pid, &tids);
    VP_EACH (tid, &tids)
        if (vp_vmm_sleeping_vcpu(pid, *tid, &id))
            meet(sleeps, *tid, id, id);
    sleeps->searched = vp_now();
}

/* The kernel's function in which it sleeps. False if it runs, or waits for a CPU. */
static bool read_channel(const struct vp_kvm_sleeper *thread, char name[static 128])
{
    ssize_t length = thread ? pread(thread->channel, name, 127, 0) : 0;
    name[VP_MAX(length, 0)] = 0;
    return length > 1;
}

uint32_t vp_kvm_sleeping_thread(const struct vp_kvm_sleeps *sleeps, uint32_t vcpu)
{
    char function[128];
    return read_channel(find(sleeps, vcpu), function) ? find(sleeps, vcpu)->tid : 0;
}

bool vp_kvm_sleeps_look(struct vp_kvm_sleeps *sleeps, uint32_t vcpu, const struct vp_capture_program *program,
                        struct vp_snapshot *out)
{
    const struct vp_kvm_sleeper *thread = find(sleeps, vcpu);
    char function[128];
    if (!read_channel(thread, function))
        return false;
    /* A VMM with its own interrupt controller waits out a halt itself. */
    bool halted = strstr(function, "kvm_vcpu_block") || strstr(function, "kvm_vcpu_halt") ||
                  vp_kvm_exit_to_vmm(&sleeps->run_pages, sleeps->hv->memory_fd, thread->id) == KVM_EXIT_HLT;
    for (size_t i = 0; i < VP_COUNT(vp_kvm_cpu.off_in) && vp_kvm_cpu.off_in[i]; i++)
        halted |= strstr(function, vp_kvm_cpu.off_in[i]) != NULL;
    if (!halted)
        sleeps->hv->standstill = vp_explain_sleep(sleeps->orders->vmm.pid, thread->tid);
    else if (thread->awaits_pages)
        sleeps->hv->standstill = VP_KVM_AWAITS_PAGES;
    out->state = (struct vp_vcpu_state){.weight = vp_kvm_tag(VP_KVM_ASLEEP, 0, thread->tid),
                                        .registers.abi = vp_host_cpu.abi,
                                        .flags = VP_VCPU_NO_REGISTERS | VP_VCPU_HALTED};
    vp_hv_capture(sleeps->hv, program, out);
    return true;
}

void vp_kvm_sleeps_free(struct vp_kvm_sleeps *sleeps)
{
    VP_EACH (thread, &sleeps->threads)
        vp_fd_drop(&thread->channel);
    vp_vec_free(&sleeps->threads);
    vp_vec_free(&sleeps->run_pages.pages);
}
