/* Names a code object. It is read after the sample, so it counts only if it is then still as it was. */
#include "base/text.h"
#include "runtime/python/interpreter.h"

enum { MAX_LINE_BYTES = 1 << 20, LONGEST_CHARACTER = 4 };
enum { COMPACT = 8, ASCII = 16 }; /* in a str's state, after the bits that tell if it is interned */

bool vp_python_text(const struct vp_python_interpreter *python, struct vp_memory *memory, uint64_t object,
                    char out[static VP_MAX_NAME])
{
    const struct vp_python_offsets *at = &python->layout.at;
    unsigned interned_bits = python->free_threaded && python->layout.minor >= 14 ? 8 : 2;
    uint64_t state = vp_live_number(memory, object + at->text_state, 2) >> interned_bits, width = state & 7;
    uint64_t count = VP_MIN(vp_live_word(memory, object + at->text_length), VP_MAX_NAME);
    uint8_t characters[VP_MAX_NAME * LONGEST_CHARACTER];
    if (vp_live_word(memory, object + at->object_type) != python->text_type || !(state & COMPACT) ||
        (width != 1 && width != 2 && width != 4) ||
        !vp_read_live(memory, object + at->text_ascii + (state & ASCII ? 0 : python->layout.text_extra),
                      characters, (size_t)(count * width)))
        return false;
    size_t length = 0;
    for (size_t i = 0; i < count && length + LONGEST_CHARACTER < VP_MAX_NAME; i++) {
        uint32_t character = (uint32_t)vp_load(characters + i * width, (size_t)width);
        /* That is how Python keeps a byte of a file's name that is not UTF-8. */
        if (character >= 0xdc80 && character <= 0xdcff)
            out[length++] = (char)character;
        else
            length += vp_put_utf8(out + length, character);
    }
    out[length] = 0;
    return true;
}

typedef bool reader(struct vp_memory *memory, uint64_t address, void *out, size_t count);

static uint64_t hash_of_text(const struct vp_python_interpreter *python, struct vp_memory *memory,
                             reader *read, uint64_t object)
{
    const struct vp_python_offsets *at = &python->layout.at;
    uint8_t bytes[VP_PYTHON_MAX_HEADER];
    if (!read(memory, object, bytes, at->text_ascii))
        return 0;
    unsigned state = bytes[at->text_state] >> 2,
             start = at->text_ascii + (state & ASCII ? 0 : python->layout.text_extra);
    uint64_t length = vp_load(bytes + at->text_length, 4);
    size_t count = (size_t)VP_MIN(length * (state & 7), (uint64_t)python->text_end - start);
    return read(memory, object + start, bytes, count) ? vp_hash_mix(vp_hash_bytes(bytes, count), length) : 0;
}

/* None of the members from the first line to the table of lines changes. */
static uint64_t identity(const struct vp_python_interpreter *python, struct vp_memory *memory, reader *read,
                         uint64_t code, const uint8_t *header)
{
    const struct vp_python_offsets *at = &python->layout.at;
    uint64_t key = vp_hash_mix(code, vp_load(header + at->object_type, 8));
    key = vp_hash_mix(key,
                      vp_hash_bytes(header + at->code_first_line, at->code_lines + 8u - at->code_first_line));
    if (python->text_end) {
        key = vp_hash_mix(key, hash_of_text(python, memory, read, vp_load(header + at->code_name, 8)));
        key = vp_hash_mix(key, hash_of_text(python, memory, read, vp_load(header + at->code_file, 8)));
    }
    return key;
}

/* A freed object keeps most of its bytes, but its count of references is 0, or the allocator's pointer. */
static bool is_still_there(const struct vp_python_interpreter *python, struct vp_memory *memory,
                           uint64_t code, uint64_t key)
{
    uint8_t header[VP_PYTHON_MAX_HEADER];
    if (!vp_read_anew(memory, code, header, python->code_end) ||
        identity(python, memory, vp_read_anew, code, header) != key)
        return false;
    /* Without a GIL the first word is the owning thread, and the counts are the two after its flags. */
    if (python->free_threaded)
        return vp_load(header + 12, 4) != 0 || vp_load(header + 16, 8) >> 2 != 0;
    return vp_load(header, 4) != 0 && vp_load(header + 4, 2) == 0;
}

static bool read_lines(const struct vp_python_interpreter *python, struct vp_memory *memory, uint64_t table,
                       uint32_t first_line, vp_line_starts *out)
{
    const struct vp_python_offsets *at = &python->layout.at;
    uint64_t size = vp_live_word(memory, table + at->bytes_size);
    VP_FREED uint8_t *bytes = vp_live_bytes(memory, table + at->bytes_data, size, MAX_LINE_BYTES);
    if (!bytes || vp_live_word(memory, table + at->object_type) != python->bytes_type)
        return false;
    vp_python_lines(python->layout.minor, vp_cursor_on(bytes, (size_t)size), first_line, out);
    return true;
}

const struct vp_function *vp_python_function(const struct vp_python_interpreter *python,
                                             struct vp_runtime_sample *sample, uint64_t code,
                                             const uint8_t *header, uint64_t globals)
{
    const struct vp_python_offsets *at = &python->layout.at;
    struct vp_memory *memory = &sample->memory;
    uint64_t key = identity(python, memory, vp_read_copied, code, header),
             text = vp_load(header + at->code_name, 8);
    const struct vp_function *known = vp_functions_find(sample->functions, key);
    char name[VP_MAX_NAME], file[VP_MAX_NAME], qualified[VP_MAX_NAME];
    if (known || !vp_python_text(python, memory, text, name) ||
        !vp_python_text(python, memory, vp_load(header + at->code_file, 8), file))
        return known;
    uint64_t longer =
        globals && *name != '<' ? vp_python_qualified_name(python, sample, globals, code, text) : 0;
    bool has_class =
        longer && vp_python_text(python, memory, longer, qualified) && vp_ends_with(qualified, name);
    uint32_t first_line = (uint32_t)vp_load(header + at->code_first_line, 4);
    VP_FREED vp_line_starts lines = {0};
    if (!read_lines(python, memory, vp_load(header + at->code_lines, 8), first_line, &lines))
        first_line = 0;
    if (memory->allowance == 0 || !is_still_there(python, memory, code, key))
        return NULL;
    return vp_functions_add(sample->functions, key, has_class ? qualified : name, file, first_line, &lines);
}
