/* A call pushes its return address, so an interrupted frame has that in one of a few places. */
#include "runtime/jvm/x86/flow.h"
#include "unwind/arch.h"
#include "unwind/x86/registers.h"

#define STARTS_WITH(code, bytes) (memcmp(code, bytes, sizeof(bytes) - 1) == 0)

enum {
    MAX_PUSHED_WORDS = 48,
    CALL_STUB_REACH = 512, /* its code is within that much of its return address */
    BLOCK_BYTES = 128,     /* how far an emulator's registers are taken to be ahead of its pc */
};

/* Zeros if it cannot be read. */
static void read_code(struct vp_jvm_walk *walk, uint64_t address, uint8_t *out, size_t count)
{
    if (!vp_read_live(&walk->sample->memory, address, out, count))
        memset(out, 0, count);
}

static bool follows_call(struct vp_jvm_walk *walk, uint64_t pc, uint64_t *target)
{
    uint8_t code[13]; /* mov r10, target; call r10 */
    int64_t displacement = 0;
    read_code(walk, pc - sizeof code, code, sizeof code);
    enum vp_call call =
        vp_arch_of(VP_ABI_X86_64)->call_before(code + sizeof code - VP_CALL_BYTES, &displacement);
    if (STARTS_WITH(code, "\x49\xba") && STARTS_WITH(code + 10, "\x41\xff\xd2"))
        *target = vp_load(code + 2, VP_JVM_WORD);
    else
        *target = call == VP_CALL_DIRECT ? pc + (uint64_t)displacement : 0;
    return call != VP_CALL_NONE;
}

static bool loads_sp_from_thread(struct vp_jvm_walk *walk, uint64_t pc)
{
    uint8_t code[3];
    read_code(walk, pc, code, sizeof code);
    return STARTS_WITH(code, "\x49\x8b\xa7");
}

static uint64_t fresh_return_address(struct vp_jvm_walk *walk, const struct vp_registers *registers)
{
    uint64_t sp = registers->value[VP_RSP];
    return sp % VP_JVM_ALIGNMENT != 0 ? vp_jvm_slot(walk, sp) : 0;
}

static struct vp_jvm_frame past_other_frame(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                            struct vp_jvm_frame frame)
{
    if (blob->kind == VP_JVM_CODELETS)
        return vp_jvm_returning(walk, frame.sp, frame.fp);
    /* Around a call that has no point, code may have saved registers under its frame. */
    if (blob->kind == VP_JVM_COMPILED)
        frame.sp += vp_jvm_pushed_bytes(&walk->sample->memory, blob, frame.pc);
    if (blob->frame_bytes > 0)
        return vp_jvm_past_fixed_frame(walk, blob, frame.sp);
    /* A stub with no frame only aligns RSP for its call. */
    struct vp_jvm_frame caller = vp_jvm_past_own_fp(walk, blob, frame);
    return caller.pc ? caller : vp_jvm_returning(walk, frame.sp + VP_JVM_WORD, frame.fp);
}

/* For a stub that has pushed registers. Only a direct call tells its return address from an outer frame's. */
static struct vp_jvm_frame search_past_pushes(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                              struct vp_jvm_frame frame)
{
    for (uint64_t words = 1; words <= MAX_PUSHED_WORDS; words++) {
        struct vp_jvm_frame caller = vp_jvm_returning(walk, frame.sp + words * VP_JVM_WORD, frame.fp);
        if (vp_jvm_calls(walk, caller, blob) && vp_jvm_is_borne_out(walk, caller))
            return caller;
    }
    return (struct vp_jvm_frame){0};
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
        size_t length = moves_sp(code + at, ADD, nmethod->frame_bytes - 2 * VP_JVM_WORD);
        if (length && code[at + length] == POP_RBP)
            return true;
    }
    return nmethod->kind == VP_JVM_WRAPPER;
}

/* The registers are of some instruction from the pc on, and a call or a return may be half done. */
static struct vp_jvm_frame leave_lagging_nmethod(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                                 struct vp_jvm_frame frame)
{
    uint8_t code[BLOCK_BYTES];
    read_code(walk, frame.pc, code, sizeof code);
    struct vp_jvm_frame whole = vp_jvm_past_fixed_frame(walk, blob, frame.sp),
                        pushed = vp_jvm_linked(walk, frame.sp);
    struct vp_jvm_frame returned = vp_jvm_returning(walk, frame.sp - VP_JVM_WORD, frame.fp);
    if (code[0] == RETURN)
        return VP_JVM_CHOOSE(walk, blob, frame.sp, returned);
    if (frame.pc < blob->frame_complete)
        return VP_JVM_CHOOSE(walk, blob, frame.sp, {whole.pc, whole.sp, frame.fp}, whole, pushed);
    if (!has_epilogue(code, sizeof code, blob))
        return VP_JVM_CHOOSE(walk, blob, frame.sp, whole);
    /* Under a whole frame lies the return address of its last call. */
    returned.pc = returned.pc >= blob->code && returned.pc < blob->end ? 0 : returned.pc;
    return VP_JVM_CHOOSE(walk, blob, frame.sp, whole, pushed, returned);
}

