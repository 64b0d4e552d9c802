#include "guest/linux/code.h"

#include <stdio.h>

#include "base/cursor.h"
#include "guest/linux/cpu.h"

enum {
    MAX_MODULES = 4096,
    MAX_KNOWN_MODULES = 256,
    MAX_MODULE_SYMBOLS = 1 << 18,
    MAX_MODULE_BYTES = 128 << 20, /* for the names and tables of all known modules */
    MAX_ORC_ENTRIES = 1 << 22,
    MAX_TREE_DEPTH = 64,
    MAX_TRACERS = 256,
    TRACER_SAVES_REGISTERS = 4,
    MAX_NAME = 512,
    MODULE_NAME = 64,
};

struct orc_copy {
    struct vp_orc_table table;
    bool tried;
};

struct range {
    uint64_t start, size;
};

/* If any of this changes, it is another module, or one that has dropped its start-up code. */
struct module_identity {
    uint64_t address, load_number, symbols;
    struct range text, init;
    char name[MODULE_NAME];
};

struct module {
    struct module_identity identity;
    uint64_t checked_in; /* the sample's number */
    bool gone;
    char path[MODULE_NAME + 2];
    struct vp_image image;
    struct vp_symbols functions;
    struct orc_copy orc;
};

struct vp_code {
    const struct vp_kernel *kernel;
    struct vp_image kernel_image, bpf_image, ftrace_image;
    struct orc_copy orc;
    VP_VEC(struct module *) modules;
    size_t module_bytes;
    uint64_t sample;
    bool list_is_corrupt;
    struct vp_arena bpf_names; /* of this sample */
};

static void read_orc(const struct vp_kernel *kernel, struct orc_copy *orc, uint64_t addresses,
                     uint64_t entries, uint64_t count)
{
    orc->tried = true;
    if (count > MAX_ORC_ENTRIES)
        return;
    struct vp_orc_table *table = &orc->table;
    table->addresses = vp_kernel_copy(kernel, addresses, count * VP_ORC_ADDRESS_BYTES, SIZE_MAX);
    table->entries = vp_kernel_copy(kernel, entries, count * VP_ORC_ENTRY_BYTES, SIZE_MAX);
    table->addresses_at = addresses;
    table->count = table->addresses && table->entries ? (size_t)count : 0;
}

static void free_orc(struct orc_copy *orc)
{
    free((void *)orc->table.addresses);
    free((void *)orc->table.entries);
}

static const struct vp_orc_table *kernel_orc(struct vp_code *code)
{
    const struct vp_kernel_addresses *at = &code->kernel->at;
    struct vp_orc_table *table = &code->orc.table;
    if (!code->orc.tried && at->orc_addresses && code->kernel->cpu->orc_encoding) {
        read_orc(code->kernel, &code->orc, at->orc_addresses, at->orc_entries,
                 (at->orc_addresses_end - at->orc_addresses) / VP_ORC_ADDRESS_BYTES);
        table->encoding = code->kernel->cpu->orc_encoding(table->entries, table->count);
    }
    return table->encoding ? table : NULL;
}

static const struct vp_orc_table *module_orc(struct vp_code *code, struct module *module)
{
    const struct vp_kernel *kernel = code->kernel;
    uint64_t address = module->identity.address;
    if (!module->orc.tried && kernel_orc(code) && code->module_bytes < MAX_MODULE_BYTES) {
        uint64_t count = vp_peek(kernel, address, VP_F_MODULE_ORC_COUNT);
        read_orc(kernel, &module->orc, vp_peek(kernel, address, VP_F_MODULE_ORC_ADDRESSES),
                 vp_peek(kernel, address, VP_F_MODULE_ORC_ENTRIES), count);
        module->orc.table.encoding = code->orc.table.encoding;
        code->module_bytes += VP_MIN(count, MAX_ORC_ENTRIES) * (VP_ORC_ADDRESS_BYTES + VP_ORC_ENTRY_BYTES);
    }
    return module->orc.table.count > 0 ? &module->orc.table : NULL;
}

