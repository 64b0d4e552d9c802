#include "runtime/v8/optimized.h"

#include "runtime/v8/function.h"
#include "runtime/v8/script.h"
#include "runtime/v8/translation.h"

/* In the deoptimization data, these follow the outer function. */
enum { INLININGS = 1, EXITS_START, EAGER_EXITS, LAZY_EXITS, FIRST_EXIT };
enum { TRANSLATIONS = 0, EXIT_TRANSLATION = 1, EXIT_PC, EXIT_WORDS };
enum { INLINING_SIZE = 16, MAX_INLININGS = 4096, MAX_NESTING = 64, WRAPPER_SHARED = 8, WEAK = 2 };

/* A line in the outer function, which has the number 0, or in an inlined call. */
struct place {
    uint32_t call, line;
};

struct call {
    const struct vp_function *function;
    struct place from;
};

struct stretch {
    uint64_t offset; /* plus one, as the table of positions has it */
    struct place place;
};

struct optimized {
    const struct call *calls;
    const struct stretch *stretches;
    size_t stretch_count;
    uint64_t exits_start;
};

struct reader {
    const struct vp_v8_heap *heap;
    VP_VEC(struct call) calls;
    VP_VEC(struct vp_v8_script) scripts; /* one for each call */
    VP_VEC(struct stretch) stretches;
};

static void free_reader(struct reader *reader)
{
    vp_vec_free(&reader->calls);
    vp_vec_free(&reader->scripts);
    vp_vec_free(&reader->stretches);
}

static uint64_t datum(const struct vp_v8_heap *heap, const struct vp_v8_code *code, uint64_t after_function)
{
    return vp_v8_element(heap, code->data, heap->layout->release.deopt_function + after_function);
}

static uint64_t count_in_data(const struct vp_v8_heap *heap, const struct vp_v8_code *code, uint64_t index)
{
    return (uint32_t)vp_v8_integer(datum(heap, code, index));
}

uint64_t vp_v8_optimized_function(const struct vp_v8_heap *heap, const struct vp_v8_code *code)
{
    uint64_t held = datum(heap, code, 0);
    return vp_v8_type(heap, held) == heap->layout->type.shared ? held
                                                               : vp_v8_field(heap, held, WRAPPER_SHARED);
}

static uint64_t literal_at(const struct vp_v8_heap *heap, const struct vp_v8_code *code, uint64_t index)
{
    uint64_t literals = vp_v8_element(heap, code->data, heap->layout->release.deopt_literals);
    return vp_v8_element(heap, literals, index) & ~(uint64_t)WEAK;
}

static bool add_call(struct reader *reader, uint64_t shared, struct place from)
{
    struct vp_v8_script script;
    const struct vp_function *function = vp_v8_function(reader->heap, shared, 0);
    if (!function || !vp_v8_script_of(reader->heap, shared, &script, NULL))
        return false;
    vp_vec_push(&reader->calls, (struct call){function, from});
    vp_vec_push(&reader->scripts, script);
    return true;
}

static bool find_place(struct reader *reader, uint64_t position, struct place *out)
{
    out->call = vp_v8_inlining_at(position);
    if (out->call >= reader->scripts.count)
        return false;
    out->line = vp_v8_line(reader->heap, &reader->scripts.at[out->call], vp_v8_character_at(position));
    return true;
}

static bool read_calls(struct reader *reader, const struct vp_v8_code *code)
{
    const struct vp_v8_heap *heap = reader->heap;
    uint64_t outer = vp_v8_optimized_function(heap, code);
    VP_SCOPED(vp_buffer_free) struct vp_buffer table = {0};
    if (!add_call(reader, outer, (struct place){0}) ||
        !vp_v8_bytes(heap, datum(heap, code, INLININGS), VP_V8_ARRAY_DATA, &table) ||
        table.count / INLINING_SIZE > MAX_INLININGS)
        return false;
    for (size_t at = 0; at + INLINING_SIZE <= table.count; at += INLINING_SIZE) {
        struct place from;
        uint64_t literal = vp_load(table.at + at + 8, 4);
        uint64_t shared = literal == UINT32_MAX ? outer : literal_at(heap, code, literal);
        if (!find_place(reader, vp_load(table.at + at, 8), &from) || !add_call(reader, shared, from))
            return false;
    }
    return true;
}

