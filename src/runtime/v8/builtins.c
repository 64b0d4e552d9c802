#include "runtime/v8/builtins.h"

#include <ctype.h>

#include "base/cursor.h"
#include "base/text.h"

#define PREFIX "Builtins_"
enum { MAX_BUILTINS = 8192, LARGEST_BLOB = 16 << 20, LONGEST_NAME = 128, PAGE = 4096, PAGE_MARK = 128 };
#define UNCERTAIN UINT64_MAX

static bool dispatches(const char *name)
{
    static const char *const starts[] = {"Interpreter",
                                         "Baseline",
                                         "JSEntry",
                                         "JSConstruct",
                                         "JSBuiltinsConstruct",
                                         "JSRunMicrotasksEntry",
                                         "CEntry",
                                         "Call_",
                                         "CallFunction_",
                                         "Construct_",
                                         "AdaptorWithBuiltinExitFrame"};
    for (size_t i = 0; i < VP_COUNT(starts); i++)
        if (vp_starts_with(name, starts[i]))
            return true;
    return vp_ends_with(name, "Handler");
}

/* The last two go on with a function that was optimized until then. */
static bool interprets(const char *name)
{
    return vp_starts_with(name, "InterpreterEntryTrampoline") || vp_starts_with(name, "InterpreterEnterAt") ||
           vp_starts_with(name, "BaselineOrInterpreterEnterAt");
}

static bool is_entry(const char *name)
{
    return vp_starts_with(name, "JS") && vp_ends_with(name, "Entry");
}

static void add(struct vp_v8_builtins *builtins, uint64_t offset, uint64_t size, const char *symbol)
{
    const char *name = symbol + strlen(PREFIX);
    if (offset < builtins->size && size <= builtins->size - offset)
        vp_vec_push(&builtins->all,
                    (struct vp_v8_builtin){offset, size, vp_arena_string(&builtins->names, symbol),
                                           dispatches(name), interprets(name), is_entry(name)});
}

static void read_symbols(struct vp_v8_builtins *builtins, const struct vp_binary *binary)
{
    uint32_t size = 0;
    /* Where the first of these is there, the second is a pointer to it. */
    builtins->start = vp_binary_symbol(binary, "v8_Default_embedded_blob_code_data_");
    if (!builtins->start)
        builtins->start = vp_binary_symbol(binary, "v8_Default_embedded_blob_code_");
    if (!builtins->start ||
        !vp_binary_read(binary, vp_binary_symbol(binary, "v8_Default_embedded_blob_code_size_"), &size,
                        sizeof size))
        return;
    builtins->size = size;
    for (uint32_t i = 0; i < binary->exports.symbols.count; i++) {
        const struct vp_export *symbol = &binary->exports.symbols.at[i];
        const char *name = vp_intern_at(&binary->exports.names, i);
        if (vp_starts_with(name, PREFIX))
            add(builtins, symbol->address - builtins->start, symbol->size, name);
    }
}

static bool read_name(const struct vp_binary *binary, uint64_t pointer, char name[static LONGEST_NAME])
{
    uint64_t address;
    if (!vp_binary_read(binary, pointer, &address, sizeof address) ||
        !vp_binary_read(binary, address, name, LONGEST_NAME))
        return false;
    size_t length = 0;
    while (length < LONGEST_NAME && (isalnum((uint8_t)name[length]) || name[length] == '_'))
        length++;
    return length > 0 && length < LONGEST_NAME && name[length] == 0;
}

static uint64_t getter_result(const struct vp_v8_layout *layout, const struct vp_binary *binary,
                              const char *symbol)
{
    uint64_t address = vp_binary_symbol(binary, symbol);
    return address ? layout->cpu->getter_result(binary, address) : 0;
}

