#include "source/script/heading.h"

#include <ctype.h>

#include "base/clock.h"
#include "base/text.h"

/* With the space before them. perf pads an id to at least 5 places, a period to 10, and an address to 16. */
enum { MAX_WORDS = 96, ID_WIDTH = 6, PERIOD_WIDTH = 11, ADDRESS_WIDTH = 17 };

struct word {
    char *text;
    size_t length, width;
};

struct words {
    struct word at[MAX_WORDS];
    size_t count;
    bool is_padded; /* some of them are */
};

static void split(char *line, struct words *words)
{
    words->count = 0;
    words->is_padded = strstr(line, "  ");
    for (char *end = line, *at; words->count < MAX_WORDS;) {
        for (at = end; *at == ' ' || *at == '\t'; at++) {
        }
        char *before = end;
        for (end = at; *end && *end != ' ' && *end != '\t'; end++) {
        }
        if (end == at)
            break;
        words->at[words->count++] = (struct word){at, (size_t)(end - at), (size_t)(end - before)};
    }
}

static size_t digits_at(const char *text)
{
    size_t count = 0;
    while (text[count] >= '0' && text[count] <= '9')
        count++;
    return count;
}

static uint64_t number_at(const char *text)
{
    uint64_t value = 0;
    for (; *text >= '0' && *text <= '9'; text++)
        value = value * 10 + (uint64_t)(*text - '0');
    return value;
}

static bool is_number(const struct word *word)
{
    return word->length <= 19 && digits_at(word->text) == word->length;
}

static bool is_address(const struct word *word)
{
    size_t count = 0;
    while (isxdigit((unsigned char)word->text[count]))
        count++;
    return count == word->length && count <= 16;
}

/* Gives the length of a number that may be -1. */
static size_t id_at(const char *text)
{
    return text[0] == '-' && text[1] == '1' ? 2 : digits_at(text);
}

static bool is_pair_of_ids(const struct word *word)
{
    size_t first = id_at(word->text);
    return first > 0 && word->text[first] == '/' && first + 1 < word->length &&
           first + 1 + id_at(word->text + first + 1) == word->length;
}

static bool is_id(const struct word *word)
{
    return (word->length <= 10 && id_at(word->text) == word->length) || is_pair_of_ids(word);
}

static bool is_cpu(const struct word *word)
{
    size_t digits =
        word->text[0] == '[' ? id_at(word->text + 1 + (word->text[1] == '-' && word->text[2] == '0')) : 0;
    return digits > 0 && word->length >= 5 && word->text[word->length - 1] == ']' &&
           word->length - digits <= 3;
}

static bool is_time(const struct word *word)
{
    size_t whole = digits_at(word->text),
           fraction = word->text[whole] == '.' ? digits_at(word->text + whole + 1) : 0;
    return whole > 0 && fraction > 0 && whole + fraction + 2 == word->length &&
           word->text[word->length - 1] == ':';
}

static bool is_date(const struct word *word)
{
    return word->length == 10 && digits_at(word->text) == 4 && word->text[4] == '-' && word->text[7] == '-';
}

/* The letters for the mode. They are padded to six places, which tells them from a name's last word. */
static bool is_misc(const struct word *word)
{
    return word->length <= 3 && strspn(word->text, "KUHGgMESp") == word->length &&
           strspn(word->text + word->length, " ") + word->length >= 6;
}

static bool ends_in_colon(const struct word *word)
{
    return word->length > 1 && word->text[word->length - 1] == ':';
}

static uint64_t time_of(const struct word *word)
{
    uint64_t time = number_at(word->text) * VP_SECOND, unit = VP_SECOND;
    for (const char *at = strchr(word->text, '.') + 1; *at != ':'; at++)
        time += (uint64_t)(*at - '0') * (unit /= 10);
    return time;
}

static uint32_t id_of(const char *text)
{
    return *text == '-' ? UINT32_MAX : (uint32_t)number_at(text);
}

/* The last that is padded as an address and has a symbol: a data address or a weight comes before it. */
static size_t find_address(const struct words *words)
{
    for (size_t i = words->count - (words->count > 0); i-- > 0;)
        if (words->at[i].width >= ADDRESS_WIDTH && is_address(&words->at[i]))
            return i;
    return words->count;
}

