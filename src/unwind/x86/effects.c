/* Moves, sums and what uses the stack are followed. Of any other instruction it is enough to know which
 * general registers it writes. The opcodes are those of appendix A in volume 2 of Intel's manual. */
#include "unwind/x86/effects.h"

#include "unwind/x86/instruction.h"
#include "unwind/x86/registers.h"

enum { AX, CX, DX, BX, SP, BP, SI, DI, R11 = 11 }; /* as instructions number them */

struct machine {
    unsigned word;
    const struct vp_x86_instruction *instruction;
    struct vp_effects *effects;
};

static const struct vp_value unknown;

static unsigned dwarf_number(const struct machine *m, unsigned number)
{
    static const uint8_t first[] = {VP_RAX, VP_RCX, VP_RDX, VP_RBX, VP_RSP, VP_RBP, VP_RSI, VP_RDI};
    return m->word == 8 && number < sizeof first ? first[number] : number;
}

static struct vp_value *held_in(const struct machine *m, unsigned number)
{
    return &m->effects->of[dwarf_number(m, number)];
}

static struct vp_value plus(struct vp_value value, int64_t number)
{
    int32_t *part = value.kind == VP_VALUE_SUM ? &value.offset : &value.more;
    bool adds = value.kind == VP_VALUE_SUM || value.kind == VP_VALUE_LOADED;
    return number == 0 || (adds && !__builtin_add_overflow(*part, number, part)) ? value : unknown;
}

static struct vp_value address_of_operand(const struct machine *m)
{
    const struct vp_x86_instruction *i = m->instruction;
    return i->rm == VP_X86_NONE || i->indexed || i->in_segment ? unknown
                                                               : plus(*held_in(m, i->rm), i->displacement);
}

static struct vp_value load(const struct machine *m, struct vp_value place)
{
    const struct vp_store *store = vp_store_at(m->effects, place);
    if (store || (place.kind != VP_VALUE_SUM && place.kind != VP_VALUE_LOADED))
        return store ? store->value : unknown;
    place.kind = place.kind == VP_VALUE_SUM ? VP_VALUE_LOADED : VP_VALUE_LOADED_TWICE;
    return place;
}

/* Could it be, or lead to, a stack pointer, a return address or a register of the caller's? */
static bool matters(const struct machine *m, struct vp_value value)
{
    return value.kind != VP_VALUE_UNKNOWN &&
           (vp_value_is_first(value, value.base) || value.base == dwarf_number(m, SP) ||
            value.base == dwarf_number(m, BP));
}

static void store(const struct machine *m, struct vp_value place, struct vp_value value)
{
    struct vp_effects *effects = m->effects;
    struct vp_store *slot = vp_store_at(effects, place);
    bool on_stack = place.kind == VP_VALUE_SUM &&
                    (place.base == held_in(m, SP)->base || place.base == dwarf_number(m, SP) ||
                     place.base == dwarf_number(m, BP));
    if (!slot && on_stack && effects->store_count < VP_MAX_STORES)
        slot = &effects->stores[effects->store_count++];
    for (size_t i = 0; !slot && on_stack && i < VP_MAX_STORES; i++)
        slot = matters(m, effects->stores[i].value) ? NULL : &effects->stores[i];
    if (slot)
        *slot = (struct vp_store){place, value};
}

static struct vp_value operand(const struct machine *m)
{
    return m->instruction->in_memory ? load(m, address_of_operand(m)) : *held_in(m, m->instruction->rm);
}

static void set_operand(const struct machine *m, struct vp_value value)
{
    if (m->instruction->in_memory)
        store(m, address_of_operand(m), value);
    else
        *held_in(m, m->instruction->rm) = value;
}

static void push(const struct machine *m, struct vp_value value)
{
    *held_in(m, SP) = plus(*held_in(m, SP), -(int64_t)m->word);
    store(m, *held_in(m, SP), value);
}

static struct vp_value pop(const struct machine *m)
{
    struct vp_value value = load(m, *held_in(m, SP));
    *held_in(m, SP) = plus(*held_in(m, SP), m->word);
    return value;
}

