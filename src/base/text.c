#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"

#define BLANKS " \t\r\n"
#define NO_BREAK_SPACE "\xc2\xa0"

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

void vp_buffer_printf(struct vp_buffer *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    VP_FREED char *text = vp_vformat(format, args);
    va_end(args);
    vp_buffer_put(out, text, strlen(text));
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

char *vp_trim(char *text)
{
    for (size_t blanks; (blanks = vp_starts_with(text, NO_BREAK_SPACE) ? 2 : strspn(text, BLANKS));)
        text += blanks;
    for (char *end = text + strlen(text); end > text; *end = 0) {
        if (strchr(BLANKS, end[-1]))
            end--;
        else if (end - text >= 2 && strcmp(end - 2, NO_BREAK_SPACE) == 0)
            end -= 2;
        else
            break;
    }
    return text;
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

void vp_put_base64(struct vp_buffer *out, const void *bytes, size_t count)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t done = 0; done < count; done += 3) {
        uint8_t in[3] = {0};
        size_t taken = VP_MIN(count - done, sizeof in);
        memcpy(in, (const uint8_t *)bytes + done, taken);
        uint32_t bits = (uint32_t)in[0] << 16 | (uint32_t)in[1] << 8 | in[2];
        for (size_t i = 0; i < 4; i++)
            vp_buffer_put(out, i <= taken ? &digits[bits >> (18 - 6 * i) & 63] : "=", 1);
    }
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

bool vp_parse_integer(const char *text, int base, uint64_t most, uint64_t *out)
{
    char *end;
    errno = 0;
    *out = strtoull(text, &end, base);
    return isxdigit((unsigned char)*text) && !*end && errno == 0 && *out <= most;
}

uint64_t vp_number_after(const char *text, const char *key, int base)
{
    const char *found = text ? strstr(text, key) : NULL;
    return found ? strtoull(found + strlen(key), NULL, base) : 0;
}

/* Takes a decimal number and the letters after it. `unit` is empty if there are none. */
static bool take_quantity(const char **text, double *number, char unit[static 16])
{
    const char *at = *text;
    size_t length = strspn(at, "0123456789.");
    char digits[32] = "", *end;
    if (length >= sizeof digits)
        return false;
    *number = strtod(memcpy(digits, at, length), &end);
    at += length + strspn(at + length, BLANKS);
    size_t letters = 0;
    for (; letters < 15 && isalpha((unsigned char)*at); at++)
        unit[letters++] = *at;
    unit[letters] = 0;
    *text = at + strspn(at, BLANKS);
    return length > 0 && !*end;
}

/* 0 if it is no unit. A capital M is none: to systemd it is a month. */
static uint64_t time_unit(const char *unit)
{
    static const struct {
        const char *names[5];
        uint64_t length;
    } units[] = {
        {{"us", "usec", "microsecond", "microseconds"}, VP_MICROSECOND},
        {{"ms", "msec", "millisecond", "milliseconds"}, VP_MILLISECOND},
        {{"s", "sec", "secs", "second", "seconds"}, VP_SECOND},
        {{"m", "min", "mins", "minute", "minutes"}, 60 * VP_SECOND},
        {{"h", "hr", "hrs", "hour", "hours"}, 3600 * VP_SECOND},
        {{"d", "day", "days"}, 86400 * VP_SECOND},
        {{"w", "week", "weeks"}, 604800 * VP_SECOND},
    };
    for (size_t i = 0; i < VP_COUNT(units) && strcmp(unit, "M") != 0; i++)
        for (size_t j = 0; j < VP_COUNT(units[i].names) && units[i].names[j]; j++)
            if (strcasecmp(unit, units[i].names[j]) == 0)
                return units[i].length;
    return 0;
}

bool vp_parse_duration(const char *text, uint64_t bare_unit, uint64_t *out)
{
    double total = 0;
    uint64_t before = UINT64_MAX;
    text += strspn(text, BLANKS);
    do {
        double number;
        char name[16];
        if (!take_quantity(&text, &number, name))
            return false;
        /* Zero is the same in any unit. */
        bool bare = !*name && !*text && before == UINT64_MAX;
        uint64_t unit = !bare ? time_unit(name) : number > 0 ? bare_unit : 1;
        if (unit == 0 || unit >= before)
            return false;
        total += number * (double)unit;
        before = unit;
    } while (*text);
    if (total >= 4e18)
        return false;
    *out = (uint64_t)(total + 0.5);
    return true;
}

bool vp_parse_seconds(const char *text, uint64_t *out)
{
    return vp_parse_duration(text, VP_SECOND, out);
}

bool vp_parse_size(const char *text, uint64_t bare_unit, uint64_t *out)
{
    static const char prefixes[] = "KMGT";
    double number;
    char name[16];
    text += strspn(text, BLANKS);
    if (!take_quantity(&text, &number, name) || *text)
        return false;
    const char *prefix = *name ? strchr(prefixes, toupper((unsigned char)*name)) : NULL,
               *rest = name + (prefix != NULL);
    bool decimal = strcasecmp(rest, "B") == 0,
         binary = prefix && (strcasecmp(rest, "iB") == 0 || strcasecmp(rest, "i") == 0);
    if (*rest && !decimal && !binary)
        return false;
    number *= *name ? 1 : (double)bare_unit;
    for (ptrdiff_t power = prefix ? prefix - prefixes + 1 : 0; power > 0; power--)
        number *= decimal ? 1000 : 1024;
    if (number >= 9e18)
        return false;
    *out = (uint64_t)(number + 0.5);
    return true;
}

bool vp_parse_percent(const char *text, double *out)
{
    char *end;
    *out = strtod(text, &end) / 100;
    const char *unit = end + strspn(end, " ");
    return end == text + strspn(text, "0123456789.") && (!*unit || strcmp(unit, "%") == 0) && *out > 0 &&
           *out <= 10000;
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

size_t vp_put_utf8(char *out, uint32_t character)
{
    size_t count = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (size_t i = count - 1; i > 0; i--, character >>= 6)
        out[i] = (char)(0x80 | (character & 0x3f));
    out[0] = (char)(count == 1 ? character : (0xf00u >> count | character));
    return count;
}