/* Without a time before it. A name may have a word that ends in a colon too, as "tmux: server" has. */
static size_t find_event(const struct words *words, size_t end, const struct vp_script_layout *layout)
{
    for (size_t i = 0; i < end; i++) {
        const struct word *word = &words->at[i];
        if (ends_in_colon(word) &&
            (i + 1 == end || memchr(word->text, ':', word->length - 1) ||
             (i > 0 && (is_id(word - 1) || is_cpu(word - 1))) ||
             (is_address(word + 1) && (layout->is_squeezed || word[1].width >= ADDRESS_WIDTH))))
            return i;
    }
    return end;
}

/* Reads the first `count` words from the right. */
static void take_task(const struct words *words, size_t count, const struct vp_script_layout *layout,
                      struct vp_script_heading *out)
{
    const struct word *at = words->at;
    count -= count >= 2 && is_date(&at[count - 2]) ? 2 : 0;
    count -= count >= 1 && is_misc(&at[count - 1]);
    if (count >= 1 && is_cpu(&at[count - 1]))
        out->cpu = id_of(at[--count].text + 1);
    bool needs_padding =
        !layout->is_squeezed && (words->is_padded || !(out->has_time || out->cpu != UINT32_MAX));
    out->has_id =
        count >= 1 && is_id(&at[count - 1]) &&
        (!needs_padding || is_pair_of_ids(&at[count - 1]) || at[count - 1].width + (count == 1) >= ID_WIDTH);
    if (out->has_id && (layout->has_ids || is_pair_of_ids(&at[count - 1]))) {
        const struct word *ids = &at[--count];
        out->pid = id_of(ids->text);
        out->tid = is_pair_of_ids(ids) ? id_of(strchr(ids->text, '/') + 1) : out->pid;
    }
    if (count > 0) {
        at[count - 1].text[at[count - 1].length] = 0;
        out->name = at[0].text;
    }
}

/* Where no time stands between them, the period follows the task's fields. */
static bool is_period(const struct words *words, size_t i, const struct vp_script_layout *layout)
{
    const struct word *word = &words->at[i];
    return is_number(word) && (word->width + (i == 0) >= PERIOD_WIDTH ||
                               (layout->is_squeezed && i > 1 && (is_id(word - 1) || is_cpu(word - 1))));
}

struct vp_script_heading vp_script_parse_heading(char *line, const struct vp_script_layout *layout)
{
    struct vp_script_heading out = {"", "", UINT32_MAX, UINT32_MAX, .cpu = UINT32_MAX};
    struct words words;
    split(line, &words);
    const struct word *at = words.at;
    size_t address = find_address(&words), task_end = 0, event;
    while (task_end < address && !is_time(&at[task_end]) &&
           !vp_starts_with(at[task_end].text, "PERF_RECORD_"))
        task_end++;
    out.has_time = task_end < address && is_time(&at[task_end]);
    if (task_end < address) {
        out.time = out.has_time ? time_of(&at[task_end]) : 0;
        event = task_end + out.has_time;
        if (event < address && is_number(&at[event]) &&
            (at[event].width < ADDRESS_WIDTH - 1 || at[event].length > 10))
            out.period = number_at(at[event++].text);
    } else {
        task_end = event = find_event(&words, address, layout);
        /* With no event either, the task's fields end at the first that is as wide as an address. */
        for (size_t i = 1; event == address && i < task_end; i++)
            if (at[i].width >= ADDRESS_WIDTH && is_address(&at[i]) && !is_pair_of_ids(&at[i - 1]) &&
                !is_misc(&at[i - 1]))
                task_end = i;
        /* The line may start with one, which has no space before it. A name is padded too, but is no number.
         */
        if (event == address && address > 0 && at[0].width == ADDRESS_WIDTH - 1 && is_address(&at[0]) &&
            (at[0].text[0] == '0' || at[0].length >= 12))
            task_end = 0;
        if (task_end > 0 && is_period(&words, task_end - 1, layout))
            out.period = number_at(at[--task_end].text);
    }
    if (event < words.count && vp_starts_with(at[event].text, "PERF_RECORD_")) {
        out.record = at[event].text + strlen("PERF_RECORD_");
    } else if (event < address && ends_in_colon(&at[event])) {
        at[event].text[at[event].length - 1] = 0;
        out.event = at[event++].text;
    }
    if (layout->is_squeezed && event + 1 < address && is_address(&at[event]) && (out.has_time || *out.event))
        address = event;
    out.frame = address < words.count && !out.record ? at[address].text : NULL;
    take_task(&words, task_end, layout, &out);
    return out;
}
