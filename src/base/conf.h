/* conf.h: small text files that people edit: the daemon's configuration, daemonrc and lists of mappings. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* The text for vp_next_line, and for the caller to free: without a byte-order mark, and with LF for any line
 * ending. NULL if it cannot be read, is over `limit` bytes or is not text. */
char *vp_conf_read(const char *path, size_t limit, struct vp_err *err);

/* The first # from `from` on that is a comment, as it begins the line or follows a blank; or NULL. */
const char *vp_conf_comment(const char *line, const char *from);
/* Drops, in place, the blanks around `text` and then a pair of quotes. */
char *vp_conf_unquote(char *text);

struct vp_setting {
    const char *name;  /* "": the line is empty or a comment */
    const char *value; /* NULL if it has none */
};
/* Splits "name", "name = value" or "name value" in place. The value loses its quotes and its comment. */
bool vp_conf_split(char *line, struct vp_setting *out, struct vp_err *err) VP_MUST_USE;

/* A path whose leading ~, ~USER or $HOME no shell has expanded. The result is `path` itself, or lasts as long
 * as the program. */
const char *vp_expand_home(const char *path);
