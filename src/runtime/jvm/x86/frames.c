/* A caller's frame is whole, and is left by its size or its frame pointer. An interrupted one may be half
 * made: the few places where its return address can be are tried, and one counts only if the frames beyond
 * it bear it out. */
#include "runtime/jvm/x86/flow.h"
#include "unwind/arch.h"
#include "unwind/x86/registers.h"

#define WORD ((uint64_t)8)
#define STARTS_WITH(code, bytes) (memcmp(code, bytes, sizeof(bytes) - 1) == 0)

enum { SENDER_SP = 1, LAST_SP = 2, METHOD = 3, BYTECODE = 8 };
enum { CALL_WRAPPER = 6 }; /* the same in the call stub, through which the JVM calls Java */

enum {
    ALIGNMENT = 16, /* of RSP in a compiled frame */
    MAX_INTERPRETED_FRAME = 1 << 20,
    MAX_STUB_FRAME = 1 << 13,
    MAX_PUSHED_WORDS = 48,
    CALL_STUB_REACH = 512, /* its code is within that much of its return address */
    BLOCK_BYTES = 128,     /* how far an emulator's registers are taken to be ahead of its pc */
    CONVINCING_DEPTH = 4,
};

struct frame {
    uint64_t pc, sp, fp;
};

struct walk {
    struct vp_jvm_process *jvm;
    struct vp_runtime_sample *sample;
    bool ran_out; /* a slot was not in the copy of the stack */
};

bool vp_jvm_knows_abi(uint32_t abi)
{
    return abi == VP_ABI_X86_64;
}

static uint64_t value_of(const struct vp_registers *registers, unsigned number)
{
    return vp_register_known(registers, number) ? registers->value[number] : 0;
}

static struct frame frame_of(const struct vp_registers *registers)
{
    return (struct frame){registers->value[VP_RIP], registers->value[VP_RSP], value_of(registers, VP_RBP)};
}

static uint64_t slot(struct walk *walk, uint64_t address)
{
    uint64_t value;
    if (vp_read_copied(&walk->sample->memory, address, &value, sizeof value))
        return value;
    walk->ran_out = true;
    return 0;
}

/* Zeros if it cannot be read. */
static void read_code(struct walk *walk, uint64_t address, uint8_t *out, size_t count)
{
    if (!vp_read_live(&walk->sample->memory, address, out, count))
        memset(out, 0, count);
}

/* The caller, if its return address is at `address` and RBP is still or again its own. */
static struct frame returning(struct walk *walk, uint64_t address, uint64_t fp)
{
    return (struct frame){slot(walk, address), address + WORD, fp};
}

/* The caller, if its RBP is saved at `address`, under its return address. */
static struct frame linked(struct walk *walk, uint64_t address)
{
    return returning(walk, address + WORD, slot(walk, address));
}

static struct frame past_fixed_frame(struct walk *walk, const struct vp_jvm_blob *blob, uint64_t sp)
{
    return blob->frame_bytes >= 2 * WORD ? linked(walk, sp + blob->frame_bytes - 2 * WORD)
                                         : (struct frame){0};
}

/* The caller's own RSP is saved, since an adapter or the callee's variables may have moved the return
 * address. */
static struct frame past_interpreted_frame(struct walk *walk, uint64_t fp)
{
    struct frame caller = linked(walk, fp);
    caller.sp = slot(walk, fp - SENDER_SP * WORD);
    return caller;
}

static uint64_t bytecode_slot(const struct walk *walk)
{
    return BYTECODE - vp_jvm_has(&walk->jvm->layout, VP_JVM_ONLY_HEAP);
}

static bool is_above(uint64_t address, uint64_t base, uint64_t most)
{
    return address % WORD == 0 && address >= base && address - base <= most;
}

static bool has_interpreted_frame(struct walk *walk, struct frame frame)
{
    return is_above(frame.fp, frame.sp + bytecode_slot(walk) * WORD, MAX_INTERPRETED_FRAME) &&
           is_above(slot(walk, frame.fp - SENDER_SP * WORD), frame.fp + WORD, MAX_INTERPRETED_FRAME);
}

