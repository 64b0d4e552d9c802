/* Names what a control frame runs. The sample has the headers of its code, or of its method. What those point
 * to is read later, and counts only if the headers are then still as they were. */
#include <stdio.h>

#include "base/text.h"
#include "runtime/ruby/interpreter.h"

/* In an environment's flags. */
enum {
    IS_OUTERMOST = 2,
    FRAME_TYPE_MASK = 0x7fff0001,
    METHOD_FRAME = 0x11110001,
    BLOCK_FRAME = 0x22220001,
    CLASS_FRAME = 0x33330001,
    TOP_FRAME = 0x44440001,
    C_FRAME = 0x55550001,
    C_BLOCK_FRAME = 0x66660001,
    EVAL_FRAME = 0x77770001,
    RESCUE_FRAME = 0x78880001,
    PLACEHOLDER_FRAME = 0x79990001,
};
enum { CODE_SIZE = VP_RUBY_CODE_BODY + 8, BODY_SIZE = VP_RUBY_BODY_FIRST_LINE + 4 };
enum { MAX_NESTING = 64, MAX_INSTRUCTIONS = 1 << 20 };

void vp_ruby_capture_frame(struct vp_builder *b, struct vp_operand frame)
{
    struct vp_operand space = vp_input(VP_IN_SPACE), code = vp_step_pointer(b, frame, VP_RUBY_FRAME_CODE);
    struct vp_operand environment = vp_step_pointer(b, frame, VP_RUBY_FRAME_ENVIRONMENT);
    vp_step_copy(b, space, vp_plus(environment, VP_RUBY_ENVIRONMENT_METHOD),
                 vp_constant(VP_RUBY_ENVIRONMENT_SIZE));
    struct vp_operand slot = vp_step_pointer(b, environment, VP_RUBY_ENVIRONMENT_METHOD);
    VP_IF (b, vp_nonzero(slot))
        vp_step_copy(b, space, slot, vp_constant(VP_RUBY_METHOD_SIZE));
    VP_IF (b, vp_nonzero(code)) {
        vp_step_copy(b, space, code, vp_constant(CODE_SIZE));
        vp_step_copy(b, space, vp_step_pointer(b, code, VP_RUBY_CODE_BODY), vp_constant(BODY_SIZE));
    }
}

/* Two kinds of things are kept. The lowest bit tells them apart, whatever a process does to the hashes. */
static uint64_t function_key(uint64_t identity, uint64_t method)
{
    return vp_hash_mix(identity, method) & ~UINT64_C(1);
}

static uint64_t c_frame_key(const uint8_t *bytes, size_t count)
{
    return vp_hash_bytes(bytes, count) | 1;
}

typedef bool reader(struct vp_memory *memory, uint64_t address, void *out, size_t count);

struct code {
    uint64_t body, identity;
    uint8_t header[BODY_SIZE];
};

static bool read_code(struct vp_memory *memory, reader *read, uint64_t address, struct code *out)
{
    static const uint8_t words[] = {0, VP_RUBY_BODY_INSTRUCTIONS, VP_RUBY_BODY_PATH, VP_RUBY_BODY_LABEL};
    uint8_t object[CODE_SIZE];
    if (!read(memory, address, object, sizeof object) ||
        (vp_load(object, 8) & VP_RUBY_KIND_MASK) != VP_RUBY_CODE)
        return false;
    out->body = vp_load(object + VP_RUBY_CODE_BODY, 8);
    if (!read(memory, out->body, out->header, BODY_SIZE))
        return false;
    out->identity = vp_hash_mix(vp_hash_mix(vp_hash_mix(0, address), out->body),
                                vp_load(out->header + VP_RUBY_BODY_FIRST_LINE, 4));
    for (size_t i = 0; i < VP_COUNT(words); i++)
        out->identity = vp_hash_mix(out->identity, vp_load(out->header + words[i], 8));
    return true;
}

/* Ruby keeps the positions at which entries start as counts for the first few, and then as bits. */
static bool starts_entry(const uint8_t *index, uint32_t position, uint32_t entries_before)
{
    enum { COUNTED = 54, PER_WORD = 9, FIRST_BLOCK = 48, BLOCK_SIZE = 80, BLOCK_BITS = 512, BITS_AT = 16 };
    if (position < COUNTED)
        return (vp_load(index + (size_t)position / PER_WORD * 8, 8) >> position % PER_WORD * 7 & 127) >
               entries_before;
    size_t bit = position - COUNTED;
    return index[FIRST_BLOCK + bit / BLOCK_BITS * BLOCK_SIZE + BITS_AT + bit % BLOCK_BITS / 8] >> bit % 8 & 1;
}

