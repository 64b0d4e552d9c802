/* A small CPU runs code in the shapes that HotSpot and V8 generate for arm64, and knows the true caller at
 * each instruction. The readers must find that, with an exact pc and with an emulator's. */
#include "runtime/arm64/code.h"
#include "runtime/jvm/frames.h"
#include "runtime/v8/cpu.h"
#include "unit/check.h"

enum {
    CODE = 0x100000,
    FUNCTION = 0x200,
    FUNCTIONS = 8,
    STACK = 0x800000,
    STACK_BYTES = 0x4000,
    ROUNDS = 150
};
enum { FP = VP_X29, LR = VP_X30, SP = VP_ARM64_SP, PC = VP_ARM64_PC };

#define NOP VP_A64_NOP
#define RET 0xd65f03c0u
#define BRK 0xd4200000u
#define SIGN 0xd503231fu      /* paciaz */
#define CHECK 0xd503239fu     /* autiaz */
#define NOT_TAKEN 0x54000041u /* b.ne .+8 */
#define SPOIL_FP 0x8b02003du  /* add x29, x1, x2 */
#define BR_X17 0xd61f0220u
#define SIGNATURE (UINT64_C(0x35) << 48)

enum indexing { AFTER = 1, AT, BEFORE };

static uint32_t pair(bool loads, unsigned first, unsigned second, enum indexing how, int offset)
{
    return 0xa80003e0 | how << 23 | (unsigned)loads << 22 | ((unsigned)(offset / 8) & 0x7f) << 15 |
           second << 10 | first;
}

static uint32_t add(unsigned to, unsigned from, int number)
{
    return (number < 0 ? 0xd1000000 : 0x91000000) | (unsigned)abs(number) << 10 | from << 5 | to;
}

static struct machine {
    uint32_t code[FUNCTIONS * FUNCTION / VP_A64_SIZE];
    uint64_t stack[STACK_BYTES / 8], at;
    struct vp_registers registers;
    struct vp_jvm_frame callers[FUNCTIONS];
    size_t depth;
    struct vp_stack_window window;
    struct vp_functions functions;
    struct vp_runtime_sample sample;
} m;

static uint64_t start_of(unsigned function)
{
    return CODE + (uint64_t)function * FUNCTION;
}

static uint64_t *slot(uint64_t address)
{
    assert_in_range(address, STACK, STACK + STACK_BYTES - 8);
    return &m.stack[(address - STACK) / 8];
}

static void emit_all(const uint32_t *words, size_t count)
{
    memcpy(&m.code[(m.at - CODE) / VP_A64_SIZE], words, count * sizeof *words);
    m.at += count * sizeof *words;
}

#define EMIT(...) emit_all((uint32_t[]){__VA_ARGS__}, VP_COUNT(((uint32_t[]){__VA_ARGS__})))

static void emit_call(unsigned function)
{
    EMIT(0x94000000 | ((uint32_t)((start_of(function) - m.at) / VP_A64_SIZE) & 0x3ffffff));
}

static bool read_code(void *context, uint64_t address, void *out, size_t count, bool anew)
{
    (void)context;
    (void)anew;
    return address - CODE <= sizeof m.code - count && memcpy(out, (char *)m.code + (address - CODE), count);
}

/* As a sample has it: nothing under the stack pointer. */
static struct vp_runtime_sample *take_sample(bool pc_lags)
{
    uint64_t sp = m.registers.value[SP];
    m.window = (struct vp_stack_window){sp, (uint8_t *)slot(sp), (size_t)(STACK + STACK_BYTES - sp), NULL};
    m.sample = (struct vp_runtime_sample){
        {&m.window, read_code, .allowance = VP_READS_PER_STACK}, &m.functions, .time = 1, .pc_lags = pc_lags};
    return &m.sample;
}

