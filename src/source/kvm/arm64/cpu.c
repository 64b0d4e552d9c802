#include "source/kvm/cpu.h"

uint32_t vp_kvm_variant(void)
{
    return 0;
}
bool vp_kvm_variant_is_loaded(struct vp_err *err)
{
    return vp_fail(err, VP_E_UNSUPPORTED, NULL, "KVM is not supported on arm64");
}
bool vp_kvm_has_all_registers(void)
{
    return true;
}
const char *vp_kvm_exit_name(uint32_t variant, uint8_t reason)
{
    (void)variant, (void)reason;
    return "other";
}
uint32_t vp_kvm_interrupt_reason(void)
{
    return 0;
}
const uint64_t vp_kvm_synced_fields = 0;
bool vp_kvm_synced_state(const struct kvm_run *run, uint64_t pc, struct vp_vcpu_state *out)
{
    (void)run, (void)pc, (void)out;
    return false;
}
bool vp_kvm_run_again(uint32_t tid)
{
    (void)tid;
    return false;
}
bool vp_kernel_note_parse(const char *text, struct vp_kernel_note *out)
{
    (void)text, (void)out;
    return false;
}
bool vp_may_be_kernel_code(uint64_t address)
{
    (void)address;
    return false;
}
