#include "runtime/v8/function.h"

#include "runtime/v8/script.h"

enum { SHARED_DATA = 8, INTERPRETER_DATA_BYTECODE = 8 };
enum { SCOPE_LOCAL_COUNT = 24, MOST_NAMES_IN_SCOPE = 74 };

/* A scope has its locals' names, or a table of them; a word for each local; the function's name and a word
 * for that; and the name that the parser inferred from an assignment. */
static bool read_name(const struct vp_v8_heap *heap, uint64_t scope, char name[static VP_MAX_NAME])
{
    if (vp_v8_type(heap, scope) != heap->layout->type.scope)
        return vp_v8_is_string(heap, scope) && vp_v8_text(heap, scope, name);
    uint64_t locals = (uint32_t)vp_v8_integer(vp_v8_field(heap, scope, SCOPE_LOCAL_COUNT));
    uint64_t own =
        heap->layout->scope_locals + (locals + (locals > MOST_NAMES_IN_SCOPE ? 1 : locals)) * VP_V8_WORD;
    uint64_t words[3];
    if (!vp_read_live(heap->memory, scope - 1 + own, words, sizeof words))
        return false;
    /* A module's scope is laid out otherwise, and has no name. */
    *name = 0;
    return vp_v8_is_object(words[1]) ||
           (vp_v8_text(heap, words[0], name) && (*name || vp_v8_text(heap, words[2], name)));
}

static void read_lines(const struct vp_v8_heap *heap, struct vp_v8_script *script, uint64_t table,
                       vp_line_starts *lines)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer bytes = {0};
    if (vp_v8_type(heap, table) != heap->layout->type.positions ||
        !vp_v8_bytes(heap, table, VP_V8_ARRAY_DATA, &bytes))
        return;
    struct vp_v8_positions at = {.table = vp_cursor_on(bytes.at, bytes.count)};
    while (vp_v8_next_position(heap->layout, &at)) {
        struct vp_line_start start = {at.offset, vp_v8_line(heap, script, vp_v8_character_at(at.position))};
        if (lines->count > 0 && lines->at[lines->count - 1].offset == start.offset)
            lines->count--;
        if (lines->count == 0 || lines->at[lines->count - 1].line != start.line)
            vp_vec_push(lines, start);
    }
}

const struct vp_function *vp_v8_function(const struct vp_v8_heap *heap, uint64_t shared, uint64_t bytecode)
{
    const struct vp_v8_layout *layout = heap->layout;
    if (vp_v8_type(heap, shared) != layout->type.shared)
        return NULL;
    uint64_t scope = vp_v8_field(heap, shared, layout->shared_scope);
    uint64_t table = vp_v8_field(heap, bytecode, layout->release.bytecode_positions);
    uint64_t key = VP_V8_KEY(VP_V8_FUNCTION, shared, scope, vp_v8_field(heap, shared, layout->shared_script),
                             vp_v8_field(heap, shared, layout->shared_script + 2 * VP_V8_WORD), table);
    const struct vp_function *function = vp_functions_find(heap->known, key);
    if (function)
        return function;
    char name[VP_MAX_NAME], path[VP_MAX_NAME];
    struct vp_v8_script script;
    VP_FREED vp_line_starts lines = {0};
    if (!read_name(heap, scope, name) || !vp_v8_script_of(heap, shared, &script, path))
        return NULL;
    read_lines(heap, &script, table, &lines);
    uint64_t still = 0;
    if (!vp_read_anew(heap->memory, shared - 1 + layout->shared_scope, &still, sizeof still) ||
        still != scope)
        return NULL;
    return vp_functions_add(heap->known, key, *name ? name : "(anonymous)", path, 0, &lines);
}

/* With --interpreted-frames-native-stack another object is in between. */
static uint64_t as_bytecode(const struct vp_v8_heap *heap, uint64_t data)
{
    return vp_v8_type(heap, data) == heap->layout->type.interpreter_data
               ? vp_v8_field(heap, data, INTERPRETER_DATA_BYTECODE)
               : data;
}

