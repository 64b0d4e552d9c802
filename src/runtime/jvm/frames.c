#include "runtime/jvm/frames.h"

#include "unwind/arch.h"

enum { BYTECODE_SLOT_OF_8 = 7, CONVINCING_DEPTH = 4, MAX_FOLLOWED = 512 };

struct vp_jvm_frame vp_jvm_frame_of(const struct vp_jvm_walk *walk, const struct vp_registers *registers)
{
    const struct vp_arch *arch = walk->jvm->arch;
    return (struct vp_jvm_frame){registers->value[arch->pc], registers->value[arch->sp],
                                 vp_register_or_zero(registers, arch->fp)};
}

uint64_t vp_jvm_bare(struct vp_jvm_walk *walk, uint64_t address)
{
    return !walk->jvm->arch->address_widths[0] || vp_jvm_heap_at(walk->jvm, address)
               ? address
               : vp_bare_return_address(&walk->sample->memory, walk->jvm->arch, address);
}

struct vp_jvm_frame vp_jvm_returning(struct vp_jvm_walk *walk, uint64_t address, uint64_t fp)
{
    return (struct vp_jvm_frame){vp_jvm_bare(walk, vp_jvm_slot(walk, address)), address + VP_JVM_WORD, fp};
}

struct vp_jvm_frame vp_jvm_linked(struct vp_jvm_walk *walk, uint64_t address)
{
    return vp_jvm_returning(walk, address + VP_JVM_WORD, vp_jvm_slot(walk, address));
}

struct vp_jvm_frame vp_jvm_past_fixed_frame(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                            uint64_t sp)
{
    return blob->frame_bytes >= 2 * VP_JVM_WORD
               ? vp_jvm_linked(walk, sp + blob->frame_bytes - 2 * VP_JVM_WORD)
               : (struct vp_jvm_frame){0};
}

/* The caller's own stack pointer is saved, since an adapter or the callee's variables may have moved the
 * return address. It is lower only for an interpreted caller, which does not go by it. */
struct vp_jvm_frame vp_jvm_past_interpreted_frame(struct vp_jvm_walk *walk, uint64_t fp)
{
    struct vp_jvm_frame caller = vp_jvm_linked(walk, fp);
    uint64_t saved = vp_jvm_slot(walk, fp - VP_JVM_SENDER_SP_SLOT * VP_JVM_WORD);
    caller.sp = VP_MAX(saved, fp + VP_JVM_WORD);
    return caller;
}

uint64_t vp_jvm_bytecode_slot(const struct vp_jvm_walk *walk)
{
    return vp_jvm_has(&walk->jvm->layout, VP_JVM_ONLY_HEAP) ? BYTECODE_SLOT_OF_8
                                                            : walk->jvm->cpu->bytecode_slot;
}

static bool has_interpreted_frame(struct vp_jvm_walk *walk, struct vp_jvm_frame frame)
{
    uint64_t overlap = walk->jvm->cpu->overlap;
    return vp_jvm_is_above(frame.fp, frame.sp + vp_jvm_bytecode_slot(walk) * VP_JVM_WORD,
                           VP_JVM_MAX_INTERPRETED_FRAME) &&
           vp_jvm_is_above(vp_jvm_slot(walk, frame.fp - VP_JVM_SENDER_SP_SLOT * VP_JVM_WORD),
                           frame.fp + VP_JVM_WORD - overlap, VP_JVM_MAX_INTERPRETED_FRAME + overlap);
}

/* A frame has a last stack pointer only during a call. Elsewhere, one shows that it is an outer frame. */
struct vp_jvm_interpreted vp_jvm_leave_if_whole(struct vp_jvm_walk *walk,
                                                const struct vp_jvm_codelet *codelet,
                                                struct vp_jvm_frame frame)
{
    if (!has_interpreted_frame(walk, frame) ||
        (codelet->kind != VP_JVM_CALL && vp_jvm_slot(walk, frame.fp - VP_JVM_LAST_SP_SLOT * VP_JVM_WORD)))
        return (struct vp_jvm_interpreted){0};
    return (struct vp_jvm_interpreted){vp_jvm_past_interpreted_frame(walk, frame.fp),
                                       vp_jvm_slot(walk, frame.fp - VP_JVM_METHOD_SLOT * VP_JVM_WORD), true};
}

