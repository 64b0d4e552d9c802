/* The encodings are those of the Arm Architecture Reference Manual, "A64 instruction set encoding". */
#include "unwind/arm64/effects.h"

#include "unwind/arm64/instruction.h"
#include "unwind/arm64/registers.h"

static const struct vp_value unknown;

static struct vp_value plus(struct vp_value value, int64_t more)
{
    int64_t sum = value.offset + more;
    return value.kind == VP_VALUE_SUM && sum == (int32_t)sum ? vp_register_plus(value.base, (int32_t)sum)
                                                             : unknown;
}

static bool is_constant(struct vp_value value)
{
    return value.kind == VP_VALUE_SUM && value.base == VP_VALUE_ZERO;
}

/* For instructions in which 31 is the zero register. */
static void set(struct vp_effects *effects, unsigned number, struct vp_value value)
{
    if (number != VP_ARM64_SP)
        effects->of[number] = value;
}

static void transfer(struct vp_effects *effects, unsigned number, struct vp_value place, bool loads)
{
    struct vp_store *store = place.kind == VP_VALUE_SUM ? vp_store_at(effects, place) : NULL;
    bool is_known = place.kind == VP_VALUE_SUM && !(place.base == VP_ARM64_SP && place.offset < 0);
    if (loads)
        set(effects, number,
            store      ? store->value
            : is_known ? (struct vp_value){VP_VALUE_LOADED, place.base, place.offset, 0}
                       : unknown);
    else if (store)
        store->value = number == VP_ARM64_SP ? unknown : effects->of[number];
    else if (place.kind == VP_VALUE_SUM && number >= VP_X19 && number <= VP_X30 &&
             effects->store_count < VP_MAX_STORES)
        effects->stores[effects->store_count++] = (struct vp_store){place, effects->of[number]};
}

static void access_memory(struct vp_effects *effects, uint32_t word)
{
    enum { AFTERWARDS = 1, BEFOREHAND = 3 }; /* when the base register moves */
    unsigned base = vp_a64_field(word, 5, 5), size = word >> 30, moves = 0;
    bool of_vectors = vp_a64_field(word, 26, 1), is_pair = (word & 0x3a000000) == 0x28000000;
    unsigned operation = vp_a64_field(word, 22, is_pair ? 1 : 2);
    bool of_words = is_pair ? size == 2 : size == 3 && operation < 2;
    int64_t offset = 0;
    if (is_pair) {
        offset = vp_a64_signed(word, 15, 7) * (of_vectors ? 4 << size : size == 2 ? 8 : 4);
        moves = vp_a64_field(word, 23, 2);
    } else if ((word & 0x3b000000) == 0x39000000) {
        offset = vp_a64_field(word, 10, 12) << size;
    } else if ((word & 0x3b200000) == 0x38000000) {
        offset = vp_a64_signed(word, 12, 9);
        moves = vp_a64_field(word, 10, 2);
    } else {
        of_words = false;
        operation |=
            (word & 0x3b000000) == 0x18000000 || (word & 0x3b200c00) == 0x38200000; /* literal, atomic */
        if ((word & 0xbe800000) == 0x0c800000) /* ld1 and its kin, moving on */
            effects->of[base] = unknown;
    }
    struct vp_value start = effects->of[base], place = plus(start, moves == AFTERWARDS ? 0 : offset);
    for (unsigned i = 0; !of_vectors && i <= is_pair; i++)
        transfer(effects, vp_a64_field(word, 10 * i, 5), of_words ? plus(place, (int64_t)i * 8) : unknown,
                 operation != 0);
    if (moves == AFTERWARDS || moves == BEFOREHAND)
        effects->of[base] = plus(start, offset);
}

/* movn, movz and movk, as far as they make small numbers. */
static struct vp_value wide_move(struct vp_value old, uint32_t word)
{
    enum { NOT = 0, KEEP = 3 };
    unsigned kind = vp_a64_field(word, 29, 2), shift = 16 * vp_a64_field(word, 21, 2);
    uint64_t bits = (uint64_t)vp_a64_field(word, 5, 16) << shift;
    if (kind == KEEP)
        bits |= (uint64_t)old.offset & ~(UINT64_C(0xffff) << shift);
    bits = kind == NOT ? ~bits : bits;
    return kind == KEEP && !is_constant(old)
               ? unknown
               : plus(vp_register_plus(VP_VALUE_ZERO, 0), word >> 31 ? (int64_t)bits : (uint32_t)bits);
}

