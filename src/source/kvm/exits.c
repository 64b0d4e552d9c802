#include "source/kvm/exits.h"

#include <asm/kvm.h>
#include <asm/svm.h>
#include <asm/vmx.h>
#include <ctype.h>
#include <stdio.h>

#include "base/clock.h"

struct reason {
    int64_t code;
    const char *name;
};

static const struct reason amd_reasons[] = {SVM_EXIT_REASONS}, intel_reasons[] = {VMX_EXIT_REASONS};

const char *vp_kvm_exit_name(bool on_amd, uint8_t reason)
{
    static char names[2][VP_KVM_REASONS][32];
    char *name = names[on_amd][reason];
    if (*name)
        return name;
    unsigned code = reason < VP_KVM_HIGH_REASONS ? reason : reason - VP_KVM_HIGH_REASONS + VP_KVM_HIGH_CODES;
    snprintf(name, sizeof names[0][0], reason == VP_KVM_OTHER_REASON ? "other" : "reason_0x%x", code);
    const struct reason *known = on_amd ? amd_reasons : intel_reasons;
    for (size_t i = 0; i < (on_amd ? VP_COUNT(amd_reasons) : VP_COUNT(intel_reasons)); i++)
        if (known[i].code == code)
            snprintf(name, sizeof names[0][0], "%s", known[i].name);
    for (char *letter = name; *letter; letter++)
        *letter = (char)(*letter == ' ' ? '_' : tolower(*letter));
    return name;
}

void vp_kvm_exits_collect(struct vp_kvm_exit_totals *totals, const struct vp_kvm_handles *handles,
                          const struct vp_kvm_threads *threads, const struct vp_sink *sink)
{
    struct vp_kvm_exit_totals now = {0};
    struct vp_kvm_vcpu vcpu;
    VP_EACH (thread, &threads->all) {
        if (!vp_bpf_get(handles->vcpus, &thread->tid, &vcpu) || vcpu.pid != threads->pid)
            continue;
        for (size_t reason = 0; reason < VP_KVM_REASONS; reason++) {
            now.count[reason] += vcpu.exits[reason].count;
            now.time[reason] += vcpu.exits[reason].time;
        }
    }
    for (size_t reason = 0; sink && reason < VP_KVM_REASONS; reason++) {
        if (now.count[reason] < totals->count[reason] || now.time[reason] <= totals->time[reason])
            continue;
        struct vp_exits exits = {.time = vp_now(),
                                 .machine = threads->machine,
                                 .reason = vp_kvm_exit_name(vp_kvm_on_amd(), (uint8_t)reason),
                                 .count = now.count[reason] - totals->count[reason],
                                 .duration = now.time[reason] - totals->time[reason]};
        vp_emit(sink, &(struct vp_event){.kind = VP_EVENT_EXITS, .machine = exits.machine, .exits = exits});
    }
    *totals = now;
}
