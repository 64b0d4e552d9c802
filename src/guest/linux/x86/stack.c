#include "guest/linux/x86/stack.h"

#include <string.h>

#include "base/text.h"
#include "guest/system.h"
#include "unwind/x86/orc.h"
#include "unwind/x86/registers.h"

/* What the steps below give when the walk can go on. */
#define STEPPED VP_END_COMPLETE

enum {
    MAX_BLOCK_BYTES = 512, /* how far an emulator's registers are taken to be ahead of its pc, */
    MAX_BLOCK_RULES = 24,  /* and by how many rules */
    USER_CS_32 = 0x23,
    SKIP = 0xff,
};

/* struct pt_regs is part of the kernel's ABI. It ends in what the CPU pushes on an interrupt. */
enum { PUSHED_PC, PUSHED_CS, PUSHED_FLAGS, PUSHED_SP, PUSHED_SS, PUSHED_WORDS };
static const uint8_t saved_64[] = {VP_R15, VP_R14, VP_R13, VP_R12, VP_RBP, VP_RBX, VP_R11, VP_R10,
                                   VP_R9,  VP_R8,  VP_RAX, VP_RCX, VP_RDX, VP_RSI, VP_RDI, SKIP};
static const uint8_t saved_32[] = {VP_EBX, VP_ECX, VP_EDX, VP_ESI, VP_EDI, VP_EBP,
                                   VP_EAX, SKIP,   SKIP,   SKIP,   SKIP,   SKIP};

struct frame {
    struct vp_registers registers;
    bool interrupted; /* its pc is no return address */
    bool guessed, user, outermost;
};

struct walker {
    const struct vp_kernel_walk *in;
    const struct vp_arch *arch;
};

uint64_t vp_x86_parked_sp(const struct vp_kernel *kernel, uint64_t task_pointer)
{
    const struct vp_kernel_addresses *at = &kernel->at;
    return task_pointer && at->task_segment && vp_has(kernel, VP_F_PARKED_SP)
               ? task_pointer - at->current_task + at->task_segment + vp_offset(kernel, VP_F_PARKED_SP)
               : 0;
}

static bool stack_word(const struct walker *w, uint64_t address, uint64_t *out)
{
    return vp_stack_read(w->in->stack, address, w->arch->word, out);
}

static bool is_entry_code(const struct walker *w, uint64_t address)
{
    return address >= w->in->kernel->at.entry_code && address < w->in->kernel->at.entry_code_end;
}

static bool is_code(const struct walker *w, uint64_t address)
{
    /* A paravirtualized 64-bit kernel runs at the user's level, so its pages do not tell. */
    struct vp_translation page;
    return vp_symbols_find(&w->in->kernel->functions, address) ||
           (vp_space_translate(&w->in->kernel->space, address, &page) && page.executable &&
            (!page.user || address >> 63));
}

enum fit { FIT_NONE, FIT_FOLLOWS_CALL, FIT_CALLS_US };

static enum fit fit_of_return(const struct walker *w, uint64_t address, uint64_t function)
{
    uint8_t code[VP_CALL_BYTES];
    int64_t displacement = 0;
    if (!is_code(w, address - 1) ||
        !vp_space_read(&w->in->kernel->space, address - sizeof code, code, sizeof code))
        return FIT_NONE;
    enum vp_call call = w->arch->call_before(code, &displacement);
    if (call == VP_CALL_DIRECT && address + (uint64_t)displacement == function)
        return FIT_CALLS_US;
    return call == VP_CALL_NONE ? FIT_NONE : FIT_FOLLOWS_CALL;
}

static void to_32_bit_registers(struct vp_registers *registers)
{
    static const uint8_t source[] = {
        [VP_EAX] = VP_RAX, [VP_ECX] = VP_RCX, [VP_EDX] = VP_RDX, [VP_EBX] = VP_RBX, [VP_ESP] = VP_RSP,
        [VP_EBP] = VP_RBP, [VP_ESI] = VP_RSI, [VP_EDI] = VP_RDI, [VP_EIP] = VP_RIP};
    struct vp_registers narrow = {.abi = VP_ABI_I386};
    for (unsigned i = 0; i < VP_COUNT(source); i++)
        if (vp_register_known(registers, source[i]))
            vp_register_set(&narrow, i, (uint32_t)registers->value[source[i]]);
    *registers = narrow;
}

/* A paravirtualized kernel also uses its hypervisor's selectors, which differ from its own in the upper byte.
 */
static uint16_t selector_of(uint64_t pushed)
{
    return (uint16_t)((pushed & 0xff00) == 0xe000 ? pushed & 0xff : pushed);
}

