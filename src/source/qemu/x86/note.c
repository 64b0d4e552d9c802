/* The note that QEMU writes into a dump for each x86 CPU: struct QEMUCPUState in target/i386/arch_dump.c. */
#include <elf.h>

#include "source/qemu/x86/monitor.h"

bool vp_qemu_x86_parse_note(const struct vp_dump_note *given, struct vp_vcpu_state *out)
{
    enum { CS, GDT = 8, SEGMENTS = 10, CODE_64 = 1 << 21, RIGHTS_LEVEL_SHIFT = 13 };
    static const uint8_t places[] = {0, 3, 1,  2,  6,  7,  4,  5,
                                     8, 9, 10, 11, 12, 13, 14, 15}; /* in the CPU's order */
    struct vp_cursor note = given->body;
    unsigned machine = given->machine;
    struct vp_qemu_x86_cpu cpu = {.long_mode = machine == EM_X86_64};
    uint32_t version = vp_cursor_u32(&note), rights[SEGMENTS];
    struct vp_x86_segment segments[SEGMENTS];
    vp_cursor_u32(&note); /* its size */
    for (size_t i = 0; i < sizeof places; i++)
        cpu.general[places[i]] = vp_cursor_u64(&note);
    cpu.ip = vp_cursor_u64(&note);
    vp_cursor_u64(&note); /* flags */
    for (size_t i = 0; i < SEGMENTS; i++) {
        vp_cursor_u32(&note); /* selector */
        segments[i].limit = vp_cursor_u32(&note);
        rights[i] = (uint32_t)vp_cursor_u64(&note);
        segments[i].base = vp_cursor_u64(&note);
    }
    cpu.cr0 = vp_cursor_u64(&note);
    vp_cursor_take(&note, 2 * sizeof(uint64_t));
    cpu.cr3 = vp_cursor_u64(&note);
    cpu.cr4 = vp_cursor_u64(&note);
    cpu.code = segments[CS];
    cpu.gdt = segments[GDT];
    cpu.code_64 = cpu.long_mode && (rights[CS] & CODE_64);
    cpu.privilege = rights[CS] >> RIGHTS_LEVEL_SHIFT & 3;
    vp_qemu_x86_state(&cpu, out);
    return !note.bad && strcmp(given->name, "QEMU") == 0 && given->type == 0 && version == 1 &&
           (machine == EM_X86_64 || machine == EM_386);
}
