#include "unwind/cfi_entry.h"

#include <dwarf.h>

enum { MAX_REMEMBERED = 8, MAX_EXPRESSION = 256, MAX_EXPRESSIONS = 1 << 16 };
enum { NEGATE_SIGNED_STATE_WITH_PC = 0x2c, NEGATE_SIGNED_STATE };

uint64_t vp_cfi_pointer(struct vp_cursor *c, uint8_t encoding, unsigned word, uint64_t base)
{
    uint64_t here = base + c->offset, value = 0;
    unsigned form = encoding & 0x0f, relative_to = encoding & 0x70;
    if (form == DW_EH_PE_absptr)
        value = vp_cursor_le(c, word);
    else if (form == DW_EH_PE_uleb128)
        value = vp_cursor_uleb(c);
    else if (form == DW_EH_PE_sleb128)
        value = (uint64_t)vp_cursor_sleb(c);
    else if (form >= DW_EH_PE_udata2 && form <= DW_EH_PE_udata8)
        value = vp_cursor_le(c, (size_t)1 << (form - 1));
    else if (form >= DW_EH_PE_sdata2 && form <= DW_EH_PE_sdata8)
        value = (uint64_t)vp_cursor_signed(c, (size_t)1 << (form - 9));
    else
        c->bad = true;
    c->bad |= relative_to != 0 && relative_to != DW_EH_PE_pcrel;
    value += relative_to == DW_EH_PE_pcrel ? here : 0;
    return word == 4 ? (uint32_t)value : value;
}

static void parse_augmentation(const char *letters, struct vp_cursor *data, unsigned word, struct vp_cie *cie)
{
    for (; *letters; letters++) {
        if (*letters == 'R')
            cie->pointer_encoding = vp_cursor_u8(data);
        else if (*letters == 'P')
            vp_cfi_pointer(data, vp_cursor_u8(data) & 0x0f, word, 0);
        else if (*letters == 'L')
            vp_cursor_u8(data);
        else if (*letters == 'S')
            cie->signal_frame = true;
        else if (*letters != 'B' && *letters != 'G') /* these have no data: a signing key, a tagged stack */
            return;
    }
}

bool vp_cie_parse(struct vp_cursor body, unsigned word, struct vp_cie *out)
{
    *out = (struct vp_cie){0};
    uint8_t version = vp_cursor_u8(&body);
    const char *augmentation = vp_cursor_string(&body);
    if (version >= 4)
        vp_cursor_take(&body, 2); /* the sizes of an address and a segment */
    out->code_alignment = vp_cursor_uleb(&body);
    out->data_alignment = vp_cursor_sleb(&body);
    out->return_column = version == 1 ? vp_cursor_u8(&body) : vp_cursor_uleb(&body);
    out->has_augmentation_data = augmentation[0] == 'z';
    if (out->has_augmentation_data) {
        struct vp_cursor data = vp_cursor_slice(&body, vp_cursor_uleb(&body));
        parse_augmentation(augmentation + 1, &data, word, out);
        body.bad |= data.bad;
    } else {
        out->signal_frame = strcmp(augmentation, "S") == 0;
        body.bad |= augmentation[0] && !out->signal_frame;
    }
    out->program = vp_cursor_slice(&body, vp_cursor_left(&body));
    return !body.bad && version >= 1 && version <= 4;
}

bool vp_fde_parse(struct vp_cursor body, uint64_t body_address, const struct vp_cie *cie, unsigned word,
                  struct vp_fde *out)
{
    out->start = vp_cfi_pointer(&body, cie->pointer_encoding, word, body_address);
    out->size = vp_cfi_pointer(&body, cie->pointer_encoding & 0x0f, word, 0);
    if (cie->has_augmentation_data)
        vp_cursor_take(&body, vp_cursor_uleb(&body));
    out->program = vp_cursor_slice(&body, vp_cursor_left(&body));
    return !body.bad;
}

struct row {
    struct vp_saved cfa, saved[VP_MAX_REGISTERS];
    int32_t offset_before_expression;
};

struct program {
    const struct vp_cie *cie;
    struct vp_cursor code;
    struct vp_buffer *expressions;
    struct row row, initial, remembered[MAX_REMEMBERED];
    size_t remembered_count;
    uint64_t location; /* from the function's start */
};