/* A stripped file still exports the functions that lead to V8's own tables of its builtins. */
static void read_tables(struct vp_v8_builtins *builtins, const struct vp_v8_layout *layout,
                        const struct vp_binary *binary)
{
    enum { HASHES = 24, NAME_ENTRY = 24 };
    uint64_t data = getter_result(layout, binary, "_ZN2v88internal23DefaultEmbeddedBlobDataEv");
    uint64_t names = getter_result(layout, binary, "_ZN2v88internal8Builtins4nameENS0_7BuiltinE");
    builtins->start = getter_result(layout, binary, "_ZN2v88internal23DefaultEmbeddedBlobCodeEv");
    builtins->size = getter_result(layout, binary, "_ZN2v88internal27DefaultEmbeddedBlobCodeSizeEv");
    bool among_widest = false;
    for (uint64_t i = 0; data && names && builtins->start && i < MAX_BUILTINS; i++) {
        char symbol[sizeof PREFIX + LONGEST_NAME] = PREFIX;
        uint32_t place[2];
        if (!read_name(binary, names + i * NAME_ENTRY, symbol + strlen(PREFIX)) ||
            !vp_binary_read(binary, data + HASHES + i * layout->release.builtin_entry, place, sizeof place))
            break;
        /* The table has no end mark, but the widest handlers come last. */
        bool widest = vp_ends_with(symbol, "ExtraWideHandler");
        if (among_widest && !widest)
            break;
        among_widest =
            widest && strcmp(symbol, PREFIX "ExtraWideHandler") != 0 && !strstr(symbol, "DebugBreak");
        add(builtins, place[0], place[1], symbol);
    }
}

bool vp_v8_read_builtins(struct vp_v8_builtins *builtins, const struct vp_v8_layout *layout,
                         const struct vp_binary *binary)
{
    read_symbols(builtins, binary);
    if (builtins->all.count == 0)
        read_tables(builtins, layout, binary);
    if (builtins->all.count == 0 || builtins->size > LARGEST_BLOB ||
        (layout->cpu->is_unknown_build &&
         layout->cpu->is_unknown_build(binary, builtins->start + builtins->all.at[0].offset)))
        return false;
    vp_vec_sort(&builtins->all, vp_compare_leading_key);
    for (uint64_t page = 0; page * PAGE + PAGE_MARK <= builtins->size; page++) {
        uint8_t mark[PAGE_MARK];
        if (!vp_binary_read(binary, builtins->start + page * PAGE, mark, sizeof mark))
            continue;
        uint64_t hash = vp_hash_bytes(mark, sizeof mark);
        vp_map_put(&builtins->pages, hash, vp_map_get(&builtins->pages, hash) ? UNCERTAIN : page + 1);
    }
    return true;
}

void vp_v8_free_builtins(struct vp_v8_builtins *builtins)
{
    vp_vec_free(&builtins->all);
    vp_map_free(&builtins->pages);
    vp_arena_free(&builtins->names);
}

const struct vp_v8_builtin *vp_v8_builtin_at(const struct vp_v8_builtins *builtins, uint64_t offset)
{
    size_t after = offset < builtins->size ? vp_vec_upper_bound(&builtins->all, offset) : 0;
    const struct vp_v8_builtin *builtin = after > 0 ? &builtins->all.at[after - 1] : NULL;
    return builtin && offset - builtin->offset < builtin->size ? builtin : NULL;
}

/* The number plus one of the page that starts like the one at that address; 0 if none does. */
static uint64_t page_like(const struct vp_v8_builtins *builtins, struct vp_memory *memory, uint64_t address)
{
    uint8_t mark[PAGE_MARK];
    return vp_read_live(memory, address - address % PAGE, mark, sizeof mark)
               ? vp_map_get(&builtins->pages, vp_hash_bytes(mark, sizeof mark))
               : UNCERTAIN;
}

uint64_t vp_v8_offset_in_copy(const struct vp_v8_builtins *builtins, struct vp_memory *memory,
                              uint64_t address, bool mapped)
{
    uint64_t page = page_like(builtins, memory, address);
    if (page == 0 || page == UNCERTAIN)
        return UINT64_MAX;
    /* One page may match by chance, since V8 can also give each function its own copy of a builtin. */
    uint64_t step = page > 1 ? UINT64_MAX : 1;
    uint64_t beside = mapped ? UNCERTAIN : page_like(builtins, memory, address + step * PAGE);
    return beside == page + step || beside == UNCERTAIN ? (page - 1) * PAGE + address % PAGE : UINT64_MAX;
}