static void execute(uint32_t word)
{
    uint64_t *x = m.registers.value;
    unsigned first = word & 31, second = word >> 10 & 31, how = word >> 23 & 3;
    if (word >> 25 == 0xa8 >> 1) {
        uint64_t moved = x[SP] + (uint64_t)(vp_sign_extend(word >> 15 & 0x7f, 7) * 8),
                 *place = slot(how == AFTER ? x[SP] : moved);
        bool loads = word >> 22 & 1;
        *(loads ? &x[first] : place) = loads ? place[0] : x[first];
        *(loads ? &x[second] : place + 1) = loads ? place[1] : x[second];
        x[SP] = how == AT ? x[SP] : moved;
    } else if ((word >> 24 | 0x40) == 0xd1) {
        x[first] = x[word >> 5 & 31] + (word >> 10 & 0xfff) * (word >> 30 & 1 ? UINT64_MAX : 1);
    }
    x[FP] = word == SPOIL_FP ? 12345 : x[FP];
    x[LR] = word == SIGN ? x[LR] | SIGNATURE : word == CHECK ? x[LR] & ~SIGNATURE : x[LR];
}

/* Runs the call before `return_address`. `look` gets the registers at each instruction, and again with the pc
 * of its block. A jump through x17 leads to the next function. */
static void run(uint64_t return_address, unsigned callee,
                void (*look)(const struct vp_registers *, bool pc_lags))
{
    uint64_t *x = m.registers.value, block = x[PC] = start_of(callee);
    m.registers.known = UINT64_MAX;
    m.registers.abi = VP_ABI_ARM64;
    m.callers[m.depth++] = (struct vp_jvm_frame){x[LR] = return_address, x[SP], x[FP]};
    while (m.depth > 0) {
        uint32_t word = m.code[(x[PC] - CODE) / VP_A64_SIZE];
        struct vp_registers lagging = m.registers;
        lagging.value[PC] = block;
        look(&m.registers, false);
        look(&lagging, true);
        execute(word);
        x[PC] += VP_A64_SIZE;
        if (word >> 26 == 0x94 >> 2) {
            lagging.value[LR] = x[LR] = x[PC];
            look(&lagging, true);
            m.callers[m.depth++] = (struct vp_jvm_frame){x[PC], x[SP], x[FP]};
            x[PC] += (uint64_t)(vp_sign_extend(word & 0x3ffffff, 26) - 1) * VP_A64_SIZE;
        } else if (word == RET) {
            assert_int_equal(x[PC] = x[LR], m.callers[--m.depth].pc);
        } else if (word == BR_X17) {
            x[PC] += FUNCTION - x[PC] % FUNCTION;
        } else if (word >> 24 != NOT_TAKEN >> 24) {
            continue;
        }
        block = x[PC];
    }
}

/* HotSpot */

enum { CALL_STUB, INTERPRETER, FIRST_COMPILED };

static struct vp_jvm_process jvm;
static unsigned lagging_samples, lagging_misses;

static void emit_method(uint64_t *seed, unsigned number, struct vp_jvm_blob *blob)
{
    int size = 32 + 16 * (int)random_below(seed, 3);
    bool enters = random_below(seed, 4) == 0,
         signs = random_below(seed, 4) == 0; /* as a native method's wrapper does */
    bool pushes = random_below(seed, 4) == 0;
    m.at = blob->code;
    EMIT(NOP, signs ? SIGN : NOP);
    if (enters)
        EMIT(pair(false, FP, LR, BEFORE, -16), add(FP, SP, 0), add(SP, SP, 16 - size));
    else
        EMIT(add(SP, SP, -size), pair(false, FP, LR, AT, size - 16));
    blob->kind = enters ? VP_JVM_WRAPPER : VP_JVM_COMPILED;
    blob->frame_bytes = (uint32_t)size;
    blob->frame_complete = m.at;
    for (unsigned calls = number + 1 < FUNCTIONS ? 1 + (random_below(seed, 3) == 0) : 0; calls > 0; calls--) {
        EMIT(!enters && random_below(seed, 2) ? SPOIL_FP : NOP, random_below(seed, 2) ? NOT_TAKEN : NOP, NOP);
        EMIT(pushes ? pair(false, 8, 12, BEFORE, -16) : NOP);
        emit_call(number + 1);
        EMIT(pushes ? pair(true, 8, 12, AFTER, 16) : NOP);
    }
    if (enters)
        EMIT(add(SP, FP, 0), pair(true, FP, LR, AFTER, 16));
    else
        EMIT(pair(true, FP, LR, AT, size - 16), add(SP, SP, size));
    EMIT(signs ? CHECK : NOP, random_below(seed, 2) ? NOT_TAKEN : NOP, NOP, RET);
}

