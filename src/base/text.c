#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"

/* The length of the harmless UTF-8 character at `at`, or 0. */
static size_t harmless_character(const uint8_t *at, size_t left)
{
    if (at[0] < 0x80)
        return at[0] >= 0x20 && at[0] != 0x7f;
    size_t length = at[0] >= 0xf8 ? 0 : at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : at[0] >= 0xc0 ? 2 : 0;
    if (length == 0 || length > left)
        return 0;
    uint32_t code = at[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3fu);
    }
    static const uint32_t least[] = {[2] = 0xa0 /* past the C1 controls */, [3] = 0x800, [4] = 0x10000};
    bool valid = code >= least[length] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
    bool reorders = code == 0x61c || code == 0x200e || code == 0x200f || (code >= 0x2028 && code <= 0x202e) ||
                    (code >= 0x2066 && code <= 0x2069);
    return valid && !reorders ? length : 0;
}

void vp_text_escape(struct vp_buffer *out, const char *text, size_t length)
{
    const uint8_t *bytes = (const uint8_t *)text;
    size_t copied = 0;
    for (size_t i = 0; i < length;) {
        size_t step = harmless_character(bytes + i, length - i);
        if (step == 0) {
            char escape[5] = "\\x";
            vp_hex(escape + 2, bytes + i, 1);
            vp_buffer_put(out, bytes + copied, i - copied);
            vp_buffer_put(out, escape, 4);
            copied = i + 1;
        }
        i += step ? step : 1;
    }
    vp_buffer_put(out, bytes + copied, length - copied);
}

char *vp_text_printable(const char *text)
{
    struct vp_buffer out = {0};
    vp_text_escape(&out, text, strlen(text));
    return vp_buffer_text(&out);
}

bool vp_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool vp_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), wanted = strlen(suffix);
    return length >= wanted && strcmp(text + length - wanted, suffix) == 0;
}

const char *vp_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash && slash[1] ? slash + 1 : path;
}

char *vp_next_line(char **text)
{
    char *line = *text;
    if (!line || !*line)
        return NULL;
    char *end = strchrnul(line, '\n');
    *text = *end ? end + 1 : end;
    if (end > line && end[-1] == '\r')
        end--;
    *end = 0;
    return line;
}

void vp_hex(char *out, const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        *out++ = "0123456789abcdef"[bytes[i] >> 4];
        *out++ = "0123456789abcdef"[bytes[i] & 15];
    }
    *out = 0;
}

bool vp_parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *out)
{
    text += strspn(text, " ");
    if (!isdigit((unsigned char)*text))
        return false;
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 10);
    return errno == 0 && !end[strspn(end, " \n")] && *out >= least && *out <= most;
}

bool vp_parse_seconds(const char *text, uint64_t *out)
{
    static const struct {
        const char *suffix;
        uint64_t scale;
    } units[] = {
        {"", VP_SECOND},       {"s", VP_SECOND},        {"ms", VP_MILLISECOND},
        {"m", 60 * VP_SECOND}, {"h", 3600 * VP_SECOND}, {"d", 86400 * VP_SECOND},
    };
    text += strspn(text, " ");
    char *end;
    double value = strtod(text, &end);
    if (end == text || end > text + strspn(text, "0123456789."))
        return false;
    for (size_t i = 0; i < VP_COUNT(units); i++) {
        double nanoseconds = value * (double)units[i].scale;
        if (strcmp(end, units[i].suffix) == 0 && nanoseconds < 4e18) {
            *out = (uint64_t)(nanoseconds + 0.5);
            return true;
        }
    }
    return false;
}

const char *vp_text_size(char out[static 24], uint64_t bytes)
{
    if (bytes < 1000)
        snprintf(out, 24, "%" PRIu64 " B", bytes);
    else if (bytes < 1000000)
        snprintf(out, 24, "%.1f kB", (double)bytes / 1e3);
    else
        snprintf(out, 24, "%.1f MB", (double)bytes / 1e6);
    return out;
}

enum { LONGEST_WORD = 48 };

/* Insertions, deletions, substitutions and swaps of neighbours each count one. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t cost[LONGEST_WORD + 1][LONGEST_WORD + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            size_t best = i + j;
            if (i > 0 && j > 0) {
                bool differ = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
                best = VP_MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
                best = VP_MIN(best, cost[i - 1][j - 1] + differ);
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = VP_MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a_length][b_length];
}

void vp_suggest(struct vp_suggestion *suggestion, const char *candidate)
{
    size_t typed = strlen(suggestion->typed), length = strlen(candidate);
    if (typed > LONGEST_WORD || length > LONGEST_WORD)
        return;
    size_t distance = edit_distance(suggestion->typed, typed, candidate, length);
    if (typed >= 3 && vp_starts_with(candidate, suggestion->typed))
        distance = VP_MIN(distance, 1u);
    if (distance <= (typed + 2) / 3 && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}
