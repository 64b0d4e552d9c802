#include "runtime/v8/translation.h"

#include "base/cursor.h"

/* From V8's deoptimizer/translation-opcode.h. */
enum { LAST_INTERPRETED = 1, LAST_JAVASCRIPT = 3, BEGIN = 14, BEGIN_WITH_FEEDBACK, REPEAT = 44, OPCODES };
static const char operand_counts[] = "643321343331003311101111111111111111101111121";
_Static_assert(sizeof operand_counts == OPCODES + 1, "one for each opcode");
enum {
    MAX_OPERANDS = 6,
    MAX_OPERATIONS = 4096,
    MAX_SITES = 4096,
    LARGEST_CODE = 1 << 20,
    FIRST_WITH_THIS_HEADER = 13
};

struct operation {
    unsigned opcode;
    uint64_t operands[MAX_OPERANDS];
};

/* From the table of safepoints, which follows the instructions. */
bool vp_v8_read_call_sites(const struct vp_v8_heap *heap, const struct vp_v8_code *code,
                           vp_v8_exit_sites *out)
{
    struct {
        uint32_t slots, count, sizes, tagged_slots;
    } header;
    uint64_t table = code->start + code->size;
    if (heap->layout->release.major < FIRST_WITH_THIS_HEADER ||
        !vp_read_live(heap->memory, table, &header, sizeof header))
        return false;
    size_t registers = header.sizes >> 1 & 7, offset = header.sizes >> 4 & 7, exit = header.sizes >> 7 & 7;
    size_t entry = offset + exit + offset + 1 + registers;
    size_t count = header.sizes & 1 ? VP_MIN(header.count, (uint32_t)MAX_SITES) : 0;
    VP_FREED uint8_t *bytes =
        vp_live_bytes(heap->memory, table + sizeof header, count * entry, count * entry);
    for (size_t i = 0; bytes && i < count; i++) {
        struct vp_v8_exit_site site = {vp_load(bytes + i * entry, offset),
                                       vp_load(bytes + i * entry + offset, exit) - 1};
        if (site.exit != UINT64_MAX)
            vp_vec_push(out, site);
    }
    return bytes != NULL;
}

bool vp_v8_read_check_sites(const struct vp_v8_heap *heap, const struct vp_v8_code *code,
                            uint64_t exits_start, uint64_t exits, vp_v8_exit_sites *out)
{
    VP_FREED uint8_t *bytes = vp_live_bytes(heap->memory, code->start, exits_start, LARGEST_CODE);
    const struct vp_v8_cpu *cpu = heap->layout->cpu;
    for (uint64_t end = cpu->branch_size; bytes && end < exits_start && out->count < MAX_SITES;
         end += heap->layout->arch->alignment) {
        uint64_t into_exits =
            end + (uint64_t)cpu->branch_distance(bytes + end - cpu->branch_size) - exits_start;
        if (into_exits % VP_V8_EXIT_SIZE == 0 && into_exits / VP_V8_EXIT_SIZE < exits)
            vp_vec_push(out, (struct vp_v8_exit_site){end, into_exits / VP_V8_EXIT_SIZE});
    }
    return bytes != NULL;
}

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
            out[count++] =
                (struct vp_v8_translated){signed_operand(next.operands[1]), signed_operand(next.operands[0])};
    }
    return count;
}
