#include "unwind/x86/orc.h"

#include "base/cursor.h"

/* An entry: two 16-bit offsets, a byte with two bases, and a byte with the type and a flag or two. */
enum { BASES = 4, TYPE = 5, OLD_CALL = 0, NEW_CALL = 2 };

enum vp_orc_encoding vp_orc_encoding_of(const uint8_t *entries, size_t count)
{
    size_t old_calls = 0, new_calls = 0;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *entry = entries + i * VP_ORC_ENTRY_BYTES;
        if ((entry[BASES] & 15) == VP_ORC_SP || (entry[BASES] & 15) == VP_ORC_BP) {
            old_calls += (entry[TYPE] & 15) == OLD_CALL;
            new_calls += (entry[TYPE] & 15) == NEW_CALL;
        }
    }
    return old_calls > count / 3 ? VP_ORC_END_BIT : new_calls > count / 3 ? VP_ORC_END_TYPE : VP_ORC_UNKNOWN;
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
        .frame_base = entry[BASES] & 15,
        .bp_base = entry[BASES] >> 4,
    };
    unsigned type = entry[TYPE];
    if (encoding == VP_ORC_END_TYPE) {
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
        return (struct vp_orc_rule){VP_ORC_UNDEFINED};
    struct vp_orc_rule rule = decode(table->entries + (low - 1) * VP_ORC_ENTRY_BYTES, table->encoding);
    rule.next = low < table->count ? address_of(table, low) : 0;
    return rule;
}