static bool read_lines(const struct vp_ruby_layout *layout, struct vp_memory *memory, const struct code *code,
                       vp_line_starts *out)
{
    enum { COUNT = 16, INDEX = 24 };
    uint64_t table = code->body + layout->body_lines, count = vp_live_number(memory, table + COUNT, 4);
    uint32_t length = (uint32_t)vp_load(code->header + VP_RUBY_BODY_LENGTH, 4), seen = 0;
    if (length > MAX_INSTRUCTIONS || count == 0 || count > length)
        return false;
    size_t index_size = length <= 54 ? (length + 8) / 9 * 8 : 48 + (length - 54 + 511) / 512 * 80;
    VP_FREED uint8_t *entries =
        vp_live_bytes(memory, vp_live_word(memory, table), count * VP_RUBY_LINE_SIZE, SIZE_MAX);
    VP_FREED uint8_t *index =
        count > 1 ? vp_live_bytes(memory, vp_live_word(memory, table + INDEX), index_size, SIZE_MAX) : NULL;
    for (uint32_t position = 0; entries && (index || count == 1) && position < length && seen < count;
         position++) {
        if (index && !starts_entry(index, position, seen))
            continue;
        int32_t line = (int32_t)vp_load(entries + (size_t)seen++ * VP_RUBY_LINE_SIZE, 4);
        if (line > 0 && (out->count == 0 || out->at[out->count - 1].line != (uint32_t)line))
            vp_vec_push(out, (struct vp_line_start){position, (uint32_t)line});
    }
    return seen == count;
}

static uint64_t word_at(struct vp_memory *memory, uint64_t address)
{
    uint64_t word;
    return vp_read_copied(memory, address, &word, sizeof word) ? word : vp_live_word(memory, address);
}

/* What may be the method that a block is written in. It is only a hint: the environment may be gone. */
static uint64_t method_slot(struct vp_memory *memory, uint64_t environment)
{
    for (unsigned i = 0; i < MAX_NESTING && environment; i++) {
        if (word_at(memory, environment) & IS_OUTERMOST)
            return word_at(memory, environment + (uint64_t)VP_RUBY_ENVIRONMENT_METHOD);
        environment = word_at(memory, environment + (uint64_t)VP_RUBY_ENVIRONMENT_PARENT) & ~UINT64_C(3);
    }
    return 0;
}

/* Gives the method in an environment's slot, or 0. Once a method has matched a pattern, the slot leads to it
 * by way of $~ and its kin, which die with the call. */
static uint64_t method_in(struct vp_memory *memory, uint64_t slot)
{
    if ((word_at(memory, slot) & VP_RUBY_KIND_MASK) == VP_RUBY_SPECIAL_VARIABLES)
        slot = word_at(memory, slot + 8);
    return (word_at(memory, slot) & VP_RUBY_KIND_MASK) == VP_RUBY_METHOD ? slot : 0;
}

static uint64_t method_body(struct vp_memory *memory, uint64_t method)
{
    return vp_live_word(memory,
                        vp_live_word(memory, method + VP_RUBY_METHOD_DEFINITION) + VP_RUBY_DEFINITION_BODY);
}

static const struct vp_function *learn_code(struct vp_ruby_interpreter *ruby,
                                            struct vp_runtime_sample *sample, uint64_t address,
                                            const struct code *code, uint64_t method)
{
    const struct vp_ruby_layout *layout = &ruby->layout;
    struct vp_memory *memory = &sample->memory;
    char label[VP_MAX_NAME], own[VP_MAX_NAME], file[VP_MAX_NAME], owner[VP_MAX_NAME + 1] = "";
    /* A pair has the path as it was given, and the real one, if there is a file. */
    uint64_t path = vp_load(code->header + VP_RUBY_BODY_PATH, 8);
    if (!vp_ruby_string(layout, memory, vp_load(code->header + VP_RUBY_BODY_LABEL, 8), label) ||
        !(vp_ruby_string(layout, memory, path, file) ||
          vp_ruby_string(layout, memory, vp_ruby_item(layout, memory, path, 1), file) ||
          vp_ruby_string(layout, memory, vp_ruby_item(layout, memory, path, 0), file)))
        return NULL;
    /* The class goes between "block in " and the method's own name. */
    size_t before = 0;
    if (method && vp_ruby_string(layout, memory, vp_load(code->header + VP_RUBY_BODY_METHOD_LABEL, 8), own) &&
        vp_ends_with(label, own)) {
        vp_ruby_owner(ruby, memory, vp_live_word(memory, method + VP_RUBY_METHOD_OWNER), owner);
        before = strlen(label) - strlen(own);
    }
    char name[2 * VP_MAX_NAME + 1];
    snprintf(name, sizeof name, "%.*s%s%s", (int)before, label, owner, label + before);
    int32_t stored = (int32_t)vp_load(code->header + VP_RUBY_BODY_FIRST_LINE, 4); /* eval may give any */
    uint32_t first_line = stored > 0 ? (uint32_t)stored >> layout->first_line_is_tagged : 0;
    VP_FREED vp_line_starts lines = {0};
    if (!read_lines(layout, memory, code, &lines))
        lines.count = first_line = 0;
    struct code now;
    if (!read_code(memory, vp_read_anew, address, &now) || now.identity != code->identity)
        return NULL;
    return vp_functions_add(sample->functions, function_key(code->identity, method), name, file, first_line,
                            &lines);
}

