#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "runtime/jvm/hotspot.h"

/* To replace a class takes a collection and the loading of another. */
#define QUICKEST_TURNOVER (2 * VP_MILLISECOND)
enum { MAX_BODY_HEADER = 256, MAX_LINE_BYTES = 1 << 18, BUILT_IN_LOADERS = 3 };

uint32_t vp_jvm_unpack(const struct vp_jvm_process *jvm, struct vp_cursor *in)
{
    enum { MAX_BYTES = 5, FIRST_HIGH_BYTE = 192, BITS = 6 };
    uint32_t sum = 0;
    for (unsigned i = 0; i < MAX_BYTES; i++) {
        uint32_t byte = vp_cursor_u8(in);
        in->bad |= byte < jvm->avoids_zeros;
        sum += (byte - jvm->avoids_zeros) << (BITS * i);
        if (byte < FIRST_HIGH_BYTE)
            break;
    }
    return sum;
}

static uint32_t unpack_signed(const struct vp_jvm_process *jvm, struct vp_cursor *in)
{
    uint32_t folded = vp_jvm_unpack(jvm, in);
    return (folded >> 1) ^ (0 - (folded & 1));
}

/* Each byte has a step in the bytecode and one in the source, or says that two longer steps follow. */
static void decode_lines(const struct vp_jvm_process *jvm, struct vp_cursor table, vp_line_starts *out)
{
    struct vp_line_start at = {0};
    for (uint8_t byte; (byte = vp_cursor_u8(&table));) {
        at.offset += byte == 0xff ? unpack_signed(jvm, &table) : byte >> 3u;
        at.line += byte == 0xff ? unpack_signed(jvm, &table) : byte & 7u;
        if (!table.bad)
            vp_vec_push(out, at);
    }
}

/* Cut to fit. No name is empty or has a NUL. */
static bool read_symbol(const struct vp_jvm_process *jvm, struct vp_memory *memory, uint64_t symbol,
                        char out[static VP_MAX_NAME])
{
    uint64_t whole = vp_jvm_read(jvm, memory, symbol, VP_JVM_SYMBOL_LENGTH);
    size_t length = (size_t)VP_MIN(whole, (uint64_t)VP_MAX_NAME - 1);
    out[length] = 0;
    return length > 0 && vp_read_live(memory, symbol + jvm->layout.value[VP_JVM_SYMBOL_TEXT], out, length) &&
           strlen(out) == length;
}

static uint64_t pool_entry(const struct vp_jvm_process *jvm, struct vp_memory *memory, uint64_t pool,
                           uint64_t index)
{
    return index
               ? vp_live_word(memory, pool + jvm->layout.value[VP_JVM_POOL_BYTES] + index * sizeof(uint64_t))
               : 0;
}

/* What is read of a method each time. The constant part of it, its body, is followed by its bytecode. */
struct outline {
    uint64_t body, words, flags, code_size, pool, class, name, identity;
    char class_name[VP_MAX_NAME];
};

/* Generated classes are often alike in all but their names, and take one another's places. */
static bool read_outline(const struct vp_jvm_process *jvm, struct vp_memory *memory, uint64_t method,
                         struct outline *out)
{
    uint8_t bytes[MAX_BODY_HEADER];
    uint64_t size = jvm->layout.value[VP_JVM_BODY_BYTES];
    out->body = method % sizeof(uint64_t) == 0 ? vp_jvm_read(jvm, memory, method, VP_JVM_METHOD_BODY) : 0;
    if (size > sizeof bytes || !vp_read_live(memory, out->body, bytes, (size_t)size))
        return false;
    struct vp_cursor body = vp_cursor_on(bytes, (size_t)size);
    out->words = vp_jvm_field(jvm, body, VP_JVM_BODY_WORDS);
    out->flags = vp_jvm_field(jvm, body, VP_JVM_BODY_FLAGS);
    out->code_size = vp_jvm_field(jvm, body, VP_JVM_BODY_CODE_SIZE);
    out->pool = vp_jvm_field(jvm, body, VP_JVM_BODY_POOL);
    out->class = vp_jvm_read(jvm, memory, out->pool, VP_JVM_POOL_CLASS);
    out->name = pool_entry(jvm, memory, out->pool, vp_jvm_field(jvm, body, VP_JVM_BODY_NAME));
    if (!out->name || out->words * sizeof(uint64_t) < size + out->code_size ||
        !read_symbol(jvm, memory, vp_jvm_read(jvm, memory, out->class, VP_JVM_CLASS_NAME), out->class_name))
        return false;
    const uint64_t parts[] = {out->body, out->words, out->code_size, out->pool, out->class, out->name};
    out->identity = vp_hash_mix(vp_hash_bytes(parts, sizeof parts),
                                vp_hash_bytes(out->class_name, strlen(out->class_name)));
    return true;
}

static bool read_lines(const struct vp_jvm_process *jvm, struct vp_memory *memory,
                       const struct outline *outline, vp_line_starts *out)
{
    if (!(outline->flags & jvm->layout.value[VP_JVM_HAS_LINES]))
        return true;
    uint64_t start = jvm->layout.value[VP_JVM_BODY_BYTES] + outline->code_size;
    size_t size = (size_t)VP_MIN(outline->words * sizeof(uint64_t) - start, (uint64_t)MAX_LINE_BYTES);
    VP_FREED uint8_t *table = vp_live_bytes(memory, outline->body + start, size, MAX_LINE_BYTES);
    if (table)
        decode_lines(jvm, vp_cursor_on(table, size), out);
    return table != NULL;
}