static enum vp_stack_end pop_interrupt(const struct walker *w, uint64_t at, struct frame *frame)
{
    uint64_t pushed[PUSHED_WORDS];
    for (unsigned i = 0; i < PUSHED_WORDS; i++)
        if (!stack_word(w, at + (uint64_t)i * w->arch->word, &pushed[i]))
            return VP_END_COPY_TOO_SHORT;
    uint16_t cs = selector_of(pushed[PUSHED_CS]);
    vp_register_set(&frame->registers, w->arch->pc, pushed[PUSHED_PC]);
    vp_register_set(&frame->registers, w->arch->sp, pushed[PUSHED_SP]);
    frame->interrupted = true;
    frame->user = (cs & 3) == 3;
    frame->outermost = cs == 0 && pushed[PUSHED_PC] == 0; /* a kernel thread's are blank */
    if (frame->user && cs == USER_CS_32 && w->arch->word == 8)
        to_32_bit_registers(&frame->registers);
    bool plausible = frame->user ? cs <= 0xff && (selector_of(pushed[PUSHED_SS]) & 0xff03) == 3 &&
                                       (pushed[PUSHED_FLAGS] & 2)
                                 : frame->outermost || (cs != 0 && cs % 8 == 0 && cs <= 0xff);
    return plausible ? STEPPED : VP_END_BAD_FRAME;
}

static enum vp_stack_end pop_registers(const struct walker *w, uint64_t at, struct frame *frame)
{
    const uint8_t *saved = w->arch->word == 8 ? saved_64 : saved_32;
    size_t count = w->arch->word == 8 ? sizeof saved_64 : sizeof saved_32;
    for (size_t i = 0; i < count; i++, at += w->arch->word) {
        uint64_t value;
        if (!stack_word(w, at, &value))
            return VP_END_COPY_TOO_SHORT;
        if (saved[i] != SKIP)
            vp_register_set(&frame->registers, saved[i], value);
    }
    return pop_interrupt(w, at, frame);
}

/* `above` is the stack pointer once the call has returned. */
static enum vp_stack_end pop_call(const struct walker *w, uint64_t above, struct frame *frame)
{
    uint64_t address;
    if (!stack_word(w, above - w->arch->word, &address))
        return VP_END_COPY_TOO_SHORT;
    frame->registers.known &= 1u << w->arch->fp;
    vp_register_set(&frame->registers, w->arch->pc, address);
    vp_register_set(&frame->registers, w->arch->sp, above);
    frame->interrupted = false;
    return STEPPED;
}

static enum vp_stack_end frame_address(const struct walker *w, const struct vp_orc_rule *rule,
                                       const struct vp_registers *registers, uint64_t *out)
{
    static const uint8_t numbers[] = {
        [VP_ORC_NONE] = SKIP,    [VP_ORC_FRAME] = SKIP,   [VP_ORC_DX] = VP_RDX,  [VP_ORC_DI] = VP_RDI,
        [VP_ORC_BP] = VP_RBP,    [VP_ORC_SP] = VP_RSP,    [VP_ORC_R10] = VP_R10, [VP_ORC_R13] = VP_R13,
        [VP_ORC_AT_BP] = VP_RBP, [VP_ORC_AT_SP] = VP_RSP, [VP_ORC_AX] = VP_RAX};
    if (rule->frame_base >= VP_COUNT(numbers) || !vp_register_known(registers, numbers[rule->frame_base]))
        return VP_END_BAD_FRAME;
    *out = registers->value[numbers[rule->frame_base]];
    if (rule->frame_base == VP_ORC_AT_SP && !stack_word(w, *out, out))
        return VP_END_COPY_TOO_SHORT;
    *out += (uint64_t)rule->frame_offset;
    return rule->frame_base == VP_ORC_AT_BP && !stack_word(w, *out, out) ? VP_END_COPY_TOO_SHORT : STEPPED;
}

