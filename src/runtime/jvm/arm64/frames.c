/* A call leaves its return address in the link register, and the stack pointer is always aligned. So only the
 * code tells how much of its frame is there: it is followed to a return, or to a place where the frame is
 * known to be whole. The facts are from HotSpot's cpu/aarch64. */
#include "runtime/jvm/frames.h"

#include "runtime/arm64/code.h"

#define RECORD (2 * VP_JVM_WORD) /* the saved frame pointer and link register */
#define POP_RECORD 0xa8c17bfdu   /* ldp x29, x30, [sp], #16 */

/* The interpreter's registers. The second has the caller's stack pointer at a return. */
enum { METHOD = 12, OPERANDS = 20, BYTECODE = 22 };
enum { MAX_PLACES = 8 };

static size_t frame_set_at(const uint8_t *code, size_t size)
{
    for (size_t i = 1; i < size / VP_A64_SIZE; i++) /* stp x29, x30, [sp, #N]; add x29, sp, #N */
        if ((vp_a64_at(code, i - 1) & 0xffc07fff) == 0xa9007bfd &&
            (vp_a64_at(code, i) & 0xffc003ff) == 0x910003fd)
            return (i + 1) * VP_A64_SIZE;
    return 0;
}

static struct vp_jvm_instruction instruction_at(struct vp_memory *memory, uint64_t address)
{
    struct vp_a64_step step = vp_a64_step_of((uint32_t)vp_live_number(memory, address, VP_A64_SIZE));
    enum vp_jvm_flow flow = step.flow == VP_A64_NEXT || vp_a64_calls(step) ? VP_JVM_PLAIN
                            : step.flow == VP_A64_BRANCH                   ? VP_JVM_BRANCH
                            : step.flow == VP_A64_JUMP                     ? VP_JVM_JUMP
                                                                           : VP_JVM_STOP;
    return (struct vp_jvm_instruction){flow, address + VP_A64_SIZE, address + (uint64_t)step.distance};
}

static struct vp_a64_code code_of(struct vp_jvm_walk *walk)
{
    return (struct vp_a64_code){.memory = &walk->sample->memory};
}

/* A call that cannot reach its target goes through a trampoline of two instructions. */
static bool follows_call(struct vp_jvm_walk *walk, uint64_t pc, uint64_t *target)
{
    struct vp_a64_code code = code_of(walk);
    if (!vp_a64_follows_call(&code, pc))
        return false;
    *target = vp_a64_destination(&code, pc - VP_A64_SIZE);
    if (vp_jvm_heap_at(walk->jvm, *target) && vp_a64_fetch(&code, *target) == 0x58000048) /* ldr x8, .+8 */
        *target = vp_a64_destination(&code, *target + VP_A64_SIZE);
    return true;
}

/* ldr x8, [x28, #N]; mov sp, x8 */
static bool loads_sp_from_thread(struct vp_jvm_walk *walk, uint64_t pc)
{
    struct vp_a64_code code = code_of(walk);
    return (vp_a64_fetch(&code, pc) & 0xffc003ff) == 0xf9400388 &&
           vp_a64_fetch(&code, pc + VP_A64_SIZE) == 0x9100011f;
}

static uint64_t fresh_return_address(struct vp_jvm_walk *walk, const struct vp_registers *registers)
{
    return vp_jvm_bare(walk, vp_register_or_zero(registers, VP_X30));
}

/* The interpreter is entered with its caller's stack pointer in a register, which differs between versions.
 * The call stub sets it just before its call. */
static struct vp_value sender_sp(struct vp_jvm_walk *walk, const struct vp_effects *effects)
{
    struct vp_a64_code code = code_of(walk);
    uint32_t word = vp_a64_fetch(&code, walk->jvm->call_stub_return - (uint64_t)2 * VP_A64_SIZE);
    return (word & ~0x1fu) == 0x910003e0 ? effects->of[word & 0x1f] : (struct vp_value){0}; /* mov xN, sp */
}

/* An interpreted caller's stack pointer may be lower than its callee's, but is of no use. */
static struct vp_jvm_frame with_sp(struct vp_jvm_frame caller, uint64_t sp)
{
    return sp ? (struct vp_jvm_frame){caller.pc, VP_MAX(caller.sp, sp), caller.fp} : (struct vp_jvm_frame){0};
}

