/* text.h: text that people type, and text that we do not trust. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* Writes a character in up to four bytes, and returns how many. */
size_t vp_put_utf8(char *out, uint32_t character);
/* Appends `text` as valid UTF-8 that cannot steer a terminal or break a line: control characters,
 * direction overrides and stray bytes become \xNN. */
void vp_text_escape(struct vp_buffer *out, const char *text, size_t length);
/* The same, as a string for the caller to free. */
char *vp_text_printable(const char *text);
void vp_buffer_printf(struct vp_buffer *out, const char *format, ...) VP_PRINTF(2);

bool vp_starts_with(const char *text, const char *prefix);
bool vp_ends_with(const char *text, const char *suffix);
const char *vp_base_name(const char *path);
/* Drops the blanks around it, in place. */
char *vp_trim(char *text);
/* Cuts the next line off *text, in place, without its LF or CRLF. NULL at the end. */
char *vp_next_line(char **text);
/* Writes 2 * count digits and a NUL. */
void vp_hex(char *out, const uint8_t *bytes, size_t count);
void vp_put_base64(struct vp_buffer *out, const void *bytes, size_t count);

/* The number that follows the first `key` in a text such as /proc's; 0 if there is none, or `text` is NULL.
 */
uint64_t vp_number_after(const char *text, const char *key, int base);
/* The whole of `text` as a decimal number within [least, most]. */
bool vp_parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *out);
/* The same without blanks, in a base of strtoull: 0 takes decimal, 0x hex, or octal after a 0. */
bool vp_parse_integer(const char *text, int base, uint64_t most, uint64_t *out);
/* "0.5s", "10min", "1h30m" or "1 week", as nanoseconds. A number alone counts in `bare_unit`, and is refused
 * if that is 0. */
bool vp_parse_duration(const char *text, uint64_t bare_unit, uint64_t *out);
#define VP_TIME_UNITS "ms, s, min, h, d or w"
/* The same, where a number alone is seconds. */
bool vp_parse_seconds(const char *text, uint64_t *out);
/* "64K", "8MiB" or "1.5 GB", as bytes. K, M, G and T are powers of 1024, and KB and so on of 1000. A number
 * alone counts in `bare_unit`. */
bool vp_parse_size(const char *text, uint64_t bare_unit, uint64_t *out);
/* "0.5" or "0.5%", as a share of one. */
bool vp_parse_percent(const char *text, double *out);

/* "1.2 MB" */
const char *vp_text_size(char out[static 24], uint64_t bytes);

/* Finds what a mistyped word was meant to be: offer each candidate, then read `best` (NULL if none is
 * close). */
struct vp_suggestion {
    const char *typed, *best;
    size_t distance;
};
void vp_suggest(struct vp_suggestion *suggestion, const char *candidate);
