#include "object/go.h"

#include "base/cursor.h"
#include "base/text.h"
#include "unwind/arch.h"

#define MAGIC_1_2 0xfffffffbu
#define MAGIC_1_16 0xfffffffau
#define MAGIC_1_18 0xfffffff0u
#define MAGIC_1_20 0xfffffff1u
enum { MAX_TABLE_BYTES = 256 << 20, MAX_NAME = 4096, MAX_STEPS = 1 << 16, CACHED_RULES = 512 };
enum { FLAG_TOP_FRAME = 1, FLAG_WRITES_SP = 2 };
enum kind {
    ORDINARY = VP_GO_ORDINARY,
    SWITCHES_STACKS = VP_GO_SWITCHES_STACKS,
    INJECTED = VP_GO_INJECTED,
    OUTERMOST
};

struct function {
    uint64_t start, end;
    const char *name;
    uint32_t frame_sizes;
    uint8_t flags;
};

struct vp_go_table {
    uint8_t *owned;
    struct vp_cursor bytes;
    const struct vp_arch *arch;
    uint32_t magic;
    unsigned width; /* of the index's numbers */
    uint64_t count, text, names, values, index, functions;
    struct vp_made_rule last;
    struct cached {
        uint64_t address;
        int32_t frame_size;
        uint32_t into_function, to_next_rule;
        enum kind kind;
    } cache[CACHED_RULES];
};

static uint64_t start_of(const struct vp_go_table *go, uint64_t number)
{
    return go->text + vp_cursor_at(go->bytes, go->index + 2 * number * go->width, go->width);
}

static struct function function_at(const struct vp_go_table *go, uint64_t number)
{
    uint64_t at = go->functions +
                  vp_cursor_at(go->bytes, go->index + (2 * number + 1) * go->width, go->width) + go->width;
    uint64_t name = go->names + vp_cursor_at(go->bytes, at, 4);
    return (struct function){
        .start = start_of(go, number),
        .end = start_of(go, number + 1),
        .name =
            name < go->bytes.length ? (const char *)go->bytes.base + name : "", /* the copy ends in a NUL */
        .frame_sizes = (uint32_t)vp_cursor_at(go->bytes, at + 12, 4),
        .flags = go->magic > MAGIC_1_20
                     ? 0
                     : (uint8_t)vp_cursor_at(go->bytes, at + (go->magic == MAGIC_1_20 ? 37 : 33), 1),
    };
}

static bool find_function(const struct vp_go_table *go, uint64_t address, struct function *out)
{
    uint64_t low = 0;
    for (uint64_t high = go->count; high - low > 1;) {
        uint64_t middle = low + (high - low) / 2;
        *(start_of(go, middle) <= address ? &low : &high) = middle;
    }
    *out = function_at(go, low);
    return out->start <= address && address < out->end;
}

static bool parse_header(struct vp_go_table *go, struct vp_cursor c)
{
    go->bytes = c;
    go->magic = vp_cursor_u32(&c);
    unsigned word = go->arch->word;
    bool relative = go->magic == MAGIC_1_18 || go->magic == MAGIC_1_20;
    if ((!relative && go->magic != MAGIC_1_16 && go->magic != MAGIC_1_2) ||
        vp_cursor_u32(&c) != (word << 24 | go->arch->alignment << 16))
        return false;
    go->width = relative ? 4 : word;
    go->count = vp_cursor_le(&c, word);
    go->text = go->names = go->values = go->functions = 0;
    go->index = c.offset;
    if (go->magic != MAGIC_1_2) {
        vp_cursor_le(&c, word); /* the number of files */
        go->text = relative ? vp_cursor_le(&c, word) : 0;
        go->names = vp_cursor_le(&c, word);
        vp_cursor_take(&c, (uint64_t)2 * word); /* units and files */
        go->values = vp_cursor_le(&c, word);
        go->index = go->functions = vp_cursor_le(&c, word);
    }
    return !c.bad && go->count > 0 && go->index < c.length &&
           go->count < (c.length - go->index) / go->width / 2;
}

static bool load_section(struct vp_go_table *go, const struct vp_elf *elf, const char *name)
{
    const struct vp_elf_section *section = vp_elf_section(elf, name);
    free(go->owned);
    go->owned = vp_elf_copy(elf, section, MAX_TABLE_BYTES);
    for (size_t at = 0; go->owned && at + 8 < section->size; at += go->arch->word)
        if (go->owned[at + 3] == 0xff &&
            parse_header(go, vp_cursor_on(go->owned + at, (size_t)section->size - at)))
            return true;
    return false;
}

/* A header may leave out where the code starts. That is the start of .text if Go linked the file; else the
 * runtime's data has it, after the lowest and the highest pc. */
