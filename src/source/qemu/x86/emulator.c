/* An emulated x86 CPU's state, read straight from QEMU's memory. */
#include "base/cursor.h"
#include "base/proc.h"
#include "source/qemu/cpu.h"
#include "source/qemu/x86/monitor.h"

/* The state holds, in this order: the general registers and ip; flags, of which the mode's come last; the
 * caches of six segments, LDT, TR, GDT and IDT; then CR0 to CR4. */
enum { CODE = 1, TASK = 7, GDT = 8, IDT = 9, SEGMENTS = 10 };
enum {
    MODE_FLAGS_BEFORE_SEGMENTS = 8,
    FLAG_PROTECTED = 1 << 7,
    FLAG_LONG_MODE = 1 << 14,
    FLAG_CODE_64 = 1 << 15,
    FLAG_NESTED = 1 << 21
};
enum {
    BEFORE_SEGMENTS = 1024,
    MAX_STATE = BEFORE_SEGMENTS + SEGMENTS * 24 + 5 * 8,
    MAX_MATCHES = 64,
    COMPARISONS = 200 /* a guest that is busy with system calls has few registers that last */
};
#define MAX_SEARCHED_REGION (512 * VP_MIB)
#define PIECE (256 * VP_KIB)

struct match {
    struct vp_emulated_cpu where;
    unsigned score[BEFORE_SEGMENTS / 4]; /* for each place that the registers might start */
};

struct search {
    const struct vp_emulator_access *access;
    struct vp_qemu_x86_cpu shown;
    VP_VEC(struct match) matches;
};

static size_t segment_size(unsigned word)
{
    return 2 * (size_t)word + 8; /* selector, base, limit, flags */
}

static size_t bytes_from_segments(unsigned word)
{
    return SEGMENTS * segment_size(word) + 5 * (size_t)word;
}

static size_t general_count(unsigned word)
{
    return word == 8 ? 16 : 8;
}

static struct vp_x86_segment segment_at(const uint8_t *segments, size_t index, unsigned word)
{
    const uint8_t *base = segments + index * segment_size(word) + word;
    return (struct vp_x86_segment){vp_load(base, word), (uint32_t)vp_load(base + word, 4)};
}

static void parse_system_state(const uint8_t *segments, unsigned word, struct vp_qemu_x86_cpu *out)
{
    const uint8_t *control = segments + SEGMENTS * segment_size(word);
    uint64_t flags = vp_load(segments - MODE_FLAGS_BEFORE_SEGMENTS, 4);
    *out = (struct vp_qemu_x86_cpu){
        .code = segment_at(segments, CODE, word),
        .task = segment_at(segments, TASK, word),
        .gdt = segment_at(segments, GDT, word),
        .idt = segment_at(segments, IDT, word),
        .cr0 = vp_load(control, word),
        .cr3 = vp_load(control + 3 * (size_t)word, word),
        .cr4 = vp_load(control + 4 * (size_t)word, word),
        .privilege = flags & 3,
        .long_mode = flags & FLAG_LONG_MODE,
        .code_64 = flags & FLAG_CODE_64,
        .nested = flags & FLAG_NESTED,
    };
}

static bool read_state(const struct vp_guest_memory *process, const struct vp_emulated_cpu *where,
                       struct vp_vcpu_state *out)
{
    uint8_t bytes[MAX_STATE];
    size_t gap = (size_t)(where->system_registers - where->registers), count = general_count(where->word);
    if (!process->read(process->context, where->registers, bytes, gap + bytes_from_segments(where->word)))
        return false;
    struct vp_qemu_x86_cpu cpu;
    parse_system_state(bytes + gap, where->word, &cpu);
    for (size_t i = 0; i < count; i++)
        cpu.general[i] = vp_load(bytes + i * where->word, where->word);
    cpu.ip = vp_load(bytes + count * where->word, where->word);
    vp_qemu_x86_state(&cpu, out);
    return true;
}

static bool same_segment(struct vp_x86_segment a, struct vp_x86_segment b)
{
    return a.base == b.base && a.limit == b.limit;
}

/* By what does not change from one moment to the next. */
static bool is_same_cpu(const uint8_t *segments, unsigned word, const struct vp_qemu_x86_cpu *shown)
{
    struct vp_qemu_x86_cpu found;
    parse_system_state(segments, word, &found);
    bool is_protected = vp_load(segments - MODE_FLAGS_BEFORE_SEGMENTS, 4) & FLAG_PROTECTED;
    return same_segment(found.gdt, shown->gdt) && same_segment(found.idt, shown->idt) &&
           same_segment(found.task, shown->task) && (found.cr0 & 0x80000001) == (shown->cr0 & 0x80000001) &&
           found.cr4 == shown->cr4 && found.long_mode == shown->long_mode && is_protected == (shown->cr0 & 1);
}

