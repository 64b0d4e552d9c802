/* Folded stacks: "THREAD;frame;...;leaf COUNT" on each line, with the marks of docs/reports.md. */
#include <ctype.h>
#include <inttypes.h>

#include "base/text.h"
#include "source/folded/counts.h"
#include "source/importer.h"
#include "source/summary.h"

enum { MAX_TITLE_LINES = 8 };
#define BLANKS " \t"

struct reader {
    struct vp_import_job *job;
    struct vp_summary summary;
    struct vp_text_line line;
    struct vp_count_scale scale;
    uint64_t total;
    uint64_t stacks;                       /* lines that have a count */
    uint64_t two_counts, first_two_counts; /* how many of them seem to have two, and the first's number */
    bool has_frames;                       /* a line has had a semicolon */
    char *title;                           /* a name that may be a title's, while no other line has it */
    uint64_t title_number, skipped_title;
    VP_VEC(char *) names;
    VP_VEC(struct vp_frame) frames;
};

/* NULL if the line is blank or a comment. */
static char *trimmed(char *line)
{
    line = vp_without_mark(line);
    line += strspn(line, BLANKS);
    size_t length = strlen(line);
    while (length > 0 && strchr(BLANKS "\x1a", line[length - 1]))
        line[--length] = 0;
    return length == 0 || (line[0] == '#' && (line[1] == ' ' || !strchr(line, ';'))) ? NULL : line;
}

static char *last_word(char *line)
{
    char *word = line + strlen(line);
    while (word > line && !strchr(BLANKS, word[-1]))
        word--;
    return word;
}

/* Cuts the last word off a trimmed line; NULL unless it begins like a number, and is no date or time. */
static char *cut_count(char *line, char *separator)
{
    char *word = last_word(line);
    const char *digits = word + (*word == '-');
    if (word == line || !isdigit((uint8_t)*digits) || (strpbrk(digits, "-/:") && !strcasestr(digits, "e-")))
        return NULL;
    *separator = word[-1];
    for (char *end = word; strchr(BLANKS, end[-1]);)
        *--end = 0;
    return word;
}

static bool recognises(const uint8_t *start, size_t count)
{
    if (memchr(start, 0, count))
        return false;
    for (size_t at = 0, titles = 0, length; at < count && titles <= MAX_TITLE_LINES; at += length + 1) {
        length = vp_line_length(start + at, count - at);
        VP_FREED char *copy = vp_format("%.*s", (int)length, start + at);
        char *line = trimmed(copy);
        if (!line)
            continue;
        if (strchr(line, ';'))
            return cut_count(line, &(char){0}) || length > 4096;
        if (strchr("{<", *line))
            return vp_starts_with(line, "<module>");
        if (titles++ == 0 && cut_count(line, &(char){0}))
            return true;
    }
    return false;
}

static bool cut_suffix(char *name, const char *suffix)
{
    bool found = vp_ends_with(name, suffix) && strlen(name) > strlen(suffix);
    if (found)
        name[strlen(name) - strlen(suffix)] = 0;
    return found;
}

static bool is_address_then_bracket(const char *text)
{
    size_t digits = vp_starts_with(text, "0x") ? strspn(text + 2, "0123456789abcdef") : 0;
    return digits > 0 && digits <= 16 && strcmp(text + 2 + digits, "]") == 0;
}

static struct vp_frame parse_frame(struct reader *reader, char *name, uint32_t machine)
{
    struct vp_frame frame = {.machine = machine};
    if (cut_suffix(name, "_[k]"))
        frame.mode = VP_MODE_KERNEL;
    else if (cut_suffix(name, "_[h]"))
        frame.mode = VP_MODE_HYPERVISOR;
    else if (cut_suffix(name, "_[j]"))
        frame.flags = VP_FRAME_JIT;
    else if (cut_suffix(name, "_[s]"))
        frame.flags = VP_FRAME_INTERPRETED;
    char *plus = strrchr(name, '+');
    if (vp_starts_with(name, "[unknown ") && is_address_then_bracket(strchr(name, ' ') + 1)) {
        frame.address = strtoull(strchr(name, ' ') + 1, NULL, 16);
        frame.unnamed = VP_UNNAMED_NOT_IMPORTED;
    } else if (name[0] == '[' && plus && is_address_then_bracket(plus + 1)) {
        *plus = 0;
        frame.image = vp_summary_image(&reader->summary, name + 1, VP_MODE_USER, NULL);
        frame.address = strtoull(plus + 1, NULL, 16);
        frame.unnamed = VP_UNNAMED_NOT_IMPORTED;
    } else {
        frame.symbol = *name ? name : "[unknown]";
    }
    return frame;
}

