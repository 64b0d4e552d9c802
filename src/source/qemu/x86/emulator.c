/* An emulated x86 CPU's state, read straight from QEMU's memory. */
#include "base/cursor.h"
#include "source/qemu/heap.h"
#include "source/qemu/x86/monitor.h"

/* The state holds, in this order: the general registers; ip and flags; a word of bits for the mode; the
 * caches of six segments, LDT, TR, GDT and IDT; then CR0 to CR4. What lies between these parts changes from
 * release to release, so each is searched for. */
enum { CODE = 1, TASK = 7, GDT = 8, IDT = 9, SEGMENTS = 10 };
enum {
    MODE_ADDS_BASES = 1 << 6, /* always so in real mode */
    MODE_PROTECTED = 1 << 7,
    MODE_LONG = 1 << 14,
    MODE_CODE_64 = 1 << 15,
    MODE_NESTED = 1 << 21,
    MODE_SAVES_SSE = 1 << 22,
};
enum { CR4_SAVES_SSE = 1 << 9, FLAGS_ALWAYS_SET = 2, FLAGS_THAT_VARY = 0x3f7fd5 };
enum {
    BEFORE_SEGMENTS = 1024,
    FROM_SEGMENTS = 512,
    PLACES = BEFORE_SEGMENTS / 4,
    MAX_MATCHES = 64,
    COMPARISONS = 200 /* a guest that is busy with system calls has few registers that last */
};