static void make_jvm(uint64_t *seed)
{
    m = (struct machine){0};
    jvm = (struct vp_jvm_process){.arch = vp_arch_of(VP_ABI_ARM64),
                                  &vp_jvm_arm64,
                                  .call_stub_return = start_of(CALL_STUB) + 16,
                                  .heaps = {{CODE, start_of(FUNCTIONS), .shift = 6}},
                                  .heap_count = 1};
    for (unsigned i = 0; i < FUNCTIONS; i++) {
        struct vp_jvm_blob *blob = vp_new(struct vp_jvm_blob);
        *blob = (struct vp_jvm_blob){start_of(i),
                                     start_of(i + 1),
                                     .tenure = {.seen = 1},
                                     i == INTERPRETER ? VP_JVM_CODELETS : VP_JVM_STUB,
                                     .code = start_of(i),
                                     .method = i,
                                     .stubs = start_of(i + 1)};
        if (i >= FIRST_COMPILED)
            emit_method(seed, i, blob);
        vp_vec_push(&jvm.blobs, (struct vp_jvm_known_blob){blob->start, blob});
    }
    vp_vec_push(&jvm.codelets, (struct vp_jvm_codelet){start_of(INTERPRETER), start_of(INTERPRETER + 1),
                                                       .kind = VP_JVM_CALL});
}

static void look_at_jvm(const struct vp_registers *registers, bool pc_lags)
{
    struct vp_registers caller;
    struct vp_jvm_frame truth = m.callers[m.depth - 1];
    enum vp_stack_end end = vp_jvm_leave_frame(&jvm, take_sample(pc_lags), registers, true, &caller);
    lagging_samples += pc_lags;
    lagging_misses += end != VP_END_COMPLETE;
    if (pc_lags && end != VP_END_COMPLETE)
        return;
    assert_int_equal(end, VP_END_COMPLETE);
    assert_int_equal(caller.value[PC], truth.pc);
    /* An interpreted frame is found by its frame pointer, and a compiled one by its stack pointer. */
    if (m.depth == 1 || !pc_lags)
        assert_int_equal(caller.value[FP], truth.fp);
    if (m.depth > 1 || !pc_lags)
        assert_int_equal(caller.value[SP], truth.sp);
}

/* The call stub and two interpreted frames, of which the inner one has left old records among its operands.
 */
static void make_interpreted_frames(uint64_t return_entry, int unused)
{
    const uint64_t stub = STACK + STACK_BYTES - 0x100, outer = stub - 0x100, inner = outer - 0x100;
    *slot(stub - 64) = stub + 0x40;
    *slot(outer) = stub;
    *slot(outer + 8) = jvm.call_stub_return;
    *slot(outer - 8) = outer + 16;
    *slot(inner - 8) = inner + 16;
    m.registers.value[FP] = inner;
    m.registers.value[SP] = inner - 80 - (uint64_t)unused;
    for (uint64_t record = m.registers.value[SP]; record <= inner; record += record + 96 == inner ? 96 : 16) {
        *slot(record) = outer;
        *slot(record + 8) = return_entry;
    }
}

TEST(hotspot_has_its_true_caller_at_each_instruction)
{
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t seed = round, return_entry = start_of(INTERPRETER) + 64;
        make_jvm(&seed);
        make_interpreted_frames(return_entry, 16 + 16 * (int)random_below(&seed, 6));
        /* The second run has the records of the first under its frames. */
        run(return_entry, FIRST_COMPILED, look_at_jvm);
        run(return_entry, FIRST_COMPILED, look_at_jvm);
        vp_jvm_forget_blobs(&jvm);
        vp_vec_free(&jvm.codelets);
    }
    /* This code is mostly prologues, in which two places often fit. */
    assert_true(lagging_misses * 7 < lagging_samples);
}