static bool has_call_stub_frame(struct walk *walk, struct frame frame)
{
    return is_above(frame.fp, frame.sp + CALL_WRAPPER * WORD, MAX_STUB_FRAME) &&
           is_above(slot(walk, frame.fp - CALL_WRAPPER * WORD), frame.fp, MAX_INTERPRETED_FRAME);
}

static bool is_before_frame(const struct vp_jvm_codelet *codelet, uint64_t pc)
{
    return codelet->kind == VP_JVM_ENTRY && (!codelet->has_frame || pc < codelet->has_frame);
}

/* The target is 0 if the code does not show it. */
static bool follows_call(struct walk *walk, uint64_t pc, uint64_t *target)
{
    uint8_t code[13]; /* mov r10, target; call r10 */
    int64_t displacement = 0;
    read_code(walk, pc - sizeof code, code, sizeof code);
    enum vp_call call =
        vp_arch_of(VP_ABI_X86_64)->call_before(code + sizeof code - VP_CALL_BYTES, &displacement);
    if (STARTS_WITH(code, "\x49\xba") && STARTS_WITH(code + 10, "\x41\xff\xd2"))
        *target = vp_load(code + 2, WORD);
    else
        *target = call == VP_CALL_DIRECT ? pc + (uint64_t)displacement : 0;
    return call != VP_CALL_NONE;
}

static bool calls(struct walk *walk, struct frame caller, const struct vp_jvm_blob *callee)
{
    uint64_t target;
    return vp_jvm_heap_at(walk->jvm, caller.pc) && follows_call(walk, caller.pc, &target) &&
           target >= callee->code && target < callee->end;
}

/* A virtual thread's older frames may still be in the Java heap. The oldest on the stack then returns to a
 * stub that fetches more, and starts by loading RSP from the thread. */
static bool is_return_barrier(struct walk *walk, const struct vp_jvm_blob *blob, uint64_t pc)
{
    uint8_t code[3];
    if (blob->kind != VP_JVM_STUB || pc == walk->jvm->call_stub_return)
        return false;
    read_code(walk, pc, code, sizeof code);
    return STARTS_WITH(code, "\x49\x8b\xa7") && !follows_call(walk, pc, &(uint64_t){0});
}

/* A frame that is to be deoptimized returns to a handler, and keeps the address that this replaced. */
static uint64_t original_pc(struct walk *walk, const struct vp_jvm_blob *nmethod, struct frame frame)
{
    bool is_patched = nmethod->kind == VP_JVM_COMPILED &&
                      (frame.pc == nmethod->deopt_handlers[0] || frame.pc == nmethod->deopt_handlers[1]);
    return is_patched ? slot(walk, frame.sp + nmethod->original_pc) : frame.pc;
}

static bool is_at_point(struct walk *walk, const struct vp_jvm_blob *nmethod, struct frame frame)
{
    uint64_t pc = original_pc(walk, nmethod, frame);
    return pc && vp_jvm_point_from(walk->jvm, walk->sample, nmethod, pc) == pc;
}

/* Could that be a frame in the code cache which waits for a call to return? */
static bool is_caller(struct walk *walk, struct frame frame, struct vp_jvm_blob *blob)
{
    if (!vp_jvm_heap_at(walk->jvm, frame.pc) || !vp_jvm_blob_at(walk->jvm, walk->sample, frame.pc, blob))
        return false;
    if (frame.pc == walk->jvm->call_stub_return)
        return has_call_stub_frame(walk, frame);
    if (blob->kind == VP_JVM_CODELETS) {
        const struct vp_jvm_codelet *codelet = vp_jvm_codelet_at(walk->jvm, &walk->sample->memory, frame.pc);
        return codelet && (is_before_frame(codelet, frame.pc) || has_interpreted_frame(walk, frame));
    }
    if (blob->kind == VP_JVM_COMPILED && is_at_point(walk, blob, frame))
        return frame.sp % ALIGNMENT == 0;
    return follows_call(walk, frame.pc, &(uint64_t){0}) || is_return_barrier(walk, blob, frame.pc);
}

static bool is_native_caller(struct walk *walk, struct frame frame)
{
    return !vp_jvm_heap_at(walk->jvm, frame.pc) && follows_call(walk, frame.pc, &(uint64_t){0});
}