bool vp_jvm_has_call_stub_frame(struct vp_jvm_walk *walk, struct vp_jvm_frame frame)
{
    uint64_t wrapper = walk->jvm->cpu->call_wrapper_slot * VP_JVM_WORD;
    return vp_jvm_is_above(frame.fp, frame.sp + wrapper, VP_JVM_MAX_STUB_FRAME) &&
           vp_jvm_is_above(vp_jvm_slot(walk, frame.fp - wrapper), frame.fp, VP_JVM_MAX_INTERPRETED_FRAME);
}

static bool follows_call(struct vp_jvm_walk *walk, uint64_t pc)
{
    return walk->jvm->cpu->follows_call(walk, pc, &(uint64_t){0});
}

bool vp_jvm_calls(struct vp_jvm_walk *walk, struct vp_jvm_frame caller, const struct vp_jvm_blob *callee)
{
    uint64_t target;
    return vp_jvm_heap_at(walk->jvm, caller.pc) && walk->jvm->cpu->follows_call(walk, caller.pc, &target) &&
           target >= callee->code && target < callee->end;
}

/* A virtual thread's older frames may still be in the Java heap. The oldest on the stack then returns to a
 * stub that fetches more, and starts by loading the stack pointer from the thread. */
static bool is_return_barrier(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob, uint64_t pc)
{
    return blob->kind == VP_JVM_STUB && pc != walk->jvm->call_stub_return &&
           walk->jvm->cpu->loads_sp_from_thread(walk, pc) && !follows_call(walk, pc);
}

/* A frame that is to be deoptimized returns to a handler, and keeps the address that this replaced. */
static uint64_t original_pc(struct vp_jvm_walk *walk, const struct vp_jvm_blob *nmethod,
                            struct vp_jvm_frame frame)
{
    bool is_patched = nmethod->kind == VP_JVM_COMPILED &&
                      (frame.pc == nmethod->deopt_handlers[0] || frame.pc == nmethod->deopt_handlers[1]);
    return is_patched ? vp_jvm_slot(walk, frame.sp + nmethod->original_pc) : frame.pc;
}

static bool is_at_point(struct vp_jvm_walk *walk, const struct vp_jvm_blob *nmethod,
                        struct vp_jvm_frame frame)
{
    uint64_t pc = original_pc(walk, nmethod, frame);
    return pc && vp_jvm_point_from(walk->jvm, walk->sample, nmethod, pc) == pc;
}

/* Could that be a frame in the code cache which waits for a call to return? */
static bool is_caller(struct vp_jvm_walk *walk, struct vp_jvm_frame frame, struct vp_jvm_blob *blob)
{
    if (!vp_jvm_heap_at(walk->jvm, frame.pc) || !vp_jvm_blob_at(walk->jvm, walk->sample, frame.pc, blob))
        return false;
    if (frame.pc == walk->jvm->call_stub_return)
        return vp_jvm_has_call_stub_frame(walk, frame);
    if (blob->kind == VP_JVM_CODELETS) {
        const struct vp_jvm_codelet *codelet = vp_jvm_codelet_at(walk->jvm, &walk->sample->memory, frame.pc);
        return codelet && (vp_jvm_is_before_frame(codelet, frame.pc) || has_interpreted_frame(walk, frame));
    }
    if (blob->kind == VP_JVM_COMPILED && is_at_point(walk, blob, frame))
        return frame.sp % VP_JVM_ALIGNMENT == 0;
    return follows_call(walk, frame.pc) || is_return_barrier(walk, blob, frame.pc);
}

bool vp_jvm_is_in_call_stub(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                            const struct vp_registers *registers)
{
    return blob->kind == VP_JVM_COMPILED && vp_jvm_frame_of(walk, registers).pc >= blob->stubs &&
           walk->jvm->cpu->fresh_return_address(walk, registers) - blob->code < blob->stubs - blob->code;
}

