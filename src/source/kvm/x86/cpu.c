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

#define KERNEL_MAP UINT64_C(0xffffffff80000000)
#define MODULES UINT64_C(0xffffffffc0000000)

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
           vp_fail(err, VP_E_UNSUPPORTED, "load kvm_amd or kvm_intel before recording",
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

const uint64_t vp_kvm_synced_fields = VP_X86_SYNCED;

bool vp_kvm_synced_state(const struct kvm_run *run, uint64_t pc, struct vp_vcpu_state *out)
{
    *out = (struct vp_vcpu_state){0};
    vp_x86_state_of_synced(&run->s.regs.regs, &run->s.regs.sregs, out);
    out->flags |= run->flags & VP_X86_RUN_IS_NESTED ? VP_VCPU_NESTED : 0;
    return run->s.regs.regs.rip == pc;
}

bool vp_kvm_run_again(uint32_t tid)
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

static bool field(const char *text, const char *key, int base, uint64_t *out)
{
    const char *at = strstr(text, key);
    char *end = NULL;
    *out = at ? strtoull(at + strlen(key), &end, base) : 0; /* a minus sign wraps around, as it should */
    return end && *end == '\n' && end != at + strlen(key);
}

bool vp_kernel_note_parse(const char *text, struct vp_kernel_note *out)
{
    uint64_t base, five_levels;
    if (strncmp(text, VP_KERNEL_NOTE_HEADING, strlen(VP_KERNEL_NOTE_HEADING)) != 0 ||
        !field(text, "\nSYMBOL(swapper_pg_dir)=", 16, &out->table) ||
        !field(text, "\nNUMBER(phys_base)=", 10, &base) || out->table < KERNEL_MAP)
        return false;
    if (!field(text, "\nSYMBOL(mem_section)=", 16, &out->sections))
        out->sections = 0;
    out->root = out->table - KERNEL_MAP + base;
    out->paging = field(text, "\nNUMBER(pgtable_l5_enabled)=", 10, &five_levels) && five_levels
                      ? VP_PAGING_5_LEVEL
                      : VP_PAGING_4_LEVEL;
    return out->root != 0 && out->root % VP_PAGE == 0;
}

bool vp_may_be_kernel_code(uint64_t address)
{
    return address >= KERNEL_MAP && address < MODULES;
}
