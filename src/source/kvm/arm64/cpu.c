#include "source/kvm/cpu.h"

#include <stdio.h>

#include "base/file.h"
#include "source/kvm/arm64/shared.h"
#include "source/kvm/shared.h"

uint32_t vp_kvm_variant(void)
{
    return 0;
}

/* KVM is always built in, and has its device only if it could start. */
bool vp_kvm_variant_is_loaded(struct vp_err *err)
{
    return access("/sys/class/misc/kvm", F_OK) == 0 ||
           vp_fail(err, VP_E_UNSUPPORTED, vp_kvm_cpu.how_to_load, "KVM is off on this machine");
}

bool vp_kvm_has_all_registers(void)
{
    return true;
}

/* As the kernel's ESR_ELx_EC_ and ARM_EXCEPTION_ constants. */
const char *vp_kvm_exit_name(uint32_t variant, uint8_t reason)
{
    (void)variant;
    static const char *const known[VP_KVM_REASONS] = {"unknown",
                                                      "wfx",
                                                      [0x03] = "cp15_32",
                                                      "cp15_64",
                                                      "cp14_mr",
                                                      "cp14_ls",
                                                      "fp_asimd",
                                                      "cp10_id",
                                                      "pac",
                                                      [0x0c] = "cp14_64",
                                                      "bti",
                                                      "ill",
                                                      [0x11] = "svc32",
                                                      "hvc32",
                                                      "smc32",
                                                      [0x15] = "svc64",
                                                      "hvc64",
                                                      "smc64",
                                                      "sys64",
                                                      "sve",
                                                      "eret",
                                                      [0x1c] = "fpac",
                                                      "sme",
                                                      [0x20] = "iabt_low",
                                                      [0x22] = "pc_align",
                                                      [0x24] = "dabt_low",
                                                      [0x26] = "sp_align",
                                                      "mops",
                                                      [0x2d] = "gcs",
                                                      [0x30] = "breakpt_low",
                                                      [0x32] = "softstp_low",
                                                      [0x34] = "watchpt_low",
                                                      [0x38] = "bkpt32",
                                                      [0x3a] = "vector32",
                                                      [0x3c] = "brk64",
                                                      [VP_ARM64_CLASSES + VP_ARM64_BY_IRQ] = "irq",
                                                      [VP_ARM64_CLASSES + VP_ARM64_BY_SERROR] = "serror",
                                                      [VP_ARM64_CLASSES + VP_ARM64_BY_ILLEGAL_RETURN] = "il",
                                                      [VP_ARM64_REASON_UNTRACED] = "not_counted",
                                                      [VP_KVM_OTHER_REASON] = "other"};
    static char numbered[VP_KVM_REASONS][16];
    if (known[reason])
        return known[reason];
    snprintf(numbered[reason], sizeof numbered[0], "reason_0x%x", reason);
    return numbered[reason];
}

uint32_t vp_kvm_interrupt_reason(void)
{
    return VP_ARM64_BY_IRQ;
}

/* When the host's kernel touches a protected guest's page, pKVM wipes it, and the guest cannot go on. */
bool vp_kvm_protects_guests(void)
{
    VP_FREED char *arguments = vp_read_text("/proc/cmdline", VP_MIB);
    return !arguments || strstr(arguments, "arm.mode=protected");
}

const struct vp_kvm_cpu vp_kvm_cpu = {
    .how_to_load = "boot the host at EL2, without kvm-arm.mode=none",
    .guests = &vp_kvm_arm64_guests,
    .reason_field = "ret",
    .pc_field = "vcpu_pc",
    .traces_exit_last = true,
    .hides_host_work = true,
    .off_in = {"kvm_vcpu_sleep", "check_vcpu_requests", "kvm_arch_vcpu_ioctl_run"},
    .refused_guest = "a 32-bit Arm guest",
    .refused_option = "aarch64=off"};
