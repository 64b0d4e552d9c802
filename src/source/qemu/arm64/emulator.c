/* An emulated arm64 CPU's state, read straight from QEMU's memory. */
#include "guest/arm64/state.h"
#include "guest/space.h"
#include "source/qemu/arm64/layout.h"
#include "source/qemu/arm64/monitor.h"
#include "source/qemu/heap.h"

/* The state starts with AArch32's sixteen registers. Then come x0 to x30, sp and pc; PSTATE, in four or eight
 * bytes; and a flag that is set in AArch64. A match with the monitor and a page walk bear all this out. */
enum { NARROW_PC = 15 * 4, GENERAL = 16 * 4, PC = GENERAL + 8 * VP_ARM64_PC, PSTATE = PC + 8 };
enum { MAX_MATCHES = 2 * VP_MAX_VCPUS, COMPARISONS = 200, CLEAR_LEAD = 6 };
_Static_assert((int)VP_ARM64_PLACES <= (int)VP_MAX_CPU_PARTS, "each register has an offset");

enum { HCR_VM = 0, HCR_TGE = 27, HCR_E2H = 34 };

static uint64_t system_register(const uint8_t *bytes, const struct vp_emulated_cpu *where, unsigned place)
{
    return where->offsets[place] ? vp_load(bytes + where->offsets[place], 8) : 0;
}

/* Without VHE, EL2 has only a lower half, and a TCR of another form. */
static uint64_t widened_tcr(uint64_t tcr)
{
    enum { LOWER_HALF = 0xffff, NO_UPPER_HALF = 1 << 23 };
    return (tcr & LOWER_HALF) | NO_UPPER_HALF | (tcr >> 16 & 7) << 32 | (tcr >> 32 & 1) << 59;
}

static void parse_state(const uint8_t *bytes, const struct vp_emulated_cpu *where, struct vp_vcpu_state *out)
{
    *out = (struct vp_vcpu_state){0};
    memcpy(out->registers.value, bytes + GENERAL, PSTATE - GENERAL);
    uint64_t pstate = vp_load(bytes + PSTATE, 4), hcr = system_register(bytes, where, VP_HCR_EL2);
    /* AArch32's mode is kept elsewhere. Under an arm64 kernel, only programs run in it. */
    if (!bytes[where->mode - where->registers]) {
        pstate = VP_ARM64_AARCH32;
        out->registers.value[VP_ARM64_PC] = vp_load(bytes + NARROW_PC, 4);
    }
    unsigned level = vp_arm64_exception_level(pstate);
    bool vhe = hcr >> HCR_E2H & 1, in_el2 = level == 2 || (level == 0 && vhe && (hcr >> HCR_TGE & 1));
    unsigned first = in_el2 ? VP_SCTLR_EL2 : VP_SCTLR_EL1;
    uint64_t tcr = system_register(bytes, where, first + VP_TCR_EL1);
    vp_arm64_set_state(out, &(struct vp_arm64_system){
                                .pstate = pstate,
                                .sp_el0 = system_register(bytes, where, VP_SP_EL0),
                                .tpidrro_el0 = system_register(bytes, where, VP_TPIDRRO_EL0),
                                .sctlr = level == 3 ? 0 : system_register(bytes, where, first),
                                .tcr = in_el2 && !vhe ? widened_tcr(tcr) : tcr,
                                .ttbr0 = system_register(bytes, where, first + VP_TTBR0_EL1),
                                .ttbr1 = system_register(bytes, where, first + VP_TTBR1_EL1),
                                .tpidr = system_register(bytes, where, first + VP_TPIDR_EL1),
                                .elr = system_register(bytes, where, first + VP_ELR_EL1),
                            });
    out->flags |= vp_qemu_arm64_is_off(out) ? VP_VCPU_HALTED : 0;
    out->flags |= (hcr >> HCR_VM & 1) && level < 3 && !(in_el2 && vhe) ? VP_VCPU_NESTED : 0;
}

static bool read_state(const struct vp_guest_memory *process, const struct vp_emulated_cpu *where,
                       struct vp_vcpu_state *out)
{
    uint8_t bytes[VP_ARM64_STATE_BYTES];
    size_t last = PSTATE + 8;
    for (size_t i = 0; i < VP_ARM64_PLACES; i++)
        last = VP_MAX(last, where->offsets[i]);
    if (!process->read(process->context, where->registers, bytes, last + 8))
        return false;
    parse_state(bytes, where, out);
    return true;
}

struct match {
    struct vp_emulated_cpu where;
    struct vp_vcpu_state state; /* as last read */
    unsigned score;
    bool has_sp, runs_code; /* each has been so once */
};

struct search {
    const struct vp_emulator_access *access;
    struct vp_emulated_cpu layout;
    VP_VEC(struct match) matches;
};

/* Is there code at the pc, by the system registers? Those of a nested guest do not tell. */
static bool runs_code(const struct vp_emulator_access *access, const struct vp_vcpu_state *state)
{
    struct vp_ram ram;
    struct vp_translation page;
    uint32_t instruction;
    uint64_t pc = state->registers.value[VP_ARM64_PC];
    vp_ram_start(&ram, &access->memory, VP_ARM64_MOST_LEVELS + 1);
    struct vp_space space = vp_vcpu_space(&ram, state, pc);
    return (state->flags & VP_VCPU_NESTED) ||
           (vp_space_translate(&space, pc, &page) && page.executable &&
            vp_ram_read(&ram, page.physical, &instruction, sizeof instruction));
}