/* Since Linux 6.4 a module has an array of regions. */
static struct range text_range(const struct vp_kernel *kernel, uint64_t module, bool init)
{
    if (!vp_has(kernel, VP_F_MODULE_REGIONS))
        return (struct range){vp_peek(kernel, module, init ? VP_F_MODULE_INIT : VP_F_MODULE_TEXT),
                              vp_peek(kernel, module, init ? VP_F_MODULE_INIT_SIZE : VP_F_MODULE_TEXT_SIZE)};
    uint64_t index = kernel->layout.of[init ? VP_F_REGION_INIT_TEXT : VP_F_REGION_TEXT].bits;
    uint64_t region =
        module + vp_offset(kernel, VP_F_MODULE_REGIONS) + index * kernel->layout.of[VP_F_REGION].size;
    return (struct range){vp_peek(kernel, region, VP_F_REGION_BASE),
                          vp_peek(kernel, region, VP_F_REGION_SIZE)};
}

static bool holds(struct range range, uint64_t address)
{
    return range.start != 0 && address - range.start < range.size;
}

static bool module_holds(const struct module_identity *identity, uint64_t address)
{
    return holds(identity->text, address) || holds(identity->init, address);
}

static struct module_identity identify(const struct vp_kernel *kernel, uint64_t module)
{
    struct module_identity identity = {
        .address = module,
        .load_number = vp_peek(kernel, vp_peek(kernel, module, VP_F_MODULE_NODE), VP_F_NODE_ID),
        .symbols = vp_peek(kernel, module, VP_F_MODULE_SYMBOLS),
        .text = text_range(kernel, module, false),
        .init = text_range(kernel, module, true),
    };
    char name[MODULE_NAME];
    vp_space_string(&kernel->space, module + vp_offset(kernel, VP_F_MODULE_NAME), name, sizeof name);
    memcpy(identity.name, name, strlen(name));
    return identity;
}

static bool is_still_loaded(const struct vp_kernel *kernel, const struct module_identity *known)
{
    uint64_t link = known->address + vp_offset(kernel, VP_F_MODULE_LIST);
    uint64_t previous = vp_peek_word(kernel, link + kernel->word);
    struct module_identity now = identify(kernel, known->address);
    return vp_peek_word(kernel, previous) == link && memcmp(&now, known, sizeof now) == 0;
}

static void read_module_symbols(struct vp_code *code, struct module *module)
{
    const struct vp_kernel *kernel = code->kernel;
    const struct module_identity *identity = &module->identity;
    bool wide = kernel->word == 8;
    size_t entry_size = wide ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
    uint64_t count = (uint32_t)vp_peek(kernel, identity->symbols, VP_F_SYMBOLS_COUNT);
    uint64_t names = vp_peek(kernel, identity->symbols, VP_F_SYMBOLS_NAMES);
    VP_FREED uint8_t *table = vp_kernel_copy(kernel, vp_peek(kernel, identity->symbols, VP_F_SYMBOLS_TABLE),
                                             count * entry_size, MAX_MODULE_SYMBOLS * entry_size);
    code->module_bytes += VP_MIN(count, MAX_MODULE_SYMBOLS) * entry_size;
    for (size_t i = 0; table && i < count && code->module_bytes < MAX_MODULE_BYTES; i++) {
        const uint8_t *entry = table + i * entry_size;
        uint64_t address = vp_load(
            entry + (wide ? offsetof(Elf64_Sym, st_value) : offsetof(Elf32_Sym, st_value)), kernel->word);
        uint32_t size = (uint32_t)vp_load(
            entry + (wide ? offsetof(Elf64_Sym, st_size) : offsetof(Elf32_Sym, st_size)), 4);
        char name[MAX_NAME];
        if (!module_holds(identity, address) ||
            !vp_space_string(&kernel->space, names + vp_load(entry, 4), name, sizeof name) || name[0] == 0 ||
            name[0] == '.' || name[0] == '$')
            continue;
        struct range range = holds(identity->text, address) ? identity->text : identity->init;
        uint32_t to_end = (uint32_t)(range.start + range.size - address);
        vp_symbols_add(&module->functions, (struct vp_symbol){address, name, size ? size : to_end,
                                                              .rank = size > 0, .open = size == 0});
        code->module_bytes += sizeof(struct vp_symbol) + strlen(name);
    }
    vp_symbols_finish(&module->functions);
}

static struct module *learn_module(struct vp_code *code, uint64_t address)
{
    struct module *module = vp_new(struct module);
    module->identity = identify(code->kernel, address);
    module->checked_in = code->sample;
    snprintf(module->path, sizeof module->path, "[%s]", module->identity.name);
    module->image = vp_image_new(module->path, VP_IMAGE_KERNEL);
    vp_vec_push(&code->modules, module);
    read_module_symbols(code, module);
    vp_ram_forget(code->kernel->space.ram);
    module->gone = !is_still_loaded(code->kernel, &module->identity);
    return module->gone ? NULL : module;
}