struct search {
    struct vp_jvm_walk *walk;
    const struct vp_jvm_blob *blob;
    struct vp_a64_code code;
    struct vp_a64_origin origin;
    struct vp_jvm_frame caller, by_jump;
    struct vp_effects in_body; /* of the last branch at which an nmethod's frame seemed to be whole */
};

static struct vp_jvm_frame leaving(struct search *s, const struct vp_effects *effects, unsigned link)
{
    uint64_t sp = vp_a64_number(&s->origin, effects->of[VP_ARM64_SP]);
    uint64_t pc = sp ? vp_a64_number(&s->origin, effects->of[link]) : 0;
    return (struct vp_jvm_frame){vp_jvm_bare(s->walk, pc), sp,
                                 vp_a64_number(&s->origin, effects->of[VP_X29])};
}

static struct vp_jvm_frame past_whole_frame(struct search *s, const struct vp_effects *effects)
{
    uint64_t sp = vp_a64_number(&s->origin, effects->of[VP_ARM64_SP]), top = sp + s->blob->frame_bytes;
    if (!sp || s->blob->frame_bytes < RECORD)
        return (struct vp_jvm_frame){0};
    return (struct vp_jvm_frame){vp_jvm_bare(s->walk, vp_a64_slot(&s->origin, effects, top - VP_JVM_WORD)),
                                 top, vp_a64_slot(&s->origin, effects, top - RECORD)};
}

static bool is_within(const struct vp_jvm_blob *blob, uint64_t address)
{
    return address >= blob->code && address < blob->end;
}

static enum vp_a64_verdict visit(void *context, const struct vp_a64_path *path, uint32_t word)
{
    struct search *s = context;
    struct vp_a64_step step = vp_a64_step_of(word);
    const struct vp_effects *effects = &path->effects;
    uint64_t next = path->at + VP_A64_SIZE;
    if (!is_within(s->blob, path->at))
        return VP_A64_DROP_PATH;
    if (step.flow == VP_A64_RETURN) {
        s->caller = leaving(s, effects, step.target);
    } else if (vp_a64_calls(step) && s->blob->kind == VP_JVM_COMPILED &&
               vp_jvm_point_from(s->walk->jvm, s->walk->sample, s->blob, next) == next) {
        s->caller = past_whole_frame(s, effects);
    } else if (step.flow == VP_A64_JUMP_REGISTER && s->blob->kind == VP_JVM_ADAPTER &&
               !vp_a64_destination(&s->code, path->at)) {
        s->caller =
            with_sp(leaving(s, effects, VP_X30), vp_a64_number(&s->origin, sender_sp(s->walk, effects)));
    } else if (step.flow == VP_A64_JUMP_REGISTER ||
               (step.flow == VP_A64_JUMP && !is_within(s->blob, path->at + (uint64_t)step.distance))) {
        s->by_jump = s->by_jump.pc ? s->by_jump : leaving(s, effects, VP_X30);
    } else {
        if (step.flow != VP_A64_NEXT && path->at >= s->blob->frame_complete)
            s->in_body = *effects;
        return VP_A64_GO_ON;
    }
    return s->caller.pc ? VP_A64_DONE : VP_A64_DROP_PATH;
}

/* The caller, if the registers are those at `pc`. */
static struct vp_jvm_frame follow(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                  const struct vp_registers *registers, uint64_t pc)
{
    struct search s = {walk, blob, code_of(walk), .origin = {registers, .memory = &walk->sample->memory}};
    vp_effects_start(&s.in_body);
    if (!vp_a64_follow(&s.code, pc, visit, &s))
        s.caller = s.by_jump;
    /* It may loop for ever, or be too long to follow. */
    if (!s.caller.pc && blob->kind != VP_JVM_STUB)
        s.caller = past_whole_frame(&s, &s.in_body);
    walk->ran_out |= s.origin.ran_out;
    return s.caller;
}

