/* Reads Ruby's strings, arrays, symbols and classes. */
#include <stdio.h>

#include "runtime/ruby/interpreter.h"

enum { LENGTH = 16, STRING_BYTES = 24, ARRAY_ITEMS = 32 };
enum { SYMBOLS_BY_ID = 16, IDS_PER_ARRAY = 512, FIRST_ID_WITH_KIND = 1024, KIND_BITS = 4 };
enum { MAX_VARIABLES = 256 };

bool vp_ruby_string(const struct vp_ruby_layout *layout, struct vp_memory *memory, uint64_t string,
                    char out[static VP_MAX_NAME])
{
    uint8_t head[STRING_BYTES + 8];
    if (string % 8 != 0 || !vp_read_live(memory, string, head, sizeof head) ||
        (head[0] & VP_RUBY_TYPE_MASK) != VP_RUBY_STRING)
        return false;
    uint64_t flags = vp_load(head, 8), length = vp_load(head + LENGTH, 8), bytes = string + STRING_BYTES;
    if (flags & VP_RUBY_EMBEDDING) {
        bytes = vp_load(head + STRING_BYTES, 8);
    } else if (layout->short_length_in_flags) {
        length = flags >> 14 & 31;
        bytes = string + LENGTH;
    }
    length = VP_MIN(length, (uint64_t)VP_MAX_NAME - 1);
    out[length] = 0;
    return length > 0 && vp_read_live(memory, bytes, out, (size_t)length) && *out;
}

uint64_t vp_ruby_item(const struct vp_ruby_layout *layout, struct vp_memory *memory, uint64_t array,
                      uint64_t index)
{
    uint64_t flags = vp_live_word(memory, array);
    bool embedded = flags & VP_RUBY_EMBEDDING;
    if ((flags & VP_RUBY_TYPE_MASK) != VP_RUBY_ARRAY ||
        index >= (embedded ? flags >> 15 & layout->array_length_mask : vp_live_word(memory, array + LENGTH)))
        return 0;
    return vp_live_word(memory,
                        (embedded ? array + LENGTH : vp_live_word(memory, array + ARRAY_ITEMS)) + 8 * index);
}

/* The table starts as the number of the predefined symbols, and two null pointers. It is among the ordinary
 * data, which come last. */
void vp_ruby_find_candidates(struct vp_ruby_interpreter *ruby, const struct vp_binary *binary)
{
    enum { SEARCHED = 64 << 10, FEWEST = 200, MOST = 400 };
    size_t found = 0;
    VP_FREED uint64_t *words = vp_alloc(SEARCHED, 1);
    VP_EACH (segment, &binary->exports.segments) {
        size_t count = (size_t)VP_MIN(segment->file_size, (uint64_t)SEARCHED) / 8;
        uint64_t start = (segment->address + segment->file_size) / 8 * 8 - 8 * count;
        if (segment->type != PT_LOAD || !(segment->flags & PF_W) || count < 4 ||
            !vp_binary_read(binary, start + 8, words + 1, 8 * count - 8))
            continue;
        for (size_t i = count - 3; i > 0 && found < VP_RUBY_MAX_CANDIDATES; i--)
            if (words[i] >= FEWEST && words[i] <= MOST && !words[i + 1] && !words[i + 2])
                ruby->candidates[found++] = start + 8 * i;
    }
}

static bool look_up(const struct vp_ruby_layout *layout, struct vp_memory *memory, uint64_t symbols,
                    uint64_t id, char out[static VP_MAX_NAME])
{
    uint64_t serial = id < FIRST_ID_WITH_KIND ? id : id >> KIND_BITS;
    uint64_t pairs =
        vp_ruby_item(layout, memory, vp_live_word(memory, symbols + SYMBOLS_BY_ID), serial / IDS_PER_ARRAY);
    return vp_ruby_string(layout, memory, vp_ruby_item(layout, memory, pairs, serial % IDS_PER_ARRAY * 2),
                          out);
}