/* The place of the innermost of those frames. Its line is left out unless `exact`. */
static bool place_frames(struct reader *reader, const struct vp_v8_code *code,
                         const struct vp_v8_translated *frames, size_t count, bool exact, struct place *out)
{
    *out = (struct place){0};
    for (size_t i = 0; i < count; i++) {
        uint64_t shared = literal_at(reader->heap, code, frames[i].literal);
        const struct vp_function *function =
            vp_v8_function(reader->heap, shared, vp_v8_bytecode_of(reader->heap, shared));
        if (!function)
            return false;
        if (i > 0)
            vp_vec_push(&reader->calls, (struct call){function, *out});
        *out = (struct place){i > 0 ? (uint32_t)reader->calls.count - 1 : 0,
                              exact || i + 1 < count ? vp_v8_bytecode_line(function, frames[i].offset) : 0};
    }
    return true;
}

/* The frames are known at each call and at each check that may deoptimize. Maglev keeps an inlined function's
 * code together, so the code between two of those has the frames that they have in common. */
static bool read_translations(struct reader *reader, const struct vp_v8_code *code)
{
    const struct vp_v8_heap *heap = reader->heap;
    VP_SCOPED(vp_buffer_free) struct vp_buffer table = {0};
    VP_FREED vp_v8_exit_sites sites = {0};
    if (!vp_v8_read_call_sites(heap, code, &sites) ||
        !vp_v8_read_check_sites(heap, code, count_in_data(heap, code, EXITS_START),
                                count_in_data(heap, code, EAGER_EXITS), &sites) ||
        !vp_v8_bytes(heap, vp_v8_element(heap, code->data, TRANSLATIONS), VP_V8_ARRAY_DATA, &table))
        return false;
    vp_vec_sort(&sites, vp_compare_leading_key);
    struct vp_v8_translated frames[VP_V8_MAX_TRANSLATED], before[VP_V8_MAX_TRANSLATED];
    size_t count = 0;
    VP_EACH (site, &sites) {
        size_t count_before = count, common = 0;
        memcpy(before, frames, count * sizeof *frames);
        count = vp_v8_translate(
            &table, count_in_data(heap, code, FIRST_EXIT + site->exit * EXIT_WORDS + EXIT_TRANSLATION),
            frames);
        bool together = true;
        while (together && common < VP_MIN(count, count_before) &&
               frames[common].literal == before[common].literal) {
            together = frames[common].offset == before[common].offset;
            common++;
        }
        struct stretch own = {.offset = site->offset};
        if (!place_frames(reader, code, frames, common, together,
                          &reader->stretches.at[reader->stretches.count - 1].place) ||
            !place_frames(reader, code, frames, count, true, &own.place))
            return false;
        vp_vec_push(&reader->stretches, own);
        vp_vec_push(&reader->stretches, (struct stretch){.offset = site->offset + 1});
    }
    return true;
}

static bool read_stretches(struct reader *reader, const struct vp_v8_code *code)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer table = {0};
    if (vp_v8_type(reader->heap, code->positions) != reader->heap->layout->type.positions ||
        !vp_v8_bytes(reader->heap, code->positions, VP_V8_ARRAY_DATA, &table))
        return false;
    struct vp_v8_positions at = {.table = vp_cursor_on(table.at, table.count)};
    struct place last = {0}, place;
    vp_vec_push(&reader->stretches, (struct stretch){0, last});
    if (table.count == 0 && reader->heap->layout->release.positions == VP_V8_NONE_IN_MAGLEV)
        return read_translations(reader, code);
    while (vp_v8_next_position(reader->heap->layout, &at)) {
        if (!find_place(reader, at.position, &place))
            return false;
        if (place.call != last.call || place.line != last.line)
            vp_vec_push(&reader->stretches, (struct stretch){at.offset, last = place});
    }
    return true;
}

