#include "view/export/otlp_dictionary.h"

#include "base/text.h"

enum { MAPPINGS = 1, LOCATIONS, FUNCTIONS, LINKS, STRINGS, ATTRIBUTES, STACKS };
enum { MAPPING_LIMIT = 2, MAPPING_FILE = 4, MAPPING_ATTRIBUTES };
enum { LOCATION_MAPPING = 1, LOCATION_ADDRESS, LOCATION_LINES, LOCATION_ATTRIBUTES };
enum { LINE_FUNCTION = 1, LINE_NUMBER };
enum { FUNCTION_NAME = 1, FUNCTION_SYSTEM_NAME, FUNCTION_FILE };
enum { LINK_TRACE = 1, LINK_SPAN };
enum { ATTRIBUTE_KEY = 1, ATTRIBUTE_VALUE };
enum { STACK_LOCATIONS = 1 };

/* Frees the entry. */
static uint32_t enter(struct vp_otlp_dictionary *dictionary, unsigned table, struct vp_buffer *entry)
{
    uint32_t index = vp_intern(&dictionary->tables[table], vp_buffer_text(entry), entry->count, NULL);
    vp_buffer_free(entry);
    return index;
}

/* Each table starts with an empty entry. That of a link has ids of their usual lengths. */
void vp_otlp_dictionary_start(struct vp_otlp_dictionary *dictionary, const struct vp_selection *selection)
{
    static const uint8_t zeros[16];
    *dictionary = (struct vp_otlp_dictionary){selection, .types = vp_frame_types_of(selection->profile)};
    for (unsigned table = MAPPINGS; table <= STACKS; table++) {
        struct vp_buffer entry = {0};
        if (table == LINKS) {
            vp_proto_put_bytes(&entry, LINK_TRACE, zeros, 16);
            vp_proto_put_bytes(&entry, LINK_SPAN, zeros, 8);
        }
        enter(dictionary, table, &entry);
    }
}

uint32_t vp_otlp_string(struct vp_otlp_dictionary *dictionary, const char *text)
{
    return vp_intern(&dictionary->tables[STRINGS], text, strlen(text), NULL);
}

static uint32_t printable(struct vp_otlp_dictionary *dictionary, const char *text)
{
    VP_FREED char *escaped = vp_text_printable(text);
    return vp_otlp_string(dictionary, escaped);
}

/* Frees the value. */
static uint32_t attribute(struct vp_otlp_dictionary *dictionary, const char *name, struct vp_buffer *value)
{
    struct vp_buffer entry = {0};
    vp_proto_put_number(&entry, ATTRIBUTE_KEY, vp_otlp_string(dictionary, name));
    vp_proto_put_part(&entry, ATTRIBUTE_VALUE, value);
    vp_buffer_free(value);
    return enter(dictionary, ATTRIBUTES, &entry);
}

uint32_t vp_otlp_text_attribute(struct vp_otlp_dictionary *dictionary, const char *name, const char *text)
{
    struct vp_buffer value = {0};
    vp_proto_put_string(&value, VP_OTLP_VALUE_TEXT, text);
    return attribute(dictionary, name, &value);
}

uint32_t vp_otlp_number_attribute(struct vp_otlp_dictionary *dictionary, const char *name, uint64_t number)
{
    struct vp_buffer value = {0};
    vp_proto_put_number(&value, VP_OTLP_VALUE_NUMBER, number);
    return attribute(dictionary, name, &value);
}

/* A file is as if mapped whole at address 0, and other code as if it took all addresses. */
static uint32_t mapping(struct vp_otlp_dictionary *dictionary, const struct vp_image *image)
{
    struct vp_buffer entry = {0};
    char id[2 * VP_MAX_BUILD_ID + 1];
    vp_hex(id, image->build_id.bytes, image->build_id.length);
    vp_proto_put_number(&entry, MAPPING_LIMIT, UINT64_MAX);
    vp_proto_put_number(&entry, MAPPING_FILE, printable(dictionary, image->path));
    if (*id)
        vp_proto_put_number(&entry, MAPPING_ATTRIBUTES,
                            vp_otlp_text_attribute(dictionary, "process.executable.build_id.gnu", id));
    return enter(dictionary, MAPPINGS, &entry);
}