/* V8 */

static bool is_v8_code(const void *context, uint64_t address)
{
    (void)context;
    return address >= start_of(1) && address < start_of(FUNCTIONS);
}

static struct vp_v8_leaf leaf_at(const struct vp_registers *registers, bool pc_lags)
{
    uint64_t pc = registers->value[PC];
    return (struct vp_v8_leaf){take_sample(pc_lags), registers, pc - pc % FUNCTION, FUNCTION,
                               .is_v8_code = is_v8_code};
}

static void assert_caller(enum vp_v8_leaf_state state, const struct vp_registers *own,
                          const struct vp_registers *caller, struct vp_jvm_frame truth)
{
    assert_int_not_equal(state, VP_V8_LOST);
    assert_int_equal(state == VP_V8_FRAMED ? *slot(own->value[FP] + 8) : caller->value[PC], truth.pc);
    assert_int_equal(state == VP_V8_FRAMED ? *slot(own->value[FP]) : caller->value[FP], truth.fp);
}

static void look_at_v8(const struct vp_registers *registers, bool pc_lags)
{
    struct vp_registers caller, waiting = {.abi = VP_ABI_ARM64};
    struct vp_v8_leaf leaf = leaf_at(registers, pc_lags);
    assert_caller(vp_v8_arm64.examine_leaf(&leaf, &caller), registers, &caller, m.callers[m.depth - 1]);
    if (m.depth < 2)
        return;
    vp_register_set(&waiting, PC, m.callers[m.depth - 1].pc);
    vp_register_set(&waiting, SP, m.callers[m.depth - 1].sp);
    vp_register_set(&waiting, FP, m.callers[m.depth - 1].fp);
    leaf = leaf_at(&waiting, pc_lags);
    assert_caller(vp_v8_arm64.examine_caller(&leaf, &caller), &waiting, &caller, m.callers[m.depth - 2]);
}

static void emit_builtin(uint64_t *seed, unsigned number)
{
    enum { PASSES_ON, SAVES_LINK, TYPED, PLAIN, SHAPES } shape = random_below(seed, SHAPES);
    bool is_last = number + 1 == FUNCTIONS;
    m.at = start_of(number);
    if (random_below(seed, 2)) /* to a call that does not return */
        EMIT(0x54000001 | (FUNCTION - 16) / VP_A64_SIZE << 5);
    if (shape == SAVES_LINK)
        EMIT(pair(false, 0, LR, BEFORE, -16));
    if (shape == TYPED)
        EMIT(pair(false, 16, 0, BEFORE, -32), pair(false, FP, LR, AT, 16), add(FP, SP, 16));
    if (shape == PLAIN)
        EMIT(pair(false, FP, LR, BEFORE, -16), add(FP, SP, 0), pair(false, 1, 27, BEFORE, -16));
    if (shape >= TYPED)
        EMIT(random_below(seed, 2) ? NOT_TAKEN : NOP, NOP);
    if (shape != PASSES_ON && !is_last)
        emit_call(number + 1);
    if (shape == SAVES_LINK)
        EMIT(pair(true, 0, LR, AFTER, 16));
    if (shape >= TYPED)
        EMIT(add(SP, FP, 0), pair(true, FP, LR, AFTER, 16));
    EMIT(NOP, !is_last && (shape == PASSES_ON || random_below(seed, 4) == 0) ? BR_X17 : RET);
    m.at = start_of(number + 1) - 16;
    emit_call(0);
    EMIT(BRK);
}

