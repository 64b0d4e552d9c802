/* parser_child.h: the sandboxed half of parser.h, and the messages between the two. Each message is its
 * length, then a kind, then a body. A descriptor follows the message that it belongs to. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "object/object.h"

enum vp_parser_message {
    VP_PARSER_OPEN,      /* a key, build id, start and path; answered with ABI, ELF flag, build id and code */
    VP_PARSER_CLOSE,     /* a key; not answered */
    VP_PARSER_ASK,       /* keys, offsets and flags; answered with a site for each */
    VP_PARSER_EXPORTS,   /* a key, a flag and prefixes; answered as vp_exports_encode does */
    VP_PARSER_ANSWER,    /* from the child */
    VP_PARSER_CANDIDATE, /* from the child, before an answer: a key, an attempt and a debug link */
};

/* Empties the buffer and begins a message in it. */
void vp_parser_begin(struct vp_buffer *message, enum vp_parser_message kind);
bool vp_parser_send(int link, struct vp_buffer *message);
/* Gives a cursor at the message's kind. It is `bad` if there is no message. */
struct vp_cursor vp_parser_receive(int link, struct vp_buffer *message);

void vp_site_encode(struct vp_buffer *out, const struct vp_site *site);
/* The site borrows from the cursor's bytes and from `room`. Any site that it accepts is safe to unwind by. */
bool vp_site_decode(struct vp_cursor *in, struct vp_site *site, struct vp_rule *room);

/* Answers messages until the link closes. */
int vp_parser_serve(void *unused, int link);