static bool is_called_natively(const struct walk *walk, const struct vp_jvm_blob *blob, uint64_t pc)
{
    return pc == walk->jvm->call_stub_return || blob->kind == VP_JVM_UPCALL;
}

/* RBP may as well be an outer frame's, so this takes a direct call. Some stubs push a word before RBP. */
static struct frame past_own_fp(struct walk *walk, const struct vp_jvm_blob *stub, struct frame frame)
{
    for (uint64_t words = 1; words <= 2 && is_above(frame.fp, frame.sp, MAX_STUB_FRAME); words++) {
        struct frame caller = returning(walk, frame.fp + words * WORD, slot(walk, frame.fp));
        if (calls(walk, caller, stub))
            return caller;
    }
    return (struct frame){0};
}

/* Where the caller of a whole frame is; its pc is 0 if there is no telling. */
static struct frame usual_caller(struct walk *walk, const struct vp_jvm_blob *blob, struct frame frame)
{
    if (blob->kind == VP_JVM_CODELETS) {
        const struct vp_jvm_codelet *codelet = vp_jvm_codelet_at(walk->jvm, &walk->sample->memory, frame.pc);
        if (codelet && is_before_frame(codelet, frame.pc))
            return returning(walk, frame.sp, frame.fp);
        return codelet && has_interpreted_frame(walk, frame) ? past_interpreted_frame(walk, frame.fp)
                                                             : (struct frame){0};
    }
    if (is_called_natively(walk, blob, frame.pc))
        return linked(walk, frame.fp);
    /* Around a call that has no point, code may have saved registers under its frame. */
    if (blob->kind == VP_JVM_COMPILED && !is_at_point(walk, blob, frame))
        frame.sp += vp_jvm_pushed_bytes(&walk->sample->memory, blob, frame.pc);
    if (blob->frame_bytes > 0)
        return past_fixed_frame(walk, blob, frame.sp);
    /* A stub with no frame only aligns RSP for its call. */
    struct frame caller = past_own_fp(walk, blob, frame);
    return caller.pc ? caller : returning(walk, frame.sp + WORD, frame.fp);
}

/* A dead slot may hold an old return address, but seldom one that leads on through several frames. */
static bool is_borne_out(struct walk *walk, struct frame frame)
{
    struct vp_jvm_blob blob;
    walk->ran_out = false;
    for (unsigned depth = 0; depth < CONVINCING_DEPTH; depth++) {
        if (!is_caller(walk, frame, &blob))
            return depth > 0 && walk->ran_out;
        if (is_called_natively(walk, &blob, frame.pc) || is_return_barrier(walk, &blob, frame.pc))
            break;
        frame = usual_caller(walk, &blob, frame);
    }
    return true;
}

/* Only a compiled frame is found by its RSP. */
static bool is_same_caller(struct walk *walk, struct frame one, struct frame other)
{
    struct vp_jvm_blob blob;
    return one.pc == other.pc &&
           (one.sp == other.sp || (is_caller(walk, one, &blob) && blob.frame_bytes == 0));
}

/* Of those that are borne out: the first that calls the blob directly, or else the only one. */
static struct frame choose(struct walk *walk, const struct vp_jvm_blob *blob, uint64_t sp,
                           const struct frame *callers, size_t count)
{
    struct frame chosen = {0};
    bool is_alone = true;
    for (const struct frame *caller = callers; caller < callers + count; caller++) {
        if (!is_above(caller->sp, sp, MAX_INTERPRETED_FRAME) || !is_borne_out(walk, *caller))
            continue;
        if (count == 1 || calls(walk, *caller, blob))
            return *caller;
        is_alone &= !chosen.pc || is_same_caller(walk, chosen, *caller);
        chosen = chosen.pc ? chosen : *caller;
    }
    return is_alone ? chosen : (struct frame){0};
}

#define CHOOSE(walk, blob, sp, ...)                                                                          \
    choose(walk, blob, sp, (struct frame[]){__VA_ARGS__}, VP_COUNT(((struct frame[]){__VA_ARGS__})))