static const struct optimized *learn(const struct vp_v8_heap *heap, const struct vp_v8_code *code)
{
    uint64_t key = VP_V8_KEY(VP_V8_OPTIMIZED, code->start, code->size, code->data, code->positions);
    const struct optimized *known = vp_functions_find(heap->known, key);
    VP_SCOPED(free_reader) struct reader reader = {.heap = heap};
    if (known || !read_calls(&reader, code) || !read_stretches(&reader, code))
        return known;
    struct vp_arena *arena = &heap->known->arena;
    struct optimized learnt = {.exits_start = count_in_data(heap, code, EXITS_START)};
    if (heap->memory->allowance == 0)
        return NULL;
    learnt.calls = vp_arena_copy(arena, reader.calls.at, reader.calls.count * sizeof *reader.calls.at);
    learnt.stretch_count = reader.stretches.count;
    learnt.stretches =
        vp_arena_copy(arena, reader.stretches.at, learnt.stretch_count * sizeof(struct stretch));
    return vp_functions_keep(heap->known, key, &learnt, sizeof learnt);
}

/* When V8 gives up code that is on a stack, it makes the frame return to one of the exits at the code's end.
 * This gives the offset that it would have returned to, or 0. */
static uint64_t before_deoptimization(const struct vp_v8_heap *heap, const struct vp_v8_code *code,
                                      uint64_t exits_start, uint64_t offset)
{
    uint64_t exit = (offset - exits_start) / VP_V8_EXIT_SIZE, eager = count_in_data(heap, code, EAGER_EXITS);
    if ((offset - exits_start) % VP_V8_EXIT_SIZE != 0 ||
        exit - eager >= count_in_data(heap, code, LAZY_EXITS))
        return 0;
    /* TurboFan notes the call there, but Maglev the exit. */
    uint64_t noted = count_in_data(heap, code, FIRST_EXIT + exit * EXIT_WORDS + EXIT_PC);
    VP_FREED vp_v8_exit_sites sites = {0};
    if (noted != offset || !vp_v8_read_call_sites(heap, code, &sites))
        return noted <= exits_start && noted != offset ? noted : 0;
    VP_EACH (site, &sites)
        if (site->exit == exit)
            return site->offset;
    return 0;
}

void vp_v8_add_optimized(const struct vp_v8_heap *heap, const struct vp_v8_code *code,
                         struct vp_runtime_sample *sample, size_t native)
{
    const struct optimized *optimized = learn(heap, code);
    if (!optimized) {
        vp_add_function(sample, native, NULL, 0, true); /* for whatever was inlined */
        vp_add_function(sample, native, vp_v8_function(heap, vp_v8_optimized_function(heap, code), 0), 0,
                        true);
        return;
    }
    uint64_t offset = sample->native[native].address + 1 - code->start;
    if (optimized->exits_start > 0 && offset >= optimized->exits_start + (native == 0))
        offset = native > 0 ? before_deoptimization(heap, code, optimized->exits_start, offset) : 0;
    size_t after =
        vp_upper_bound(optimized->stretches, optimized->stretch_count, sizeof(struct stretch), offset);
    struct place place =
        after > 0 && offset <= code->size ? optimized->stretches[after - 1].place : (struct place){0};
    for (unsigned nesting = 0; place.call > 0 && nesting < MAX_NESTING; nesting++) {
        vp_add_function(sample, native, optimized->calls[place.call].function, place.line, true);
        place = optimized->calls[place.call].from;
    }
    vp_add_function(sample, native, optimized->calls[0].function, place.call ? 0 : place.line, true);
}
