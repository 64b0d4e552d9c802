/* The list of modules, the members of one, and the BPF programs. Nothing can be verified until one is loaded.
 */
#include <elf.h>

#include "base/cursor.h"
#include "guest/linux/derive/steps.h"

enum { MODULE_BYTES = 2048, MODULE_ALIGNMENT = 32, MAX_SYMBOLS = 1 << 16, MAX_TRIED = 8, LIVE = 0 };

/* A module starts with its state, its link and its name. */
static uint64_t next_module(const struct vp_derivation *d, uint64_t link)
{
    uint64_t next = vp_word_at(d, link, 0), module = next - (uint64_t)d->word;
    return next != link && module % MODULE_ALIGNMENT == 0 && vp_word_at(d, next, d->word) == link &&
                   vp_printable_length(d, next + 2 * (uint64_t)d->word)
               ? module
               : 0;
}

bool vp_derive_module_list(struct vp_derivation *d)
{
    if (d->kernel->at.modules)
        return true;
    const vp_mentions *code = vp_mentions_in(d, "print_modules");
    VP_EACH (mention, code) {
        if (mention->kind == VP_MENTION_VARIABLE && next_module(d, mention->value)) {
            d->kernel->at.modules = mention->value;
            return true;
        }
    }
    return code->count == 0; /* built without modules */
}

static bool is_code(const struct vp_derivation *d, uint64_t address)
{
    struct vp_translation page;
    return vp_space_translate(&d->kernel->space, address, &page) && page.executable;
}

static size_t symbol_size(const struct vp_derivation *d)
{
    return d->word == 8 ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
}

/* Once a module has started, it points to a description within itself: the table, its length, and the names,
 * which directly follow the table. */
static bool holds_symbols(const struct vp_derivation *d, uint64_t module, int at)
{
    uint64_t symbols = vp_word_at(d, module, at), count = vp_number_at(d, symbols, d->word, 4);
    uint64_t names = vp_word_at(d, symbols, 2 * d->word), table = vp_word_at(d, symbols, 0);
    return symbols - module < MODULE_BYTES && count > 1 && count <= MAX_SYMBOLS &&
           names == table + count * symbol_size(d);
}

struct extent {
    uint64_t start, end;
};

/* Of the module's functions. */
static struct extent measure(const struct vp_derivation *d, uint64_t symbols)
{
    bool wide = d->word == 8;
    size_t size = symbol_size(d), count = (size_t)vp_number_at(d, symbols, d->word, 4);
    VP_FREED uint8_t *table =
        vp_kernel_copy(d->kernel, vp_word_at(d, symbols, 0), (uint64_t)count * size, MAX_SYMBOLS * size);
    struct extent extent = {UINT64_MAX, 0};
    for (size_t i = 0; table && i < count; i++) {
        const uint8_t *entry = table + i * size;
        uint64_t address =
            vp_load(entry + (wide ? offsetof(Elf64_Sym, st_value) : offsetof(Elf32_Sym, st_value)),
                    (unsigned)d->word);
        if (ELF32_ST_TYPE(entry[wide ? offsetof(Elf64_Sym, st_info) : offsetof(Elf32_Sym, st_info)]) ==
            STT_FUNC)
            extent = (struct extent){VP_MIN(extent.start, address), VP_MAX(extent.end, address + 1)};
    }
    return extent;
}

/* A size soon after the start of the code, that takes in all the functions and ends in code. */
static int find_code_size(const struct vp_derivation *d, uint64_t module, int base, struct extent functions)
{
    uint64_t start = vp_word_at(d, module, base);
    if (start % VP_PAGE || functions.start - start >= VP_PAGE)
        return -1;
    return VP_FIRST(at, base + d->word, base + 4 * d->word, 4,
                    start + vp_number_at(d, module, at, 4) >= functions.end &&
                        start + vp_number_at(d, module, at, 4) - functions.end <
                            16 * vp_page_size(d->kernel) &&
                        is_code(d, start + vp_number_at(d, module, at, 4) - 1));
}