/* For a stub that has pushed registers. Only a direct call tells its return address from an outer frame's. */
static struct frame search_past_pushes(struct walk *walk, const struct vp_jvm_blob *blob, struct frame frame)
{
    for (uint64_t words = 1; words <= MAX_PUSHED_WORDS; words++) {
        struct frame caller = returning(walk, frame.sp + words * WORD, frame.fp);
        if (calls(walk, caller, blob) && is_borne_out(walk, caller))
            return caller;
    }
    return (struct frame){0};
}

/* The instruction's length, if it adds that much to RSP or subtracts it, as `operation` says; else 0. */
static size_t moves_sp(const uint8_t *code, uint8_t operation, uint64_t bytes)
{
    size_t width = code[1] == 0x83 ? 1 : 4;
    bool is_so =
        code[0] == 0x48 && (code[1] | 2) == 0x83 && code[2] == operation && vp_load(code + 3, width) == bytes;
    return is_so ? 3 + width : 0;
}

enum { ADD = 0xc4, SUBTRACT = 0xec, POP_RBP = 0x5d, RETURN = 0xc3, LONGEST_MOVE = 8 };

static bool has_epilogue(const uint8_t *code, size_t size, const struct vp_jvm_blob *nmethod)
{
    for (size_t at = 0; at + LONGEST_MOVE <= size; at++) {
        size_t length = moves_sp(code + at, ADD, nmethod->frame_bytes - 2 * WORD);
        if (length && code[at + length] == POP_RBP)
            return true;
    }
    return nmethod->kind == VP_JVM_WRAPPER;
}

/* The registers are of some instruction from the pc on, and a call or a return may be half done. */
static struct frame leave_lagging_nmethod(struct walk *walk, const struct vp_jvm_blob *blob,
                                          struct frame frame)
{
    uint8_t code[BLOCK_BYTES];
    read_code(walk, frame.pc, code, sizeof code);
    struct frame whole = past_fixed_frame(walk, blob, frame.sp), pushed = linked(walk, frame.sp);
    struct frame returned = returning(walk, frame.sp - WORD, frame.fp);
    if (code[0] == RETURN)
        return CHOOSE(walk, blob, frame.sp, returned);
    if (frame.pc < blob->frame_complete)
        return CHOOSE(walk, blob, frame.sp, {whole.pc, whole.sp, frame.fp}, whole, pushed);
    if (!has_epilogue(code, sizeof code, blob))
        return CHOOSE(walk, blob, frame.sp, whole);
    /* Under a whole frame lies the return address of its last call. */
    returned.pc = returned.pc >= blob->code && returned.pc < blob->end ? 0 : returned.pc;
    return CHOOSE(walk, blob, frame.sp, whole, pushed, returned);
}

/* RSP is aligned while the frame is whole or has only RBP, but not with only the return address. */
static struct frame leave_nmethod(struct walk *walk, const struct vp_jvm_blob *blob, struct frame frame)
{
    struct frame top = returning(walk, frame.sp, frame.fp);
    uint64_t pushed =
        blob->kind == VP_JVM_COMPILED ? vp_jvm_pushed_bytes(&walk->sample->memory, blob, frame.pc) : 0;
    if (pushed > 0)
        return CHOOSE(walk, blob, frame.sp, past_fixed_frame(walk, blob, frame.sp + pushed));
    if (frame.sp % ALIGNMENT != 0 || blob->frame_bytes == 0) {
        bool is_calling = walk->sample->pc_lags && top.pc - frame.pc <= 4 * BLOCK_BYTES && top.pc < blob->end;
        return CHOOSE(walk, blob, frame.sp, is_calling ? past_fixed_frame(walk, blob, frame.sp + WORD) : top);
    }
    if (walk->sample->pc_lags)
        return leave_lagging_nmethod(walk, blob, frame);
    uint8_t code[LONGEST_MOVE];
    read_code(walk, frame.pc, code, sizeof code);
    bool sets_fp = STARTS_WITH(code, "\x48\x8b\xec") || STARTS_WITH(code, "\x48\x89\xe5");
    if (code[0] == POP_RBP || sets_fp || moves_sp(code, SUBTRACT, blob->frame_bytes - 2 * WORD))
        return CHOOSE(walk, blob, frame.sp, linked(walk, frame.sp));
    struct frame whole = past_fixed_frame(walk, blob, frame.sp);
    /* C2 may make room first, and save RBP then. */
    if (frame.pc < blob->frame_complete &&
        (STARTS_WITH(code, "\x48\x89\x6c\x24") || STARTS_WITH(code, "\x48\x89\xac\x24")))
        whole.fp = frame.fp;
    return CHOOSE(walk, blob, frame.sp, whole);
}