static int32_t narrow(struct program *p, uint64_t value)
{
    p->code.bad |= (int64_t)value != (int32_t)value;
    return (int32_t)value;
}

static int32_t factored(struct program *p, bool is_signed)
{
    uint64_t value = is_signed ? (uint64_t)vp_cursor_sleb(&p->code) : vp_cursor_uleb(&p->code);
    return narrow(p, value * (uint64_t)p->cie->data_alignment);
}

static struct vp_saved expression(struct program *p, uint8_t how)
{
    uint64_t length = vp_cursor_uleb(&p->code);
    p->code.bad |= length == 0 || length > MAX_EXPRESSION || p->expressions->count > MAX_EXPRESSIONS;
    const uint8_t *bytes = vp_cursor_take(&p->code, length);
    struct vp_saved saved = {
        .how = how, .operand = (int32_t)p->expressions->count, .length = (uint16_t)length};
    if (bytes)
        vp_buffer_put(p->expressions, bytes, (size_t)length);
    return saved;
}

/* Rules for vector and other registers are read and dropped. */
static void set(struct program *p, uint64_t number, struct vp_saved saved)
{
    if (number < VP_MAX_REGISTERS)
        p->row.saved[number] = saved;
}

static void restore(struct program *p, uint64_t number)
{
    if (number < VP_MAX_REGISTERS)
        p->row.saved[number] = p->initial.saved[number];
}

static void set_cfa_register(struct program *p)
{
    uint64_t number = vp_cursor_uleb(&p->code);
    p->code.bad |= number >= VP_MAX_REGISTERS;
    p->row.cfa.number = (uint8_t)number;
    p->row.cfa.how = VP_RECOVER_IS_OFFSET;
    p->row.cfa.length = 0;
}

/* The operations whose first operand is a register. */
static void execute_on_register(struct program *p, uint8_t operation)
{
    uint64_t number = vp_cursor_uleb(&p->code);
    struct vp_saved saved = {0};
    switch (operation) {
    case DW_CFA_offset_extended:
    case DW_CFA_offset_extended_sf:
        saved.how = VP_RECOVER_AT_OFFSET;
        saved.operand = factored(p, operation == DW_CFA_offset_extended_sf);
        break;
    case DW_CFA_val_offset:
    case DW_CFA_val_offset_sf:
        saved.how = VP_RECOVER_IS_OFFSET;
        saved.operand = factored(p, operation == DW_CFA_val_offset_sf);
        break;
    case DW_CFA_register:
        saved.how = VP_RECOVER_IN_REGISTER;
        saved.operand = narrow(p, vp_cursor_uleb(&p->code));
        break;
    case DW_CFA_expression:
        saved = expression(p, VP_RECOVER_AT_EXPRESSION);
        break;
    case DW_CFA_val_expression:
        saved = expression(p, VP_RECOVER_IS_EXPRESSION);
        break;
    case DW_CFA_undefined:
        saved.how = VP_RECOVER_UNDEFINED;
        break;
    case DW_CFA_same_value:
        break;
    case DW_CFA_restore_extended:
        restore(p, number);
        return;
    default:
        p->code.bad = true;
    }
    set(p, number, saved);
}

