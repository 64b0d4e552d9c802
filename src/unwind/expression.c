#include "unwind/expression.h"

#include <dwarf.h>

#include "base/cursor.h"

enum { MAX_VALUES = 32, MAX_STEPS = 256 };

struct evaluation {
    const struct vp_expression_frame *frame;
    struct vp_cursor code;
    uint64_t values[MAX_VALUES];
    size_t count;
    bool off_the_copy;
};

static void push(struct evaluation *e, uint64_t value)
{
    e->code.bad |= e->count == MAX_VALUES;
    if (!e->code.bad)
        e->values[e->count++] = e->frame->arch->word == 4 ? (uint32_t)value : value;
}

static uint64_t peek(struct evaluation *e, size_t depth)
{
    e->code.bad |= depth >= e->count;
    return e->code.bad ? 0 : e->values[e->count - 1 - depth];
}

static uint64_t pop(struct evaluation *e)
{
    uint64_t value = peek(e, 0);
    e->count -= !e->code.bad;
    return value;
}

static void push_register(struct evaluation *e, uint64_t number)
{
    int64_t offset = vp_cursor_sleb(&e->code);
    if (vp_register_known(e->frame->registers, number))
        push(e, e->frame->registers->value[number] + (uint64_t)offset);
    else
        e->code.bad = true;
}

static void dereference(struct evaluation *e, unsigned width)
{
    uint64_t address = pop(e), value = 0;
    e->code.bad |= width > e->frame->arch->word;
    if (!e->code.bad && !vp_stack_read(e->frame->stack, address, width, &value))
        e->code.bad = e->off_the_copy = true;
    push(e, value);
}

static void apply_binary(struct evaluation *e, uint8_t operation)
{
    uint64_t b = pop(e), a = pop(e);
    unsigned bits = e->frame->arch->word * 8;
    int64_t signed_a = vp_sign_extend(a, bits), signed_b = vp_sign_extend(b, bits);
    const struct {
        uint8_t operation;
        uint64_t result;
    } results[] = {
        {DW_OP_plus, a + b},
        {DW_OP_minus, a - b},
        {DW_OP_mul, a * b},
        {DW_OP_and, a & b},
        {DW_OP_or, a | b},
        {DW_OP_xor, a ^ b},
        {DW_OP_shl, b < 64 ? a << b : 0},
        {DW_OP_shr, b < 64 ? a >> b : 0},
        {DW_OP_shra, (uint64_t)(signed_a >> (b < 64 ? b : 63))},
        {DW_OP_eq, a == b},
        {DW_OP_ne, a != b},
        {DW_OP_ge, signed_a >= signed_b},
        {DW_OP_gt, signed_a > signed_b},
        {DW_OP_le, signed_a <= signed_b},
        {DW_OP_lt, signed_a < signed_b},
    };
    for (size_t i = 0; i < sizeof results / sizeof results[0]; i++) {
        if (results[i].operation == operation) {
            push(e, results[i].result);
            return;
        }
    }
    e->code.bad = true;
}

static void jump(struct evaluation *e, bool taken)
{
    int64_t distance = vp_cursor_signed(&e->code, 2);
    if (taken)
        vp_cursor_seek(&e->code, e->code.offset + (uint64_t)distance);
}

static void apply(struct evaluation *e, uint8_t operation)
{
    struct vp_cursor *code = &e->code;
    switch (operation) {
    case DW_OP_lit0 ... DW_OP_lit31:
        push(e, operation - DW_OP_lit0);
        break;
    case DW_OP_breg0 ... DW_OP_breg31:
        push_register(e, operation - DW_OP_breg0);
        break;
    case DW_OP_bregx:
        push_register(e, vp_cursor_uleb(code));
        break;
    case DW_OP_const1u ... DW_OP_const8s: {
        size_t width = (size_t)1 << (operation - DW_OP_const1u) / 2;
        push(e, operation & 1 ? (uint64_t)vp_cursor_signed(code, width) : vp_cursor_le(code, width));
        break;
    }
    case DW_OP_constu:
        push(e, vp_cursor_uleb(code));
        break;
    case DW_OP_consts:
        push(e, (uint64_t)vp_cursor_sleb(code));
        break;
    case DW_OP_dup:
        push(e, peek(e, 0));
        break;
    case DW_OP_over:
        push(e, peek(e, 1));
        break;
    case DW_OP_pick:
        push(e, peek(e, vp_cursor_u8(code)));
        break;
    case DW_OP_drop:
        pop(e);
        break;
    case DW_OP_swap: {
        uint64_t top = pop(e), second = pop(e);
        push(e, top);
        push(e, second);
        break;
    }
    case DW_OP_deref:
        dereference(e, e->frame->arch->word);
        break;
    case DW_OP_deref_size:
        dereference(e, vp_cursor_u8(code));
        break;
    case DW_OP_plus_uconst:
        push(e, pop(e) + vp_cursor_uleb(code));
        break;
    case DW_OP_neg:
        push(e, -pop(e));
        break;
    case DW_OP_not:
        push(e, ~pop(e));
        break;
    case DW_OP_skip:
    case DW_OP_bra:
        jump(e, operation == DW_OP_skip || pop(e) != 0);
        break;
    case DW_OP_nop:
        break;
    default:
        apply_binary(e, operation);
    }
}

enum vp_stack_end vp_expression_evaluate(const struct vp_expression_frame *frame, const uint8_t *code,
                                         size_t length, const uint64_t *initial, uint64_t *result)
{
    struct evaluation e = {.frame = frame, .code = vp_cursor_on(code, length)};
    if (initial)
        push(&e, *initial);
    for (unsigned steps = 0; vp_cursor_left(&e.code) > 0; steps++) {
        e.code.bad |= steps == MAX_STEPS;
        apply(&e, vp_cursor_u8(&e.code));
    }
    *result = pop(&e);
    return !e.code.bad ? VP_END_COMPLETE : e.off_the_copy ? VP_END_COPY_TOO_SHORT : VP_END_BAD_FRAME;
}