static void search_piece(struct search *search, uint64_t address, const uint8_t *bytes, size_t length)
{
    /* If the guest is a hypervisor, the low half of the GDT's address may be 0. */
    size_t table = (uint32_t)search->shown.gdt.base ? GDT : IDT;
    uint32_t base = (uint32_t)(table == GDT ? search->shown.gdt.base : search->shown.idt.base);
    for (size_t at = 0; at + 4 <= length && search->matches.count < MAX_MATCHES; at += 4) {
        if (vp_load(bytes + at, 4) != base)
            continue;
        for (unsigned word = 4; word <= 8; word += 4) {
            uint8_t state[MAX_STATE];
            uint64_t segments = address + at - word - table * segment_size(word);
            const struct vp_guest_memory *process = &search->access->process;
            if (process->read(process->context, segments - BEFORE_SEGMENTS, state,
                              BEFORE_SEGMENTS + bytes_from_segments(word)) &&
                is_same_cpu(state + BEFORE_SEGMENTS, word, &search->shown))
                vp_vec_push(&search->matches, (struct match){.where = {0, segments, word}});
        }
    }
}

static bool holds_guest_ram(const struct vp_ram_map *ram, const struct vp_proc_region *region)
{
    for (uint32_t i = 0; i < ram->count; i++)
        if (ram->regions[i].host_address - region->start < region->end - region->start)
            return true;
    return false;
}

static void search_regions(struct search *search, bool heap)
{
    const struct vp_emulator_access *access = search->access;
    VP_FREED char *maps = vp_proc_maps((uint32_t)access->pid, (uint32_t)access->pid);
    VP_FREED uint8_t *bytes = vp_realloc(NULL, PIECE, 1);
    struct vp_proc_region region;
    for (char *rest = maps; vp_proc_next_region(&rest, &region);) {
        if (strcmp(region.permissions, "rw-p") != 0 || strcmp(region.path, heap ? "[heap]" : "") != 0 ||
            region.end - region.start > MAX_SEARCHED_REGION || holds_guest_ram(access->ram, &region))
            continue;
        for (uint64_t at = region.start; at < region.end; at += PIECE) {
            size_t length = (size_t)VP_MIN(PIECE, region.end - at);
            if (access->process.read(access->process.context, at, bytes, length))
                search_piece(search, at, bytes, length);
        }
    }
}

/* The CPU runs on between the monitor's answer and our read, so only some registers agree each time. */
static void score_registers(const struct search *search, struct match *match)
{
    const struct vp_guest_memory *process = &search->access->process;
    unsigned word = match->where.word;
    uint8_t bytes[BEFORE_SEGMENTS];
    if (!process->read(process->context, match->where.system_registers - sizeof bytes, bytes, sizeof bytes))
        return;
    size_t count = general_count(word), width = search->shown.code_64 ? word : 4;
    for (size_t start = 0; start + (count + 1) * word <= sizeof bytes; start += word) {
        for (size_t i = 0; i <= count; i++) {
            uint64_t shown = i < count ? search->shown.general[i] : search->shown.ip;
            match->score[start / 4] += shown > 0xff && vp_load(bytes + start + i * word, width) == shown;
        }
    }
}

static bool pick_clear_winner(const struct search *search, struct vp_emulated_cpu *out)
{
    unsigned best = 0, second = 0;
    struct vp_emulated_cpu winner = {0};
    VP_EACH (match, &search->matches) {
        for (size_t place = 0; place < VP_COUNT(match->score); place++) {
            second = VP_MAX(second, VP_MIN(best, match->score[place]));
            if (match->score[place] > best) {
                best = match->score[place];
                winner = match->where;
                winner.registers = winner.system_registers - BEFORE_SEGMENTS + place * 4;
            }
        }
    }
    /* Two registers with one value give a shifted place some of the score too. */
    if (best < second + second / 8 + 6)
        return false;
    *out = winner;
    return true;
}

static bool ask(const struct vp_emulator_access *access, struct vp_qemu_x86_cpu *out)
{
    VP_FREED char *text = access->show_registers(access->context);
    return text && vp_monitor_parse_registers(text, out);
}

static bool find_state(const struct vp_emulator_access *access, struct vp_emulated_cpu *out)
{
    struct search search = {.access = access};
    if (!ask(access, &search.shown) || (uint32_t)(search.shown.gdt.base | search.shown.idt.base) == 0)
        return false;
    search_regions(&search, true);
    /* With another allocator, or for a CPU that was plugged in later, it may lie elsewhere. If the guest
     * has merely moved on to other tables, that search would be long and in vain. */
    struct vp_qemu_x86_cpu now;
    if (search.matches.count == 0 && ask(access, &now) && same_segment(now.gdt, search.shown.gdt) &&
        now.cr4 == search.shown.cr4)
        search_regions(&search, false);
    bool found = false;
    for (int i = 0; i < COMPARISONS && !found && search.matches.count > 0 && ask(access, &search.shown);
         i++) {
        VP_EACH (match, &search.matches)
            score_registers(&search, match);
        found = pick_clear_winner(&search, out);
    }
    vp_vec_free(&search.matches);
    return found;
}

static bool parse_state(const char *text, struct vp_vcpu_state *out)
{
    struct vp_qemu_x86_cpu cpu;
    if (!vp_monitor_parse_registers(text, &cpu))
        return false;
    vp_qemu_x86_state(&cpu, out);
    return true;
}

const struct vp_qemu_cpu_ops vp_qemu_x86 = {.parse = parse_state, .find = find_state, .read = read_state};