static struct module *known_module(struct vp_code *code, uint64_t address)
{
    VP_EACH (item, &code->modules) {
        struct module *module = *item;
        if (module->gone || !module_holds(&module->identity, address))
            continue;
        module->gone =
            module->checked_in != code->sample && !is_still_loaded(code->kernel, &module->identity);
        module->checked_in = code->sample;
        if (!module->gone)
            return module;
    }
    return NULL;
}

static struct module *new_module(struct vp_code *code, uint64_t address)
{
    const struct vp_kernel *kernel = code->kernel;
    struct vp_list list = {.head = kernel->at.modules, .left = MAX_MODULES};
    if (code->list_is_corrupt || code->module_bytes > MAX_MODULE_BYTES ||
        code->modules.count > 2 * (size_t)MAX_KNOWN_MODULES)
        return NULL;
    unsigned seen = 0;
    for (uint64_t module; (module = vp_list_next(kernel, &list, VP_F_MODULE_LIST)); seen++)
        if (holds(text_range(kernel, module, false), address) ||
            holds(text_range(kernel, module, true), address))
            return learn_module(code, module);
    code->list_is_corrupt = seen == MAX_MODULES;
    return NULL;
}

/* The programs are in two copies of one tree; a counter says which copy is not being changed. */
static struct vp_code_place locate_bpf(struct vp_code *code, uint64_t address)
{
    const struct vp_kernel *kernel = code->kernel;
    if (!kernel->at.bpf_tree || !vp_has(kernel, VP_F_BPF_TREE_NODES) || !vp_has(kernel, VP_F_LATCH_TREES))
        return (struct vp_code_place){0};
    uint64_t copy = vp_peek_word(kernel, kernel->at.bpf_tree) & 1;
    uint64_t node =
        vp_peek_word(kernel, kernel->at.bpf_tree + vp_offset(kernel, VP_F_LATCH_TREES) + copy * kernel->word);
    for (unsigned depth = 0; node && depth < MAX_TREE_DEPTH; depth++) {
        uint64_t program =
            node - copy * kernel->layout.of[VP_F_TREE_NODE].size - vp_offset(kernel, VP_F_BPF_TREE_NODES);
        uint64_t start = vp_peek(kernel, program, VP_F_BPF_START),
                 end = vp_peek(kernel, program, VP_F_BPF_END);
        char name[MAX_NAME];
        if (address >= start && address < end &&
            vp_space_string(&kernel->space, program + vp_offset(kernel, VP_F_BPF_NAME), name, sizeof name) &&
            name[0])
            return (struct vp_code_place){
                &code->bpf_image, vp_arena_string(&code->bpf_names, name), start, end, NULL, 0};
        node = vp_peek(kernel, node, address < start ? VP_F_TREE_LEFT : VP_F_TREE_RIGHT);
    }
    return (struct vp_code_place){0};
}

/* Copies of ftrace_caller, one for each tracer; /proc/kallsyms gives them all this name. */
static struct vp_code_place locate_trampoline(struct vp_code *code, uint64_t address)
{
    const struct vp_kernel *kernel = code->kernel;
    struct vp_list list = {.head = kernel->at.tracers, .left = MAX_TRACERS};
    for (uint64_t tracer; (tracer = vp_list_next(kernel, &list, VP_F_TRACER_LIST));) {
        struct range range = {vp_peek(kernel, tracer, VP_F_TRACER_CODE),
                              vp_peek(kernel, tracer, VP_F_TRACER_CODE_SIZE)};
        if (holds(range, address))
            return (struct vp_code_place){&code->ftrace_image,
                                          "ftrace_trampoline",
                                          range.start,
                                          range.start + range.size,
                                          NULL,
                                          .original = vp_peek(kernel, tracer, VP_F_TRACER_FLAGS) &
                                                              TRACER_SAVES_REGISTERS
                                                          ? kernel->at.tracer_with_registers
                                                          : kernel->at.tracer};
    }
    return (struct vp_code_place){0};
}

static struct vp_code_place place_in(const struct vp_image *image, const struct vp_symbol *symbol,
                                     const struct vp_orc_table *orc)
{
    if (!symbol)
        return (struct vp_code_place){.image = image, .orc = orc};
    return (struct vp_code_place){image, symbol->name, symbol->address, symbol->address + symbol->size, orc,
                                  0};
}