static enum vp_stack_end step_by_orc(const struct walker *w, const struct vp_orc_rule *rule,
                                     struct frame *frame)
{
    struct vp_registers *registers = &frame->registers;
    frame->outermost = rule->kind == VP_ORC_OUTERMOST;
    if (rule->kind == VP_ORC_OUTERMOST || rule->kind == VP_ORC_UNDEFINED)
        return frame->outermost ? STEPPED : VP_END_NO_UNWIND_INFO;
    uint64_t at = 0, bp = registers->value[VP_RBP];
    enum vp_stack_end result = frame_address(w, rule, registers, &at);
    if (result != STEPPED)
        return result;
    if (rule->bp_base != VP_ORC_NONE) {
        /* A slot below the copy has been popped, so the register has its old value back. */
        uint64_t slot = (rule->bp_base == VP_ORC_BP ? bp : at) + (uint64_t)rule->bp_offset;
        if (stack_word(w, slot, &bp))
            vp_register_set(registers, VP_RBP, bp);
    }
    if (rule->kind == VP_ORC_REGISTERS)
        return pop_registers(w, at, frame);
    if (rule->kind == VP_ORC_INTERRUPT)
        return pop_interrupt(w, at, frame);
    if (rule->frame_base == VP_ORC_SP && rule->frame_offset <= 0)
        return VP_END_BAD_FRAME;
    result = pop_call(w, at, frame);
    frame->interrupted = rule->interrupted;
    return result;
}

/* The entry code marks a frame pointer that points to saved registers; a system call leaves them at the
 * stack pointer. */
static bool step_out_of_entry(const struct walker *w, struct frame *frame)
{
    uint64_t bp = frame->registers.value[w->arch->fp];
    uint64_t marked = w->arch->word == 8 ? bp ^ 1 : bp ^ 0x80000000;
    struct frame outer = *frame;
    if (marked % w->arch->word != 0 || pop_registers(w, marked, &outer) != STEPPED) {
        outer = *frame;
        if (pop_registers(w, frame->registers.value[w->arch->sp], &outer) != STEPPED || !outer.user)
            return false;
    }
    *frame = outer;
    return true;
}

static enum fit fit_of_slot(const struct walker *w, uint64_t slot, uint64_t function)
{
    uint64_t address;
    return stack_word(w, slot, &address) ? fit_of_return(w, address, function) : FIT_NONE;
}

/* In a prologue or an epilogue the frame pointer is still the caller's, and following it would skip the
 * caller. Gives the slot of the return address if that is the case, or 0. */
static uint64_t frameless_slot(const struct walker *w, const struct frame *frame, uint64_t function)
{
    uint64_t sp = frame->registers.value[w->arch->sp], word = w->arch->word;
    const uint64_t slots[] = {sp, sp + word, sp - word};
    for (size_t i = 0; i < (w->in->pc_lags ? 3 : 2); i++)
        if (fit_of_slot(w, slots[i], function) == FIT_CALLS_US)
            return slots[i];
    return frame->registers.value[w->arch->pc] == function && fit_of_slot(w, sp, function) != FIT_NONE ? sp
                                                                                                       : 0;
}

static enum vp_stack_end step_by_frame_pointer(const struct walker *w, uint64_t function, struct frame *frame)
{
    const struct vp_arch *arch = w->arch;
    uint64_t bp = frame->registers.value[arch->fp], saved_bp;
    if (!vp_register_known(&frame->registers, arch->fp))
        return VP_END_NO_UNWIND_INFO;
    enum fit fit = fit_of_slot(w, bp + arch->word, function);
    if (fit != FIT_CALLS_US && step_out_of_entry(w, frame))
        return STEPPED;
    if (is_entry_code(w, frame->registers.value[arch->pc]) && frame->interrupted)
        return VP_END_NO_USER_STATE;
    if (frame->interrupted && fit != FIT_CALLS_US) {
        uint64_t slot = frameless_slot(w, frame, function);
        if (slot)
            return pop_call(w, slot + arch->word, frame);
        frame->guessed = true;
    }
    frame->outermost = bp == 0 && !frame->interrupted;
    if (frame->outermost)
        return STEPPED;
    if (fit == FIT_NONE || !stack_word(w, bp, &saved_bp) || saved_bp == bp)
        return VP_END_NO_UNWIND_INFO;
    vp_register_set(&frame->registers, arch->fp, saved_bp);
    return pop_call(w, bp + 2 * (uint64_t)arch->word, frame);
}

/* A retpoline calls itself and overwrites its return address, which no table describes. It may be reached
 * by a jump: a tail call where there is ORC, but elsewhere also a switch within a function. */
static enum vp_stack_end step_out_of_thunk(const struct walker *w, const struct vp_code_place *place,
                                           struct frame *frame)
{
    uint64_t sp = frame->registers.value[w->arch->sp], word = w->arch->word, address;
    enum fit enough = place->orc ? FIT_FOLLOWS_CALL : FIT_CALLS_US;
    for (uint64_t slot = sp; slot - sp <= word && stack_word(w, slot, &address); slot += word)
        if ((address < place->start || address >= place->end) &&
            fit_of_return(w, address, place->start) >= enough)
            return pop_call(w, slot + word, frame);
    frame->interrupted = false;
    frame->guessed = true;
    return place->orc ? VP_END_NO_UNWIND_INFO : step_by_frame_pointer(w, place->start, frame);
}