/* RSP is aligned while the frame is whole or has only RBP, but not with only the return address. */
static struct vp_jvm_frame leave_nmethod(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                         struct vp_jvm_frame frame)
{
    struct vp_jvm_frame top = vp_jvm_returning(walk, frame.sp, frame.fp);
    uint64_t pushed =
        blob->kind == VP_JVM_COMPILED ? vp_jvm_pushed_bytes(&walk->sample->memory, blob, frame.pc) : 0;
    if (pushed > 0)
        return VP_JVM_CHOOSE(walk, blob, frame.sp, vp_jvm_past_fixed_frame(walk, blob, frame.sp + pushed));
    if (frame.sp % VP_JVM_ALIGNMENT != 0 || blob->frame_bytes == 0) {
        bool is_calling = walk->sample->pc_lags && top.pc - frame.pc <= 4 * BLOCK_BYTES && top.pc < blob->end;
        return VP_JVM_CHOOSE(walk, blob, frame.sp,
                             is_calling ? vp_jvm_past_fixed_frame(walk, blob, frame.sp + VP_JVM_WORD) : top);
    }
    if (walk->sample->pc_lags)
        return leave_lagging_nmethod(walk, blob, frame);
    uint8_t code[LONGEST_MOVE];
    read_code(walk, frame.pc, code, sizeof code);
    bool sets_fp = STARTS_WITH(code, "\x48\x8b\xec") || STARTS_WITH(code, "\x48\x89\xe5");
    if (code[0] == POP_RBP || sets_fp || moves_sp(code, SUBTRACT, blob->frame_bytes - 2 * VP_JVM_WORD))
        return VP_JVM_CHOOSE(walk, blob, frame.sp, vp_jvm_linked(walk, frame.sp));
    struct vp_jvm_frame whole = vp_jvm_past_fixed_frame(walk, blob, frame.sp);
    /* C2 may make room first, and save RBP then. */
    if (frame.pc < blob->frame_complete &&
        (STARTS_WITH(code, "\x48\x89\x6c\x24") || STARTS_WITH(code, "\x48\x89\xac\x24")))
        whole.fp = frame.fp;
    return VP_JVM_CHOOSE(walk, blob, frame.sp, whole);
}

/* An adapter moves the return address through RAX, and has the caller's RSP in R13 or just above it. */
static struct vp_jvm_frame leave_adapter(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                         const struct vp_registers *registers)
{
    struct vp_jvm_frame frame = vp_jvm_frame_of(walk, registers),
                        top = vp_jvm_returning(walk, frame.sp, frame.fp);
    uint64_t rax = vp_register_or_zero(registers, VP_RAX), r13 = vp_register_or_zero(registers, VP_R13);
    if (!vp_jvm_is_above(r13, frame.sp, VP_JVM_MAX_STUB_FRAME))
        return VP_JVM_CHOOSE(walk, blob, frame.sp, top, {rax, frame.sp, frame.fp});
    return VP_JVM_CHOOSE(walk, blob, frame.sp, {top.pc, r13, frame.fp}, top,
                         vp_jvm_returning(walk, r13, frame.fp), {rax, r13, frame.fp});
}

static struct vp_jvm_frame leave_stub(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                      struct vp_jvm_frame frame)
{
    struct vp_jvm_frame top = vp_jvm_returning(walk, frame.sp, frame.fp), none = {0};
    if (frame.pc - walk->jvm->call_stub_return + CALL_STUB_REACH < 2 * CALL_STUB_REACH &&
        vp_jvm_has_call_stub_frame(walk, frame) && frame.fp - frame.sp < CALL_STUB_REACH &&
        !vp_jvm_calls(walk, top, blob) && !vp_jvm_heap_at(walk->jvm, top.pc) &&
        vp_jvm_is_native_caller(walk, vp_jvm_linked(walk, frame.fp)))
        return vp_jvm_linked(walk, frame.fp);
    struct vp_jvm_frame by_fp = vp_jvm_is_above(frame.fp, frame.sp, blob->frame_bytes) &&
                                        frame.fp - frame.sp + 2 * VP_JVM_WORD <= blob->frame_bytes
                                    ? vp_jvm_linked(walk, frame.fp)
                                    : vp_jvm_past_own_fp(walk, blob, frame);
    struct vp_jvm_frame caller =
        VP_JVM_CHOOSE(walk, blob, frame.sp, top, top.pc == frame.fp ? vp_jvm_linked(walk, frame.sp) : none,
                      by_fp, vp_jvm_past_fixed_frame(walk, blob, frame.sp));
    if (!caller.pc)
        caller = search_past_pushes(walk, blob, frame);
    if (caller.pc || blob->frame_bytes > 0)
        return caller;
    /* The JVM calls some stubs too. */
    if (frame.sp % VP_JVM_ALIGNMENT != 0 && vp_jvm_is_native_caller(walk, top))
        return top;
    return frame.fp == frame.sp && vp_jvm_is_native_caller(walk, vp_jvm_linked(walk, frame.fp))
               ? vp_jvm_linked(walk, frame.fp)
               : none;
}

