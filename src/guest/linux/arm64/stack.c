/* Every function that makes a call keeps a record of its caller's x29 and x30, to which x29 points. Only a
 * function that was interrupted may have none, or not yet. An exception's entry code saves all registers in
 * a struct pt_regs, and points x29 to a record within that. */
#include "guest/linux/arm64/stack.h"

#include "base/text.h"
#include "guest/arm64/state.h"
#include "unwind/arm64/instruction.h"

/* What the steps below give when the walk can go on. */
#define STEPPED VP_END_COMPLETE

struct frame {
    struct vp_registers registers;
    bool interrupted; /* its pc is no return address */
    bool guessed, user, outermost;
};

static bool is_users(uint64_t address)
{
    return address >> 63 == 0;
}

/* A signature takes the place of an address's highest bits, but for one that tells the half. */
static uint64_t without_signature(const struct vp_kernel_walk *walk, uint64_t address)
{
    return address >> 55 & 1 ? address | UINT64_MAX << vp_arm64_bits(walk->kernel->space.paging) : address;
}

static bool is_entry_code(const struct vp_kernel *kernel, uint64_t address)
{
    return address >= kernel->at.entry_code && address < kernel->at.entry_code_end;
}

static bool is_code(const struct vp_kernel *kernel, uint64_t address)
{
    struct vp_translation page;
    return vp_symbols_find(&kernel->functions, address) ||
           (vp_space_translate(&kernel->space, address, &page) && page.executable);
}

static enum vp_call call_before(const struct vp_kernel *kernel, uint64_t address, uint64_t *target)
{
    uint8_t code[VP_CALL_BYTES];
    int64_t displacement = 0;
    if (address % VP_A64_SIZE != 0 || !is_code(kernel, address - 1))
        return VP_CALL_NONE;
    if (!vp_space_read(&kernel->space, address - sizeof code, code,
                       sizeof code)) /* start-up code, since freed */
        return VP_CALL_INDIRECT;
    enum vp_call call = vp_arch_of(VP_ABI_ARM64)->call_before(code, &displacement);
    *target = address + (uint64_t)displacement;
    return call;
}

/* Where the task's stack has the user's registers; 0 if that is not known. */
static uint64_t user_registers(const struct vp_kernel_walk *walk)
{
    return walk->task_stack ? walk->task_stack + walk->kernel->user_registers_at : 0;
}

static enum vp_stack_end pop_registers(const struct vp_kernel_walk *walk, uint64_t at, struct frame *frame)
{
    uint64_t value, pstate;
    if (!vp_stack_read(walk->stack, at + VP_ARM64_SAVED_PSTATE, 8, &pstate))
        return VP_END_COPY_TOO_SHORT;
    for (unsigned i = 0; i <= VP_ARM64_PC; i++) {
        if (!vp_stack_read(walk->stack, at + 8 * (uint64_t)i, 8, &value))
            return VP_END_COPY_TOO_SHORT;
        vp_register_set(&frame->registers, i, value);
    }
    frame->interrupted = true;
    frame->user = vp_arm64_exception_level(pstate) == 0;
    if (!frame->user)
        return frame->registers.value[VP_ARM64_SP] == at + walk->kernel->saved_registers_size
                   ? STEPPED
                   : VP_END_BAD_FRAME;
    /* In a context switch, the stack may be another task's. */
    if (walk->task_stack && at != user_registers(walk))
        return VP_END_NO_USER_STATE;
    return pstate & VP_ARM64_AARCH32 ? VP_END_FOREIGN_CODE : STEPPED;
}

/* The last record of every task lies in the place for the user's registers, even if it has none. */
static enum vp_stack_end pop_last_record(const struct vp_kernel_walk *walk, uint64_t at, struct frame *frame)
{
    uint64_t pc = 0;
    vp_stack_read(walk->stack, at + 8 * (uint64_t)VP_ARM64_PC, 8, &pc);
    frame->outermost = pc == 0;
    return frame->outermost ? STEPPED : pop_registers(walk, at, frame);
}