static struct vp_jvm_frame past_other_frame(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                            struct vp_jvm_frame frame)
{
    struct vp_registers registers = {.abi = VP_ABI_ARM64};
    struct vp_jvm_frame caller = {0};
    if (blob->kind == VP_JVM_CODELETS) /* it keeps its return address in some register */
        return caller;
    vp_register_set(&registers, VP_ARM64_SP, frame.sp);
    vp_register_set(&registers, VP_X29, frame.fp);
    /* These two go on to remove other frames than their own. */
    if (blob->kind != VP_JVM_DEOPTIMIZER && blob->kind != VP_JVM_THROWER)
        caller = follow(walk, blob, &registers, frame.pc);
    if (caller.pc)
        return caller;
    return blob->frame_bytes > 0 ? vp_jvm_past_fixed_frame(walk, blob, frame.sp)
                                 : vp_jvm_past_own_fp(walk, blob, frame);
}

static bool is_sound(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob, uint64_t sp,
                     struct vp_jvm_frame caller)
{
    bool may_be_native = blob->kind == VP_JVM_STUB || blob->kind == VP_JVM_UPCALL;
    return vp_jvm_is_above(caller.sp, sp, VP_JVM_MAX_INTERPRETED_FRAME) &&
           (vp_jvm_is_borne_out(walk, caller) || (may_be_native && vp_jvm_is_native_caller(walk, caller)));
}

static bool stores_link(const struct vp_effects *effects)
{
    for (size_t i = 0; i < effects->store_count; i++)
        if (effects->stores[i].value.kind == VP_VALUE_SUM && effects->stores[i].value.base == VP_X30)
            return true;
    return false;
}

/* The places in an emulator's block after which the stack pointer has moved or the link register is saved,
 * and that this register does not rule out. After a call, it points into the blob until it is loaded again.
 */
static size_t list_places(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob, uint64_t pc,
                          uint64_t link, uint64_t places[static MAX_PLACES])
{
    struct vp_a64_code code = code_of(walk);
    struct vp_effects effects;
    uint64_t end = vp_a64_block_end(&code, pc);
    size_t count = 0;
    bool has_called = false;
    places[count++] = pc;
    vp_effects_start(&effects);
    for (; pc < end && count < MAX_PLACES; pc += VP_A64_SIZE) {
        vp_a64_apply(&effects, vp_a64_fetch(&code, pc));
        bool saves_link = stores_link(&effects);
        if (!vp_a64_keeps(&effects, VP_X30) && is_within(blob, link))
            break;
        if (!saves_link && vp_a64_keeps(&effects, VP_ARM64_SP))
            continue;
        has_called |= saves_link && link == end + VP_A64_SIZE;
        count = has_called ? 0 : count;
        places[count++] = pc + VP_A64_SIZE;
        vp_effects_start(&effects);
    }
    return count;
}

/* A wrapper without a frame only passes a call on. */
static bool is_method(const struct vp_jvm_blob *blob)
{
    return (blob->kind == VP_JVM_COMPILED || blob->kind == VP_JVM_WRAPPER) && blob->frame_bytes > 0;
}

/* A link register gives the right caller even with a wrong stack pointer, so the frame beyond has to tell: if
 * that calls a compiled method directly, it is the caller's. */
static bool is_contradicted(struct vp_jvm_walk *walk, struct vp_jvm_frame caller)
{
    struct vp_jvm_blob blob, called;
    uint64_t target = 0;
    return vp_jvm_blob_at(walk->jvm, walk->sample, caller.pc, &blob) && is_method(&blob) &&
           follows_call(walk, vp_jvm_usual_caller(walk, &blob, caller).pc, &target) &&
           vp_jvm_blob_at(walk->jvm, walk->sample, target, &called) && is_method(&called) &&
           target < called.stubs && called.method != blob.method;
}

enum fit { FIT_NONE, FIT_STACK, FIT_CONTRADICTED, FIT_LINK, FIT_LINK_AND_STACK };

/* All interpreted frames share a few return addresses, as do those of the call stub. They are told apart only
 * by their frame pointers, and an old record on the stack proves nothing. */
static bool is_shared(struct vp_jvm_walk *walk, uint64_t pc)
{
    struct vp_jvm_blob blob;
    return pc == walk->jvm->call_stub_return ||
           (vp_jvm_blob_at(walk->jvm, walk->sample, pc, &blob) && blob.kind == VP_JVM_CODELETS);
}