/* The tables give up while the kernel changes stacks and page tables on its way in or out, which with
 * page-table isolation is where much time goes. On the way in, the registers are still the user's. */
static enum vp_stack_end step_back_from_entry(const struct walker *w, struct frame *frame)
{
    const struct vp_kernel *kernel = w->in->kernel;
    const struct vp_kernel_addresses *at = &kernel->at;
    struct vp_registers *registers = &frame->registers;
    uint64_t pc = registers->value[VP_RIP], sp = registers->value[VP_RSP], top;
    bool compat = pc >= at->compat_entry && pc < at->compat_entry_end;
    if ((!compat && (pc < at->call_entry || pc >= at->call_entry_end)) || !w->in->task_pointer ||
        !vp_register_known(registers, VP_RCX))
        return VP_END_NO_USER_STATE;
    if (sp - w->in->task_stack <
        kernel->user_sp_at - PUSHED_SP * 8) /* an emulator has moved on, and cleared them */
        return VP_END_NO_USER_STATE;
    if (!stack_word(w, sp, &top)) { /* the capture found that it is no longer the user's */
        sp = registers->value[VP_R8];
        if (!compat && !stack_word(w, vp_x86_parked_sp(kernel, w->in->task_pointer), &sp))
            return VP_END_NO_USER_STATE;
    }
    vp_register_set(registers, VP_RSP, sp);
    vp_register_set(registers, VP_RIP, registers->value[VP_RCX]); /* where the instruction puts it */
    if (compat)
        to_32_bit_registers(registers);
    frame->user = true;
    return STEPPED;
}

/* On the way out, they are still whole at the top of the task's stack. */
static enum vp_stack_end step_on_from_exit(const struct walker *w, struct frame *frame)
{
    uint64_t saved = w->in->task_stack + w->in->kernel->user_sp_at - (sizeof saved_64 + PUSHED_SP) * 8;
    return pop_registers(w, saved, frame) == STEPPED && frame->user ? STEPPED : VP_END_NO_USER_STATE;
}

static bool is_paravirt_entry(const struct vp_kernel *kernel, const char *symbol)
{
    for (const struct vp_guest_system *const *host = kernel->hosts; host && *host; host++)
        if ((*host)->hypervisor && (*host)->hypervisor->enters_linux_at(symbol))
            return true;
    return false;
}

/* A hypervisor enters a paravirtualized kernel with an interrupt's frame under rcx, r11 and perhaps an error
 * code, which no table describes. Its own time is billed to these few instructions. */
static enum vp_stack_end step_back_from_hypervisor(const struct walker *w, struct frame *frame)
{
    for (uint64_t skipped = 0; skipped <= 3; skipped++) {
        struct frame outer = *frame;
        if (pop_interrupt(w, frame->registers.value[VP_RSP] + 8 * skipped, &outer) == STEPPED &&
            !outer.outermost && (outer.user || is_code(w, outer.registers.value[VP_RIP]))) {
            *frame = outer;
            return STEPPED;
        }
    }
    return VP_END_NO_USER_STATE;
}

static bool is_exit_code(const char *symbol)
{
    static const char *const exits[] = {
        "syscall_return_via_sysret", "entry_SYSRETQ_unsafe_stack",
        "sysret32_from_system_call", "entry_SYSRETL_compat_unsafe_stack",
        "common_interrupt_return",   "swapgs_restore_regs_and_return_to_usermode"};
    for (size_t i = 0; symbol && i < VP_COUNT(exits); i++)
        if (strcmp(symbol, exits[i]) == 0)
            return true;
    return false;
}

static enum vp_stack_end step(const struct walker *w, uint64_t address, struct frame *frame)
{
    struct vp_code_place place = vp_code_locate(w->in->code, address, w->arch->word == 8);
    if (place.original) {
        address += place.original - place.start;
        place = vp_code_locate(w->in->code, address, w->arch->word == 8);
    }
    bool at_boundary = frame->interrupted && is_entry_code(w, address);
    if (frame->interrupted && place.symbol && vp_starts_with(place.symbol, "__x86_indirect_"))
        return step_out_of_thunk(w, &place, frame);
    if (!place.orc)
        return step_by_frame_pointer(w, place.start, frame);
    if (at_boundary && w->in->task_stack && is_exit_code(place.symbol))
        return step_on_from_exit(w, frame);
    struct vp_orc_rule rule = vp_orc_find(place.orc, address);
    if (frame->interrupted && place.symbol && is_paravirt_entry(w->in->kernel, place.symbol))
        return step_back_from_hypervisor(w, frame);
    if (at_boundary && (rule.kind == VP_ORC_OUTERMOST || rule.kind == VP_ORC_UNDEFINED))
        return step_back_from_entry(w, frame);
    return step_by_orc(w, &rule, frame);
}

