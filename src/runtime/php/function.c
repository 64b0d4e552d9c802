/* Names a function. The engine's own last as long as the process, and opcache's until it is reset, so their
 * names are read later, and once. Any other is freed when its request ends: the sample copies its names. */
#include <stdio.h>

#include "base/text.h"
#include "runtime/php/interpreter.h"

/* A function's first word has its type and its flags. */
#define TYPE_MASK UINT64_C(0xff)
#define FLAG(flags) ((uint64_t)(flags) << 8 * VP_PHP_FUNCTION_FLAGS)

static uint64_t built_in_mask(const struct vp_php_layout *layout)
{
    return TYPE_MASK | FLAG(VP_PHP_TRAMPOLINE | layout->closure_flag);
}

static unsigned header_size(const struct vp_php_layout *layout)
{
    return layout->last_line + 4u;
}

static void capture_string(struct vp_builder *b, struct vp_operand string)
{
    struct vp_operand space = vp_input(VP_IN_SPACE);
    struct vp_operand length = vp_step_load(b, space, vp_plus(string, VP_PHP_STRING_LENGTH), 2);
    vp_step_copy(b, space, string, vp_plus(length, VP_PHP_STRING_BYTES));
}

static void capture_hash(struct vp_builder *b, struct vp_operand string)
{
    vp_step_copy(b, vp_input(VP_IN_SPACE), vp_plus(string, VP_PHP_STRING_HASH), vp_constant(8));
}

void vp_php_capture_function(const struct vp_php_layout *layout, struct vp_builder *b,
                             struct vp_operand function, const struct vp_operand files[static 2])
{
    VP_BLOCK (b) {
        unsigned whole = vp_this_block(b);
        struct vp_operand space = vp_input(VP_IN_SPACE);
        vp_step_copy(b, space, function, vp_constant(header_size(layout)));
        struct vp_operand kind = vp_step_pointer(b, function, VP_PHP_FUNCTION_TYPE);
        vp_step_only_if(
            b, vp_differ(vp_step_mask(b, kind, built_in_mask(layout)), vp_constant(VP_PHP_INTERNAL)));
        struct vp_operand name = vp_step_pointer(b, function, VP_PHP_FUNCTION_NAME);
        struct vp_operand file = vp_step_pointer(b, function, layout->file);
        /* After a reset, opcache puts other names at the same addresses. */
        VP_IF (b, vp_nonzero(vp_step_mask(b, kind, FLAG(VP_PHP_IMMUTABLE)))) {
            capture_hash(b, name);
            VP_IF (b, vp_differ(file, files[0])) {
                vp_step_set(b, files[0], file);
                capture_hash(b, file);
            }
            vp_step_leave(b, whole);
        }
        VP_IF (b, vp_nonzero(name)) {
            capture_string(b, name);
            struct vp_operand class = vp_step_pointer(b, function, VP_PHP_FUNCTION_CLASS);
            vp_step_only_if(b, vp_nonzero(class));
            vp_step_copy(b, space, vp_plus(class, VP_PHP_CLASS_NAME), vp_constant(8));
            capture_string(b, vp_step_pointer(b, class, VP_PHP_CLASS_NAME));
        }
        vp_step_only_if(b, vp_differ(file, files[1]));
        vp_step_only_if(b, vp_differ(vp_step_mask(b, kind, TYPE_MASK), vp_constant(VP_PHP_INTERNAL)));
        vp_step_set(b, files[1], file);
        capture_string(b, file);
    }
}

static uint64_t field(const struct vp_php_header *header, unsigned offset, unsigned width)
{
    return vp_load(header->bytes + offset, width);
}

/* An internal function is shorter than a script's, so the copy may have ended with a mapping. */
bool vp_php_read_header(const struct vp_php_layout *layout, struct vp_memory *memory, uint64_t address,
                        struct vp_php_header *out)
{
    *out = (struct vp_php_header){.address = address};
    if (!vp_read_copied(memory, address, out->bytes, VP_PHP_FUNCTION_COMMON))
        return false;
    unsigned type = out->bytes[VP_PHP_FUNCTION_TYPE];
    return type == VP_PHP_INTERNAL || ((type == VP_PHP_USER || type == VP_PHP_EVAL) &&
                                       vp_read_copied(memory, address, out->bytes, header_size(layout)));
}

static bool outlasts_request(const struct vp_php_layout *layout, const struct vp_php_header *header)
{
    uint64_t kind = field(header, VP_PHP_FUNCTION_TYPE, 8);
    return (kind & built_in_mask(layout)) == VP_PHP_INTERNAL || (kind & FLAG(VP_PHP_IMMUTABLE));
}

static uint64_t identity(const struct vp_php_layout *layout, const struct vp_php_header *header)
{
    const uint16_t words[] = {VP_PHP_FUNCTION_NAME, VP_PHP_FUNCTION_CLASS, layout->instructions, layout->file,
                              layout->first_line};
    uint64_t key = vp_hash_mix(0, header->address);
    for (size_t i = 0; i < (vp_php_is_internal(header) ? 2 : VP_COUNT(words)); i++)
        key = vp_hash_mix(key, field(header, words[i], 8));
    return key;
}

