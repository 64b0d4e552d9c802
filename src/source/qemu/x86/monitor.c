#include "source/qemu/x86/monitor.h"

#include "base/memory.h"
#include "guest/x86/paging.h"
#include "unwind/x86/registers.h"

static bool segment_after(const char *text, const char *label, bool has_selector, struct vp_x86_segment *out)
{
    uint64_t fields[3];
    if (!vp_monitor_numbers_after(text, label, fields, 2 + has_selector))
        return false;
    *out = (struct vp_x86_segment){fields[has_selector], (uint32_t)fields[1 + has_selector]};
    return true;
}

bool vp_monitor_parse_registers(const char *text, struct vp_qemu_x86_cpu *out)
{
    static const char *const wide[] = {"RAX=", "RCX=", "RDX=", "RBX=", "RSP=", "RBP=", "RSI=", "RDI=",
                                       "R8 =", "R9 =", "R10=", "R11=", "R12=", "R13=", "R14=", "R15="};
    static const char *const narrow[] = {"EAX=", "ECX=", "EDX=", "EBX=", "ESP=", "EBP=", "ESI=", "EDI="};
    *out = (struct vp_qemu_x86_cpu){0};
    out->code_64 = vp_monitor_numbers_after(text, "RIP=", &out->ip, 1);
    bool found = out->code_64 || vp_monitor_numbers_after(text, "EIP=", &out->ip, 1);
    for (size_t i = 0; i < (out->code_64 ? VP_COUNT(wide) : VP_COUNT(narrow)); i++)
        found =
            found && vp_monitor_numbers_after(text, out->code_64 ? wide[i] : narrow[i], &out->general[i], 1);
    uint64_t privilege = 0, halted = 0, efer = 0;
    found = found && vp_monitor_numbers_after(text, "CPL=", &privilege, 1) &&
            vp_monitor_numbers_after(text, "HLT=", &halted, 1) &&
            vp_monitor_numbers_after(text, "CR0=", &out->cr0, 1) &&
            vp_monitor_numbers_after(text, "CR3=", &out->cr3, 1) &&
            vp_monitor_numbers_after(text, "CR4=", &out->cr4, 1) &&
            vp_monitor_numbers_after(text, "EFER=", &efer, 1) &&
            segment_after(text, "CS =", true, &out->code) && segment_after(text, "TR =", true, &out->task) &&
            segment_after(text, "GDT=", false, &out->gdt) && segment_after(text, "IDT=", false, &out->idt);
    out->privilege = privilege & 3;
    out->halted = halted != 0;
    out->long_mode = efer & VP_X86_EFER_LONG_MODE;
    return found;
}

void vp_qemu_x86_state(const struct vp_qemu_x86_cpu *cpu, struct vp_vcpu_state *out)
{
    static const uint8_t x86_64_numbers[] = {VP_RAX, VP_RCX, VP_RDX, VP_RBX, VP_RSP, VP_RBP, VP_RSI, VP_RDI,
                                             VP_R8,  VP_R9,  VP_R10, VP_R11, VP_R12, VP_R13, VP_R14, VP_R15};
    *out = (struct vp_vcpu_state){
        .registers.abi = cpu->code_64 ? VP_ABI_X86_64 : VP_ABI_I386,
        .page_root = cpu->cr3,
        .cpu_hint = cpu->gdt.base,
        .paging = vp_x86_paging(cpu->cr0, cpu->cr4, cpu->long_mode),
        .flags = (cpu->privilege == 3 ? VP_VCPU_USER : 0) | (cpu->halted ? VP_VCPU_HALTED : 0) |
                 (cpu->nested ? VP_VCPU_NESTED : 0),
    };
    if (cpu->code_64) {
        for (unsigned i = 0; i < 16; i++)
            vp_register_set(&out->registers, x86_64_numbers[i], cpu->general[i]);
        vp_register_set(&out->registers, VP_RIP, cpu->ip);
    } else {
        for (unsigned i = 0; i < 8; i++) /* DWARF has i386's in the CPU's order */
            vp_register_set(&out->registers, i, (uint32_t)cpu->general[i]);
        vp_register_set(&out->registers, VP_EIP, (uint32_t)(cpu->code.base + cpu->ip));
    }
}