/* Mends the caller's frame pointer, for a place at which that seemed to be in its register. */
static enum fit fit_of(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob, uint64_t sp, uint64_t link,
                       struct vp_jvm_frame *caller)
{
    struct vp_jvm_frame saved = vp_jvm_linked(walk, caller->sp - RECORD);
    bool is_saved = saved.pc == caller->pc && !is_shared(walk, caller->pc);
    if (is_saved && caller->sp - RECORD >= sp && blob->kind != VP_JVM_ADAPTER)
        *caller = saved;
    if (!is_sound(walk, blob, sp, *caller))
        return FIT_NONE;
    if (caller->pc != link)
        return is_within(blob, link) || !follows_call(walk, link, &(uint64_t){0}) ? FIT_STACK : FIT_NONE;
    if (is_within(blob, link) && !vp_jvm_calls(walk, *caller, blob))
        return FIT_NONE;
    return is_contradicted(walk, *caller) ? FIT_CONTRADICTED : is_saved ? FIT_LINK_AND_STACK : FIT_LINK;
}

/* Gives nothing if two places fit as well, and differ. */
static struct vp_jvm_frame choose_place(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                        const struct vp_registers *registers, const uint64_t *places,
                                        size_t count)
{
    struct vp_jvm_frame best = {0};
    enum fit best_fit = FIT_NONE;
    bool is_alone = true;
    uint64_t link = fresh_return_address(walk, registers);
    for (size_t i = 0; i < count; i++) {
        struct vp_jvm_frame caller = follow(walk, blob, registers, places[i]);
        enum fit fit = fit_of(walk, blob, registers->value[VP_ARM64_SP], link, &caller);
        if (fit > best_fit) {
            best = caller;
            best_fit = fit;
            is_alone = true;
        } else if (fit == best_fit && fit != FIT_NONE) {
            is_alone &= best.pc == caller.pc &&
                        (is_shared(walk, best.pc) ? best.fp == caller.fp : best.sp == caller.sp);
        }
    }
    return is_alone ? best : (struct vp_jvm_frame){0};
}

static struct vp_jvm_frame leave(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                 const struct vp_registers *registers)
{
    struct vp_jvm_frame frame = vp_jvm_frame_of(walk, registers);
    struct vp_jvm_frame by_link = {fresh_return_address(walk, registers), frame.sp, frame.fp};
    /* The other stubs of an nmethod handle exceptions and deoptimization, with its frame in place. */
    if (blob->kind == VP_JVM_COMPILED && frame.pc >= blob->stubs)
        return VP_JVM_CHOOSE(walk, blob, frame.sp,
                             vp_jvm_is_in_call_stub(walk, blob, registers)
                                 ? by_link
                                 : vp_jvm_past_fixed_frame(walk, blob, frame.sp));
    /* An adapter makes a frame for its one call. */
    if (blob->kind == VP_JVM_ADAPTER && !vp_register_known(registers, VP_X30))
        return VP_JVM_CHOOSE(walk, blob, frame.sp, vp_jvm_linked(walk, frame.fp));
    uint64_t places[MAX_PLACES];
    size_t count =
        walk->sample->pc_lags && by_link.pc ? list_places(walk, blob, frame.pc, by_link.pc, places) : 0;
    if (count > 1)
        return choose_place(walk, blob, registers, places, count);
    struct vp_jvm_frame caller = follow(walk, blob, registers, count ? places[0] : frame.pc);
    if (caller.pc || blob->kind != VP_JVM_STUB)
        return is_sound(walk, blob, frame.sp, caller) ? caller : (struct vp_jvm_frame){0};
    caller = vp_jvm_past_own_fp(walk, blob, frame);
    if (!caller.pc && vp_jvm_calls(walk, by_link, blob))
        caller = by_link;
    return VP_JVM_CHOOSE(walk, blob, frame.sp, caller);
}

/* An entry fills the frame in one block, with the method and the caller's stack pointer still in their
 * registers. */