typedef bool reader(struct vp_memory *memory, uint64_t address, void *out, size_t count);

/* If the sample has the string's hash, the string must still have that one. */
static bool read_string(struct vp_memory *memory, reader *read, uint64_t string, char out[static VP_MAX_NAME])
{
    uint8_t head[VP_PHP_STRING_BYTES];
    uint64_t hash = vp_copied_word(memory, string + VP_PHP_STRING_HASH);
    if (!read(memory, string, head, sizeof head) || (head[VP_PHP_STRING_TYPE] & 15) != VP_PHP_IS_STRING ||
        (hash && hash != vp_load(head + VP_PHP_STRING_HASH, 8)))
        return false;
    size_t length = (size_t)VP_MIN(vp_load(head + VP_PHP_STRING_LENGTH, 8), (uint64_t)VP_MAX_NAME - 1);
    out[length] = 0;
    return length > 0 && read(memory, string + VP_PHP_STRING_BYTES, out, length) && *out;
}

struct names {
    char function[2 * VP_MAX_NAME + 32], file[VP_MAX_NAME];
    uint32_t first_line;
};

static bool read_names(const struct vp_php_layout *layout, struct vp_memory *memory, reader *read,
                       const struct vp_php_header *header, struct names *out)
{
    char own[VP_MAX_NAME], prefix[VP_MAX_NAME];
    uint64_t name = field(header, VP_PHP_FUNCTION_NAME, 8), class = field(header, VP_PHP_FUNCTION_CLASS, 8);
    uint64_t class_name;
    out->first_line = (uint32_t)field(header, layout->first_line, 4);
    if (vp_php_is_internal(header))
        snprintf(out->file, sizeof out->file, "[php]");
    else if (!read_string(memory, read, field(header, layout->file, 8), out->file))
        return false;
    if (name && !read_string(memory, read, name, own))
        return false;
    /* The top level of a file has the file's name, and a closure that of its place, in every version. */
    if (!name || !(class || strchr(own, '{'))) {
        snprintf(out->function, sizeof out->function, "%s", name ? own : out->file);
    } else if (strstr(own, "{closure")) {
        const char *slash = strrchr(out->file, '/');
        snprintf(out->function, sizeof out->function, "{closure:%s:%u}", slash ? slash + 1 : out->file,
                 out->first_line);
    } else if (read(memory, class + VP_PHP_CLASS_NAME, &class_name, sizeof class_name) &&
               read_string(memory, read, class_name, prefix)) {
        snprintf(out->function, sizeof out->function, "%s::%s", prefix, own);
    } else {
        return false;
    }
    return true;
}

static bool is_still_there(const struct vp_php_layout *layout, struct vp_memory *memory, reader *read,
                           const struct vp_php_header *header)
{
    struct vp_php_header now = {.address = header->address};
    return read(memory, now.address, now.bytes,
                vp_php_is_internal(header) ? VP_PHP_FUNCTION_COMMON : header_size(layout)) &&
           identity(layout, &now) == identity(layout, header);
}

const struct vp_function *vp_php_function(const struct vp_php_layout *layout,
                                          struct vp_runtime_sample *sample,
                                          const struct vp_php_header *header)
{
    struct vp_memory *memory = &sample->memory;
    struct names names;
    bool lasts = outlasts_request(layout, header);
    uint64_t key = identity(layout, header);
    if (!lasts) {
        if (!read_names(layout, memory, vp_read_copied, header, &names))
            return NULL;
        key = vp_hash_mix(vp_hash_bytes(names.function, strlen(names.function)), names.first_line);
        key = vp_hash_mix(key, vp_hash_bytes(names.file, strlen(names.file)));
    } else if (!vp_php_is_internal(header)) {
        const uint16_t strings[] = {VP_PHP_FUNCTION_NAME, layout->file};
        for (size_t i = 0; i < VP_COUNT(strings); i++)
            key = vp_hash_mix(key, vp_copied_word(memory, field(header, strings[i], 8) + VP_PHP_STRING_HASH));
    }
    const struct vp_function *known = vp_functions_find(sample->functions, key);
    if (known || (lasts && !(read_names(layout, memory, vp_read_live, header, &names) &&
                             is_still_there(layout, memory, vp_read_anew, header))))
        return known;
    return vp_functions_add(sample->functions, key, names.function, names.file, names.first_line, NULL);
}

uint32_t vp_php_line(const struct vp_php_layout *layout, struct vp_memory *memory,
                     const struct vp_php_header *header, uint64_t instruction)
{
    uint64_t offset = instruction - field(header, layout->instructions, 8);
    uint32_t line = 0;
    if (offset % VP_PHP_INSTRUCTION_SIZE != 0 ||
        offset / VP_PHP_INSTRUCTION_SIZE >= field(header, layout->instruction_count, 4))
        return 0;
    if (vp_read_copied(memory, instruction + VP_PHP_INSTRUCTION_LINE, &line, sizeof line))
        return line;
    line = (uint32_t)vp_live_number(memory, instruction + VP_PHP_INSTRUCTION_LINE, sizeof line);
    return line >= field(header, layout->first_line, 4) && line <= field(header, layout->last_line, 4) &&
                   is_still_there(layout, memory, vp_read_live, header)
               ? line
               : 0;
}