/* An adapter moves the return address through RAX, and has the caller's RSP in R13 or just above it. */
static struct frame leave_adapter(struct walk *walk, const struct vp_jvm_blob *blob,
                                  const struct vp_registers *registers)
{
    struct frame frame = frame_of(registers), top = returning(walk, frame.sp, frame.fp);
    uint64_t rax = value_of(registers, VP_RAX), r13 = value_of(registers, VP_R13);
    if (!is_above(r13, frame.sp, MAX_STUB_FRAME))
        return CHOOSE(walk, blob, frame.sp, top, {rax, frame.sp, frame.fp});
    return CHOOSE(walk, blob, frame.sp, {top.pc, r13, frame.fp}, top, returning(walk, r13, frame.fp),
                  {rax, r13, frame.fp});
}

static struct frame leave_stub(struct walk *walk, const struct vp_jvm_blob *blob, struct frame frame)
{
    struct frame top = returning(walk, frame.sp, frame.fp), none = {0};
    if (frame.pc - walk->jvm->call_stub_return + CALL_STUB_REACH < 2 * CALL_STUB_REACH &&
        has_call_stub_frame(walk, frame) && frame.fp - frame.sp < CALL_STUB_REACH &&
        !calls(walk, top, blob) && !vp_jvm_heap_at(walk->jvm, top.pc) &&
        is_native_caller(walk, linked(walk, frame.fp)))
        return linked(walk, frame.fp);
    struct frame by_fp =
        is_above(frame.fp, frame.sp, blob->frame_bytes) && frame.fp - frame.sp + 2 * WORD <= blob->frame_bytes
            ? linked(walk, frame.fp)
            : past_own_fp(walk, blob, frame);
    struct frame caller =
        CHOOSE(walk, blob, frame.sp, top, top.pc == frame.fp ? linked(walk, frame.sp) : none, by_fp,
               past_fixed_frame(walk, blob, frame.sp));
    if (!caller.pc)
        caller = search_past_pushes(walk, blob, frame);
    if (caller.pc || blob->frame_bytes > 0)
        return caller;
    /* The JVM calls some stubs too. */
    if (frame.sp % ALIGNMENT != 0 && is_native_caller(walk, top))
        return top;
    return frame.fp == frame.sp && is_native_caller(walk, linked(walk, frame.fp)) ? linked(walk, frame.fp)
                                                                                  : none;
}

static struct frame leave_upcall(struct walk *walk, const struct vp_jvm_blob *blob, struct frame frame)
{
    enum { PROLOGUE_BYTES = 4 };
    uint8_t code;
    read_code(walk, frame.pc, &code, sizeof code);
    bool has_frame = frame.pc >= blob->code + PROLOGUE_BYTES && code != RETURN && !walk->sample->pc_lags;
    return has_frame ? linked(walk, frame.fp) : (struct frame){0};
}