static void return_to(struct frame *frame, uint64_t address)
{
    frame->registers.known &= UINT64_C(1) << VP_X29;
    vp_register_set(&frame->registers, VP_ARM64_PC, address);
    frame->interrupted = false;
}

/* Does the link register hold the caller of a function that was interrupted, which the record at x29 does
 * not? Once the function has made its record, the register holds the same, or the return from a call of the
 * function's own, or something that is no return address. */
static bool step_by_link_register(const struct vp_kernel_walk *walk, const struct vp_code_place *place,
                                  struct frame *frame)
{
    const struct vp_registers *registers = &frame->registers;
    uint64_t link = without_signature(walk, registers->value[VP_X30]), recorded = 0, target = 0;
    vp_stack_read(walk->stack, registers->value[VP_X29] + 8, 8, &recorded);
    if (!vp_register_known(registers, VP_X30) || link == without_signature(walk, recorded) ||
        link == registers->value[VP_ARM64_PC] || (link > place->start && link <= place->end))
        return false;
    enum vp_call call = call_before(walk->kernel, link, &target);
    if (call == VP_CALL_NONE)
        return false;
    return_to(frame, link);
    frame->guessed = !place->symbol || (call == VP_CALL_DIRECT && target != place->start);
    return true;
}

static enum vp_stack_end step_by_record(const struct vp_kernel_walk *walk, bool in_entry_code,
                                        struct frame *frame)
{
    uint64_t record = frame->registers.value[VP_X29], next, address, target;
    uint64_t saved = record - walk->kernel->frame_record_at;
    if (in_entry_code)
        return pop_registers(walk, saved, frame);
    if (record % 8 != 0 || is_users(record))
        return VP_END_NO_UNWIND_INFO;
    if (!vp_stack_read(walk->stack, record, 8, &next) || !vp_stack_read(walk->stack, record + 8, 8, &address))
        return VP_END_COPY_TOO_SHORT;
    if (next == 0 && address == 0)
        return (saved + walk->kernel->saved_registers_size) % VP_PAGE == 0
                   ? pop_last_record(walk, saved, frame)
                   : VP_END_BAD_FRAME;
    address = without_signature(walk, address);
    if (next == record || call_before(walk->kernel, address, &target) == VP_CALL_NONE)
        return VP_END_BAD_FRAME;
    vp_register_set(&frame->registers, VP_X29, next);
    return_to(frame, address);
    return STEPPED;
}

/* On the way in from a program, the kernel saves x0 to x29 and clears them. It then moves the stack pointer
 * from SP_EL0 to x21. Before all that, a trampoline may have parked the link register. */
static void take_unsaved_user_registers(const struct vp_kernel_walk *walk, bool is_saving,
                                        struct vp_registers *registers)
{
    const struct vp_parked_registers *parked = &walk->parked;
    uint64_t sp = is_users(parked->sp) ? parked->sp : registers->value[VP_X21];
    for (unsigned i = 0; is_saving && i <= VP_X29; i++)
        if (registers->value[i] == 0 || !is_users(parked->sp))
            vp_stack_read(walk->stack, user_registers(walk) + 8 * (uint64_t)i, 8, &registers->value[i]);
    registers->value[VP_ARM64_SP] = sp;
    registers->value[VP_X30] = parked->link ? parked->link : registers->value[VP_X30];
}

/* Does straight code lead from there to the return from an exception? */
static bool is_about_to_return(const struct vp_kernel *kernel, uint64_t pc)
{
    const uint32_t eret = 0xd69f03e0;
    uint64_t word = 0;
    for (uint64_t at = pc; at - pc < 128 && vp_space_number(&kernel->space, at, VP_A64_SIZE, &word);
         at += VP_A64_SIZE)
        if (word == eret || vp_a64_step_of((uint32_t)word).flow != VP_A64_NEXT)
            break;
    return word == eret;
}

/* A dump does not have the pc that was interrupted. That function may be missing, but its callers are not. */
static enum vp_stack_end step_over_unknown(const struct vp_kernel_walk *walk, struct frame *frame)
{
    enum vp_stack_end end = step_by_link_register(walk, &(struct vp_code_place){0}, frame)
                                ? STEPPED
                                : step_by_record(walk, false, frame);
    frame->guessed = true;
    return end;
}