static void compute(struct vp_effects *effects, uint32_t word)
{
    unsigned result = vp_a64_field(word, 0, 5);
    struct vp_value left = effects->of[vp_a64_field(word, 5, 5)],
                    right = effects->of[vp_a64_field(word, 16, 5)];
    int64_t sign = vp_a64_field(word, 30, 1) ? -1 : 1;
    if ((word & 0xbf800000) == 0x91000000) /* add or sub, of a number */
        effects->of[result] =
            plus(left, sign * (vp_a64_field(word, 10, 12) << 12 * vp_a64_field(word, 22, 1)));
    else if ((word & 0xbfe00000) == 0x8b200000) /* the same, of a register */
        effects->of[result] =
            is_constant(right) ? plus(left, sign * right.offset * (1 << vp_a64_field(word, 10, 3))) : unknown;
    else if ((word & 0xffe0ffe0) == 0xaa0003e0) /* mov */
        set(effects, result, vp_a64_field(word, 16, 5) == VP_ARM64_SP ? unknown : right);
    else if ((word & 0x1f800000) == 0x12800000)
        set(effects, result, wide_move(effects->of[result], word));
    else if ((word & 0x7f800000) == 0x12000000) /* and, which may align the stack */
        effects->of[result] = unknown;
    else if ((word & 0xffffc000) != 0xdac10000 &&
             (word & 0xfffff800) != 0xdac14000) /* signing keeps an address */
        set(effects, result, unknown);
}

/* What a vector instruction does to a general register goes unseen. The function has to undo it anyway. */
void vp_a64_apply(struct vp_effects *effects, uint32_t word)
{
    enum vp_a64_flow flow = vp_a64_step_of(word).flow;
    if (flow == VP_A64_CALL || flow == VP_A64_CALL_REGISTER) {
        for (unsigned i = 0; i < VP_X19; i++)
            effects->of[i] = unknown;
        effects->of[VP_X30] = unknown;
    } else if ((word & 0x0a000000) == 0x08000000) {
        access_memory(effects, word);
    } else if ((word & 0x1c000000) == 0x10000000 || (word & 0x0e000000) == 0x0a000000) {
        compute(effects, word);
    } else if ((word & 0xffa0f000) == 0x04205000) { /* addvl: a frame whose size is the CPU's vectors' */
        effects->of[vp_a64_field(word, 0, 5)] = unknown;
    } else if ((word & 0xfff00000) == 0xd5300000) { /* mrs */
        set(effects, vp_a64_field(word, 0, 5), unknown);
    }
}

static uint32_t fetch(struct vp_code *code, uint64_t address)
{
    uint8_t bytes[VP_A64_SIZE];
    return vp_code_fetch(code, address, bytes, sizeof bytes) == sizeof bytes ? vp_a64_at(bytes, 0) : 0;
}

/* A jump through x16 or x17 leads to another function. One through any other register may be a switch's. */
struct vp_executed vp_arm64_execute(struct vp_code *code, uint64_t address, struct vp_effects *effects)
{
    static const uint8_t flows[] = {[VP_A64_NEXT] = VP_FLOW_NEXT,
                                    [VP_A64_JUMP] = VP_FLOW_JUMP,
                                    [VP_A64_BRANCH] = VP_FLOW_BRANCH,
                                    [VP_A64_CALL] = VP_FLOW_CALL,
                                    [VP_A64_JUMP_REGISTER] = VP_FLOW_COMPUTED_JUMP,
                                    [VP_A64_CALL_REGISTER] = VP_FLOW_CALL,
                                    [VP_A64_RETURN] = VP_FLOW_RETURN,
                                    [VP_A64_TRAP] = VP_FLOW_TRAP};
    const uint32_t push = 0xa9bf7bf0, pop = 0xa8c17bf0; /* of x16 and x30 */
    uint32_t word = fetch(code, address);
    struct vp_a64_step step = vp_a64_step_of(word);
    struct vp_executed done = {word == VP_A64_NOP ? VP_FLOW_PADDING : flows[step.flow],
                               .length = VP_A64_SIZE};
    vp_a64_apply(effects, word);
    if (step.flow == VP_A64_JUMP || step.flow == VP_A64_BRANCH || step.flow == VP_A64_CALL) {
        done.target = address + (uint64_t)step.distance;
    } else if (step.flow == VP_A64_RETURN) {
        done.return_to = effects->of[step.target];
    } else if (step.flow == VP_A64_JUMP_REGISTER && (step.target == VP_X16 || step.target == VP_X17)) {
        /* The head of a PLT pushes, and leaves it to the loader to pop. */
        if (fetch(code, address - (uint64_t)4 * VP_A64_SIZE) == push)
            vp_a64_apply(effects, pop);
        done.flow = VP_FLOW_TAIL_CALL;
        done.return_to = effects->of[VP_X30];
    }
    return done;
}
