#include "runtime/v8/translation.h"

#include "base/cursor.h"

/* From V8's deoptimizer/translation-opcode.h. */
enum { LAST_INTERPRETED = 1, LAST_JAVASCRIPT = 3, BEGIN = 14, BEGIN_WITH_FEEDBACK, REPEAT = 44, OPCODES };
static const char operand_counts[] = "643321343331003311101111111111111111101111121";
_Static_assert(sizeof operand_counts == OPCODES + 1, "one for each opcode");
enum { MAX_OPERANDS = 6, MAX_OPERATIONS = 4096 };

struct operation {
    unsigned opcode;
    uint64_t operands[MAX_OPERANDS];
};

static struct operation take(struct vp_cursor *in)
{
    struct operation next = {.opcode = (unsigned)vp_cursor_le(in, 1)};
    if (next.opcode >= OPCODES)
        return (struct operation){REPEAT, {next.opcode - OPCODES}};
    for (int i = 0; i < operand_counts[next.opcode] - '0'; i++)
        next.operands[i] = vp_cursor_uleb(in);
    return next;
}

/* A signed operand has its sign in the lowest bit. */
static uint32_t signed_operand(uint64_t operand)
{
    return (uint32_t)(operand & 1 ? -(operand >> 1) : operand >> 1);
}

size_t vp_v8_translate(const struct vp_buffer *translations, uint64_t start,
                       struct vp_v8_translated out[static VP_V8_MAX_TRANSLATED])
{
    struct vp_cursor own = vp_cursor_on(translations->at, translations->count), model = own;
    vp_cursor_seek(&own, start);
    struct operation begin = take(&own);
    if (begin.opcode != BEGIN && begin.opcode != BEGIN_WITH_FEEDBACK)
        return 0;
    /* A translation may repeat the operations that an earlier one has in the same places. */
    vp_cursor_seek(&model, start - begin.operands[0]);
    take(&model);
    uint64_t repeats = 0, left = signed_operand(begin.operands[2]);
    size_t count = 0;
    for (unsigned i = 0; left > 0; i++) {
        struct operation modelled = take(&model), next = repeats > 0 ? modelled : take(&own);
        if (repeats == 0 && next.opcode == REPEAT) {
            repeats = next.operands[0];
            next = modelled;
        }
        if (own.bad || (repeats > 0 && model.bad) || i == MAX_OPERATIONS || count == VP_V8_MAX_TRANSLATED)
            return 0;
        repeats -= repeats > 0;
        left -= next.opcode <= LAST_JAVASCRIPT;
        if (next.opcode <= LAST_INTERPRETED)
            out[count++] = (struct vp_v8_translated){signed_operand(next.operands[1]), signed_operand(next.operands[0])};
    }
    return count;
}