static bool runs_user_code(const struct vp_sample *sample)
{
    for (const struct vp_frame *frame = sample->frames; frame < sample->frames + sample->depth; frame++)
        if (frame->mode == VP_MODE_USER && (frame->image || (frame->symbol && frame->symbol[0] != '[')))
            return true;
    return false;
}

static bool emit_stack(struct reader *reader, char *stack, uint64_t count)
{
    reader->names.count = reader->frames.count = 0;
    for (char *name; (name = strsep(&stack, ";"));)
        vp_vec_push(&reader->names, name);
    char **first = reader->names.at, **end = first + reader->names.count;
    const char *guest = NULL;
    if (end - first > 1 && vp_starts_with(*first, "[guest ") && cut_suffix(*first, "]"))
        guest = *first++ + strlen("[guest ");
    /* A line of one name is both a thread and its only frame. */
    struct vp_sample sample = {.weight = 1, .task = {VP_NO_TASK, VP_NO_TASK, *first, *first, ""}};
    first += end - first > 1;
    if (end - first > 1 && strcmp(*first, "[truncated]") == 0) {
        sample.end = VP_END_IMPORTED_TRUNCATED;
        first++;
    }
    if (!vp_summary_machine(&reader->summary, guest, &sample.machine))
        return false;
    while (end > first)
        vp_vec_push(&reader->frames, parse_frame(reader, *--end, sample.machine));
    sample.frames = reader->frames.at;
    sample.depth = reader->frames.count;
    /* An idle CPU runs no user code, so this is a thread that gave itself the name. */
    if (strcmp(sample.task.thread, "[idle]") == 0 && runs_user_code(&sample))
        sample.task.process = sample.task.thread = "\\x5bidle]";
    sample.inferred = count - VP_MAX(count / reader->scale.factor, 1u);
    vp_summary_sample(&reader->summary, &sample, count);
    return true;
}

/* A title that ends in a number looks like a thread without frames: "Profile of 2026", "Samples: 1200". */
static void watch_for_title(struct reader *reader, const char *stack)
{
    size_t length = strcspn(stack, ";");
    if (reader->title && strlen(reader->title) == length && strncmp(stack, reader->title, length) == 0) {
        free(reader->title);
        reader->title = NULL;
    } else if (!reader->title && !reader->has_frames && !stack[length] && stack[0] != '[' &&
               (isupper((uint8_t)stack[0]) || strpbrk(stack, BLANKS "=") || vp_ends_with(stack, ":"))) {
        reader->title = vp_strdup(stack);
        reader->title_number = reader->line.number;
    }
    reader->has_frames |= stack[length] != 0;
}

/* A difference has two counts on each line. A name may end in a number too, as "worker 3" does. */
static void watch_for_two_counts(struct reader *reader, char *stack, char separator)
{
    const char *word = last_word(stack);
    if (word > stack && word[-1] == separator && *word && !word[strspn(word, "0123456789.")] &&
        reader->two_counts++ == 0)
        reader->first_two_counts = reader->line.number;
}

static bool is_sum(const struct reader *reader, const char *stack, uint64_t count)
{
    return reader->has_frames && count == reader->total && !strchr(stack, ';') &&
           (strcasestr(stack, "total") || strcasecmp(stack, "sum") == 0);
}

/* What only the whole file can tell. */
static bool check_doubts(const struct reader *reader, struct vp_err *err)
{
    if (reader->two_counts > 0 &&
        reader->two_counts + (reader->title != NULL && reader->has_frames) >= reader->stacks)
        return vp_fail(
            err, VP_E_CORRUPT,
            "give virtprof diff the two files that it was made from; if the first number is part of a "
            "name, put a tab before the count",
            "line %" PRIu64 " has two counts, as all do: this is a difference of two profiles",
            reader->first_two_counts);
    if (reader->title && reader->has_frames)
        return vp_fail(err, VP_E_CORRUPT,
                       "put '# ' before a title; move a stack below the first one that has frames",
                       "line %" PRIu64 " may be a title, or a stack of the one name '%.60s'",
                       reader->title_number, reader->title);
    return true;
}