static const struct vp_function *learn(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                                       struct outline *outline)
{
    struct vp_memory *memory = &sample->memory;
    char own[VP_MAX_NAME], file[VP_MAX_NAME], name[2 * VP_MAX_NAME], source[2 * VP_MAX_NAME];
    VP_FREED vp_line_starts lines = {0};
    uint64_t file_index = vp_jvm_has(&jvm->layout, VP_JVM_POOL_SOURCE)
                              ? vp_jvm_read(jvm, memory, outline->pool, VP_JVM_POOL_SOURCE)
                              : vp_jvm_read(jvm, memory, outline->class, VP_JVM_CLASS_SOURCE);
    if (!read_symbol(jvm, memory, outline->name, own) || !read_lines(jvm, memory, outline, &lines))
        return NULL;
    bool has_file = read_symbol(jvm, memory, pool_entry(jvm, memory, outline->pool, file_index), file);

    /* A hidden class's name ends with its address. */
    char *class = outline->class_name, *suffix = strrchr(class, '+');
    if (suffix && strncmp(suffix, "+0x", 3) == 0)
        *suffix = 0;
    const char *slash = strrchr(class, '/');
    if (has_file)
        snprintf(source, sizeof source, "%.*s%s", slash ? (int)(slash + 1 - class) : 0, class, file);
    for (char *at = class; (at = strchr(at, '/'));)
        *at = '.';
    snprintf(name, sizeof name, "%s.%s", class, own);
    return vp_functions_add(sample->functions, outline->identity, name, has_file ? source : class,
                            lines.count > 0 ? lines.at[0].line : 0, &lines);
}

static bool has_several_classes(const struct vp_jvm_process *jvm, struct vp_memory *memory, uint64_t loader)
{
    uint64_t newest = vp_jvm_read(jvm, memory, loader, VP_JVM_LOADER_NEWEST_CLASS);
    return vp_jvm_read(jvm, memory, newest, VP_JVM_CLASS_OLDER) &&
           vp_jvm_read(jvm, memory, newest, VP_JVM_CLASS_LOADER) == loader;
}

/* A generated class has a loader to itself, so that it can be unloaded alone. That loader may be freed by
 * now, so it is the contrary that must be shown. The JDK's own share their names, and a lambda's lasts with
 * its host. */
static bool may_be_generated(const struct vp_jvm_process *jvm, struct vp_memory *memory,
                             const struct outline *outline)
{
    if (!vp_jvm_has(&jvm->layout, VP_JVM_LOADER_NEWEST_CLASS) ||
        vp_starts_with(outline->class_name, "java/") || strstr(outline->class_name, "$$Lambda") ||
        vp_jvm_read(jvm, memory, outline->class, VP_JVM_CLASS_OLDER))
        return false;
    uint64_t loader = vp_jvm_read(jvm, memory, outline->class, VP_JVM_CLASS_LOADER);
    if (has_several_classes(jvm, memory, loader))
        return false;
    /* A program of one class has one of the first loaders, of which the boot loader is the oldest. */
    for (unsigned i = 0; i < BUILT_IN_LOADERS; i++) {
        uint64_t older = vp_jvm_read(jvm, memory, loader, VP_JVM_LOADER_OLDER);
        if (!older)
            return !has_several_classes(jvm, memory, loader);
        loader = older;
    }
    return true;
}

/* For a method that is new to us. Even where no other is `known`, one may have come and gone unseen: a
 * generated class is doubted while we have only begun to look, or have lately seen others replaced. */
static uint64_t sure_since(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                           const struct vp_jvm_method *known, const struct outline *outline)
{
    uint64_t key = vp_hash_mix(0, VP_JVM_KEY_TURNOVER);
    struct vp_jvm_tenure *turnover = (struct vp_jvm_tenure *)vp_functions_find(sample->functions, key);
    struct vp_jvm_tenure latest = {.seen = sample->now};
    if (!turnover)
        turnover = vp_functions_keep(sample->functions, key, &latest, sizeof latest);
    if (known) {
        *turnover = latest;
        return vp_jvm_sure_since(known->tenure, sample);
    }
    uint64_t since = sample->time > 0 ? vp_jvm_sure_since(*turnover, sample) : 0;
    return since && may_be_generated(jvm, &sample->memory, outline) ? since - QUICKEST_TURNOVER : 0;
}

const struct vp_jvm_method *vp_jvm_method_at(const struct vp_jvm_process *jvm,
                                             struct vp_runtime_sample *sample, uint64_t address)
{
    uint64_t key = vp_hash_mix(vp_hash_mix(0, VP_JVM_KEY_METHOD), address);
    struct vp_jvm_method *known = (struct vp_jvm_method *)vp_functions_find(sample->functions, key);
    if (known && vp_jvm_is_fresh(known->tenure, sample))
        return known;
    struct outline outline;
    if (!read_outline(jvm, &sample->memory, address, &outline))
        return NULL;
    if (known && known->identity == outline.identity) {
        known->tenure.seen = sample->read_time;
        return known;
    }
    uint64_t since = sure_since(jvm, sample, known, &outline);
    struct vp_jvm_method method = {learn(jvm, sample, &outline),
                                   outline.identity,
                                   outline.body + jvm->layout.value[VP_JVM_BODY_BYTES],
                                   outline.code_size,
                                   {sample->read_time, since}};
    return method.function ? vp_functions_keep(sample->functions, key, &method, sizeof method) : NULL;
}
