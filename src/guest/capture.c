#include "guest/capture.h"

#include "base/clock.h"
#include "base/memory.h"
#include "capture/evaluate.h"
#include "guest/space.h"
#include "unwind/arch.h"
#include "unwind/stack.h"

enum { KEPT_COPIES = 4 };

struct capturer {
    struct vp_ram ram;
    struct vp_snapshot *snapshot;
    /* A program often loads from what it has just copied, and each real read is a system call. */
    struct kept_copy {
        uint64_t space;
        struct vp_stack_window window;
    } copies[KEPT_COPIES];
    unsigned copy_count;
};

static struct vp_space space_of(struct capturer *capturer, uint64_t space)
{
    return (struct vp_space){&capturer->ram, space & VP_SPACE_ROOT_MASK,
                             (uint32_t)(space >> VP_SPACE_PAGING_SHIFT)};
}

static uint64_t capturer_read(struct capturer *capturer, uint64_t space, uint64_t address, uint32_t width)
{
    struct vp_space tables = space_of(capturer, space);
    uint64_t value;
    for (unsigned i = 0; i < VP_MIN(capturer->copy_count, (unsigned)KEPT_COPIES); i++)
        if (capturer->copies[i].space == space &&
            vp_window_read(&capturer->copies[i].window, address, width, &value))
            return value;
    vp_space_number(&tables, address, width, &value);
    return value;
}

static uint64_t capturer_copy(struct capturer *capturer, uint64_t space, uint64_t address, uint64_t most)
{
    struct vp_space tables = space_of(capturer, space);
    uint64_t place = vp_snapshot_place(capturer->snapshot, address);
    if (place >= VP_SNAPSHOT_BYTES)
        return 0;
    uint8_t *bytes = capturer->snapshot->bytes + place;
    size_t length = vp_space_copy(&tables, address, bytes, (size_t)VP_MIN(most, VP_SNAPSHOT_BYTES - place));
    capturer->copies[capturer->copy_count++ % KEPT_COPIES] =
        (struct kept_copy){space, {address, bytes, length, NULL}};
    return vp_snapshot_extend(capturer->snapshot, place, address, length);
}

static void capturer_note(struct capturer *capturer, uint64_t address, uint64_t value)
{
    vp_snapshot_note(capturer->snapshot, VP_SNAPSHOT_BYTES, address, value);
}

static bool is_halted(struct vp_ram *ram, const struct vp_vcpu_state *state)
{
    const struct vp_arch *arch = vp_arch_of(state->registers.abi);
    uint8_t code[VP_HALT_BYTES];
    if (state->flags & (VP_VCPU_HALTED | VP_VCPU_WAITING))
        return state->flags & VP_VCPU_HALTED;
    if (!arch || (state->flags & (VP_VCPU_USER | VP_VCPU_NESTED | VP_VCPU_ENCRYPTED)))
        return false;
    uint64_t pc = state->registers.value[arch->pc];
    struct vp_space space = vp_vcpu_space(ram, state, pc);
    return vp_space_read(&space, pc - sizeof code / 2, code, sizeof code) && arch->follows_halt(code);
}

/* These need no allowance of reads, since a page walk and the evaluator have bounds of their own. */

bool vp_capture_is_halted(const struct vp_guest_memory *memory, const struct vp_vcpu_state *state)
{
    struct vp_ram ram;
    vp_ram_start(&ram, memory, UINT32_MAX);
    return is_halted(&ram, state);
}

void vp_capture(const struct vp_guest_memory *memory, struct vp_lasting *lasting,
                const struct vp_capture_program *program, const struct vp_process_programs *processes,
                struct vp_snapshot *snapshot)
{
    const struct vp_registers *registers = &snapshot->state.registers;
    const struct vp_arch *arch = vp_arch_of(registers->abi);
    struct vp_evaluator evaluator;
    struct capturer capturer;
    capturer.snapshot = snapshot;
    capturer.copy_count = 0;
    vp_ram_start(&capturer.ram, memory, UINT32_MAX);
    if (lasting)
        vp_ram_keep_pages(&capturer.ram, lasting, program->kernel_space & VP_SPACE_ROOT_MASK, vp_now());
    if (is_halted(&capturer.ram, &snapshot->state))
        snapshot->state.flags |= VP_VCPU_HALTED;
    vp_snapshot_clear(snapshot);
    if (!arch)
        return;
    vp_start_vcpu(&evaluator, &snapshot->state, arch->pc, arch->sp, arch->fp);
    vp_evaluate_vcpu(&evaluator, &capturer, program, snapshot);
    if (processes)
        vp_evaluate_process(&evaluator, &capturer,
                            vp_process_programs_find(processes, evaluator.registers[VP_IN_PROCESS]));
}