static uint32_t function(struct vp_otlp_dictionary *dictionary, uint32_t index, const char *file)
{
    const struct vp_selection *selection = dictionary->selection;
    struct vp_buffer entry = {0};
    vp_proto_put_number(&entry, FUNCTION_NAME,
                        vp_otlp_string(dictionary, vp_frame_label(selection->labels, index, VP_KEY_SYMBOL)));
    vp_proto_put_number(&entry, FUNCTION_SYSTEM_NAME,
                        printable(dictionary, selection->profile->frames.at[index].symbol));
    vp_proto_put_number(&entry, FUNCTION_FILE, printable(dictionary, file));
    return enter(dictionary, FUNCTIONS, &entry);
}

/* A frame without a name has no line, so that a server may still name it by its file's build id. */
static uint32_t location(struct vp_otlp_dictionary *dictionary, uint32_t stack)
{
    const struct vp_profile *profile = dictionary->selection->profile;
    uint32_t index = profile->stacks.at[stack].item;
    uint64_t known = vp_map_get(&dictionary->locations, index);
    if (known)
        return (uint32_t)known;
    const struct vp_frame *frame = &profile->frames.at[index];
    bool in_source = vp_frame_is_in_source(frame);
    struct vp_buffer entry = {0};
    if (!in_source) {
        vp_proto_put_number(&entry, LOCATION_MAPPING, frame->image ? mapping(dictionary, frame->image) : 0);
        vp_proto_put_number(&entry, LOCATION_ADDRESS, frame->address);
    }
    if (frame->symbol && *frame->symbol) {
        VP_SCOPED(vp_buffer_free) struct vp_buffer line = {0};
        vp_proto_put_number(&line, LINE_FUNCTION,
                            function(dictionary, index, in_source ? frame->image->path : ""));
        vp_proto_put_number(&line, LINE_NUMBER, in_source ? frame->address & INT64_MAX : 0);
        vp_proto_put_part(&entry, LOCATION_LINES, &line);
    }
    vp_proto_put_number(
        &entry, LOCATION_ATTRIBUTES,
        vp_otlp_text_attribute(dictionary, "profile.frame.type", vp_frame_type(&dictionary->types, stack)));
    vp_map_put(&dictionary->locations, index, known = enter(dictionary, LOCATIONS, &entry));
    return (uint32_t)known;
}

uint32_t vp_otlp_stack(struct vp_otlp_dictionary *dictionary, uint32_t stack)
{
    uint64_t known = vp_map_get(&dictionary->stacks, stack);
    if (known)
        return (uint32_t)known;
    VP_SCOPED(vp_buffer_free) struct vp_buffer locations = {0};
    for (uint32_t node = stack; node; node = dictionary->selection->profile->stacks.at[node].parent)
        vp_buffer_uleb(&locations, location(dictionary, node));
    struct vp_buffer entry = {0};
    vp_proto_put_part(&entry, STACK_LOCATIONS, &locations);
    vp_map_put(&dictionary->stacks, stack, known = enter(dictionary, STACKS, &entry));
    return (uint32_t)known;
}

void vp_otlp_dictionary_finish(struct vp_otlp_dictionary *dictionary, struct vp_buffer *out)
{
    for (unsigned table = MAPPINGS; table <= STACKS; table++) {
        VP_EACH (entry, &dictionary->tables[table].keys)
            vp_proto_put_bytes(out, table, entry->bytes, entry->length);
        vp_intern_free(&dictionary->tables[table]);
    }
    vp_map_free(&dictionary->stacks);
    vp_map_free(&dictionary->locations);
    vp_frame_types_free(&dictionary->types);
}