static void execute(struct program *p, uint8_t operation)
{
    switch (operation) {
    case DW_CFA_advance_loc ... DW_CFA_advance_loc + 0x3f:
        p->location += (operation & 0x3fu) * p->cie->code_alignment;
        break;
    case DW_CFA_advance_loc1 ... DW_CFA_advance_loc4:
        p->location +=
            vp_cursor_le(&p->code, (size_t)1 << (operation - DW_CFA_advance_loc1)) * p->cie->code_alignment;
        break;
    case DW_CFA_offset ... DW_CFA_offset + 0x3f:
        set(p, operation & 0x3fu,
            (struct vp_saved){.how = VP_RECOVER_AT_OFFSET, .operand = factored(p, false)});
        break;
    case DW_CFA_restore ... DW_CFA_restore + 0x3f:
        restore(p, operation & 0x3fu);
        break;
    case DW_CFA_def_cfa:
        set_cfa_register(p);
        __attribute__((fallthrough));
    case DW_CFA_def_cfa_offset:
        p->row.cfa.operand = narrow(p, vp_cursor_uleb(&p->code));
        p->code.bad |= p->row.cfa.how == VP_RECOVER_IS_EXPRESSION;
        break;
    case DW_CFA_def_cfa_sf:
        set_cfa_register(p);
        __attribute__((fallthrough));
    case DW_CFA_def_cfa_offset_sf:
        p->row.cfa.operand = factored(p, true);
        p->code.bad |= p->row.cfa.how == VP_RECOVER_IS_EXPRESSION;
        break;
    case DW_CFA_def_cfa_register:
        /* Hand-written code does this after an expression, and means the offset from before it. */
        if (p->row.cfa.how == VP_RECOVER_IS_EXPRESSION)
            p->row.cfa.operand = p->row.offset_before_expression;
        set_cfa_register(p);
        break;
    case DW_CFA_def_cfa_expression:
        if (p->row.cfa.how == VP_RECOVER_IS_OFFSET)
            p->row.offset_before_expression = p->row.cfa.operand;
        p->row.cfa = expression(p, VP_RECOVER_IS_EXPRESSION);
        break;
    case DW_CFA_remember_state:
        p->code.bad |= p->remembered_count == MAX_REMEMBERED;
        if (!p->code.bad)
            p->remembered[p->remembered_count++] = p->row;
        break;
    case DW_CFA_restore_state:
        p->code.bad |= p->remembered_count == 0;
        if (!p->code.bad)
            p->row = p->remembered[--p->remembered_count];
        break;
    case DW_CFA_GNU_args_size:
        vp_cursor_uleb(&p->code);
        break;
    case DW_CFA_nop:
    case NEGATE_SIGNED_STATE: /* a signature is taken off wherever there is one */
    case NEGATE_SIGNED_STATE_WITH_PC:
        break;
    default:
        execute_on_register(p, operation);
    }
}

/* Stops at the first advance past `target`, so that the row is still the one in force there. */
static bool run(struct program *p, struct vp_cursor code, uint64_t target)
{
    for (p->code = code; p->location <= target && vp_cursor_left(&p->code) > 0;)
        execute(p, vp_cursor_u8(&p->code));
    return !p->code.bad;
}

bool vp_fde_rule(const struct vp_arch *arch, const struct vp_cie *cie, const struct vp_fde *fde,
                 uint64_t address, struct vp_rule *rule, struct vp_buffer *expressions)
{
    struct program p = {.cie = cie, .expressions = expressions};
    uint64_t target = address - fde->start;
    expressions->count = 0;
    bool has_column =
        vp_has_link_register(arch) ? cie->return_column <= arch->pc : cie->return_column == arch->pc;
    if (!has_column || !run(&p, cie->program, target))
        return false;
    p.initial = p.row;
    if (!run(&p, fde->program, target))
        return false;
    if (cie->return_column != arch->pc) {
        struct vp_saved *link = &p.row.saved[cie->return_column];
        struct vp_saved in_register = {.operand = (int32_t)cie->return_column, .how = VP_RECOVER_IN_REGISTER};
        p.row.saved[arch->pc] = link->how == VP_RECOVER_SAME ? in_register : *link;
        *link = (struct vp_saved){0};
    }
    memset(rule, 0, sizeof *rule);
    rule->into_function = (uint32_t)target;
    rule->to_next_rule = p.location > target && p.location < fde->size ? (uint32_t)(p.location - target) : 0;
    rule->cfa = p.row.cfa;
    rule->signal_frame = cie->signal_frame;
    rule->outermost = p.row.saved[arch->pc].how == VP_RECOVER_UNDEFINED;
    for (unsigned number = 0; number <= arch->pc; number++) {
        if (p.row.saved[number].how != VP_RECOVER_SAME) {
            rule->saved[rule->saved_count] = p.row.saved[number];
            rule->saved[rule->saved_count++].number = (uint8_t)number;
        }
    }
    return rule->outermost || rule->cfa.how != VP_RECOVER_SAME;
}
