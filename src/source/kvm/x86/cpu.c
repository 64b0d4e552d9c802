#include "source/kvm/cpu.h"

#include <asm/kvm.h>
#include <asm/svm.h>
#include <asm/vmx.h>
#include <ctype.h>
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include "base/cpu.h"
#include "base/file.h"
#include "source/kvm/shared.h"
#include "source/kvm/x86/shared.h"
#include "source/kvm/x86/synced.h"

static bool on_amd(void)
{
    /* By the CPU, since a kernel may have both vendors' code built in. */
    static int answer = -1;
    if (answer < 0) {
        VP_CLOSED int fd = open("/proc/cpuinfo", O_RDONLY | O_CLOEXEC);
        VP_SCOPED(vp_buffer_free) struct vp_buffer text = {0};
        vp_read_some(fd, &text, 256);
        answer =
            strstr(vp_buffer_text(&text), "AuthenticAMD") || strstr(vp_buffer_text(&text), "HygonGenuine");
    }
    return answer;
}

bool vp_kvm_has_all_registers(void)
{
    const char *setting = getenv("VIRTPROF_KVM_REGISTERS");
    return on_amd() && !(setting && strcmp(setting, "cached") == 0);
}

uint32_t vp_kvm_variant(void)
{
    return on_amd() ? VP_KVM_AMD : VP_KVM_INTEL;
}

bool vp_kvm_variant_is_loaded(struct vp_err *err)
{
    return access(on_amd() ? "/sys/module/kvm_amd" : "/sys/module/kvm_intel", F_OK) == 0 ||
           vp_fail(err, VP_E_UNSUPPORTED, vp_kvm_cpu.how_to_load,
                   "KVM was not loaded when the recording began");
}

struct reason {
    int64_t code;
    const char *name;
};

static const struct reason amd_reasons[] = {SVM_EXIT_REASONS}, intel_reasons[] = {VMX_EXIT_REASONS};

const char *vp_kvm_exit_name(uint32_t variant, uint8_t reason)
{
    bool amd = variant == VP_KVM_AMD;
    static char names[2][VP_KVM_REASONS][32];
    char *name = names[amd][reason];
    if (*name)
        return name;
    unsigned code = reason < VP_KVM_HIGH_REASONS ? reason : reason - VP_KVM_HIGH_REASONS + VP_KVM_HIGH_CODES;
    snprintf(name, sizeof names[0][0], reason == VP_KVM_OTHER_REASON ? "other" : "reason_0x%x", code);
    const struct reason *known = amd ? amd_reasons : intel_reasons;
    for (size_t i = 0; i < (amd ? VP_COUNT(amd_reasons) : VP_COUNT(intel_reasons)); i++)
        if (known[i].code == code)
            snprintf(name, sizeof names[0][0], "%s", known[i].name);
    for (char *letter = name; *letter; letter++)
        *letter = (char)(*letter == ' ' ? '_' : tolower(*letter));
    return name;
}

uint32_t vp_kvm_interrupt_reason(void)
{
    return on_amd() ? VP_SVM_EXIT_INTERRUPT : VP_VMX_EXIT_INTERRUPT;
}

bool vp_kvm_protects_guests(void)
{
    return false;
}

static bool synced_state(const struct kvm_run *run, uint64_t pc, struct vp_vcpu_state *out)
{
    *out = (struct vp_vcpu_state){0};
    vp_x86_state_of_synced(&run->s.regs.regs, &run->s.regs.sregs, out);
    out->flags |= run->flags & VP_X86_RUN_IS_NESTED ? VP_VCPU_NESTED : 0;
    return run->s.regs.regs.rip == pc;
}

static bool run_again(uint32_t tid)
{
    /* By a 64-bit thread's own layout, whatever ours is. The kernel keeps the last number to itself. */
    enum { RESULT = 10, REQUEST = 13, CALL = 15, COUNT = 27, RESTART_UNLESS_HANDLED = 514 };
    int64_t registers[COUNT];
    struct iovec room = {registers, sizeof registers};
    if (ptrace(PTRACE_GETREGSET, tid, (void *)NT_PRSTATUS, &room) != 0 || room.iov_len != sizeof registers ||
        registers[CALL] != vp_host_cpu.ioctl_number || (uint32_t)registers[REQUEST] != KVM_RUN ||
        registers[RESULT] != -EINTR)
        return false;
    registers[RESULT] = -RESTART_UNLESS_HANDLED;
    room.iov_len = (RESULT + 1) * sizeof *registers;
    return ptrace(PTRACE_SETREGSET, tid, (void *)NT_PRSTATUS, &room) == 0;
}

static const struct vp_kvm_sync_ops sync_ops = {VP_X86_SYNCED, synced_state, run_again};

const struct vp_kvm_cpu vp_kvm_cpu = {.how_to_load = "load kvm_amd or kvm_intel before recording",
                                      .guests = &vp_kvm_x86_guests,
                                      .sync = &sync_ops,
                                      .reason_field = "exit_reason",
                                      .pc_field = "guest_rip"};