/* What each opcode writes. r: the register operand. m: the other one. x: both. Capitals: a byte of those.
 * a: the accumulator and dx. s: what string instructions use. v: the third operand. */
static const char written[] = "MmRraa..MmRraa.."
                              "MmRraa..MmRraa.."
                              "MmRraa.aMmRraa.a"
                              "MmRraa.a.......a"
                              "mmmmmmmmmmmmmmmm"
                              "................"
                              "...r.....r.rssss"
                              "................"
                              "MmMm..XxMmRrmr.."
                              "........aa.....a"
                              "aa..ssss..ssssss"
                              "MMMMMMMMmmmmmmmm"
                              "Mm....Mm.....a.."
                              "MmMmaa.a.......a"
                              "sss.aa......aa.."
                              "......Mm......Mm";

static int written_after_escape(const struct vp_x86_instruction *i)
{
    bool scalar = i->prefix == 0xf2 || i->prefix == 0xf3;
    unsigned opcode = i->opcode % VP_X86_VECTOR;
    if (i->opcode < VP_X86_VECTOR && opcode >> 4 == 0x14) /* cmov */
        return 'r';
    if (i->opcode < VP_X86_VECTOR && opcode >> 4 == 0x19) /* set */
        return 'M';
    switch (opcode) {
    // clang-format off
    case 0x102: case 0x103: case 0x150: case 0x193: case 0x1af: case 0x1b6: case 0x1b7: case 0x1b8: case 0x1bc:
    case 0x1bd: case 0x1be: case 0x1bf: case 0x1c5: case 0x1d7: case 0x2f0: case 0x2f2: case 0x2f5: case 0x2f6:
    case 0x2f7: case 0x3f0: return 'r';
    case 0x1a4: case 0x1a5: case 0x1ab: case 0x1ac: case 0x1ad: case 0x1b1: case 0x1b3: case 0x1bb: case 0x1c7:
    case 0x1c8 ... 0x1cf: case 0x314 ... 0x317: return 'm';
    case 0x12c: case 0x12d: case 0x178: case 0x179: return scalar ? 'r' : '.';
    case 0x101: case 0x105: case 0x131: case 0x133: case 0x1a2: case 0x361: case 0x363: return 's';
    case 0x11e: return i->prefix == 0xf3 && i->reg % 8 == 1 ? 'm' : '.';
    case 0x17e: return i->prefix == 0xf3 ? '.' : 'm';
    case 0x1ae: return i->prefix == 0xf3 && i->reg % 8 < 2 ? 'm' : '.';
    case 0x1b0: return 'M';
    case 0x1ba: return i->reg % 8 > 4 ? 'm' : '.';
    case 0x1c0: return 'X';
    case 0x1c1: return 'x';
    case 0x2f1: return i->prefix == 0xf2 ? 'r' : 'm';
    case 0x2f3: return 'v';
    default: return '.';
    }
    // clang-format on
}

/* A bit for each register that it writes without naming it. */
static unsigned written_anyway(const struct vp_x86_instruction *i, int kind)
{
    unsigned some = 1 << AX | 1 << CX | 1 << DX;
    if (i->opcode == 0x105) /* syscall */
        return 1 << AX | 1 << CX | 1 << R11;
    if (kind == 's')
        return some | (i->opcode == 0x1a2 ? 1 << BX : i->opcode < VP_X86_ESCAPED ? 1 << SI | 1 << DI : 0);
    if (i->opcode == VP_X86_VECTOR + 0x2f6 || kind == 'v') /* mulx, blsr and its kin */
        return 1u << i->third % 16;
    bool compares = i->opcode == 0x1b0 || i->opcode == 0x1b1 || i->opcode == 0x1c7;
    return kind == 'a' || compares ? 1 << AX | 1 << DX : 0;
}