/* Sets *method to the one that runs, or to 0 between two; and *is_whole if the frame has all its slots. */
static struct frame leave_interpreter(struct walk *walk, const struct vp_jvm_blob *blob,
                                      const struct vp_registers *registers, uint64_t *method, bool *is_whole)
{
    struct frame frame = frame_of(registers), caller = {0};
    const struct vp_jvm_codelet *found = vp_jvm_codelet_at(walk->jvm, &walk->sample->memory, frame.pc);
    if (!found)
        return caller;
    struct vp_jvm_codelet codelet = *found;
    uint64_t top = slot(walk, frame.sp), rbx = value_of(registers, VP_RBX), r13 = value_of(registers, VP_R13);
    bool is_early = is_before_frame(&codelet, frame.pc);

    /* A method is entered with itself in RBX and its caller's RSP in R13. While its variables are pushed, the
     * return address is in RAX. */
    if (codelet.has_frame && (!is_early || walk->sample->pc_lags) &&
        is_above(frame.fp, frame.sp, bytecode_slot(walk) * WORD)) {
        caller = past_interpreted_frame(walk, frame.fp);
        caller.sp = frame.fp == frame.sp ? r13 : caller.sp;
        *method = rbx;
        return CHOOSE(walk, blob, frame.sp, caller);
    }
    if (is_early) {
        caller =
            CHOOSE(walk, blob, frame.sp, {top, r13, frame.fp}, {value_of(registers, VP_RAX), r13, frame.fp});
        *method = caller.pc && codelet.has_frame ? rbx : 0;
        if (caller.pc || !codelet.has_frame || !walk->sample->pc_lags)
            return caller;
    }
    /* A frame has a last RSP only during a call. Elsewhere, one shows that RBP is an outer frame's. */
    if (has_interpreted_frame(walk, frame) &&
        (codelet.kind == VP_JVM_CALL || !slot(walk, frame.fp - LAST_SP * WORD))) {
        *method = slot(walk, frame.fp - METHOD * WORD);
        *is_whole = true;
        return past_interpreted_frame(walk, frame.fp);
    }
    /* A return pops its address into one register, and has the caller's RSP in another. */
    bool is_native = codelet.kind == VP_JVM_ENTRY;
    uint64_t sp = is_native ? value_of(registers, VP_R11) : rbx;
    return CHOOSE(walk, blob, frame.sp, {is_native ? value_of(registers, VP_RDI) : r13, sp, frame.fp},
                  {top, sp, frame.fp});
}

static struct frame leave_interrupted(struct walk *walk, const struct vp_jvm_blob *blob,
                                      const struct vp_registers *registers)
{
    struct frame frame = frame_of(registers);
    switch (blob->kind) {
    case VP_JVM_CODELETS:
        return leave_interpreter(walk, blob, registers, &(uint64_t){0}, &(bool){false});
    case VP_JVM_COMPILED:
    case VP_JVM_WRAPPER:
        return leave_nmethod(walk, blob, frame);
    case VP_JVM_ADAPTER:
        return leave_adapter(walk, blob, registers);
    case VP_JVM_UPCALL:
        return leave_upcall(walk, blob, frame);
    case VP_JVM_DEOPTIMIZER:
    case VP_JVM_THROWER:
        return (struct frame){0}; /* they remove frames, whose return addresses stay behind */
    default:
        return leave_stub(walk, blob, frame);
    }
}

static struct frame leave_caller(struct walk *walk, const struct vp_jvm_blob *blob,
                                 const struct vp_registers *registers)
{
    struct frame frame = frame_of(registers), caller = usual_caller(walk, blob, frame);
    if (blob->kind == VP_JVM_ADAPTER)
        return leave_adapter(walk, blob, registers);
    if (blob->kind == VP_JVM_CODELETS || is_called_natively(walk, blob, frame.pc) ||
        (blob->kind == VP_JVM_COMPILED && is_at_point(walk, blob, frame)))
        return caller;
    if (is_borne_out(walk, caller) || walk->ran_out)
        return caller;
    return CHOOSE(walk, blob, frame.sp, past_own_fp(walk, blob, frame));
}

enum vp_stack_end vp_jvm_leave_frame(struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                                     const struct vp_registers *frame, bool interrupted,
                                     struct vp_registers *caller)
{
    struct walk walk = {jvm, sample, false};
    struct vp_jvm_blob blob, outer;
    uint64_t pc = frame->value[VP_RIP];
    if (!vp_jvm_blob_at(jvm, sample, pc, &blob))
        return VP_END_RUNTIME_BAD_FRAME;
    if (!interrupted && is_return_barrier(&walk, &blob, pc))
        return VP_END_OTHER_STACK;
    struct frame next =
        interrupted ? leave_interrupted(&walk, &blob, frame) : leave_caller(&walk, &blob, frame);
    bool may_be_native = is_called_natively(&walk, &blob, pc) || (interrupted && blob.kind == VP_JVM_STUB);
    /* The interpreted frames that take a compiled one's place hold old data until they are filled. */
    bool is_sound = is_caller(&walk, next, &outer)
                        ? blob.kind != VP_JVM_DEOPTIMIZER || outer.kind == VP_JVM_COMPILED
                        : may_be_native && is_native_caller(&walk, next);
    if (!is_sound || next.sp < frame->value[VP_RSP] + !interrupted)
        return walk.ran_out && !interrupted ? VP_END_COPY_TOO_SHORT : VP_END_RUNTIME_BAD_FRAME;
    *caller = (struct vp_registers){.abi = frame->abi};
    vp_register_set(caller, VP_RIP, next.pc);
    vp_register_set(caller, VP_RSP, next.sp);
    vp_register_set(caller, VP_RBP, next.fp);
    return VP_END_COMPLETE;
}

