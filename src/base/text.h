/* text.h: text that people type, and text that we do not trust. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* Appends `text` as valid UTF-8 that cannot steer a terminal or break a line: control characters,
 * direction overrides and stray bytes become \xNN. */
void vp_text_escape(struct vp_buffer *out, const char *text, size_t length);
/* The same, as a string for the caller to free. */
char *vp_text_printable(const char *text);

bool vp_starts_with(const char *text, const char *prefix);
bool vp_ends_with(const char *text, const char *suffix);
const char *vp_base_name(const char *path);
/* Cuts the next line off *text, in place, without its LF or CRLF. NULL at the end. */
char *vp_next_line(char **text);
/* Writes 2 * count digits and a NUL. */
void vp_hex(char *out, const uint8_t *bytes, size_t count);

/* The whole of `text` as a decimal number within [least, most]. */
bool vp_parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *out);
/* Seconds, with a fraction or a unit (ms, s, m, h, d), as nanoseconds. */
bool vp_parse_seconds(const char *text, uint64_t *out);
/* "1.2 MB" */
const char *vp_text_size(char out[static 24], uint64_t bytes);

/* Finds what a mistyped word was meant to be: offer each candidate, then read `best` (NULL if none is
 * close). */
struct vp_suggestion {
    const char *typed, *best;
    size_t distance;
};
void vp_suggest(struct vp_suggestion *suggestion, const char *candidate);