static uint64_t find_text(struct vp_go_table *go, const struct vp_elf *elf)
{
    const struct vp_elf_section *text = vp_elf_section(elf, ".text");
    struct function entry;
    go->text = text ? text->address : 0;
    if (find_function(go, elf->entry, &entry) && entry.start == elf->entry &&
        vp_starts_with(entry.name, "_rt0_"))
        return go->text;
    go->text = 0;
    uint64_t first = start_of(go, 0), last = start_of(go, go->count);
    static const char *const homes[] = {".go.module", ".noptrdata"};
    for (size_t i = 0; text && i < VP_COUNT(homes); i++) {
        const struct vp_elf_section *home = vp_elf_section(elf, homes[i]);
        VP_FREED uint8_t *data = vp_elf_copy(elf, home, MAX_TABLE_BYTES);
        size_t word = elf->word;
        for (size_t at = 0; data && at + 3 * word <= home->size; at += word) {
            uint64_t start = vp_load(data + at + 2 * word, word);
            if (start - text->address < text->size && vp_load(data + at, word) == start + first &&
                vp_load(data + at + word, word) - (start + last) <= 1)
                return start;
        }
    }
    return 0;
}

struct vp_go_table *vp_go_open(const struct vp_elf *elf)
{
    bool is_go = vp_elf_section(elf, ".gopclntab") || vp_elf_section(elf, ".go.buildinfo");
    if (!is_go || !vp_arch_of(elf->abi))
        return NULL;
    struct vp_go_table *go = vp_new(struct vp_go_table);
    go->arch = vp_arch_of(elf->abi);
    /* Another linker merges the table into a larger section. */
    if ((load_section(go, elf, ".gopclntab") || load_section(go, elf, ".data.rel.ro.gopclntab") ||
         load_section(go, elf, ".data.rel.ro")) &&
        (go->magic > MAGIC_1_20 || go->text || (go->text = find_text(go, elf))))
        return go;
    vp_go_free(go);
    return NULL;
}

void vp_go_free(struct vp_go_table *go)
{
    if (go)
        free(go->owned);
    free(go);
}

void vp_go_add_symbols(const struct vp_go_table *go, struct vp_symbols *symbols)
{
    uint64_t name_budget = go->bytes.length;
    for (uint64_t i = 0; i < go->count; i++) {
        struct function function = function_at(go, i);
        size_t length = strnlen(function.name, MAX_NAME);
        if (length > name_budget)
            return;
        name_budget -= length;
        if (length > 0 && length < MAX_NAME && function.end - function.start - 1 < UINT32_MAX)
            vp_symbols_add(symbols, (struct vp_symbol){function.start, function.name,
                                                       (uint32_t)(function.end - function.start), .rank = 2});
    }
}

/* Pairs of a change in the value, zigzag encoded, and the length of code for which it holds. -1 if not there.
 */
static int32_t frame_size_at(const struct vp_go_table *go, const struct function *function, uint64_t address,
                             uint32_t *to_next)
{
    struct vp_cursor c = go->bytes;
    vp_cursor_seek(&c, go->values + function->frame_sizes);
    uint32_t value = UINT32_MAX;
    uint64_t end = function->start;
    for (int step = 0; function->frame_sizes && step < MAX_STEPS; step++) {
        uint32_t change = (uint32_t)vp_cursor_uleb(&c);
        if (change == 0)
            break;
        value += change & 1 ? ~(change >> 1) : change >> 1;
        end += vp_cursor_uleb(&c) * go->arch->alignment;
        if (address < end) {
            *to_next = end < function->end ? (uint32_t)(end - address) : 0;
            return value < 1u << 30 ? (int32_t)value : -1;
        }
    }
    return -1;
}

/* Flags came with Go 1.17, and do not tell a switch that comes back from one that leaves the goroutine. */
static enum kind kind_of(const struct function *function)
{
    static const struct {
        const char *name;
        enum kind kind;
    } known[] = {
        {"runtime.goexit", OUTERMOST},
        {"runtime.mstart", OUTERMOST},
        {"runtime.rt0_go", OUTERMOST},
        {"runtime.mcall", OUTERMOST},
        {"runtime.morestack", OUTERMOST},
        {"runtime.clone", OUTERMOST},
        {"runtime.systemstack", SWITCHES_STACKS},
        {"runtime.asmcgocall", SWITCHES_STACKS},
        {"runtime.cgocallback", ORDINARY},
        {"runtime.asyncPreempt", INJECTED},
        {"runtime.sigpanic", INJECTED},
    };
    for (size_t i = 0; i < VP_COUNT(known); i++)
        if (strcmp(function->name, known[i].name) == 0)
            return known[i].kind;
    return function->flags & FLAG_TOP_FRAME   ? OUTERMOST
           : function->flags & FLAG_WRITES_SP ? SWITCHES_STACKS
                                              : ORDINARY;
}

const struct vp_rule *vp_go_rule(struct vp_go_table *go, uint64_t address)
{
    struct cached *known = &go->cache[address % CACHED_RULES];
    struct function function;
    if (known->address != address || address == 0) {
        if (!find_function(go, address, &function))
            return NULL;
        *known = (struct cached){address, .into_function = (uint32_t)(address - function.start),
                                 .kind = kind_of(&function)};
        known->frame_size = frame_size_at(go, &function, address, &known->to_next_rule);
    }
    if (known->kind == OUTERMOST)
        go->last.rule = (struct vp_rule){.outermost = true};
    else if (known->frame_size < 0 ||
             !go->arch->go_rule(go->arch, (enum vp_go_frame)known->kind, known->frame_size, &go->last))
        return NULL;
    go->last.rule.into_function = known->into_function;
    go->last.rule.to_next_rule = known->to_next_rule;
    return &go->last.rule;
}