struct match {
    struct vp_emulated_cpu where;
    unsigned general[PLACES], ip[PLACES]; /* scores, for each place before the segments */
    bool has_root, has_code;              /* CR3 and CS have each agreed with the monitor once */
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

static size_t general_count(unsigned word)
{
    return word == 8 ? 16 : 8;
}

static struct vp_x86_segment segment_at(const uint8_t *segments, size_t index, unsigned word)
{
    const uint8_t *base = segments + index * segment_size(word) + word;
    return (struct vp_x86_segment){vp_load(base, word), (uint32_t)vp_load(base + word, 4)};
}

/* `bytes` are a copy of the state from the address `start` on. */
static void parse_system_state(const uint8_t *bytes, uint64_t start, const struct vp_emulated_cpu *where,
                               struct vp_qemu_x86_cpu *out)
{
    const uint8_t *segments = bytes + (where->segments - start), *control = bytes + (where->control - start);
    uint64_t mode = vp_load(bytes + (where->mode - start), 4);
    unsigned word = where->word;
    *out = (struct vp_qemu_x86_cpu){
        .code = segment_at(segments, CODE, word),
        .gdt = segment_at(segments, GDT, word),
        .cr0 = vp_load(control, word),
        .cr3 = vp_load(control + 3 * (size_t)word, word),
        .cr4 = vp_load(control + 4 * (size_t)word, word),
        .privilege = mode & 3,
        .long_mode = mode & MODE_LONG,
        .code_64 = mode & MODE_CODE_64,
        .nested = mode & MODE_NESTED,
    };
}

static bool read_state(const struct vp_guest_memory *process, const struct vp_emulated_cpu *where,
                       struct vp_vcpu_state *out)
{
    uint8_t bytes[BEFORE_SEGMENTS + FROM_SEGMENTS];
    size_t length = (size_t)(where->control - where->registers) + 5 * (size_t)where->word;
    if (!process->read(process->context, where->registers, bytes, length))
        return false;
    struct vp_qemu_x86_cpu cpu;
    parse_system_state(bytes, where->registers, where, &cpu);
    for (size_t i = 0; i < general_count(where->word); i++)
        cpu.general[i] = vp_load(bytes + i * where->word, where->word);
    cpu.ip = vp_load(bytes + (where->pc - where->registers), where->word);
    vp_qemu_x86_state(&cpu, out);
    return true;
}

static bool same_segment(struct vp_x86_segment a, struct vp_x86_segment b)
{
    return a.base == b.base && a.limit == b.limit;
}

static bool is_mode(uint64_t bits, const struct vp_qemu_x86_cpu *shown)
{
    uint64_t known = MODE_PROTECTED | MODE_LONG | MODE_SAVES_SSE | (shown->cr0 & 1 ? 0 : MODE_ADDS_BASES);
    return (bits & known) ==
           ((shown->cr0 & 1 ? MODE_PROTECTED : MODE_ADDS_BASES) | (shown->long_mode ? MODE_LONG : 0) |
            (shown->cr4 & CR4_SAVES_SSE ? MODE_SAVES_SSE : 0));
}

static bool is_control(const uint8_t *bytes, unsigned word, const struct vp_qemu_x86_cpu *shown)
{
    const uint64_t lasting = 0xe0050031; /* not the bits for the FPU's owner */
    return ((vp_load(bytes, word) ^ shown->cr0) & lasting) == 0 &&
           vp_load(bytes + 4 * (size_t)word, word) == shown->cr4;
}

/* Is this the CPU, by what does not change from one moment to the next? Sets `mode` and `control` if so. */
static bool locate_system_state(const struct search *search, struct vp_emulated_cpu *where)
{
    const struct vp_guest_memory *process = &search->access->process;
    const struct vp_qemu_x86_cpu *shown = &search->shown;
    unsigned word = where->word;
    uint8_t bytes[BEFORE_SEGMENTS + FROM_SEGMENTS];
    const uint8_t *segments = bytes + BEFORE_SEGMENTS;
    if (!process->read(process->context, where->segments - BEFORE_SEGMENTS, bytes, sizeof bytes) ||
        !same_segment(segment_at(segments, GDT, word), shown->gdt) ||
        !same_segment(segment_at(segments, IDT, word), shown->idt) ||
        !same_segment(segment_at(segments, TASK, word), shown->task))
        return false;
    for (size_t back = 4; !where->mode && back <= 8 * (size_t)word; back += 4)
        where->mode = is_mode(vp_load(segments - back, 4), shown) ? where->segments - back : 0;
    for (size_t on = SEGMENTS * segment_size(word); !where->control && on + 5 * (size_t)word <= FROM_SEGMENTS;
         on += word)
        where->control = is_control(segments + on, word, shown) ? where->segments + on : 0;
    return where->mode && where->control;
}

static void search_piece(void *context, uint64_t address, const uint8_t *bytes, size_t length)
{
    struct search *search = context;
    /* If the guest is a hypervisor, the low half of the GDT's address may be 0. */
    size_t table = (uint32_t)search->shown.gdt.base ? GDT : IDT;
    uint32_t base = (uint32_t)(table == GDT ? search->shown.gdt.base : search->shown.idt.base);
    for (size_t at = 0; at + 4 <= length && search->matches.count < MAX_MATCHES; at += 4) {
        if (vp_load(bytes + at, 4) != base)
            continue;
        for (unsigned word = 4; word <= 8; word += 4) {
            struct match match = {
                .where = {.segments = address + at - word - table * segment_size(word), .word = word}};
            if (locate_system_state(search, &match.where))
                vp_vec_push(&search->matches, match);
        }
    }
}

/* An ip that has moved on is often still near. The flags follow it. */
static unsigned ip_score(const uint8_t *bytes, unsigned word, uint64_t shown)
{
    uint64_t value = vp_load(bytes, word);
    if ((vp_load(bytes + word, word) & ~(uint64_t)FLAGS_THAT_VARY) != FLAGS_ALWAYS_SET || value <= 0xff)
        return 0;
    return value == shown ? 3 : (value ^ shown) >> 20 == 0;
}

/* The CPU runs on between the monitor's answer and our read, so only some registers agree each time. */
static void score_registers(const struct search *search, struct match *match)
{
    const struct vp_guest_memory *process = &search->access->process;
    const struct vp_qemu_x86_cpu *shown = &search->shown;
    unsigned word = match->where.word;
    uint64_t first = match->where.segments - BEFORE_SEGMENTS;
    uint8_t bytes[BEFORE_SEGMENTS + FROM_SEGMENTS];
    if (!process->read(process->context, first, bytes, sizeof bytes))
        return;
    size_t count = general_count(word), width = shown->code_64 ? word : 4;
    for (size_t start = 0; first + start + 2 * (size_t)word <= match->where.mode; start += word) {
        match->ip[start / 4] += ip_score(bytes + start, word, shown->ip);
        for (size_t i = 0; i < count && start + count * word < BEFORE_SEGMENTS; i++)
            match->general[start / 4] +=
                shown->general[i] > 0xff && vp_load(bytes + start + i * word, width) == shown->general[i];
    }
    struct vp_qemu_x86_cpu found;
    parse_system_state(bytes, first, &match->where, &found);
    match->has_root |= found.cr3 == shown->cr3;
    match->has_code |= same_segment(found.code, shown->code) && found.privilege == shown->privilege &&
                       found.code_64 == shown->code_64;
}

struct ranking {
    unsigned best, second;
};

/* True if that score is the best so far. */
static bool rank(struct ranking *ranking, unsigned score)
{
    bool leads = score > ranking->best;
    ranking->second = VP_MAX(ranking->second, VP_MIN(ranking->best, score));
    ranking->best = VP_MAX(ranking->best, score);
    return leads;
}

/* Two registers with one value give a shifted place some of the score too. */
static bool is_clear(struct ranking ranking)
{
    return ranking.best >= ranking.second + ranking.second / 8 + 6;
}

static bool pick_clear_winner(const struct search *search, struct vp_emulated_cpu *out)
{
    struct ranking general = {0}, ip = {0};
    const struct match *winner = NULL;
    size_t general_place = 0, ip_place = 0;
    VP_EACH (match, &search->matches) {
        for (size_t place = 0; place < PLACES; place++) {
            if (rank(&general, match->general[place])) {
                winner = match;
                general_place = place;
            }
        }
    }
    if (!winner || !is_clear(general) || !winner->has_root || !winner->has_code)
        return false;
    unsigned word = winner->where.word;
    for (size_t place = general_place + general_count(word) * word / 4; place < PLACES; place++)
        ip_place = rank(&ip, winner->ip[place]) ? place : ip_place;
    if (!is_clear(ip))
        return false;
    *out = winner->where;
    out->registers = out->segments - BEFORE_SEGMENTS + general_place * 4;
    out->pc = out->segments - BEFORE_SEGMENTS + ip_place * 4;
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
    vp_heap_visit(access, true, search_piece, &search);
    /* With another allocator, or for a CPU that was plugged in later, it may lie elsewhere. If the guest
     * has merely moved on to other tables, that search would be long and in vain. */
    struct vp_qemu_x86_cpu now;
    if (search.matches.count == 0 && ask(access, &now) && same_segment(now.gdt, search.shown.gdt) &&
        now.cr4 == search.shown.cr4)
        vp_heap_visit(access, false, search_piece, &search);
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

const struct vp_qemu_cpu_ops vp_qemu_x86 = {
    .parse = parse_state, .find = find_state, .read = read_state, .parse_note = vp_qemu_x86_parse_note};
