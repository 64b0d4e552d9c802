#include "source/qemu/monitor.h"

#include "base/text.h"
#include "unwind/x86/registers.h"

#define CR0_PAGING (UINT64_C(1) << 31)
enum { CR4_PAE = 1 << 5, CR4_LA57 = 1 << 12, EFER_LMA = 1 << 10 };

/* Reads the hexadecimal numbers after the label, which stands at the start of a word. */
static bool numbers_after(const char *text, const char *label, uint64_t *out, size_t count)
{
    const char *at = strstr(text, label);
    while (at && at > text && at[-1] != ' ' && at[-1] != '\n')
        at = strstr(at + 1, label);
    if (!at)
        return false;
    at += strlen(label);
    for (size_t i = 0; i < count; i++) {
        char *end;
        out[i] = strtoull(at, &end, 16);
        if (end == at)
            return false;
        at = end;
    }
    return true;
}

static bool segment_after(const char *text, const char *label, bool has_selector, struct vp_x86_segment *out)
{
    uint64_t fields[3];
    if (!numbers_after(text, label, fields, 2 + has_selector))
        return false;
    *out = (struct vp_x86_segment){fields[has_selector], (uint32_t)fields[1 + has_selector]};
    return true;
}

bool vp_monitor_parse_registers(const char *text, struct vp_qemu_cpu *out)
{
    static const char *const wide[] = {"RAX=", "RCX=", "RDX=", "RBX=", "RSP=", "RBP=", "RSI=", "RDI=",
                                       "R8 =", "R9 =", "R10=", "R11=", "R12=", "R13=", "R14=", "R15="};
    static const char *const narrow[] = {"EAX=", "ECX=", "EDX=", "EBX=", "ESP=", "EBP=", "ESI=", "EDI="};
    *out = (struct vp_qemu_cpu){0};
    out->code_64 = numbers_after(text, "RIP=", &out->ip, 1);
    bool found = out->code_64 || numbers_after(text, "EIP=", &out->ip, 1);
    for (size_t i = 0; i < (out->code_64 ? VP_COUNT(wide) : VP_COUNT(narrow)); i++)
        found = found && numbers_after(text, out->code_64 ? wide[i] : narrow[i], &out->general[i], 1);
    uint64_t privilege = 0, halted = 0, efer = 0;
    found = found && numbers_after(text, "CPL=", &privilege, 1) && numbers_after(text, "HLT=", &halted, 1) &&
            numbers_after(text, "CR0=", &out->cr0, 1) && numbers_after(text, "CR3=", &out->cr3, 1) &&
            numbers_after(text, "CR4=", &out->cr4, 1) && numbers_after(text, "EFER=", &efer, 1) &&
            segment_after(text, "CS =", true, &out->code) && segment_after(text, "TR =", true, &out->task) &&
            segment_after(text, "GDT=", false, &out->gdt) && segment_after(text, "IDT=", false, &out->idt);
    out->privilege = privilege & 3;
    out->halted = halted != 0;
    out->long_mode = efer & EFER_LMA;
    return found;
}

void vp_monitor_parse_ram(char *text, struct vp_ram_map *out)
{
    out->count = 0;
    bool in_system_view = false;
    for (char *line; out->count < VP_MAX_RAM_REGIONS && (line = vp_next_line(&text));) {
        if (vp_starts_with(line, "FlatView"))
            in_system_view = false;
        in_system_view |= strstr(line, "AS \"memory\"") != NULL;
        /* Not "ramd" or "romd", which are devices. */
        if (!in_system_view ||
            (!strstr(line, ", ram): ") && !strstr(line, ", rom): ") && !strstr(line, ", nv-ram): ")))
            continue;
        char *end;
        uint64_t first = strtoull(line, &end, 16), last = *end == '-' ? strtoull(end + 1, NULL, 16) : 0;
        const struct vp_ram_region *before = out->count ? &out->regions[out->count - 1] : NULL;
        if (last > first && last != UINT64_MAX && (!before || first >= before->start + before->size))
            out->regions[out->count++] = (struct vp_ram_region){first, last - first + 1, 0};
    }
}

uint64_t vp_monitor_parse_host_address(const char *text)
{
    uint64_t address;
    return vp_starts_with(text, "Host virtual address") && numbers_after(text, "is 0x", &address, 1) ? address
                                                                                                     : 0;
}

bool vp_monitor_parse_words(const char *text, uint64_t *words, size_t count)
{
    size_t found = 0;
    for (char *end; (text = strstr(text, " 0x")); text = end) {
        if (found == count)
            return false;
        words[found++] = strtoull(text + 1, &end, 16);
    }
    return found == count;
}

void vp_qemu_cpu_to_state(const struct vp_qemu_cpu *cpu, struct vp_vcpu_state *out)
{
    static const uint8_t x86_64_numbers[] = {VP_RAX, VP_RCX, VP_RDX, VP_RBX, VP_RSP, VP_RBP, VP_RSI, VP_RDI,
                                             VP_R8,  VP_R9,  VP_R10, VP_R11, VP_R12, VP_R13, VP_R14, VP_R15};
    *out = (struct vp_vcpu_state){
        .registers.abi = cpu->code_64 ? VP_ABI_X86_64 : VP_ABI_I386,
        .page_root = cpu->cr3,
        .cpu_hint = cpu->gdt.base,
        .paging = !(cpu->cr0 & CR0_PAGING) ? VP_PAGING_OFF
                  : cpu->long_mode         ? (cpu->cr4 & CR4_LA57 ? VP_PAGING_5_LEVEL : VP_PAGING_4_LEVEL)
                  : cpu->cr4 & CR4_PAE     ? VP_PAGING_PAE
                                           : VP_PAGING_32,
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