static struct vp_jvm_interpreted leave_entry(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                             const struct vp_jvm_codelet *entry,
                                             const struct vp_registers *registers)
{
    struct vp_a64_code code = code_of(walk);
    struct vp_effects start;
    struct vp_jvm_frame frame = vp_jvm_frame_of(walk, registers);
    struct vp_jvm_frame caller = {fresh_return_address(walk, registers), frame.sp, frame.fp};
    uint64_t method = entry->has_frame ? vp_register_or_zero(registers, METHOD) : 0;
    bool has_frame = !vp_jvm_is_before_frame(entry, frame.pc);
    if (!has_frame && method && walk->sample->pc_lags &&
        vp_a64_block_end(&code, frame.pc) >= entry->has_frame)
        has_frame = vp_jvm_slot(walk, frame.fp - VP_JVM_METHOD_SLOT * VP_JVM_WORD) == method &&
                    vp_jvm_linked(walk, frame.fp).pc == caller.pc;
    vp_effects_start(&start);
    caller = with_sp(
        has_frame ? vp_jvm_linked(walk, frame.fp) : caller,
        vp_a64_number(&(struct vp_a64_origin){registers, .memory = code.memory}, sender_sp(walk, &start)));
    caller = VP_JVM_CHOOSE(walk, blob, frame.sp, caller);
    return (struct vp_jvm_interpreted){caller, .method = caller.pc ? method : 0};
}

/* For a return that has given up its frame. The stack pointer shows whether it has popped the record of that
 * too. */
static struct vp_jvm_frame leave_return(struct vp_jvm_walk *walk, const struct vp_registers *registers)
{
    struct vp_a64_code code = code_of(walk);
    struct vp_effects effects;
    struct vp_jvm_frame frame = vp_jvm_frame_of(walk, registers);
    struct vp_jvm_frame caller = {fresh_return_address(walk, registers), frame.sp, frame.fp};
    uint64_t end = vp_a64_block_end(&code, frame.pc);
    vp_effects_start(&effects);
    for (uint64_t at = frame.pc; at < end; at += VP_A64_SIZE) {
        vp_a64_apply(&effects, vp_a64_fetch(&code, at));
        if (vp_a64_fetch(&code, at) != POP_RECORD)
            continue;
        vp_effects_start(&effects);
        caller = frame.fp == frame.sp    ? vp_jvm_linked(walk, frame.sp)
                 : walk->sample->pc_lags ? caller
                                         : (struct vp_jvm_frame){0};
    }
    if (vp_a64_step_of(vp_a64_fetch(&code, end)).flow != VP_A64_RETURN)
        return (struct vp_jvm_frame){0};
    return with_sp(caller, vp_a64_number(&(struct vp_a64_origin){registers, .memory = code.memory},
                                         effects.of[OPERANDS]));
}

static struct vp_jvm_interpreted leave_interpreter(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                                   struct vp_jvm_codelet codelet,
                                                   const struct vp_registers *registers)
{
    struct vp_a64_code code = code_of(walk);
    struct vp_jvm_frame frame = vp_jvm_frame_of(walk, registers);
    if (codelet.kind == VP_JVM_ENTRY &&
        (!codelet.has_frame || frame.pc <= vp_a64_block_end(&code, codelet.has_frame)))
        return leave_entry(walk, blob, &codelet, registers);
    struct vp_jvm_interpreted found = vp_jvm_leave_if_whole(walk, &codelet, frame);
    if (!found.is_whole)
        found.caller = VP_JVM_CHOOSE(walk, blob, frame.sp, leave_return(walk, registers));
    return found;
}

const struct vp_jvm_cpu vp_jvm_arm64 = {
    .bytecode_slot = 9,
    .call_wrapper_slot = 8,
    .bytecode_register = BYTECODE,
    .overlap = VP_JVM_MAX_INTERPRETED_FRAME, /* it takes the room that the caller's operands leave */
    .frame_set_at = frame_set_at,
    .instruction_at = instruction_at,
    .follows_call = follows_call,
    .loads_sp_from_thread = loads_sp_from_thread,
    .past_other_frame = past_other_frame,
    .leave = leave,
    .leave_interpreter = leave_interpreter,
    .fresh_return_address = fresh_return_address,
};
