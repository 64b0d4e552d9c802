#include "object/ranges.h"

#include "base/conf.h"
#include "base/text.h"

#define BLANKS " \t\r\n"
#define LIST_FORM "write NAME:0xSTART:0xEND, and a comma before the next"
#define LINE_FORM "write add_mapping NAME 0xSTART 0xEND, or remove_mapping NAME"
enum { MAX_FILE_BYTES = 64 << 20, MAX_COMPLAINTS = 20, MAX_NAME = 1024, MAX_HASHES = 8 };

/* The number at *text, which must not run on into a word. */
static bool take_address(const char **text, uint64_t *out)
{
    const char *digits = *text + strspn(*text, BLANKS);
    digits += digits[0] == '0' && (digits[1] | 0x20) == 'x' ? 2 : 0;
    size_t count = strspn(digits, "0123456789abcdefABCDEF");
    if (count == 0 || count - strspn(digits, "0") > 16 || !strchr(BLANKS ":,-", digits[count]))
        return false;
    *out = strtoull(digits, NULL, 16);
    *text = digits + count + strspn(digits + count, BLANKS);
    return true;
}

static bool add(struct vp_ranges *ranges, const char *name, size_t length, struct vp_range range,
                struct vp_err *err)
{
    VP_FREED char *copy = vp_format("%.*s", (int)length, name);
    name = vp_conf_unquote(copy);
    length = strlen(name);
    if (length == 0 || length > MAX_NAME)
        return vp_fail(err, VP_E_USAGE, "use from 1 to 1024 bytes", "a mapping's name is %s",
                       length ? "too long" : "missing");
    if (range.end <= range.start && !range.removed)
        return vp_fail(err, VP_E_USAGE, "give the address of its end, not its size",
                       "the mapping '%.*s' does not end after its start", (int)length, name);
    range.name = vp_arena_copy(&ranges->names, name, length);
    vp_vec_push(&ranges->list, range);
    return true;
}

/* A name may have colons and commas of its own: it ends at the first colon that two addresses follow. */
static const char *find_addresses(const char *name, const char **rest, struct vp_range *range)
{
    for (const char *colon = name; (colon = strchr(colon, ':')); colon++) {
        const char *at = colon + 1;
        if (take_address(&at, &range->start) && *at && strchr(":,-", *at++) &&
            take_address(&at, &range->end) && (!*at || *at == ',')) {
            *rest = at;
            return colon;
        }
    }
    return NULL;
}

static bool parse_list(struct vp_ranges *ranges, const char *text, struct vp_err *err)
{
    do {
        struct vp_range range = {0};
        const char *name = text + strspn(text, BLANKS), *colon = find_addresses(name, &text, &range);
        /* Such a name has swallowed a mapping that lacks an address. */
        if (!colon || memmem(name, (size_t)(colon - name), ":0x", 3))
            return vp_fail(err, VP_E_USAGE, LIST_FORM, "'%.200s' is not a mapping", name);
        if (!add(ranges, name, (size_t)(colon - name), range, err))
            return false;
        text += strspn(text, BLANKS ",");
    } while (*text);
    return true;
}

bool vp_ranges_parse_list(struct vp_ranges *ranges, const char *text, struct vp_err *err)
{
    size_t before = ranges->list.count;
    bool parsed = parse_list(ranges, text, err);
    ranges->list.count = parsed ? ranges->list.count : before;
    return parsed;
}

static bool take_word(const char **text, const char *word)
{
    size_t length = strlen(word);
    if (strncasecmp(*text, word, length) != 0 || !strchr(BLANKS, (*text)[length]))
        return false;
    *text += length + strspn(*text + length, BLANKS);
    return true;
}

static const char *word_before(const char *start, const char *end)
{
    while (end > start && strchr(BLANKS, end[-1]))
        end--;
    while (end > start && !strchr(BLANKS, end[-1]))
        end--;
    return end;
}

/* One that has no comment. */
static bool parse_line(struct vp_ranges *ranges, const char *line, struct vp_err *err)
{
    if (take_word(&line, "remove_mapping"))
        return add(ranges, line, strlen(line), (struct vp_range){.removed = true}, err);
    take_word(&line, "add_mapping");
    if (vp_ranges_parse_list(ranges, line, err))
        return true;
    struct vp_range range = {0};
    const char *addresses = word_before(line, word_before(line, line + strlen(line))), *at = addresses;
    if (take_address(&at, &range.start) && take_address(&at, &range.end) && !*at)
        return add(ranges, line, (size_t)(addresses - line), range, err);
    return strchr(line, ':') ? false : vp_fail(err, VP_E_USAGE, LINE_FORM, "'%.200s' is not a mapping", line);
}

bool vp_ranges_parse_line(struct vp_ranges *ranges, const char *line, struct vp_err *err)
{
    line += strspn(line, BLANKS);
    if (!*line || *line == '#')
        return true;
    /* A name may hold a # too, as "lambda #2" does. So a comment is one that follows a whole mapping; and
     * after remove_mapping, which has only the name, one that a blank follows. */
    bool removes = take_word(&(const char *){line}, "remove_mapping");
    const char *end = line;
    for (unsigned tries = 1;; tries++, end++) {
        end = tries < MAX_HASHES ? vp_conf_comment(line, end) : NULL;
        if (end && removes && !strchr(BLANKS, end[1]))
            continue;
        VP_FREED char *part = vp_format("%.*s", (int)(end ? (size_t)(end - line) : strlen(line)), line);
        bool parsed = parse_line(ranges, vp_conf_unquote(part), err);
        if (parsed || !end)
            return parsed;
    }
}

bool vp_ranges_read(struct vp_ranges *ranges, const char *path, void (*complain)(const struct vp_err *bad),
                    struct vp_err *err)
{
    VP_FREED char *text = vp_conf_read(path, MAX_FILE_BYTES, err);
    if (!text)
        return false;
    size_t number = 0, complaints = 0;
    for (char *rest = text, *line; (line = vp_next_line(&rest));) {
        struct vp_err bad;
        number++;
        if (vp_ranges_parse_line(ranges, line, &bad) || ++complaints > MAX_COMPLAINTS)
            continue;
        vp_err_set(&bad, bad.kind, bad.remedy, "%s, line %zu is skipped%s: %s", path, number,
                   complaints == MAX_COMPLAINTS ? ", and later ones in silence" : "", bad.cause);
        complain(&bad);
    }
    return true;
}

void vp_ranges_free(struct vp_ranges *ranges)
{
    vp_vec_free(&ranges->list);
    vp_arena_free(&ranges->names);
}
