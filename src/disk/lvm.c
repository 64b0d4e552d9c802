#include "disk/lvm.h"

#include <stdio.h>
#include <string.h>

#include "base/cursor.h"
#include "base/text.h"
#include "disk/headers.h"

enum { LABEL_SECTORS = 4, MAX_TEXT = 1 << 20, MAX_SEGMENTS = 4096, MAX_CHILDREN = 4096 };
#define MAX_NUMBER (UINT64_C(1) << 40) /* of sectors or extents */

/* A label points to the volume's header: its id and size, then the areas of data and those of metadata, each
 * list ending in zeros. */
static uint64_t find_metadata_area(const struct vp_bytes *volume)
{
    enum { HEADER_OFFSET_AT = 20, AREAS_AT = 40 };
    uint8_t label[VP_SECTOR];
    for (uint64_t i = 0; i < LABEL_SECTORS && vp_bytes_read(volume, i * VP_SECTOR, label, VP_SECTOR); i++) {
        if (memcmp(label, "LABELONE", 8) != 0)
            continue;
        struct vp_cursor c = vp_cursor_on(label, VP_SECTOR);
        vp_cursor_take(&c, vp_load(label + HEADER_OFFSET_AT, 4) + AREAS_AT);
        while (vp_cursor_u64(&c) != 0)
            vp_cursor_u64(&c); /* that area's size */
        vp_cursor_u64(&c);
        return vp_cursor_u64(&c);
    }
    return 0;
}

/* The area is a ring of texts after a header, which tells where the newest is. */
static char *read_text(const struct vp_bytes *volume)
{
    enum { SIZE_AT = 32, TEXT_AT = 40, LENGTH_AT = 48 };
    uint8_t header[VP_SECTOR];
    uint64_t area = find_metadata_area(volume);
    if (!area || !vp_bytes_read(volume, area, header, sizeof header))
        return NULL;
    uint64_t size = vp_load(header + SIZE_AT, 8), at = vp_load(header + TEXT_AT, 8),
             length = vp_load(header + LENGTH_AT, 8);
    if (at >= size || length > MAX_TEXT)
        return NULL;
    size_t first = (size_t)VP_MIN(length, size - at);
    char *text = vp_alloc((size_t)length + 1, 1);
    if (vp_bytes_read(volume, area + at, text, first) &&
        vp_bytes_read(volume, area + VP_SECTOR, text + first, (size_t)length - first))
        return text;
    free(text);
    return NULL;
}

/* The text has `NAME { ... }`, `NAME = VALUE` and `NAME = [VALUE, ...]`. A value is a child of its name. */
struct node {
    const char *word;
    size_t length;
    size_t parent, first, last, next; /* 0: none, but for the parent */
};
typedef VP_VEC(struct node) nodes;

static size_t add_node(nodes *tree, size_t parent, const char *word, size_t length)
{
    size_t index = tree->count, last = tree->at[parent].last;
    vp_vec_push(tree, (struct node){word, length, .parent = parent});
    *(last ? &tree->at[last].next : &tree->at[parent].first) = index;
    return tree->at[parent].last = index;
}

static size_t quoted_length(const char *text)
{
    size_t length = 0;
    while (text[length] && text[length] != '"')
        length += text[length] == '\\' && text[length + 1] ? 2 : 1;
    return length;
}

static void parse(const char *text, nodes *tree)
{
    vp_vec_push(tree, (struct node){0});
    bool is_value = false; /* after a `=`, and not in a list */
    for (size_t open = 0; *(text += strspn(text, " \t\r\n,"));) {
        if (*text == '#') {
            text += strcspn(text, "\n");
        } else if (strchr("{=[", *text)) {
            open = *text == '[' ? open : tree->at[open].last;
            is_value = *text++ == '=';
        } else if (strchr("}]", *text)) {
            open = tree->at[open].parent;
            text++;
        } else {
            bool quoted = *text == '"';
            size_t length = quoted ? quoted_length(++text) : strcspn(text, " \t\r\n,#{}[]=");
            add_node(tree, open, text, length);
            text += length + (quoted && text[length]);
            open = is_value ? tree->at[open].parent : open;
            is_value = false;
        }
    }
}

