#include "object/parser_child.h"

#include <sys/socket.h>

#include "base/file.h"
#include "base/map.h"
#include "base/socket.h"
#include "object/exports.h"
#include "object/search.h"

enum { MAX_MESSAGE = 64 << 20, MAX_SYMBOL = 1 << 16, MAX_CANDIDATES = 32 };

void vp_parser_begin(struct vp_buffer *message, enum vp_parser_message kind)
{
    message->count = 0;
    vp_buffer_le(message, 0, sizeof(uint32_t));
    vp_buffer_le(message, kind, 1);
}

bool vp_parser_send(int link, struct vp_buffer *message)
{
    uint32_t length = (uint32_t)(message->count - sizeof length);
    memcpy(message->at, &length, sizeof length);
    ssize_t sent = 0;
    for (size_t done = 0; done < message->count && sent >= 0; done += (size_t)sent)
        sent = TEMP_FAILURE_RETRY(send(link, message->at + done, message->count - done, MSG_NOSIGNAL));
    return sent >= 0;
}

struct vp_cursor vp_parser_receive(int link, struct vp_buffer *message)
{
    uint32_t length;
    message->count = 0;
    if (!vp_read_all(link, &length, sizeof length) || length == 0 || length > MAX_MESSAGE ||
        !vp_read_all(link, vp_buffer_room(message, length), length))
        return (struct vp_cursor){.bad = true};
    return vp_cursor_on(message->at, length);
}

void vp_site_encode(struct vp_buffer *out, const struct vp_site *site)
{
    const struct vp_rule *rule = site->rule;
    vp_buffer_put(out, site->symbol, site->symbol ? strnlen(site->symbol, MAX_SYMBOL) : 0);
    uint8_t bytes[] = {0, site->unnamed, site->why_no_rule, rule != NULL};
    vp_buffer_put(out, bytes, sizeof bytes);
    vp_buffer_uleb(out, site->symbol_offset);
    vp_buffer_uleb(out, site->symbol_size);
    if (!rule)
        return;
    uint8_t flags[] = {rule->signal_frame, rule->outermost, rule->switches_stacks, rule->origin,
                       rule->saved_count};
    vp_buffer_put(out, flags, sizeof flags);
    vp_buffer_uleb(out, rule->into_function);
    vp_buffer_uleb(out, rule->to_next_rule);
    vp_buffer_put(out, &rule->cfa, sizeof rule->cfa);
    vp_buffer_put(out, rule->saved, rule->saved_count * sizeof *rule->saved);
    vp_buffer_put(out, rule->expressions, vp_rule_expression_bytes(rule));
}

static bool decode_saved(struct vp_cursor *in, struct vp_saved *out)
{
    const uint8_t *bytes = vp_cursor_take(in, sizeof *out);
    return bytes && memcpy(out, bytes, sizeof *out) && out->how <= VP_RECOVER_IS_EXPRESSION &&
           (out->how < VP_RECOVER_AT_EXPRESSION || out->operand >= 0);
}

bool vp_site_decode(struct vp_cursor *in, struct vp_site *site, struct vp_rule *room)
{
    *site = (struct vp_site){.symbol = vp_cursor_string(in)};
    site->unnamed = vp_cursor_u8(in);
    site->why_no_rule = vp_cursor_u8(in);
    site->rule = vp_cursor_u8(in) ? room : NULL;
    site->symbol_offset = (uint32_t)vp_cursor_uleb(in);
    site->symbol_size = (uint32_t)vp_cursor_uleb(in);
    site->symbol = site->unnamed == VP_NAMED ? site->symbol : NULL;
    bool valid = site->unnamed < VP_UNNAMED_COUNT && site->why_no_rule < VP_END_COUNT;
    if (!site->rule)
        return valid && !in->bad;
    memset(room, 0, sizeof *room);
    room->signal_frame = vp_cursor_u8(in);
    room->outermost = vp_cursor_u8(in);
    room->switches_stacks = vp_cursor_u8(in);
    room->origin = vp_cursor_u8(in);
    room->saved_count = vp_cursor_u8(in);
    room->into_function = (uint32_t)vp_cursor_uleb(in);
    room->to_next_rule = (uint32_t)vp_cursor_uleb(in);
    valid = valid && room->saved_count <= VP_MAX_REGISTERS && decode_saved(in, &room->cfa);
    for (size_t i = 0; valid && i < room->saved_count; i++)
        valid = decode_saved(in, &room->saved[i]) && room->saved[i].number < VP_MAX_REGISTERS;
    room->expressions = valid ? vp_cursor_take(in, vp_rule_expression_bytes(room)) : NULL;
    return valid && !in->bad;
}

