#include "source/qemu/arm64/monitor.h"

#include <elf.h>
#include <stdio.h>

#include "base/memory.h"
#include "guest/arm64/state.h"
#include "source/qemu/monitor.h"

/* QEMU is the firmware too, and never returns from the call that turns a CPU off. */
bool vp_qemu_arm64_is_off(const struct vp_vcpu_state *state)
{
    const uint64_t psci_cpu_off = 0x84000002, *value = state->registers.value;
    bool blank = true;
    for (unsigned i = 1; i <= VP_ARM64_SP; i++)
        blank &= value[i] == 0;
    return !(state->flags & (VP_VCPU_USER | VP_VCPU_FOREIGN_CODE)) && (blank || value[VP_X0] == psci_cpu_off);
}

static void finish(struct vp_vcpu_state *state, uint64_t pstate)
{
    vp_arm64_set_state(state, &(struct vp_arm64_system){.pstate = pstate});
    state->flags |= vp_qemu_arm64_is_off(state) ? VP_VCPU_HALTED : 0;
}

bool vp_qemu_arm64_parse(const char *text, struct vp_vcpu_state *out)
{
    uint64_t *value = out->registers.value,
             pstate = 1; /* a microcontroller shows none, and has no programs */
    *out = (struct vp_vcpu_state){0};
    if (vp_monitor_numbers_after(text, "R00=", value, 1) &&
        vp_monitor_numbers_after(text, "R15=", &value[VP_ARM64_PC], 1)) {
        vp_monitor_numbers_after(text, "PSR=", &pstate, 1);
        finish(out, pstate | VP_ARM64_AARCH32);
        return true;
    }
    bool found = vp_monitor_numbers_after(text, "PC=", &value[VP_ARM64_PC], 1) &&
                 vp_monitor_numbers_after(text, "SP=", &value[VP_ARM64_SP], 1) &&
                 vp_monitor_numbers_after(text, "PSTATE=", &pstate, 1);
    for (unsigned i = 0; found && i <= VP_X30; i++) {
        char label[16];
        snprintf(label, sizeof label, "X%02u=", i);
        found = vp_monitor_numbers_after(text, label, &value[i], 1);
    }
    finish(out, pstate);
    return found;
}

/* It is a struct elf_prstatus, as in any core file. */
bool vp_qemu_arm64_parse_note(const struct vp_dump_note *note, struct vp_vcpu_state *out)
{
    enum { REGISTERS_AT = 112 };
    struct vp_cursor body = note->body;
    *out = (struct vp_vcpu_state){0};
    vp_cursor_take(&body, REGISTERS_AT);
    for (unsigned i = 0; i <= VP_ARM64_PC; i++)
        out->registers.value[i] = vp_cursor_u64(&body);
    finish(out, vp_cursor_u64(&body));
    return !body.bad && note->machine == EM_AARCH64 && note->type == NT_PRSTATUS &&
           strcmp(note->name, "CORE") == 0;
}