/* QEMU keeps the flags and the masks of interrupts elsewhere. */
static bool is_pstate(uint64_t word)
{
    enum { MODES = 1 << 0 | 1 << 4 | 1 << 5 | 1 << 8 | 1 << 9 | 1 << 12 | 1 << 13 };
    return (word & 0xf00003f0) == 0 && (MODES >> (word & 15) & 1);
}

/* Cheap tests only, which any CPU passes at any moment, once it has been started in AArch64. */
static void search_piece(void *context, uint64_t address, const uint8_t *bytes, size_t length)
{
    enum { SCTLR_ALWAYS_SET = 1 << 11, SCTLR_NEVER_SET = 1 << 17 };
    struct search *search = context;
    const struct vp_guest_memory *process = &search->access->process;
    for (size_t at = 0; at < length && search->matches.count < MAX_MATCHES; at += 8) {
        const uint8_t *state = bytes + at;
        size_t flag = PSTATE + (state[PSTATE + 4] == 1 ? 4 : 8);
        uint64_t pc = vp_load(state + PC, 8), sp = vp_load(state + PC - 8, 8), sctlr;
        if (state[flag] != 1 || !is_pstate(vp_load(state + PSTATE, 4)) || pc == 0 || pc % 4 != 0 || sp == 0 ||
            !process->read(process->context, address + at + search->layout.offsets[VP_SCTLR_EL1], &sctlr,
                           8) ||
            (sctlr & (SCTLR_ALWAYS_SET | SCTLR_NEVER_SET)) != SCTLR_ALWAYS_SET)
            continue;
        struct match match = {.where = search->layout};
        match.where.registers = address + at;
        match.where.mode = address + at + flag;
        vp_vec_push(&search->matches, match);
    }
}

/* The CPU runs on between the monitor's answer and our read, so only some registers agree each time. Idle
 * CPUs are much alike, so a register counts only for a match that alone has its value. */
static void score_registers(struct search *search, const struct vp_registers *shown)
{
    VP_EACH (match, &search->matches) {
        if (!read_state(&search->access->process, &match->where, &match->state))
            match->state = (struct vp_vcpu_state){0};
        match->runs_code = match->runs_code || runs_code(search->access, &match->state);
    }
    for (unsigned i = 0; i <= VP_ARM64_PC; i++) {
        struct match *last = NULL;
        size_t count = 0;
        VP_EACH (match, &search->matches) {
            bool agrees = match->state.registers.value[i] == shown->value[i];
            last = agrees ? match : last;
            count += agrees;
        }
        if (count == 1 && shown->value[i] > 0xff) {
            last->score++;
            last->has_sp |= i == VP_ARM64_SP;
        }
    }
}

static bool pick_clear_winner(const struct search *search, struct vp_emulated_cpu *out)
{
    const struct match *best = search->matches.at;
    unsigned second = 0;
    for (const struct match *match = best + 1; match < search->matches.at + search->matches.count; match++) {
        second = VP_MAX(second, VP_MIN(best->score, match->score));
        best = match->score > best->score ? match : best;
    }
    if (best->score < 2 * second + CLEAR_LEAD || !best->has_sp || !best->runs_code)
        return false;
    *out = best->where;
    return true;
}

static bool ask(const struct vp_emulator_access *access, struct vp_vcpu_state *out)
{
    VP_FREED char *text = access->show_registers(access->context);
    return text && vp_qemu_arm64_parse(text, out);
}

static bool compare(struct search *search, struct vp_emulated_cpu *out)
{
    struct vp_vcpu_state shown;
    for (int i = 0; i < COMPARISONS && search->matches.count > 0 && ask(search->access, &shown); i++) {
        score_registers(search, &shown.registers);
        if (pick_clear_winner(search, out))
            return true;
    }
    return false;
}

static bool find_state(const struct vp_emulator_access *access, struct vp_emulated_cpu *out)
{
    struct search search = {.access = access};
    struct vp_vcpu_state shown;
    if (!ask(access, &shown) || (!(shown.flags & VP_VCPU_USER) && shown.registers.value[VP_ARM64_SP] == 0))
        return false;
    if (access->sibling)
        search.layout = *access->sibling;
    else if (!vp_qemu_arm64_layout(access, search.layout.offsets))
        return false;
    bool found = false;
    for (int proper = 1; proper >= 0 && !found; proper--) {
        vp_heap_visit(access, proper, search_piece, &search);
        found = compare(&search, out);
    }
    vp_vec_free(&search.matches);
    return found;
}

const struct vp_qemu_cpu_ops vp_qemu_arm64 = {.parse = vp_qemu_arm64_parse,
                                              .find = find_state,
                                              .read = read_state,
                                              .parse_note = vp_qemu_arm64_parse_note,
                                              .find_tables = vp_qemu_arm64_find_tables};