static struct vp_jvm_frame leave_upcall(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                        struct vp_jvm_frame frame)
{
    enum { PROLOGUE_BYTES = 4 };
    uint8_t code;
    read_code(walk, frame.pc, &code, sizeof code);
    bool has_frame = frame.pc >= blob->code + PROLOGUE_BYTES && code != RETURN && !walk->sample->pc_lags;
    return has_frame ? vp_jvm_linked(walk, frame.fp) : (struct vp_jvm_frame){0};
}

static struct vp_jvm_interpreted leave_interpreter(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                                   struct vp_jvm_codelet codelet,
                                                   const struct vp_registers *registers)
{
    struct vp_jvm_frame frame = vp_jvm_frame_of(walk, registers), caller;
    uint64_t top = vp_jvm_slot(walk, frame.sp), rbx = vp_register_or_zero(registers, VP_RBX),
             r13 = vp_register_or_zero(registers, VP_R13);
    bool is_early = vp_jvm_is_before_frame(&codelet, frame.pc);

    /* A method is entered with itself in RBX and its caller's RSP in R13. While its variables are pushed, the
     * return address is in RAX. */
    if (codelet.has_frame && (!is_early || walk->sample->pc_lags) &&
        vp_jvm_is_above(frame.fp, frame.sp, vp_jvm_bytecode_slot(walk) * VP_JVM_WORD)) {
        caller = vp_jvm_past_interpreted_frame(walk, frame.fp);
        caller.sp = frame.fp == frame.sp ? r13 : caller.sp;
        return (struct vp_jvm_interpreted){VP_JVM_CHOOSE(walk, blob, frame.sp, caller), .method = rbx};
    }
    if (is_early) {
        caller = VP_JVM_CHOOSE(walk, blob, frame.sp, {top, r13, frame.fp},
                               {vp_register_or_zero(registers, VP_RAX), r13, frame.fp});
        if (caller.pc || !codelet.has_frame || !walk->sample->pc_lags)
            return (struct vp_jvm_interpreted){caller, .method = caller.pc && codelet.has_frame ? rbx : 0};
    }
    struct vp_jvm_interpreted whole = vp_jvm_leave_if_whole(walk, &codelet, frame);
    if (whole.is_whole)
        return whole;
    /* A return pops its address into one register, and has the caller's RSP in another. */
    bool is_native = codelet.kind == VP_JVM_ENTRY;
    uint64_t sp = is_native ? vp_register_or_zero(registers, VP_R11) : rbx;
    caller = VP_JVM_CHOOSE(walk, blob, frame.sp,
                           {is_native ? vp_register_or_zero(registers, VP_RDI) : r13, sp, frame.fp},
                           {top, sp, frame.fp});
    return (struct vp_jvm_interpreted){.caller = caller};
}

static struct vp_jvm_frame leave(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                 const struct vp_registers *registers)
{
    struct vp_jvm_frame frame = vp_jvm_frame_of(walk, registers);
    switch (blob->kind) {
    case VP_JVM_COMPILED:
    case VP_JVM_WRAPPER:
        return leave_nmethod(walk, blob, frame);
    case VP_JVM_ADAPTER:
        return leave_adapter(walk, blob, registers);
    case VP_JVM_UPCALL:
        return leave_upcall(walk, blob, frame);
    default:
        return leave_stub(walk, blob, frame);
    }
}

const struct vp_jvm_cpu vp_jvm_x86_64 = {
    .bytecode_slot = 8,
    .call_wrapper_slot = 6,
    .bytecode_register = VP_R13,
    .frame_set_at = vp_jvm_frame_set_at,
    .instruction_at = vp_jvm_instruction_at,
    .follows_call = follows_call,
    .loads_sp_from_thread = loads_sp_from_thread,
    .past_other_frame = past_other_frame,
    .leave = leave,
    .leave_interpreter = leave_interpreter,
    .fresh_return_address = fresh_return_address,
};