bool vp_ruby_symbol(struct vp_ruby_interpreter *ruby, struct vp_memory *memory, uint64_t id,
                    char out[static VP_MAX_NAME])
{
    /* An operator of one character has that character as its id. */
    for (size_t i = 0; !ruby->symbols && i < VP_RUBY_MAX_CANDIDATES; i++)
        if (look_up(&ruby->layout, memory, ruby->candidates[i], '+', out) && strcmp(out, "+") == 0)
            ruby->symbols = ruby->candidates[i];
    return ruby->symbols && look_up(&ruby->layout, memory, ruby->symbols, id, out);
}

static bool is_symbol(struct vp_ruby_interpreter *ruby, struct vp_memory *memory, uint64_t id,
                      const char *name)
{
    char text[VP_MAX_NAME];
    return vp_ruby_symbol(ruby, memory, id, text) && strcmp(text, name) == 0;
}

static uint64_t variable_in_table(struct vp_ruby_interpreter *ruby, struct vp_memory *memory, uint64_t class,
                                  const char *name)
{
    enum { EXTENSION = 24, BOUND = 40, ENTRIES = 48, ENTRY_KEY = 8, ENTRY_VALUE = 16, ENTRY_SIZE = 24 };
    uint64_t table = vp_live_word(memory, vp_live_word(memory, class + EXTENSION) + ruby->layout.class_table);
    uint64_t entry = vp_live_word(memory, table + ENTRIES), count = vp_live_word(memory, table + BOUND);
    for (unsigned i = 0; i < count && i < MAX_VARIABLES; i++, entry += ENTRY_SIZE)
        if (is_symbol(ruby, memory, vp_live_word(memory, entry + ENTRY_KEY), name))
            return vp_live_word(memory, entry + ENTRY_VALUE);
    return 0;
}

/* Each shape adds one variable to those of its parent. */
static uint64_t variable_by_shape(struct vp_ruby_interpreter *ruby, struct vp_memory *memory, uint64_t class,
                                  const char *name)
{
    enum { NAME = 8, COUNT = 16, PARENT = 28, SIZE = 32 };
    uint64_t shapes = vp_live_word(memory, vp_live_word(memory, ruby->machine) + ruby->layout.shapes);
    uint64_t number = vp_live_word(memory, class) >> 32;
    uint8_t shape[SIZE];
    for (unsigned i = 0; i < MAX_VARIABLES && vp_read_live(memory, shapes + SIZE * number, shape, SIZE) &&
                         vp_load(shape + COUNT, 4) > 0;
         i++) {
        if (is_symbol(ruby, memory, vp_load(shape + NAME, 8), name))
            return vp_live_word(memory, vp_live_word(memory, class + ruby->layout.class_variables) +
                                            8 * (vp_load(shape + COUNT, 4) - 1));
        number = vp_load(shape + PARENT, 4);
    }
    return 0;
}

static uint64_t class_member(struct vp_ruby_interpreter *ruby, struct vp_memory *memory, uint64_t class,
                             unsigned offset, const char *name)
{
    uint64_t type = vp_live_word(memory, class) & VP_RUBY_TYPE_MASK;
    return type != VP_RUBY_CLASS && type != VP_RUBY_MODULE ? 0
           : offset                                        ? vp_live_word(memory, class + offset)
           : ruby->layout.shapes                           ? variable_by_shape(ruby, memory, class, name)
                                                           : variable_in_table(ruby, memory, class, name);
}

void vp_ruby_owner(struct vp_ruby_interpreter *ruby, struct vp_memory *memory, uint64_t class,
                   char out[static VP_MAX_NAME + 1])
{
    const struct vp_ruby_layout *layout = &ruby->layout;
    uint64_t flags = vp_live_word(memory, class);
    bool singleton = (flags & VP_RUBY_TYPE_MASK) == VP_RUBY_CLASS && (flags & layout->singleton_flag);
    if (singleton)
        class = class_member(ruby, memory, class, layout->class_attached, "__attached__");
    uint64_t path = class_member(ruby, memory, class, layout->class_path, "__classpath__");
    /* What is within an anonymous module has an address in its name. */
    if (vp_ruby_string(layout, memory, path, out) && *out != '#')
        memcpy(out + strlen(out), singleton ? "." : "#", 2);
    else
        *out = 0;
}