TEST(v8_has_its_true_caller_at_each_instruction)
{
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t seed = round;
        m = (struct machine){.at = start_of(1)};
        emit_call(2);
        for (unsigned i = 2; i < FUNCTIONS; i++)
            emit_builtin(&seed, i);
        m.registers.value[FP] = STACK + STACK_BYTES - 0x40;
        m.registers.value[SP] = STACK + STACK_BYTES - 0x80;
        run(start_of(1) + VP_A64_SIZE, 2, look_at_v8);
    }
}

/* Its caller has no frame pointer to go by. */
TEST(code_that_c_calls_gives_the_stack_pointer_of_that_call)
{
    m = (struct machine){.at = start_of(0)};
    emit_call(1);
    m.at = start_of(1);
    EMIT(pair(false, 21, 22, BEFORE, -16), pair(false, 19, 20, BEFORE, -16), pair(false, FP, LR, BEFORE, -16),
         add(FP, SP, 0));
    uint64_t restoring = m.at;
    EMIT(pair(true, 19, 20, AFTER, 16), pair(true, 21, 22, AFTER, 16), RET);
    const uint64_t sp = STACK + 0x100, places[][2] = {{start_of(1), 0},
                                                      {start_of(1) + 8, 32},
                                                      {start_of(1) + 12, 48},
                                                      {restoring, 32},
                                                      {restoring + 8, 0}};
    for (size_t i = 0; i < VP_COUNT(places); i++) {
        struct vp_registers caller;
        vp_register_set(&m.registers, PC, places[i][0]);
        vp_register_set(&m.registers, SP, sp - places[i][1]);
        vp_register_set(&m.registers, LR, start_of(0) + VP_A64_SIZE);
        struct vp_v8_leaf leaf = leaf_at(&m.registers, false);
        assert_int_equal(vp_v8_arm64.examine_leaf(&leaf, &caller), VP_V8_FRAMELESS);
        assert_int_equal(caller.value[SP], sp);
    }
}

static uint64_t destination_of_last(void)
{
    m.registers.value[SP] = STACK;
    return vp_a64_destination(&(struct vp_a64_code){.memory = &take_sample(false)->memory},
                              m.at - VP_A64_SIZE);
}

TEST(the_targets_of_far_calls)
{
    const uint32_t blr_x8 = 0xd63f0100;
    m = (struct machine){.at = CODE};
    EMIT(0xd29bde08, 0xf2b35788, 0xf2dfffe8, blr_x8); /* mov x8, #0xffff9abcdef0 */
    assert_int_equal(destination_of_last(), 0xffff9abcdef0);
    EMIT(0xf0ffffe8, 0x91010108, blr_x8); /* adrp x8, .-0x1000; add x8, x8, #0x40 */
    assert_int_equal(destination_of_last(), CODE - 0x1000 + 0x40);
    EMIT(0x58000048, 0xd61f0100, 0x12345678, 0xffff); /* ldr x8, .+8; br x8 */
    m.at -= 8;
    assert_int_equal(destination_of_last(), 0xffff12345678);
    EMIT(0xf9402588, blr_x8); /* ldr x8, [x12, #72] */
    assert_int_equal(destination_of_last(), 0);
    EMIT(0xd29bde09, 0xf2b35788, blr_x8); /* the movz is of x9 */
    assert_int_equal(destination_of_last(), 0);
}

TEST(branches_to_v8s_exits)
{
    const struct {
        uint32_t word;
        int64_t distance;
    } rows[] = {{0x54000201, 60}, {0xb4000100, 28}, {0x37000083, 12},
                {0x14000010, 0},  {0x94000010, 0},  {NOP, 0}};
    for (size_t i = 0; i < VP_COUNT(rows); i++)
        assert_int_equal(vp_v8_arm64.branch_distance((const uint8_t *)&rows[i].word), rows[i].distance);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hotspot_has_its_true_caller_at_each_instruction),
        cmocka_unit_test(v8_has_its_true_caller_at_each_instruction),
        cmocka_unit_test(code_that_c_calls_gives_the_stack_pointer_of_that_call),
        cmocka_unit_test(the_targets_of_far_calls),
        cmocka_unit_test(branches_to_v8s_exits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