/* That the frame's place in the bytecode lies in the method proves that the method is still the frame's. */
static void find_interpreted(struct walk *walk, const struct vp_registers *registers, bool interrupted,
                             struct vp_jvm_activity *out)
{
    struct frame frame = frame_of(registers);
    const struct vp_jvm_codelet *codelet = vp_jvm_codelet_at(walk->jvm, &walk->sample->memory, frame.pc);
    bool is_whole =
        !interrupted && codelet && !is_before_frame(codelet, frame.pc) && has_interpreted_frame(walk, frame);
    uint64_t address = is_whole ? slot(walk, frame.fp - METHOD * WORD) : 0;
    if (interrupted)
        leave_interpreter(walk, &out->blob, registers, &address, &is_whole);
    const struct vp_jvm_method *method = address ? vp_jvm_method_at(walk->jvm, walk->sample, address) : NULL;
    if (!method && !is_whole)
        return;
    out->kind = VP_JVM_INTERPRETING;
    if (method && is_whole && method->code_size > 0) {
        /* The slot is brought up to date from R13 only at calls. */
        uint64_t saved = slot(walk, frame.fp - bytecode_slot(walk) * WORD);
        uint64_t current = value_of(registers, VP_R13) - method->code;
        saved -= saved < method->code_size && bytecode_slot(walk) < BYTECODE ? 0 : method->code;
        if (saved >= method->code_size)
            return;
        out->bytecode = current < method->code_size ? current : saved;
    }
    out->method = method;
}

static void find_compiled(struct walk *walk, struct frame frame, bool interrupted,
                          struct vp_jvm_activity *out)
{
    const struct vp_jvm_blob *blob = &out->blob;
    if (!interrupted) {
        struct vp_jvm_blob same;
        out->kind = is_caller(walk, frame, &same) ? VP_JVM_IN_NMETHOD : VP_JVM_GONE;
        if (is_at_point(walk, blob, frame))
            out->pc = original_pc(walk, blob, frame);
        else if (frame.pc > blob->frame_complete)
            out->pc = vp_jvm_next_point(walk->jvm, walk->sample, blob, frame.pc);
        return;
    }
    uint64_t top = slot(walk, frame.sp);
    bool has_frame = frame.sp % ALIGNMENT == 0;
    if (blob->kind == VP_JVM_COMPILED && frame.pc >= blob->stubs && !has_frame && top >= blob->code &&
        top < blob->stubs)
        return;
    out->kind = VP_JVM_IN_NMETHOD;
    if (blob->kind == VP_JVM_COMPILED && frame.pc >= blob->frame_complete)
        out->pc = vp_jvm_next_point(walk->jvm, walk->sample, blob, frame.pc);
}

void vp_jvm_find_activity(struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                          const struct vp_registers *frame, bool interrupted, struct vp_jvm_activity *out)
{
    struct walk walk = {jvm, sample, false};
    *out = (struct vp_jvm_activity){.kind = VP_JVM_IN_STUB};
    if (!vp_jvm_blob_at(jvm, sample, frame->value[VP_RIP], &out->blob))
        *out = (struct vp_jvm_activity){.kind = VP_JVM_GONE};
    else if (out->blob.kind == VP_JVM_CODELETS)
        find_interpreted(&walk, frame, interrupted, out);
    else if (out->blob.kind == VP_JVM_COMPILED || out->blob.kind == VP_JVM_WRAPPER)
        find_compiled(&walk, frame_of(frame), interrupted, out);
}
