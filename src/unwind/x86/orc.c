#include "unwind/x86/orc.h"

#include "base/cursor.h"

/* An entry: two 16-bit offsets, a byte with two bases, and a byte with the type and a flag or two. */
enum { BASES = 4, TYPE = 5, OLD_CALL = 0, NEW_CALL = 2 };

static uint8_t base_of(unsigned number, enum vp_orc_encoding encoding)
{
    static const uint8_t renumbered[16] = {VP_ORC_NONE,  VP_ORC_AX,    VP_ORC_DX,   VP_ORC_SP,
                                           VP_ORC_BP,    VP_ORC_DI,    VP_ORC_R10,  VP_ORC_R13,
                                           VP_ORC_FRAME, VP_ORC_AT_SP, VP_ORC_AT_BP};
    return encoding == VP_ORC_RENUMBERED ? renumbered[number] : (uint8_t)number;
}

unsigned vp_orc_encoding_of(const uint8_t *entries, size_t count)
{
    enum vp_orc_encoding best = VP_ORC_UNKNOWN;
    size_t most = count / 3;
    for (enum vp_orc_encoding encoding = VP_ORC_END_BIT; encoding <= VP_ORC_RENUMBERED; encoding++) {
        size_t calls = 0;
        for (size_t i = 0; i < count; i++) {
            const uint8_t *entry = entries + i * VP_ORC_ENTRY_BYTES;
            uint8_t base = base_of(entry[BASES] & 15, encoding);
            calls += (base == VP_ORC_SP || base == VP_ORC_BP) &&
                     (entry[TYPE] & 15) == (encoding == VP_ORC_END_BIT ? OLD_CALL : NEW_CALL);
        }
        best = calls > most ? encoding : best;
        most = calls > most ? calls : most;
    }
    return best;
}

static uint64_t address_of(const struct vp_orc_table *table, size_t index)
{
    size_t offset = index * VP_ORC_ADDRESS_BYTES;
    return table->addresses_at + offset + (uint64_t)vp_sign_extend(vp_load(table->addresses + offset, 4), 32);
}

static struct vp_orc_rule decode(const uint8_t *entry, enum vp_orc_encoding encoding)
{
    struct vp_orc_rule rule = {
        .frame_offset = (int16_t)vp_load(entry, 2),
        .bp_offset = (int16_t)vp_load(entry + 2, 2),
        .frame_base = base_of(entry[BASES] & 15, encoding),
        .bp_base = base_of(entry[BASES] >> 4, encoding),
    };
    unsigned type = entry[TYPE];
    if (encoding != VP_ORC_END_BIT) {
        rule.kind = (type & 7) <= VP_ORC_INTERRUPT ? type & 7 : VP_ORC_UNDEFINED;
        rule.interrupted = type & 8;
    } else if (rule.frame_base == VP_ORC_NONE) {
        rule.kind = type & 12 ? VP_ORC_OUTERMOST : VP_ORC_UNDEFINED; /* 6.3 alone has it in the higher bit */
    } else {
        rule.kind = (type & 3) == 3 ? VP_ORC_UNDEFINED : VP_ORC_CALL + (type & 3);
        rule.interrupted = rule.kind != VP_ORC_CALL;
    }
    return rule;
}

struct vp_orc_rule vp_orc_find(const struct vp_orc_table *table, uint64_t address)
{
    size_t low = 0, high = table->encoding == VP_ORC_UNKNOWN ? 0 : table->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (address_of(table, middle) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == 0)
        return (struct vp_orc_rule){.kind = VP_ORC_UNDEFINED};
    struct vp_orc_rule rule = decode(table->entries + (low - 1) * VP_ORC_ENTRY_BYTES, table->encoding);
    rule.next = low < table->count ? address_of(table, low) : 0;
    return rule;
}