uint64_t vp_v8_bytecode_of(const struct vp_v8_heap *heap, uint64_t shared)
{
    uint64_t data = vp_v8_field(heap, shared, SHARED_DATA);
    if (vp_v8_type(heap, data) == heap->layout->type.code)
        data = vp_v8_field(heap, data, heap->layout->release.code_data);
    return as_bytecode(heap, data);
}

const struct vp_function *vp_v8_function_of_bytecode(const struct vp_v8_heap *heap, uint64_t bytecode,
                                                     uint64_t closure)
{
    if (vp_v8_type(heap, bytecode) != heap->layout->type.bytecode)
        return NULL;
    uint64_t *owner = vp_v8_cell(heap, VP_V8_KEY(VP_V8_OWNER, bytecode));
    const struct vp_function *function =
        vp_v8_bytecode_of(heap, *owner) == bytecode ? vp_v8_function(heap, *owner, bytecode) : NULL;
    if (function)
        return function;
    *owner = vp_v8_field(heap, closure, heap->layout->function_shared);
    return vp_v8_bytecode_of(heap, *owner) == bytecode ? vp_v8_function(heap, *owner, bytecode) : NULL;
}

uint32_t vp_v8_bytecode_line(const struct vp_function *function, uint64_t offset)
{
    return function ? vp_function_line(function, offset + 1) : 0;
}

uint64_t vp_v8_baseline_bytecode(const struct vp_v8_heap *heap, const struct vp_v8_code *code)
{
    return as_bytecode(heap, code->data);
}

/* The code's table has the size of its prologue, and then that of each bytecode's instructions. */
static void read_baseline_lines(const struct vp_v8_heap *heap, const struct vp_v8_code *code,
                                const struct vp_function *function, vp_line_starts *lines)
{
    enum { WIDE, EXTRA_WIDE };
    VP_SCOPED(vp_buffer_free) struct vp_buffer sizes = {0}, bytecode = {0};
    if (!vp_v8_bytes(heap, code->positions, VP_V8_ARRAY_DATA, &sizes) ||
        !vp_v8_bytes(heap, vp_v8_baseline_bytecode(heap, code), heap->layout->bytecode_header, &bytecode))
        return;
    struct vp_cursor in = vp_cursor_on(sizes.at, sizes.count);
    uint32_t start = (uint32_t)vp_cursor_uleb(&in);
    size_t offset = 0;
    vp_vec_push(lines, (struct vp_line_start){0, vp_function_line(function, 0)});
    for (size_t size = 1; offset < bytecode.count && size > 0 && !in.bad; offset += size) {
        uint32_t line = vp_v8_bytecode_line(function, offset), length = (uint32_t)vp_cursor_uleb(&in);
        if (length > 0 && line != lines->at[lines->count - 1].line)
            vp_vec_push(lines, (struct vp_line_start){start, line});
        start += length;
        uint8_t first = bytecode.at[offset];
        size = first <= EXTRA_WIDE && offset + 1 < bytecode.count
                   ? 1u + heap->layout->bytecode_sizes[1 + first][bytecode.at[offset + 1]]
                   : heap->layout->bytecode_sizes[0][first];
    }
    if (in.bad || vp_cursor_left(&in) > 0 || offset != bytecode.count)
        lines->count = 0;
}

uint32_t vp_v8_baseline_line(const struct vp_v8_heap *heap, const struct vp_v8_code *code,
                             const struct vp_function *function, uint64_t address)
{
    if (!function || function->line_count == 0)
        return 0;
    uint64_t key = VP_V8_KEY(VP_V8_BASELINE, code->start, code->size, code->data, code->positions);
    const struct vp_function *compiled = vp_functions_find(heap->known, key);
    if (!compiled) {
        VP_FREED vp_line_starts lines = {0};
        read_baseline_lines(heap, code, function, &lines);
        compiled = vp_functions_add(heap->known, key, "", "", 0, &lines);
    }
    return vp_function_line(compiled, address - code->start);
}