struct open_file {
    struct vp_object *object;
    uint64_t key;
    int link;
    unsigned candidates; /* how many have been tried */
    struct vp_debug_link debug_link;
};

/* The object asks for its copies in order, so each search goes on where the last one ended. */
static int open_copy(void *context, const struct vp_image *image, unsigned attempt)
{
    struct open_file *file = context;
    const struct vp_elf *elf = vp_object_elf(file->object);
    if (attempt == 0 && elf)
        file->debug_link = vp_elf_debug_link(elf);
    VP_SCOPED(vp_buffer_free) struct vp_buffer request = {0};
    while (file->candidates < MAX_CANDIDATES) {
        vp_parser_begin(&request, VP_PARSER_CANDIDATE);
        vp_buffer_uleb(&request, file->key);
        vp_buffer_uleb(&request, file->candidates++);
        vp_buffer_string(&request, file->debug_link.name);
        VP_CLOSED int fd = vp_parser_send(file->link, &request) ? vp_receive_fd(file->link) : -1;
        if (fd < 0 || vp_is_copy_of(fd, image, &file->debug_link))
            return vp_fd_move(&fd);
    }
    return -1;
}

static struct open_file *open_file(int link, uint64_t key, struct vp_cursor *in, struct vp_buffer *answer)
{
    struct open_file *file = vp_new(struct open_file);
    const uint8_t *expected_id = vp_cursor_take(in, sizeof(struct vp_build_id));
    uint64_t start = vp_cursor_uleb(in);
    int fd = vp_receive_fd(link);
    *file = (struct open_file){.key = key, .link = link};
    file->object = vp_object_from_member(vp_cursor_string(in), fd, start,
                                         &(struct vp_file_finder){.open = open_copy, .context = file});
    struct vp_build_id *id = &vp_object_image(file->object)->build_id;
    const struct vp_elf *elf = vp_object_elf(file->object);
    if (fd < 0)
        memcpy(id, expected_id, sizeof *id);
    vp_buffer_put(answer, (uint8_t[]){elf ? (uint8_t)elf->abi : VP_ABI_NONE, elf != NULL}, 2);
    vp_buffer_put(answer, id, sizeof *id);
    struct vp_code_range code = elf ? vp_elf_code_range(elf) : (struct vp_code_range){0};
    vp_buffer_uleb(answer, code.start);
    vp_buffer_uleb(answer, code.end);
    return file;
}

int vp_parser_serve(void *unused, int link)
{
    (void)unused;
    struct vp_map files = {0};
    struct vp_buffer request = {0}, answer = {0};
    for (struct vp_cursor in; !(in = vp_parser_receive(link, &request)).bad;) {
        uint8_t kind = vp_cursor_u8(&in);
        vp_parser_begin(&answer, VP_PARSER_ANSWER);
        while (vp_cursor_left(&in) > 0) {
            uint64_t key = vp_cursor_uleb(&in);
            struct open_file *file = vp_map_get_pointer(&files, key);
            if (kind == VP_PARSER_OPEN) {
                vp_map_put_pointer(&files, key, open_file(link, key, &in, &answer));
            } else if (kind == VP_PARSER_CLOSE) {
                vp_map_remove(&files, key);
                vp_object_free(file->object);
                free(file);
            } else if (kind == VP_PARSER_EXPORTS) {
                bool also_local = vp_cursor_u8(&in);
                vp_exports_encode(&answer, vp_object_elf(file->object), vp_cursor_string(&in), also_local);
            } else {
                uint64_t offset = vp_cursor_uleb(&in);
                struct vp_site site = vp_object_site(file->object, offset, vp_cursor_u8(&in));
                vp_site_encode(&answer, &site);
            }
        }
        if (kind != VP_PARSER_CLOSE && !vp_parser_send(link, &answer))
            break;
    }
    return 0;
}