static void forget_written(const struct machine *m)
{
    const struct vp_x86_instruction *i = m->instruction;
    int kind = i->opcode < VP_X86_ESCAPED ? written[i->opcode] : written_after_escape(i);
    unsigned variant = i->reg % 8;
    if (i->opcode >> 2 == 0x80 >> 2 && variant == 7) /* cmp */
        kind = '.';
    else if (i->opcode >> 1 == 0xf6 >> 1) /* test; not and neg; mul and div */
        kind = variant < 2 ? '.' : variant < 4 ? kind : 'a';
    /* Without a REX, the numbers of sp to di stand for the second bytes of ax to bx. */
    unsigned mask = kind >= 'A' && kind <= 'Z' && !i->has_rex ? 3 : 15, forgotten = written_anyway(i, kind);
    bool both = kind == 'x' || kind == 'X', writes_other = both || kind == 'm' || kind == 'M';
    forgotten |= both || kind == 'r' || kind == 'R' ? 1u << (i->reg & mask) : 0;
    forgotten |= writes_other && !i->in_memory ? 1u << (i->rm & mask) : 0;
    if (writes_other && i->in_memory)
        set_operand(m, unknown);
    for (; forgotten; forgotten &= forgotten - 1)
        *held_in(m, (unsigned)__builtin_ctz(forgotten)) = unknown;
}

/* False if it is none of the pushes and pops. */
static bool use_stack(const struct machine *m)
{
    const struct vp_x86_instruction *i = m->instruction;
    unsigned opcode = i->opcode;
    if (opcode >> 3 == 0x50 >> 3 || (opcode == 0xff && i->reg % 8 == 6)) {
        push(m, operand(m));
    } else if (opcode >> 3 == 0x58 >> 3 || opcode == 0x8f) {
        set_operand(m, pop(m));
    } else if (opcode == 0x68 || opcode == 0x6a || opcode == 0x9c) {
        push(m, unknown);
    } else if (opcode == 0x9d) {
        pop(m);
    } else if (opcode == 0x60 || opcode == 0x61) { /* pusha, popa */
        for (unsigned n = AX; n <= DI && opcode == 0x60; n++)
            push(m, *held_in(m, n));
        for (unsigned n = DI + 1; n-- > AX && opcode == 0x61;) {
            struct vp_value value = pop(m);
            *held_in(m, n) = n == SP ? *held_in(m, SP) : value;
        }
    } else if (opcode == 0xc8) { /* enter: a size, and a level that no compiler uses */
        push(m, *held_in(m, BP));
        *held_in(m, BP) = *held_in(m, SP);
        *held_in(m, SP) = i->immediate >> 16 ? unknown : plus(*held_in(m, SP), -i->immediate);
    } else if (opcode == 0xc9) { /* leave */
        *held_in(m, SP) = *held_in(m, BP);
        *held_in(m, BP) = pop(m);
    } else {
        return false;
    }
    if (i->prefix == 0x66)
        *held_in(m, SP) = unknown;
    return true;
}

/* False if it is none of the moves and sums of whole words. */
static bool move(const struct machine *m)
{
    const struct vp_x86_instruction *i = m->instruction;
    unsigned opcode = i->opcode, variant = i->reg % 8;
    bool whole = m->word == 8 ? i->wide : i->prefix != 0x66;
    if (opcode >> 3 == 0x90 >> 3 || opcode == 0x87) { /* xchg */
        struct vp_value *one = held_in(m, opcode == 0x87 ? i->reg : AX), other = operand(m);
        set_operand(m, whole ? *one : unknown);
        *one = whole ? other : unknown;
    } else if (whole && opcode == 0x89) {
        set_operand(m, *held_in(m, i->reg));
    } else if (whole && (opcode == 0x8b || opcode == 0x8d)) {
        *held_in(m, i->reg) = opcode == 0x8b ? operand(m) : address_of_operand(m);
    } else if (whole && (opcode == 0x81 || opcode == 0x83) && (variant == 0 || variant == 5)) {
        set_operand(m, plus(operand(m), variant == 0 ? i->immediate : -i->immediate));
    } else {
        return false;
    }
    return true;
}

static bool is_padding(const struct machine *m)
{
    const struct vp_x86_instruction *i = m->instruction;
    bool moves_nothing =
        m->word == 4 && i->opcode == 0x8d && i->reg == i->rm && !i->indexed && !i->displacement;
    return i->opcode == 0x11f || (i->opcode == 0x90 && i->rm == AX) || moves_nothing;
}

