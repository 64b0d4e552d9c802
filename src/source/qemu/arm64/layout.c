#include "source/qemu/arm64/layout.h"

#include "base/map.h"
#include "source/qemu/heap.h"

enum { RECORD_WORDS = 24, MOST_FOUND = 1 << 16 };

static const struct {
    const char *text;
    enum vp_arm64_place place;
} names[] = {
    {"SCTLR", VP_SCTLR_EL1},         {"SCTLR_EL1", VP_SCTLR_EL1}, {"TCR_EL1", VP_TCR_EL1},
    {"TTBR0_EL1", VP_TTBR0_EL1},     {"TTBR1_EL1", VP_TTBR1_EL1}, {"TPIDR_EL1", VP_TPIDR_EL1},
    {"ELR_EL1", VP_ELR_EL1},         {"SP_EL0", VP_SP_EL0},       {"TPIDR_EL0", VP_TPIDR_EL0},
    {"TPIDRRO_EL0", VP_TPIDRRO_EL0}, {"SCTLR_EL2", VP_SCTLR_EL2}, {"TCR_EL2", VP_TCR_EL2},
    {"TTBR0_EL2", VP_TTBR0_EL2},     {"TTBR1_EL2", VP_TTBR1_EL2}, {"TPIDR_EL2", VP_TPIDR_EL2},
    {"ELR_EL2", VP_ELR_EL2},         {"HCR_EL2", VP_HCR_EL2},
};

struct record {
    enum vp_arm64_place place;
    uint64_t words[RECORD_WORDS];
};

struct search {
    struct vp_map names; /* by a name's address, its place + 1 */
    uint64_t lowest, highest;
    VP_VEC(struct record) records;
};

static void find_names(void *context, uint64_t address, const uint8_t *bytes, size_t length)
{
    struct search *search = context;
    for (size_t at = 0; at < length && search->names.count < MOST_FOUND; at += 8) {
        for (size_t i = 0; bytes[at] >= 'A' && bytes[at] <= 'Z' && i < VP_COUNT(names); i++) {
            if (strcmp((const char *)bytes + at, names[i].text) != 0)
                continue;
            vp_map_put(&search->names, address + at, names[i].place + 1u);
            search->lowest = VP_MIN(search->lowest, address + at);
            search->highest = VP_MAX(search->highest, address + at);
        }
    }
}

static void find_records(void *context, uint64_t address, const uint8_t *bytes, size_t length)
{
    (void)address;
    struct search *search = context;
    for (size_t at = 0; at < length && search->records.count < MOST_FOUND; at += 8) {
        uint64_t pointer = vp_load(bytes + at, 8);
        uint64_t found =
            pointer >= search->lowest && pointer <= search->highest ? vp_map_get(&search->names, pointer) : 0;
        if (!found)
            continue;
        struct record record = {.place = (enum vp_arm64_place)(found - 1)};
        memcpy(record.words, bytes + at, sizeof record.words);
        vp_vec_push(&search->records, record);
    }
}

/* Could that word of the records be the offset? Those of one register must agree, those of two must differ,
 * and the thread pointers are an array. */
static bool try_word(const struct search *search, size_t word, uint16_t offsets[VP_ARM64_PLACES])
{
    memset(offsets, 0, VP_ARM64_PLACES * sizeof *offsets);
    VP_EACH (record, &search->records) {
        uint64_t offset = record->words[word];
        if (offset % 8 != 0 || offset < 32 * 8 || offset >= VP_ARM64_STATE_BYTES)
            continue;
        for (size_t i = 0; i < VP_ARM64_PLACES; i++)
            if (offsets[i] && (offsets[i] == offset) != (i == record->place))
                return false;
        offsets[record->place] = (uint16_t)offset;
    }
    for (size_t i = 0; i < VP_SCTLR_EL2; i++)
        if (!offsets[i])
            return false;
    return offsets[VP_TPIDR_EL1] == offsets[VP_TPIDR_EL0] + 8;
}

bool vp_qemu_arm64_layout(const struct vp_emulator_access *access, uint16_t offsets[VP_ARM64_PLACES])
{
    struct search search = {.lowest = UINT64_MAX};
    bool found = false;
    for (int proper = 1; proper >= 0 && !found; proper--) {
        vp_heap_visit(access, proper, find_names, &search);
        vp_heap_visit(access, proper, find_records, &search);
        for (size_t word = 1; word < RECORD_WORDS && !found; word++)
            found = try_word(&search, word, offsets);
    }
    vp_map_free(&search.names);
    vp_vec_free(&search.records);
    return found;
}
