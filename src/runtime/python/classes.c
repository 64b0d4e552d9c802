/* Finds a method's function in its module's classes, for 3.8 to 3.10. */
#include "runtime/python/interpreter.h"

enum { MAX_ENTRIES = 8192, MAX_CLASSES = 512, MAX_CANDIDATES = 48, MAX_CELLS = 8, WRAPPER_WORDS = 6 };
enum { FIRST_MEMBER = 16, TUPLE_ITEMS = 24 };
#define IS_TYPE (UINT32_C(1) << 31)

struct entry {
    uint64_t hash, key, value;
};
typedef VP_VEC(struct entry) entries;

/* A dictionary's keys are the same in these versions, and in no header: a count, the table's size, a
 * function, two more counts, the table of indexes, and the entries. */
static uint64_t count_entries(const struct vp_python_offsets *at, struct vp_memory *memory, uint64_t dict,
                              uint64_t *first)
{
    enum { SIZE = 8, COUNT = 32, INDEXES = 40 };
    uint64_t keys = vp_live_word(memory, dict + at->dict_keys), size = vp_live_word(memory, keys + SIZE);
    *first = keys + INDEXES + size * (size <= UINT8_MAX ? 1 : size <= UINT16_MAX ? 2 : 4);
    return vp_live_word(memory, keys + COUNT);
}

static entries read_entries(const struct vp_python_offsets *at, struct vp_memory *memory, uint64_t dict)
{
    uint64_t first, count = count_entries(at, memory, dict, &first);
    count = VP_MIN(count, (uint64_t)MAX_ENTRIES);
    void *bytes = vp_live_bytes(memory, first, count * sizeof(struct entry), SIZE_MAX);
    return (entries){bytes, bytes ? (size_t)count : 0, 0};
}

/* Names in code are interned, so equal ones are one object. */
static uint64_t look_up(const struct vp_python_offsets *at, struct vp_memory *memory, uint64_t dict,
                        uint64_t name)
{
    VP_FREED entries all = read_entries(at, memory, dict);
    VP_EACH (entry, &all)
        if (entry->key == name)
            return entry->value;
    return 0;
}

/* The function with that code: the object itself, or one that it wraps, as a decorator or a property does. */
static uint64_t unwrap(const struct vp_python_interpreter *python, struct vp_memory *memory, uint64_t object,
                       uint64_t code)
{
    const struct vp_python_offsets *at = &python->layout.at;
    uint64_t queue[MAX_CANDIDATES] = {object};
    for (size_t next = 0, count = object != 0; next < count; next++) {
        uint64_t type = vp_live_word(memory, queue[next] + at->object_type);
        uint64_t members = queue[next] + FIRST_MEMBER, words = type == python->cell_type ? 1
                                                               : next == 0               ? WRAPPER_WORDS
                                                                                         : 0;
        if (type == python->function_type) {
            if (vp_live_word(memory, queue[next] + at->function_code) == code)
                return queue[next];
            uint64_t closure = vp_live_word(memory, queue[next] + at->function_closure);
            members = closure + TUPLE_ITEMS;
            words = vp_live_word(memory, closure + at->bytes_size);
        }
        for (size_t i = 0; i < VP_MIN(words, (uint64_t)MAX_CELLS) && count < MAX_CANDIDATES; i++)
            queue[count++] = vp_live_word(memory, members + i * sizeof(uint64_t));
    }
    return 0;
}

/* The dictionaries of the module's classes, ending with 0. They are listed anew when the module has grown. */
static const uint64_t *classes_of(const struct vp_python_offsets *at, struct vp_runtime_sample *sample,
                                  uint64_t globals)
{
    struct vp_memory *memory = &sample->memory;
    uint64_t first, count = count_entries(at, memory, globals, &first);
    uint64_t key = vp_hash_mix(vp_hash_mix(~globals, first), count);
    const uint64_t *known = vp_functions_find(sample->functions, key);
    if (known)
        return known;
    uint64_t classes[MAX_CLASSES + 1];
    size_t found = 0;
    VP_FREED entries all = read_entries(at, memory, globals);
    VP_EACH (entry, &all) {
        uint64_t type = vp_live_word(memory, entry->value + at->object_type);
        if (found < MAX_CLASSES && (vp_live_number(memory, type + at->type_flags, 4) & IS_TYPE))
            found += (classes[found] = vp_live_word(memory, entry->value + at->type_dict)) != 0;
    }
    classes[found++] = 0;
    return vp_functions_keep(sample->functions, key, classes, found * sizeof *classes);
}

uint64_t vp_python_qualified_name(const struct vp_python_interpreter *python,
                                  struct vp_runtime_sample *sample, uint64_t globals, uint64_t code,
                                  uint64_t name)
{
    const struct vp_python_offsets *at = &python->layout.at;
    struct vp_memory *memory = &sample->memory;
    if (unwrap(python, memory, look_up(at, memory, globals, name), code))
        return 0;
    for (const uint64_t *members = classes_of(at, sample, globals); *members; members++) {
        uint64_t function = unwrap(python, memory, look_up(at, memory, *members, name), code);
        if (function)
            return vp_live_word(memory, function + at->function_name);
    }
    return 0;
}