static struct vp_executed jump_by_operand(const struct machine *m, struct vp_executed done)
{
    const struct vp_x86_instruction *i = m->instruction;
    struct vp_value target = operand(m), sp = *held_in(m, SP);
    bool was_popped = target.kind == VP_VALUE_LOADED && target.more == 0 && sp.kind == VP_VALUE_SUM &&
                      target.base == sp.base && (int64_t)target.offset + m->word == sp.offset;
    done.flow = was_popped                                            ? VP_FLOW_RETURN
                : i->in_memory && i->rm == VP_X86_NONE && !i->indexed ? VP_FLOW_TAIL_CALL
                                                                      : VP_FLOW_COMPUTED_JUMP;
    done.return_to = done.flow == VP_FLOW_TAIL_CALL ? pop(m) : target;
    return done;
}

/* mov (%esp), REGISTER; ret. It is called before any frame is made, and changes just that register. */
static bool calls_pc_thunk(const struct machine *m, struct vp_code *code, uint64_t target)
{
    uint8_t bytes[4];
    vp_code_fetch(code, target, bytes, sizeof bytes);
    bool is_thunk = bytes[0] == 0x8b && (bytes[1] & 0xc7) == 4 && bytes[2] == 0x24 && bytes[3] == 0xc3;
    if (is_thunk)
        *held_in(m, bytes[1] >> 3) = unknown;
    return is_thunk;
}

static struct vp_executed execute(unsigned word, struct vp_code *code, uint64_t address,
                                  struct vp_effects *effects)
{
    uint8_t bytes[VP_X86_LONGEST];
    struct vp_x86_instruction i;
    const struct machine m = {word, &i, effects};
    size_t count = vp_code_fetch(code, address, bytes, sizeof bytes);
    if (bytes[0] == 0 && bytes[1] == 0) /* memory that was never written, or padding */
        return (struct vp_executed){VP_FLOW_TRAP, .length = 1};
    if (!vp_x86_decode(bytes, word, &i) || i.length > count)
        return (struct vp_executed){VP_FLOW_TRAP, .length = i.length};
    struct vp_executed done = {VP_FLOW_NEXT, .length = i.length};
    uint64_t target = address + i.length + (uint64_t)i.immediate;
    target = word == 8 ? target : (uint32_t)target;
    unsigned opcode = i.opcode, variant = i.reg % 8;
    bool branches = opcode >> 4 == 7 || opcode >> 4 == 0x18 || opcode >> 2 == 0xe0 >> 2;
    if (opcode == 0xe8 && i.immediate == 0) { /* a way to get the pc */
        push(&m, unknown);
    } else if (opcode == 0xe8 && word == 4 && calls_pc_thunk(&m, code, target)) {
        return done;
    } else if (branches || opcode == 0xe8 || opcode == 0xe9 || opcode == 0xeb) {
        done.flow = branches ? VP_FLOW_BRANCH : opcode == 0xe8 ? VP_FLOW_CALL : VP_FLOW_JUMP;
        done.target = target;
        forget_written(&m);
    } else if (opcode == 0xc2 || opcode == 0xc3) {
        done.flow = VP_FLOW_RETURN;
        done.return_to = pop(&m);
        done.arguments_popped = (uint16_t)i.immediate;
    } else if (opcode == 0xff && variant == 4) {
        done = jump_by_operand(&m, done);
    } else if (opcode == 0xff && variant >= 2 && variant != 6) {
        done.flow = variant == 2 ? VP_FLOW_CALL : VP_FLOW_TRAP;
    } else if (is_padding(&m)) {
        done.flow = VP_FLOW_PADDING;
    } else if (!use_stack(&m) && !move(&m)) {
        forget_written(&m);
    }
    return done;
}

struct vp_executed vp_x86_64_execute(struct vp_code *code, uint64_t address, struct vp_effects *effects)
{
    return execute(8, code, address, effects);
}

struct vp_executed vp_i386_execute(struct vp_code *code, uint64_t address, struct vp_effects *effects)
{
    return execute(4, code, address, effects);
}