static void walk_from(const struct walker *w, const struct vp_registers *start, struct vp_kernel_trace *trace)
{
    struct frame frame = {.registers = *start, .interrupted = true};
    trace->user = (struct vp_registers){0};
    for (trace->depth = 0; trace->depth < VP_MAX_KERNEL_DEPTH;) {
        uint64_t address = frame.registers.value[w->arch->pc] - !frame.interrupted;
        if (trace->depth > 0 && !is_code(w, address)) {
            trace->end = VP_END_NO_MAPPING;
            return;
        }
        trace->address[trace->depth] = address;
        trace->guessed[trace->depth++] = frame.guessed;
        frame.guessed = false;
        trace->end = step(w, address, &frame);
        if (trace->end == STEPPED && frame.user)
            trace->user = frame.registers;
        if (trace->end != STEPPED || frame.user || frame.outermost)
            return;
    }
    trace->end = VP_END_TOO_DEEP;
}

/* A stale return address in a dead slot can pass for a live one, so what counts most is that the walk
 * reaches the root, then that the caller calls this very function. */
enum { SCORE_COMPLETE = 4, SCORE_BEST = SCORE_COMPLETE + FIT_CALLS_US };

static unsigned score_of(const struct walker *w, const struct vp_kernel_trace *trace, uint64_t function)
{
    bool complete = trace->end == VP_END_COMPLETE;
    if (trace->depth == 1 || is_entry_code(w, trace->address[0]))
        return complete ? SCORE_BEST : 0;
    enum fit fit = fit_of_return(w, trace->address[1] + 1, function);
    if (complete && fit != FIT_NONE)
        return SCORE_COMPLETE + fit;
    return fit == FIT_CALLS_US ? fit : 0;
}

/* The registers belong to some instruction at or after the pc, in the same block: try each rule there. The
 * block's last instruction may also be half done: a call that has pushed, or a return that has popped. */
static void walk_from_block(const struct walker *w, const struct vp_code_place *place,
                            const struct vp_registers *registers, struct vp_kernel_trace *trace)
{
    static const int64_t bytes_off[] = {0, 8, -8};
    uint64_t pc = registers->value[VP_RIP];
    /* The entry code has labels within its blocks. */
    uint64_t end = is_entry_code(w, pc) ? pc + MAX_BLOCK_BYTES : VP_MIN(place->end, pc + MAX_BLOCK_BYTES);
    struct vp_registers best = *registers;
    unsigned best_score = 0;
    for (size_t off = 0; off < VP_COUNT(bytes_off) && best_score < SCORE_BEST; off++) {
        uint64_t at = pc;
        for (unsigned i = 0; i < MAX_BLOCK_RULES && at >= pc && at < end && best_score < SCORE_BEST; i++) {
            struct vp_registers start = *registers;
            start.value[VP_RIP] = at;
            start.value[VP_RSP] += (uint64_t)bytes_off[off];
            walk_from(w, &start, trace);
            unsigned score =
                at != pc && trace->depth == 1 && !trace->user.abi ? 0 : score_of(w, trace, place->start);
            if (score > best_score) {
                best = start;
                best_score = score;
            }
            at = vp_orc_find(place->orc, at).next;
        }
    }
    if (best_score < SCORE_BEST)
        walk_from(w, &best, trace);
    if (best_score == 0 && trace->depth > 1 && fit_of_return(w, trace->address[1] + 1, 0) == FIT_NONE) {
        trace->depth = 1;
        trace->end = VP_END_BAD_FRAME;
        trace->user = (struct vp_registers){0};
    }
}

void vp_x86_kernel_unwind(const struct vp_kernel_walk *walk, const struct vp_registers *registers,
                          struct vp_kernel_trace *trace)
{
    struct walker w = {walk, vp_arch_of(registers->abi)};
    struct vp_code_place place = vp_code_locate(walk->code, registers->value[w.arch->pc], w.arch->word == 8);
    struct vp_registers start = *registers;
    if (place.original) {
        start.value[w.arch->pc] += place.original - place.start;
        place = vp_code_locate(walk->code, start.value[w.arch->pc], w.arch->word == 8);
    }
    if (walk->pc_lags && place.orc)
        walk_from_block(&w, &place, &start, trace);
    else
        walk_from(&w, &start, trace);
    trace->address[0] = registers->value[w.arch->pc];
}