/* For a vCPU that is just taking an exception, or returning from one. */
static enum vp_stack_end step_across_boundary(const struct vp_kernel_walk *walk,
                                              const struct vp_code_place *place, struct frame *frame)
{
    const char *symbol = place->symbol ? place->symbol : "";
    struct vp_registers *registers = &frame->registers;
    uint64_t sp = registers->value[VP_ARM64_SP], link = registers->value[VP_X30];
    bool from_user = vp_starts_with(symbol, "el0"), from_kernel = vp_starts_with(symbol, "el1");
    bool has_called = (from_user || from_kernel) && link > place->start && link <= place->end;
    if ((from_user && has_called) || strstr(symbol, "ret_to_user") ||
        (place->original && is_about_to_return(walk->kernel, registers->value[VP_ARM64_PC])))
        return walk->task_stack ? pop_registers(walk, user_registers(walk), frame) : VP_END_NO_USER_STATE;
    struct frame outer = *frame;
    if ((has_called || strstr(symbol, "ret_to_kernel")) && pop_registers(walk, sp, &outer) == STEPPED) {
        *frame = outer;
        return STEPPED;
    }
    if (!walk->parked.pc)
        return from_user || !walk->task_stack ||
                       sp - user_registers(walk) <= walk->kernel->saved_registers_size
                   ? VP_END_NO_USER_STATE
                   : step_over_unknown(walk, frame);
    /* The last quarter of a table of vectors is for exceptions from 32-bit code. */
    bool is_narrow = strstr(symbol, "vectors") ? registers->value[VP_ARM64_PC] % 0x800 >= 0x600
                                               : strstr(symbol, "_32_") != NULL;
    registers->value[VP_ARM64_PC] = walk->parked.pc;
    frame->user = is_users(walk->parked.pc);
    if (frame->user && is_narrow)
        return VP_END_FOREIGN_CODE;
    if (frame->user)
        take_unsaved_user_registers(walk, from_user, registers);
    else if (registers->value[VP_X29] == sp + walk->kernel->frame_record_at)
        vp_stack_read(walk->stack, sp + 8 * (uint64_t)VP_X29, 8, &registers->value[VP_X29]);
    return STEPPED;
}

static enum vp_stack_end step(const struct vp_kernel_walk *walk, uint64_t address, bool is_leaf,
                              struct frame *frame)
{
    if (!frame->interrupted)
        return step_by_record(walk, is_entry_code(walk->kernel, address), frame);
    struct vp_code_place place = vp_code_locate(walk->code, address, false);
    if (place.original || is_entry_code(walk->kernel, address))
        return is_leaf ? step_across_boundary(walk, &place, frame) : VP_END_NO_USER_STATE;
    return step_by_link_register(walk, &place, frame) ? STEPPED : step_by_record(walk, false, frame);
}

void vp_arm64_kernel_unwind(const struct vp_kernel_walk *walk, const struct vp_registers *registers,
                            struct vp_kernel_trace *trace)
{
    struct frame frame = {.registers = *registers, .interrupted = true};
    trace->user = (struct vp_registers){0};
    for (trace->depth = 0; trace->depth < VP_MAX_KERNEL_DEPTH;) {
        uint64_t address = frame.registers.value[VP_ARM64_PC] - !frame.interrupted;
        if (trace->depth > 0 && !is_code(walk->kernel, address)) {
            trace->end = VP_END_NO_MAPPING;
            return;
        }
        trace->address[trace->depth] = address;
        trace->guessed[trace->depth++] = frame.guessed;
        frame.guessed = false;
        trace->end = step(walk, address, trace->depth == 1, &frame);
        if (trace->end == STEPPED && frame.user)
            trace->user = frame.registers;
        if (trace->end != STEPPED || frame.user || frame.outermost)
            return;
    }
    trace->end = VP_END_TOO_DEEP;
}
