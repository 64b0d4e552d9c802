/* It takes several instructions to reach a variable or to set a bit, so what the registers hold is followed
 * from one to the next, with no regard for branches. */
#include "guest/linux/arm64/mentions.h"

#include "unwind/arm64/instruction.h"

enum { FRAME_POINTER = 29, STACK_OR_ZERO = 31, LOST_IN_CALLS = 19 };

struct value {
    enum kind { UNKNOWN, OFFSET /* from something unknown */, NUMBER, ADDRESS, BITS_SET, BITS_KEPT } kind;
    uint64_t number;
};

struct decoder {
    struct value of[32];
    vp_mentions *out;
};

static void mention(struct decoder *d, enum vp_mention_kind kind, uint64_t value)
{
    vp_vec_push(d->out, (struct vp_mention){.value = value, .kind = kind});
}

/* `data` is the register that is loaded or stored. */
static void access_memory(struct decoder *d, unsigned base, int64_t offset, unsigned width, bool loads,
                          unsigned data)
{
    struct value place = d->of[base], stored = loads ? (struct value){0} : d->of[data];
    bool is_variable = place.kind == ADDRESS;
    if (base == STACK_OR_ZERO || base == FRAME_POINTER)
        return;
    vp_vec_push(d->out,
                (struct vp_mention){
                    .value = (is_variable || place.kind == OFFSET ? place.number : 0) + (uint64_t)offset,
                    .constant = stored.number,
                    .kind = is_variable ? VP_MENTION_VARIABLE : VP_MENTION_MEMBER,
                    .access = loads                      ? VP_ACCESS_LOAD
                              : stored.kind == BITS_SET  ? VP_ACCESS_OR
                              : stored.kind == BITS_KEPT ? VP_ACCESS_AND
                                                         : VP_ACCESS_STORE,
                    .width = width,
                });
}

static void decode_pair(struct decoder *d, uint32_t word, unsigned first, unsigned base)
{
    enum { AFTERWARDS = 1 };
    bool is_vector = word >> 26 & 1, loads = word >> 22 & 1;
    unsigned width = 4u << (is_vector ? word >> 30 : word >> 31), second = vp_a64_field(word, 10, 5);
    int64_t offset = vp_a64_field(word, 23, 2) == AFTERWARDS ? 0 : vp_a64_signed(word, 15, 7) * width;
    access_memory(d, base, offset, width, loads, first);
    access_memory(d, base, offset + width, width, loads, second);
    if (loads && !is_vector)
        d->of[first] = d->of[second] = (struct value){0};
}

static void decode_access(struct decoder *d, uint32_t word, unsigned data, unsigned base)
{
    enum { AFTERWARDS = 1 };
    unsigned width = 1u << (word >> 30);
    bool loads = vp_a64_field(word, 22, 2) != 0;
    int64_t offset = 0;
    if ((word & 0x3f20fc00) == 0x38203000) { /* ldset: sets bits at once */
        struct value bits = d->of[vp_a64_field(word, 16, 5)];
        d->of[data] = (struct value){bits.kind == NUMBER ? BITS_SET : UNKNOWN, bits.number};
        access_memory(d, base, 0, width, false, data);
        d->of[data] = (struct value){0};
        return;
    }
    if ((word & 0x3f000000) == 0x39000000)
        offset = vp_a64_field(word, 10, 12) * (int64_t)width;
    else if ((word & 0x3f200000) == 0x38000000 && vp_a64_field(word, 10, 2) != AFTERWARDS)
        offset = vp_a64_signed(word, 12, 9);
    else if ((word & 0x3f000000) == 0x08000000) /* exclusive, or ordered */
        loads = word >> 22 & 1;
    else if ((word & 0x3f000000) != 0x38000000)
        return;
    access_memory(d, base, offset, width, loads, data);
    if (loads)
        d->of[data] = (struct value){0};
}

/* A run of ones, rotated within an element that is repeated. */
static uint64_t bit_pattern(uint32_t word)
{
    unsigned sizes = vp_a64_field(word, 22, 1) << 6 | (~vp_a64_field(word, 10, 6) & 63);
    unsigned size = 1u << (31 - __builtin_clz(sizes | 1));
    unsigned ones = vp_a64_field(word, 10, 6) % size + 1, rotation = vp_a64_field(word, 16, 6);
    uint64_t pattern = 0;
    for (unsigned bit = 0; bit < (word >> 31 ? 64u : 32u); bit++)
        pattern |= (uint64_t)((bit + rotation) % size < ones) << bit;
    return pattern;
}

static struct value add(struct decoder *d, uint32_t word, unsigned source)
{
    struct value from = d->of[source];
    uint64_t added = (uint64_t)vp_a64_field(word, 10, 12) << (word >> 22 & 1) * 12;
    if (source == STACK_OR_ZERO || source == FRAME_POINTER)
        return (struct value){0};
    struct value sum = from.kind == ADDRESS || from.kind == OFFSET
                           ? (struct value){from.kind, from.number + added}
                           : (struct value){OFFSET, added};
    mention(d, sum.kind == ADDRESS ? VP_MENTION_CONSTANT : VP_MENTION_MEMBER, sum.number);
    return sum;
}

/* What an instruction that only computes puts in its register. */
static struct value compute(struct decoder *d, uint32_t word, uint64_t address, unsigned source)
{
    if (vp_a64_is_adrp(word))
        return (struct value){ADDRESS, vp_a64_page(word, address)};
    if ((word & 0xff800000) == 0x91000000)
        return add(d, word, source);
    if ((word & 0xffe0ffe0) == 0xaa0003e0) /* mov from a register */
        return d->of[vp_a64_field(word, 16, 5)];
    if ((word & 0x7fe00000) == 0x52800000) { /* mov of a number */
        mention(d, VP_MENTION_CONSTANT, vp_a64_field(word, 5, 16));
        return (struct value){NUMBER, vp_a64_field(word, 5, 16)};
    }
    if ((word & 0x5f800000) == 0x12000000) /* and, orr */
        return (struct value){word >> 29 & 1 ? BITS_SET : BITS_KEPT, bit_pattern(word)};
    return (struct value){0};
}

void vp_arm64_mentions(const uint8_t *code, size_t size, uint64_t address, unsigned word_size,
                       vp_mentions *out)
{
    (void)word_size;
    struct decoder d = {.out = out};
    for (size_t i = 0; i < size / VP_A64_SIZE; i++) {
        uint32_t word = vp_a64_at(code, i);
        unsigned result = vp_a64_field(word, 0, 5), source = vp_a64_field(word, 5, 5);
        enum vp_a64_flow flow = vp_a64_step_of(word).flow;
        bool computes = (word & 0x1c000000) == 0x10000000 || (word & 0x0e000000) == 0x0a000000;
        if (flow == VP_A64_CALL || flow == VP_A64_CALL_REGISTER)
            memset(d.of, 0, LOST_IN_CALLS * sizeof d.of[0]);
        else if ((word & 0x3a000000) == 0x28000000)
            decode_pair(&d, word, result, source);
        else if ((word & 0x0a000000) == 0x08000000)
            decode_access(&d, word, result, source);
        else if (computes || (word & 0xfff00000) == 0xd5300000) /* or reads a system register */
            d.of[result] = compute(&d, word, address + i * VP_A64_SIZE, source);
        d.of[STACK_OR_ZERO] = (struct value){0};
    }
}