/* For page-table isolation, a kernel may map its entry code a second time. Its symbols may leave that out. */
static struct vp_code_place locate_alias(struct vp_code *code, uint64_t address)
{
    const struct vp_kernel *kernel = code->kernel;
    struct vp_translation page, again;
    if (!kernel->maps_entry_twice || !vp_space_translate(&kernel->space, address, &page) || !page.executable)
        return (struct vp_code_place){0};
    uint64_t original = vp_image_address(kernel, page.physical);
    if (original == address || !vp_space_translate(&kernel->space, original, &again) ||
        again.physical != page.physical)
        return (struct vp_code_place){0};
    const struct vp_symbol *symbol = vp_symbols_find(&kernel->functions, original);
    const struct vp_symbol nameless = {original - original % VP_PAGE, "entry_trampoline", .size = VP_PAGE};
    symbol = symbol ? symbol : &nameless;
    uint64_t start = address - (original - symbol->address);
    return (struct vp_code_place){&code->kernel_image,  symbol->name, start,
                                  start + symbol->size, NULL,         symbol->address};
}

struct vp_code_place vp_code_locate(struct vp_code *code, uint64_t address, bool want_orc)
{
    const struct vp_symbol *symbol = vp_symbols_find(&code->kernel->functions, address);
    if (symbol)
        return place_in(&code->kernel_image, symbol, want_orc ? kernel_orc(code) : NULL);
    struct module *module = known_module(code, address);
    if (!module) {
        struct vp_code_place generated = locate_bpf(code, address);
        if (!generated.image)
            generated = locate_trampoline(code, address);
        if (!generated.image)
            generated = locate_alias(code, address);
        module = generated.image ? NULL : new_module(code, address);
        if (!module)
            return generated;
    }
    return place_in(&module->image, vp_symbols_find(&module->functions, address),
                    want_orc ? module_orc(code, module) : NULL);
}

struct vp_frame vp_code_frame(struct vp_code *code, uint64_t address)
{
    struct vp_code_place place = vp_code_locate(code, address, false);
    struct vp_frame frame = {
        .image = place.image, .symbol = place.symbol, .address = address, .mode = VP_MODE_KERNEL};
    frame.symbol_size = (uint32_t)(place.end - place.start);
    if (place.symbol)
        frame.symbol_offset = (uint32_t)(address - place.start);
    else if (place.image)
        frame.unnamed = VP_UNNAMED_NO_SYMBOL;
    else if (!code->kernel->at.modules || !vp_has(code->kernel, VP_F_MODULE_LIST))
        frame.unnamed = VP_UNNAMED_GUEST_LAYOUT_UNKNOWN;
    else
        frame.unnamed = code->list_is_corrupt ? VP_UNNAMED_GUEST_CORRUPT : VP_UNNAMED_NO_MAPPING;
    return frame;
}

static void drop_modules(struct vp_code *code, bool all)
{
    size_t kept = 0;
    VP_EACH (item, &code->modules) {
        struct module *module = *item;
        if (!all && !module->gone) {
            code->modules.at[kept++] = module;
            continue;
        }
        vp_symbols_free(&module->functions);
        free_orc(&module->orc);
        free(module);
    }
    code->modules.count = kept;
    code->module_bytes = all ? 0 : code->module_bytes;
}

void vp_code_next_sample(struct vp_code *code)
{
    code->sample++;
    code->list_is_corrupt = false;
    vp_arena_free(&code->bpf_names);
    drop_modules(code, code->modules.count > MAX_KNOWN_MODULES || code->module_bytes > MAX_MODULE_BYTES / 2);
}

struct vp_code *vp_code_new(const struct vp_kernel *kernel)
{
    struct vp_code *code = vp_new(struct vp_code);
    code->kernel = kernel;
    code->kernel_image = (struct vp_image){vp_image_serial(), "[kernel]", kernel->build_id, VP_IMAGE_KERNEL};
    code->bpf_image = vp_image_new("[bpf]", VP_IMAGE_KERNEL);
    code->ftrace_image = vp_image_new("[ftrace]", VP_IMAGE_KERNEL);
    return code;
}

void vp_code_free(struct vp_code *code)
{
    if (!code)
        return;
    drop_modules(code, true);
    vp_vec_free(&code->modules);
    vp_arena_free(&code->bpf_names);
    free_orc(&code->orc);
    free(code);
}
