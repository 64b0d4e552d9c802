/* The format is in the kernel's Documentation/bpf/btf.rst. */
#include "base/cursor.h"
#include "base/map.h"
#include "base/memory.h"
#include "guest/linux/layout.h"

enum kind {
    INT = 1,
    POINTER,
    ARRAY,
    STRUCT,
    UNION,
    ENUM,
    FORWARD,
    TYPEDEF,
    VOLATILE,
    CONST,
    RESTRICT,
    FUNCTION,
    PROTOTYPE,
    VARIABLE,
    SECTION,
    FLOAT,
    DECLARATION_TAG,
    TYPE_TAG,
    ENUM64,
};

enum { MAGIC = 0xeb9f, MAX_NAME = 64, MAX_NESTING = 16, MAX_MEMBERS_SEARCHED = 1 << 16 };

struct btf {
    struct vp_cursor types, strings;
    VP_VEC(uint32_t) offsets; /* of each type, by its number less one */
    struct vp_map by_name;    /* from the hash of a struct's or enum's name to its number */
    unsigned word;
};

struct type {
    uint32_t name, count, size_or_type;
    enum kind kind;
    bool has_bit_fields;
    struct vp_cursor rest;
};

static struct type read_type(struct vp_cursor *types)
{
    /* The bytes that follow a type: some once, and some for each of its items. */
    static const struct {
        uint8_t once, each;
    } tails[ENUM64 + 1] = {
        [INT] = {4, 0},      [ARRAY] = {12, 0},   [STRUCT] = {0, 12},
        [UNION] = {0, 12},   [ENUM] = {0, 8},     [PROTOTYPE] = {0, 8},
        [VARIABLE] = {4, 0}, [SECTION] = {0, 12}, [DECLARATION_TAG] = {4, 0},
        [ENUM64] = {0, 12},
    };
    struct type type = {.name = vp_cursor_u32(types)};
    uint32_t info = vp_cursor_u32(types), kind = info >> 24 & 0x1f;
    type.size_or_type = vp_cursor_u32(types);
    types->bad |= kind < INT || kind > ENUM64;
    if (types->bad)
        return (struct type){.kind = FORWARD, .rest = *types};
    type.kind = kind;
    type.count = info & 0xffff;
    type.has_bit_fields = info >> 31;
    type.rest = vp_cursor_slice(types, tails[kind].once + (uint64_t)tails[kind].each * type.count);
    return type;
}

static struct type type_of(const struct btf *btf, uint64_t number)
{
    struct vp_cursor types = btf->types;
    vp_cursor_seek(&types, number - 1 < btf->offsets.count ? btf->offsets.at[number - 1] : UINT64_MAX);
    return read_type(&types);
}

/* "" if it is out of range or longer than any that we look for. */
static const char *name_at(const struct btf *btf, uint32_t offset)
{
    struct vp_cursor strings = btf->strings;
    vp_cursor_seek(&strings, offset);
    strings.length = VP_MIN(strings.length, strings.offset + MAX_NAME);
    return vp_cursor_string(&strings);
}

static bool is_alias(enum kind kind)
{
    return kind == TYPEDEF || kind == VOLATILE || kind == CONST || kind == RESTRICT || kind == TYPE_TAG;
}

static struct type resolve(const struct btf *btf, uint64_t number)
{
    struct type type = type_of(btf, number);
    for (unsigned depth = 0; depth < MAX_NESTING && is_alias(type.kind); depth++)
        type = type_of(btf, type.size_or_type);
    return type;
}

static uint64_t size_of(const struct btf *btf, uint64_t number)
{
    uint64_t elements = 1;
    struct type type = resolve(btf, number);
    for (unsigned depth = 0; depth < MAX_NESTING && type.kind == ARRAY; depth++) {
        uint32_t element = vp_cursor_u32(&type.rest);
        vp_cursor_u32(&type.rest); /* the type of the index */
        elements = (uint32_t)(elements * vp_cursor_u32(&type.rest));
        type = resolve(btf, element);
    }
    bool sized = type.kind == INT || type.kind == STRUCT || type.kind == UNION || type.kind == ENUM ||
                 type.kind == ENUM64 || type.kind == FLOAT;
    return elements * (type.kind == POINTER ? btf->word : sized ? type.size_or_type : 0);
}

static bool find(void *context, const char *name, struct vp_member *out)
{
    const struct btf *btf = context;
    uint64_t number = vp_map_get(&btf->by_name, vp_hash_bytes(name, strlen(name)));
    *out = (struct vp_member){0, size_of(btf, number), number};
    return number != 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_NESTING */
static bool search(const struct btf *btf, uint64_t number, const char *name, unsigned depth, long *steps,
                   struct vp_member *out)
{
    struct type type = resolve(btf, number);
    if (depth > MAX_NESTING || (type.kind != STRUCT && type.kind != UNION && type.kind != ENUM))
        return false;
    for (uint32_t i = 0; i < type.count && --*steps > 0; i++) {
        uint32_t name_offset = vp_cursor_u32(&type.rest);
        uint32_t member_type = type.kind == ENUM ? 0 : vp_cursor_u32(&type.rest);
        uint32_t offset = vp_cursor_u32(&type.rest);
        if (type.kind != ENUM && type.has_bit_fields)
            offset &= 0xffffff;
        if (strcmp(name_at(btf, name_offset), name) == 0) {
            *out = (struct vp_member){offset, size_of(btf, member_type), member_type};
            return true;
        }
        if (name_offset == 0 && search(btf, member_type, name, depth + 1, steps, out)) {
            out->bit_offset += offset;
            return true;
        }
    }
    return false;
}

static bool member(void *context, uint64_t type, const char *name, struct vp_member *out)
{
    long steps = MAX_MEMBERS_SEARCHED;
    return search(context, type, name, 0, &steps, out);
}

static struct vp_cursor section(struct vp_cursor *header, uint32_t header_size)
{
    struct vp_cursor all = vp_cursor_on(header->base, header->length);
    vp_cursor_seek(&all, (uint64_t)header_size + vp_cursor_u32(header));
    return vp_cursor_slice(&all, vp_cursor_u32(header));
}

bool vp_layout_from_btf(struct vp_layout *layout, const uint8_t *bytes, size_t length, unsigned word)
{
    struct vp_cursor header = vp_cursor_on(bytes, length);
    uint16_t magic = vp_cursor_u16(&header), version = vp_cursor_u16(&header) & 0xff;
    uint32_t header_size = vp_cursor_u32(&header);
    struct vp_cursor types = section(&header, header_size);
    struct vp_cursor strings = section(&header, header_size);
    if (header.bad || types.bad || strings.bad || magic != MAGIC || version != 1)
        return false;

    struct btf btf = {.types = types, .strings = strings, .word = word};
    /* A kind from a later release hides only the types after it. */
    while (vp_cursor_left(&types) > 0) {
        vp_vec_push(&btf.offsets, (uint32_t)types.offset);
        struct type type = read_type(&types);
        if ((type.kind != STRUCT && type.kind != ENUM) || type.name == 0 || type.count == 0)
            continue;
        const char *name = name_at(&btf, type.name);
        uint64_t hash = vp_hash_bytes(name, strlen(name));
        /* Of two with one name the first is the core kernel's, which is linked before the drivers. */
        if (!vp_map_get(&btf.by_name, hash))
            vp_map_put(&btf.by_name, hash, btf.offsets.count);
    }
    vp_layout_learn(layout, &(struct vp_types){find, member, &btf});
    vp_vec_free(&btf.offsets);
    vp_map_free(&btf.by_name);
    return true;
}