bool vp_jvm_is_native_caller(struct vp_jvm_walk *walk, struct vp_jvm_frame frame)
{
    return !vp_jvm_heap_at(walk->jvm, frame.pc) && follows_call(walk, frame.pc);
}

static bool is_called_natively(const struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob, uint64_t pc)
{
    return pc == walk->jvm->call_stub_return || blob->kind == VP_JVM_UPCALL;
}

/* It may as well be an outer frame's, so this takes a direct call. Some stubs push a word before they save
 * it. */
struct vp_jvm_frame vp_jvm_past_own_fp(struct vp_jvm_walk *walk, const struct vp_jvm_blob *stub,
                                       struct vp_jvm_frame frame)
{
    for (uint64_t words = 1; words <= 2 && vp_jvm_is_above(frame.fp, frame.sp, VP_JVM_MAX_STUB_FRAME);
         words++) {
        struct vp_jvm_frame caller =
            vp_jvm_returning(walk, frame.fp + words * VP_JVM_WORD, vp_jvm_slot(walk, frame.fp));
        if (vp_jvm_calls(walk, caller, stub))
            return caller;
    }
    return (struct vp_jvm_frame){0};
}

struct vp_jvm_frame vp_jvm_usual_caller(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                        struct vp_jvm_frame frame)
{
    if (blob->kind == VP_JVM_CODELETS) {
        const struct vp_jvm_codelet *codelet = vp_jvm_codelet_at(walk->jvm, &walk->sample->memory, frame.pc);
        if (codelet && vp_jvm_is_before_frame(codelet, frame.pc))
            return walk->jvm->cpu->past_other_frame(walk, blob, frame);
        return codelet && has_interpreted_frame(walk, frame) ? vp_jvm_past_interpreted_frame(walk, frame.fp)
                                                             : (struct vp_jvm_frame){0};
    }
    if (is_called_natively(walk, blob, frame.pc))
        return vp_jvm_linked(walk, frame.fp);
    return blob->kind == VP_JVM_COMPILED && is_at_point(walk, blob, frame)
               ? vp_jvm_past_fixed_frame(walk, blob, frame.sp)
               : walk->jvm->cpu->past_other_frame(walk, blob, frame);
}

/* A dead slot may hold an old return address, but seldom one that leads on through several frames. */
bool vp_jvm_is_borne_out(struct vp_jvm_walk *walk, struct vp_jvm_frame frame)
{
    struct vp_jvm_blob blob;
    walk->ran_out = false;
    for (unsigned depth = 0; depth < CONVINCING_DEPTH; depth++) {
        if (!is_caller(walk, frame, &blob))
            return depth > 0 && walk->ran_out;
        if (is_called_natively(walk, &blob, frame.pc) || is_return_barrier(walk, &blob, frame.pc))
            break;
        frame = vp_jvm_usual_caller(walk, &blob, frame);
    }
    return true;
}

/* Only a compiled frame is found by its stack pointer. */
static bool is_same_caller(struct vp_jvm_walk *walk, struct vp_jvm_frame one, struct vp_jvm_frame other)
{
    struct vp_jvm_blob blob;
    return one.pc == other.pc &&
           (one.sp == other.sp || (is_caller(walk, one, &blob) && blob.frame_bytes == 0));
}

struct vp_jvm_frame vp_jvm_choose(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob, uint64_t sp,
                                  const struct vp_jvm_frame *callers, size_t count)
{
    struct vp_jvm_frame chosen = {0};
    bool is_alone = true;
    for (const struct vp_jvm_frame *caller = callers; caller < callers + count; caller++) {
        if (!vp_jvm_is_above(caller->sp, sp, VP_JVM_MAX_INTERPRETED_FRAME) ||
            !vp_jvm_is_borne_out(walk, *caller))
            continue;
        if (count == 1 || vp_jvm_calls(walk, *caller, blob))
            return *caller;
        is_alone &= !chosen.pc || is_same_caller(walk, chosen, *caller);
        chosen = chosen.pc ? chosen : *caller;
    }
    return is_alone ? chosen : (struct vp_jvm_frame){0};
}