static bool take_line(struct reader *reader, struct vp_err *err)
{
    static const char remedy[] = "each line is a stack, a space and a count, as in: app;main;parse 12";
    uint64_t number = reader->line.number, count;
    if (reader->line.text.count > VP_MAX_LINE ||
        strlen(vp_buffer_text(&reader->line.text)) != reader->line.text.count)
        return vp_fail(err, VP_E_CORRUPT, remedy, "line %" PRIu64 " is over 16 MiB long, or is not text",
                       number);
    char *line = trimmed(vp_buffer_text(&reader->line.text));
    if (!line)
        return true;
    char separator = 0, *word = cut_count(line, &separator);
    if (!reader->line.ended && (!word || reader->job->feed->cut)) {
        reader->job->origin.incomplete = true;
        return true;
    }
    if (!word && reader->stacks == 0 && !strchr(line, ';')) {
        reader->skipped_title = number;
        return true;
    }
    if (!word)
        return vp_fail(err, VP_E_CORRUPT, remedy, "line %" PRIu64 " does not end in a count", number);
    if (!vp_parse_count(&reader->scale, word, &count))
        return vp_fail(err, VP_E_CORRUPT, remedy, "line %" PRIu64 ": '%.40s' is not a count", number, word);
    if (is_sum(reader, line, count))
        return vp_fail(err, VP_E_CORRUPT, "remove it, or put '# ' before it",
                       "line %" PRIu64 " is the sum of the lines above it, not a stack", number);
    reader->stacks++;
    watch_for_two_counts(reader, line, separator);
    watch_for_title(reader, line);
    if ((reader->total += count) > VP_MAX_SAMPLE_COUNT)
        return vp_fail(err, VP_E_UNSUPPORTED, "use a larger unit", "line %" PRIu64 ": the counts pass 2^53",
                       number);
    return count == 0 || emit_stack(reader, line, count) ||
           vp_fail(err, VP_E_UNSUPPORTED, NULL, "line %" PRIu64 ": there are too many guests", number);
}

/* Counts are stored whole, so their fractions have to be known before the first is. */
static bool choose_scale(struct reader *reader, struct vp_err *err)
{
    struct vp_feed *feed = reader->job->feed;
    if (!vp_feed_make_seekable(feed, err))
        return false;
    while (vp_feed_line(feed, &reader->line)) {
        char *line = trimmed(vp_buffer_text(&reader->line.text)),
             *word = line ? cut_count(line, &(char){0}) : NULL;
        if (word)
            vp_count_scale_see(&reader->scale, word, reader->line.number);
    }
    reader->line.number = 0;
    return vp_count_scale_settle(&reader->scale, err) && vp_feed_rewind(feed, err);
}

static bool read_folded(struct vp_import_job *job, struct vp_err *err)
{
    struct reader reader = {.job = job, .summary = {.sink = &job->sink, .method = "imported folded stacks"}};
    vp_summary_counter(&reader.summary, 0, "samples", 0);
    bool ok = choose_scale(&reader, err);
    while (ok && vp_feed_line(job->feed, &reader.line))
        ok = take_line(&reader, err);
    ok = ok && check_doubts(&reader, err);
    job->origin.incomplete |= job->feed->cut;
    uint32_t host;
    if (ok && reader.summary.machines.keys.count == 0)
        vp_summary_machine(&reader.summary, NULL, &host);
    if (ok && job->origin.incomplete)
        vp_emit_note(&job->sink, 0, "the folded stacks are cut short; the whole lines are shown", "");
    if (ok && reader.scale.factor > 1)
        vp_emit_notef(&job->sink, 0, "", "the counts have fractions, and are shown multiplied by %" PRIu64,
                      reader.scale.factor);
    if (ok && reader.skipped_title)
        vp_emit_notef(&job->sink, 0, "",
                      "line %" PRIu64 " has neither frames nor a count, and is skipped as a title",
                      reader.skipped_title);
    if (ok && reader.two_counts)
        vp_emit_notef(
            &job->sink, 0, "",
            "line %" PRIu64
            " ends in two numbers; as other lines do not, the first is taken for part of a name, not "
            "for a difference's count",
            reader.first_two_counts);
    free(reader.title);
    vp_summary_free(&reader.summary);
    vp_buffer_free(&reader.line.text);
    vp_vec_free(&reader.names);
    vp_vec_free(&reader.frames);
    return ok;
}

const struct vp_importer vp_folded_importer = {recognises, read_folded};