/* 0 if there is none, or `parent` is 0. */
static size_t child_like(const nodes *tree, size_t parent, const char *word, size_t length)
{
    size_t child = parent ? tree->at[parent].first : 0;
    for (unsigned i = 0; child && i < MAX_CHILDREN; i++, child = tree->at[child].next)
        if (tree->at[child].length == length && memcmp(tree->at[child].word, word, length) == 0)
            return child;
    return 0;
}

static size_t child(const nodes *tree, size_t parent, const char *name)
{
    return child_like(tree, parent, name, strlen(name));
}

static size_t value_of(const nodes *tree, size_t parent, const char *name)
{
    size_t key = child(tree, parent, name);
    return key ? tree->at[key].first : 0;
}

static void copy_word(const nodes *tree, size_t node, char out[static VP_LVM_ID])
{
    snprintf(out, VP_LVM_ID, "%.*s", (int)tree->at[node].length, node ? tree->at[node].word : "");
}

/* The node's number times `unit`; 0 if it has none, or that is too large. */
static uint64_t amount(const nodes *tree, size_t node, uint64_t unit)
{
    char word[VP_LVM_ID];
    uint64_t number;
    copy_word(tree, node, word);
    return unit && vp_parse_number(word, 0, MAX_NUMBER * VP_SECTOR / unit, &number) ? number * unit : 0;
}

/* `stripes` lists a physical volume's name and an extent for each. */
static struct vp_lvm_segment read_segment(const nodes *tree, size_t group, size_t node, uint64_t extent)
{
    struct vp_lvm_segment segment = {.start = amount(tree, value_of(tree, node, "start_extent"), extent),
                                     .size = amount(tree, value_of(tree, node, "extent_count"), extent),
                                     .chunk = amount(tree, value_of(tree, node, "stripe_size"), VP_SECTOR)};
    size_t count = 0, disks = child(tree, group, "physical_volumes"), name = value_of(tree, node, "stripes");
    for (; name && tree->at[name].next && count < VP_MAX_STRIPES; name = tree->at[tree->at[name].next].next) {
        size_t disk = child_like(tree, disks, tree->at[name].word, tree->at[name].length);
        copy_word(tree, value_of(tree, disk, "id"), segment.stripes[count].id);
        segment.stripes[count++].at = amount(tree, value_of(tree, disk, "pe_start"), VP_SECTOR) +
                                      amount(tree, tree->at[name].next, extent);
    }
    segment.chunk = count == 1 ? segment.size : segment.chunk;
    segment.stripe_count = !name && segment.chunk && segment.size ? count : 0;
    return segment;
}

bool vp_lvm_read_group(const struct vp_bytes *physical_volume, struct vp_lvm_group *out)
{
    *out = (struct vp_lvm_group){0};
    VP_FREED char *text = read_text(physical_volume);
    VP_FREED nodes tree = {0};
    parse(text ? text : "", &tree);
    size_t group = tree.at[0].first;
    uint64_t extent = amount(&tree, value_of(&tree, group, "extent_size"), VP_SECTOR);
    copy_word(&tree, value_of(&tree, group, "id"), out->id);
    for (size_t volume = value_of(&tree, group, "logical_volumes"); volume; volume = tree.at[volume].next) {
        for (size_t node = tree.at[volume].first; node; node = tree.at[node].next) {
            if (out->segments.count == MAX_SEGMENTS)
                return false;
            if (!child(&tree, node, "start_extent"))
                continue;
            vp_vec_push(&out->segments, read_segment(&tree, group, node, extent));
            out->segments.at[out->segments.count - 1].volume = volume;
        }
    }
    return extent != 0;
}