static const struct vp_function *script_function(struct vp_ruby_interpreter *ruby,
                                                 struct vp_runtime_sample *sample, uint64_t address,
                                                 const struct code *code, uint64_t environment)
{
    struct vp_memory *memory = &sample->memory;
    uint64_t slot = method_slot(memory, environment);
    const struct vp_function *known =
        vp_functions_find(sample->functions, function_key(code->identity, slot));
    if (known)
        return known;
    uint64_t method = method_in(memory, slot);
    if (method && (known = vp_functions_find(sample->functions, function_key(code->identity, method))))
        return known;
    if (method && method_body(memory, method) != vp_live_word(memory, code->body + ruby->layout.body_method))
        method = 0;
    known = vp_functions_find(sample->functions, function_key(code->identity, method));
    return known ? known : learn_code(ruby, sample, address, code, method);
}

static bool read_script_frame(struct vp_ruby_interpreter *ruby, struct vp_runtime_sample *sample,
                              const uint8_t *bytes, struct vp_ruby_frame *out)
{
    struct code code;
    uint64_t address = vp_load(bytes + VP_RUBY_FRAME_CODE, 8);
    if (!read_code(&sample->memory, vp_read_copied, address, &code))
        return false;
    out->kind = VP_RUBY_IN_SCRIPT;
    out->function =
        script_function(ruby, sample, address, &code, vp_load(bytes + VP_RUBY_FRAME_ENVIRONMENT, 8));
    /* The frame points past the instruction that runs. */
    uint64_t next = (vp_load(bytes + VP_RUBY_FRAME_INSTRUCTION, 8) -
                     vp_load(code.header + VP_RUBY_BODY_INSTRUCTIONS, 8)) /
                    8;
    if (out->function && next <= vp_load(code.header + VP_RUBY_BODY_LENGTH, 4))
        out->line = vp_function_line(out->function, next - (next > 0));
    return true;
}

static bool read_c_frame(struct vp_ruby_interpreter *ruby, struct vp_runtime_sample *sample, uint64_t method,
                         struct vp_ruby_frame *out)
{
    enum { LASTING = VP_RUBY_METHOD_DEFINITION }; /* the collector changes what comes before */
    struct vp_memory *memory = &sample->memory;
    uint8_t entry[VP_RUBY_METHOD_SIZE], now[VP_RUBY_METHOD_SIZE];
    if (!vp_read_copied(memory, method, entry, sizeof entry) ||
        (vp_load(entry, 8) & VP_RUBY_KIND_MASK) != VP_RUBY_METHOD)
        return false;
    out->kind = VP_RUBY_IN_C;
    uint64_t key = c_frame_key(entry + LASTING, sizeof entry - LASTING);
    const struct vp_ruby_frame *known = vp_functions_find(sample->functions, key);
    char name[2 * VP_MAX_NAME];
    if (known) {
        *out = *known;
        return true;
    }
    vp_ruby_owner(ruby, memory, vp_load(entry + VP_RUBY_METHOD_OWNER, 8), name);
    out->c_function = method_body(memory, method);
    if (vp_ruby_symbol(ruby, memory, vp_load(entry + VP_RUBY_METHOD_NAME, 8), name + strlen(name)) &&
        vp_read_anew(memory, method, now, sizeof now) &&
        memcmp(entry + LASTING, now + LASTING, sizeof entry - LASTING) == 0) {
        out->function = vp_functions_add(sample->functions, function_key(key, 0), name, "[ruby]", 0, NULL);
        vp_functions_keep(sample->functions, key, out, sizeof *out);
    }
    return true;
}

bool vp_ruby_read_frame(struct vp_ruby_interpreter *ruby, struct vp_runtime_sample *sample,
                        const uint8_t *bytes, struct vp_ruby_frame *out)
{
    uint64_t environment = vp_load(bytes + VP_RUBY_FRAME_ENVIRONMENT, 8), words[3];
    *out = (struct vp_ruby_frame){0};
    if (!vp_read_copied(&sample->memory, environment + (uint64_t)VP_RUBY_ENVIRONMENT_METHOD, words,
                        sizeof words))
        return false;
    switch (words[2] & FRAME_TYPE_MASK) {
    case METHOD_FRAME:
    case BLOCK_FRAME:
    case CLASS_FRAME:
    case TOP_FRAME:
    case EVAL_FRAME:
    case RESCUE_FRAME:
        return read_script_frame(ruby, sample, bytes, out);
    case C_FRAME:
        return read_c_frame(ruby, sample, words[0], out);
    case C_BLOCK_FRAME:
    case PLACEHOLDER_FRAME:
        return true;
    default:
        return false;
    }
}