static struct vp_jvm_interpreted leave_interpreter(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                                   const struct vp_registers *registers)
{
    const struct vp_jvm_codelet *codelet =
        vp_jvm_codelet_at(walk->jvm, &walk->sample->memory, vp_jvm_frame_of(walk, registers).pc);
    return codelet ? walk->jvm->cpu->leave_interpreter(walk, blob, *codelet, registers)
                   : (struct vp_jvm_interpreted){0};
}

static struct vp_jvm_frame leave_interrupted(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                             const struct vp_registers *registers)
{
    if (blob->kind == VP_JVM_DEOPTIMIZER || blob->kind == VP_JVM_THROWER)
        return (struct vp_jvm_frame){0}; /* they remove frames, whose return addresses stay behind */
    return blob->kind == VP_JVM_CODELETS ? leave_interpreter(walk, blob, registers).caller
                                         : walk->jvm->cpu->leave(walk, blob, registers);
}

static struct vp_jvm_frame leave_caller(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                        const struct vp_registers *registers)
{
    struct vp_jvm_frame frame = vp_jvm_frame_of(walk, registers);
    if (blob->kind == VP_JVM_ADAPTER)
        return walk->jvm->cpu->leave(walk, blob, registers);
    struct vp_jvm_frame caller = vp_jvm_usual_caller(walk, blob, frame);
    if (blob->kind == VP_JVM_CODELETS || is_called_natively(walk, blob, frame.pc) ||
        (blob->kind == VP_JVM_COMPILED && is_at_point(walk, blob, frame)))
        return caller;
    if (vp_jvm_is_borne_out(walk, caller) || walk->ran_out)
        return caller;
    return VP_JVM_CHOOSE(walk, blob, frame.sp, vp_jvm_past_own_fp(walk, blob, frame));
}

enum vp_stack_end vp_jvm_leave_frame(struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                                     const struct vp_registers *frame, bool interrupted,
                                     struct vp_registers *caller)
{
    struct vp_jvm_walk walk = {jvm, sample, false};
    struct vp_jvm_blob blob, outer;
    uint64_t pc = frame->value[jvm->arch->pc];
    if (!vp_jvm_blob_at(jvm, sample, pc, &blob))
        return VP_END_RUNTIME_BAD_FRAME;
    if (!interrupted && is_return_barrier(&walk, &blob, pc))
        return VP_END_OTHER_STACK;
    struct vp_jvm_frame next =
        interrupted ? leave_interrupted(&walk, &blob, frame) : leave_caller(&walk, &blob, frame);
    bool may_be_native = is_called_natively(&walk, &blob, pc) || (interrupted && blob.kind == VP_JVM_STUB);
    /* The interpreted frames that take a compiled one's place hold old data until they are filled. */
    bool is_sound = is_caller(&walk, next, &outer)
                        ? blob.kind != VP_JVM_DEOPTIMIZER || outer.kind == VP_JVM_COMPILED
                        : may_be_native && vp_jvm_is_native_caller(&walk, next);
    if (!is_sound || next.sp < frame->value[jvm->arch->sp] + !interrupted)
        return walk.ran_out && !interrupted ? VP_END_COPY_TOO_SHORT : VP_END_RUNTIME_BAD_FRAME;
    *caller = (struct vp_registers){.abi = frame->abi};
    vp_register_set(caller, jvm->arch->pc, next.pc);
    vp_register_set(caller, jvm->arch->sp, next.sp);
    vp_register_set(caller, jvm->arch->fp, next.fp);
    return VP_END_COMPLETE;
}