/* A count, the addresses and the entries. Those of the code that has been dropped are still among them. */
static bool holds_orc(const struct vp_derivation *d, uint64_t module, int at, struct extent functions)
{
    uint64_t count = vp_number_at(d, module, at, 4), addresses = vp_word_at(d, module, at + d->word);
    uint64_t entries = vp_word_at(d, module, at + 2 * d->word),
             middle = addresses + count / 2 * VP_ORC_ADDRESS_BYTES;
    uint64_t place = middle + (uint64_t)vp_sign_extend(vp_number_at(d, middle, 0, 4), 32);
    return count > 0 && count < 16 * (uint64_t)MAX_SYMBOLS && place >= functions.start &&
           place < functions.end && vp_is_kernel_pointer(d, entries) &&
           (entries >= addresses + count * VP_ORC_ADDRESS_BYTES ||
            entries + count * VP_ORC_ENTRY_BYTES <= addresses);
}

static bool try_module(struct vp_derivation *d, uint64_t module)
{
    int word = d->word, symbols = VP_FIRST(at, 0, MODULE_BYTES, word, holds_symbols(d, module, at));
    if (vp_number_at(d, module, 0, 4) != LIVE || symbols < 0)
        return false;
    struct extent functions = measure(d, vp_word_at(d, module, symbols));
    int base = VP_ONLY(at, 0, symbols, word, find_code_size(d, module, at, functions) >= 0);
    int orc = VP_ONLY(at, 0, symbols, word, holds_orc(d, module, at, functions));
    if (base < 0 || (d->kernel->at.orc_addresses && orc < 0))
        return false;
    if (d->kernel->at.orc_addresses) {
        vp_settle(d, VP_F_MODULE_ORC_COUNT, orc, 4);
        vp_settle_word(d, VP_F_MODULE_ORC_ADDRESSES, orc + word);
        vp_settle_word(d, VP_F_MODULE_ORC_ENTRIES, orc + 2 * word);
    }
    return vp_settle(d, VP_F_MODULE_LIST, word, 2 * word) &&
           vp_settle(d, VP_F_MODULE_NAME, 3 * word, 64 - word) && vp_settle_word(d, VP_F_MODULE_TEXT, base) &&
           vp_settle(d, VP_F_MODULE_TEXT_SIZE, find_code_size(d, module, base, functions), 4) &&
           vp_settle_word(d, VP_F_MODULE_SYMBOLS, symbols) && vp_settle_word(d, VP_F_SYMBOLS_TABLE, 0) &&
           vp_settle(d, VP_F_SYMBOLS_COUNT, word, 4) && vp_settle_word(d, VP_F_SYMBOLS_NAMES, 2 * word);
}

bool vp_derive_modules(struct vp_derivation *d)
{
    uint64_t link = d->kernel->at.modules, module;
    for (unsigned i = 0; i < MAX_TRIED && (module = next_module(d, link)); i++) {
        if (try_module(d, module))
            return true;
        link = module + (uint64_t)d->word;
    }
    return !vp_ksyms_address(d->symbols, "print_modules");
}

/* A search of the BPF programs starts by loading the counter at the head of their trees. Those may be empty,
 * but each program that is found there is checked against the address that it is to name. */
bool vp_derive_bpf_tree(struct vp_derivation *d)
{
    if (d->kernel->at.bpf_tree || !vp_has(d->kernel, VP_F_LATCH_TREES))
        return true;
    const vp_mentions *code = vp_mentions_in(d, "bpf_ksym_find bpf_prog_ksym_find");
    VP_EACH (mention, code) {
        if (mention->kind == VP_MENTION_VARIABLE && mention->width == 4) {
            d->kernel->at.bpf_tree = mention->value;
            break;
        }
    }
    return true; /* the code will not change */
}