/* That the frame's place in the bytecode lies in the method proves that the method is still the frame's. */
static void find_interpreted(struct vp_jvm_walk *walk, const struct vp_registers *registers, bool interrupted,
                             struct vp_jvm_activity *out)
{
    struct vp_jvm_frame frame = vp_jvm_frame_of(walk, registers);
    const struct vp_jvm_codelet *codelet = vp_jvm_codelet_at(walk->jvm, &walk->sample->memory, frame.pc);
    bool is_whole = !interrupted && codelet && !vp_jvm_is_before_frame(codelet, frame.pc) &&
                    has_interpreted_frame(walk, frame);
    uint64_t address = is_whole ? vp_jvm_slot(walk, frame.fp - VP_JVM_METHOD_SLOT * VP_JVM_WORD) : 0;
    if (interrupted) {
        struct vp_jvm_interpreted found = leave_interpreter(walk, &out->blob, registers);
        address = found.method;
        is_whole = found.is_whole;
    }
    const struct vp_jvm_method *method = address ? vp_jvm_method_at(walk->jvm, walk->sample, address) : NULL;
    if (!method && !is_whole)
        return;
    out->kind = VP_JVM_INTERPRETING;
    if (method && is_whole && method->code_size > 0) {
        /* The slot is brought up to date from the register only at calls. */
        uint64_t saved = vp_jvm_slot(walk, frame.fp - vp_jvm_bytecode_slot(walk) * VP_JVM_WORD);
        uint64_t current = vp_register_or_zero(registers, walk->jvm->cpu->bytecode_register) - method->code;
        saved -=
            saved < method->code_size && vp_jvm_bytecode_slot(walk) == BYTECODE_SLOT_OF_8 ? 0 : method->code;
        if (saved >= method->code_size)
            return;
        out->bytecode = current < method->code_size ? current : saved;
    }
    out->method = method;
}

/* The first point that the code at `pc` is likely to reach; 0 if it returns first, or cannot be followed. The
 * next one by address may be in code that never runs. */
static uint64_t next_point(struct vp_jvm_walk *walk, const struct vp_jvm_blob *nmethod, uint64_t pc)
{
    uint64_t looped_at = 0;
    for (unsigned i = 0; i < MAX_FOLLOWED && pc >= nmethod->code && pc < nmethod->stubs; i++) {
        /* A point describes the code before it. */
        uint64_t point = vp_jvm_point_from(walk->jvm, walk->sample, nmethod, pc + 1);
        struct vp_jvm_instruction instruction = walk->jvm->cpu->instruction_at(&walk->sample->memory, pc);
        if (point && point <= instruction.next)
            return point;
        if (instruction.flow == VP_JVM_STOP)
            break;
        /* A loop is taken to go round once more. Compilers put the likely side of other branches next. */
        bool loops = instruction.flow == VP_JVM_BRANCH && instruction.target <= pc && pc > looped_at;
        looped_at = loops ? pc : looped_at;
        pc = loops || instruction.flow == VP_JVM_JUMP ? instruction.target : instruction.next;
    }
    return 0;
}

static void find_compiled(struct vp_jvm_walk *walk, const struct vp_registers *registers, bool interrupted,
                          struct vp_jvm_activity *out)
{
    const struct vp_jvm_blob *blob = &out->blob;
    struct vp_jvm_frame frame = vp_jvm_frame_of(walk, registers);
    if (!interrupted) {
        struct vp_jvm_blob same;
        out->kind = is_caller(walk, frame, &same) ? VP_JVM_IN_NMETHOD : VP_JVM_GONE;
        if (is_at_point(walk, blob, frame))
            out->pc = original_pc(walk, blob, frame);
        else if (frame.pc > blob->frame_complete)
            out->pc = next_point(walk, blob, frame.pc);
        return;
    }
    if (vp_jvm_is_in_call_stub(walk, blob, registers))
        return;
    out->kind = VP_JVM_IN_NMETHOD;
    if (blob->kind == VP_JVM_COMPILED && frame.pc >= blob->frame_complete)
        out->pc = next_point(walk, blob, frame.pc);
}

void vp_jvm_find_activity(struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                          const struct vp_registers *frame, bool interrupted, struct vp_jvm_activity *out)
{
    struct vp_jvm_walk walk = {jvm, sample, false};
    *out = (struct vp_jvm_activity){.kind = VP_JVM_IN_STUB};
    if (!vp_jvm_blob_at(jvm, sample, frame->value[jvm->arch->pc], &out->blob))
        *out = (struct vp_jvm_activity){.kind = VP_JVM_GONE};
    else if (out->blob.kind == VP_JVM_CODELETS)
        find_interpreted(&walk, frame, interrupted, out);
    else if (out->blob.kind == VP_JVM_COMPILED || out->blob.kind == VP_JVM_WRAPPER)
        find_compiled(&walk, frame, interrupted, out);
}
