#include "object/map_file.h"

#include "base/clock.h"

enum {
    MAX_RECENT_LINES = VP_PERFMAP_MAX_SEARCHED, /* so that no search among them is cut short */
    MAX_RECENT_BYTES = 16 << 20,
    MAX_RANGES = 1 << 20,
    MAX_NEEDED_BYTES = 16 << 20,
    MAX_GIVEN_BYTES = 64 << 20,
    LONGEST_LINE = VP_PERFMAP_MAX_LINE + 64,
    BLOCK = 64 << 10,
};

/* Ranges of more than a block are read at 25 MB a second, after a first gigabyte. */
#define TIME_PER_BYTE UINT64_C(40)
#define READING_CREDIT (40 * VP_SECOND)

typedef void line_taker(void *context, uint64_t offset, const char *line, size_t length);

static void close_line(struct vp_open_line *open, line_taker *take, void *context)
{
    if (open->text.count > 0)
        take(context, open->offset, (const char *)open->text.at, open->text.count);
    open->text.count = 0;
}

/* A NUL ends a line too: a file that was emptied under its writer begins with them. */
static void split_lines(struct vp_open_line *open, uint64_t offset, const char *bytes, size_t count,
                        line_taker *take, void *context)
{
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count &&
               ((uint8_t)bytes[end] > '\r' || (bytes[end] && bytes[end] != '\n' && bytes[end] != '\r')))
            end++;
        if (open->text.count == 0)
            open->offset = offset + start;
        vp_buffer_put(&open->text, bytes + start, VP_MIN(end - start, LONGEST_LINE - open->text.count));
        if (end < count)
            close_line(open, take, context);
    }
}

static void forget_needed(struct vp_map_file *file)
{
    vp_perfmap_free(&file->needed);
    vp_vec_free(&file->found);
}

static void index_recent(struct vp_map_file *file)
{
    if (file->restarted) {
        VP_EACH (range, &file->index)
            file->forgot_until = VP_MAX(file->forgot_until, range->since);
        for (size_t i = 0; i < file->former_lines; i++)
            file->forgot_until = VP_MAX(file->forgot_until, file->recent.entries.at[i].since);
        vp_vec_free(&file->index);
    }
    if (file->recent.entries.count > 0)
        vp_line_index_add(&file->index, file->recent.entries.at + file->former_lines,
                          file->recent.entries.count - file->former_lines, file->recent_base);
    vp_line_index_coarsen(&file->index, MAX_RANGES);
    vp_perfmap_free(&file->recent);
    forget_needed(file);
    file->restarted = false;
    file->former_lines = 0;
}

struct adding {
    struct vp_map_file *file;
    uint64_t since;
};

static void add_line(void *context, uint64_t offset, const char *line, size_t length)
{
    const struct adding *adding = context;
    struct vp_map_file *file = adding->file;
    struct vp_perfmap *recent = &file->recent;
    struct vp_perfmap_entry entry;
    size_t name_length;
    if (!vp_perfmap_parse(line, length, &entry, &name_length))
        return;
    if (recent->entries.count >= MAX_RECENT_LINES || vp_perfmap_bytes(recent) > MAX_RECENT_BYTES ||
        (recent->entries.count > file->former_lines && offset - file->recent_base > UINT32_MAX))
        index_recent(file);
    if (recent->entries.count == file->former_lines)
        file->recent_base = offset;
    entry.since = adding->since;
    entry.tag = (uint32_t)(offset - file->recent_base);
    vp_perfmap_put_counted(recent, entry, name_length);
    file->lines++;
}

void vp_map_file_add(struct vp_map_file *file, uint64_t offset, const char *bytes, size_t count,
                     uint64_t since)
{
    struct adding adding = {file, since};
    if (offset != file->taken)
        close_line(&file->open, add_line, &adding);
    split_lines(&file->open, offset, bytes, count, add_line, &adding);
    file->taken = offset + count;
}

void vp_map_file_end(struct vp_map_file *file)
{
    close_line(&file->open, add_line, &(struct adding){file, UINT64_MAX});
}

void vp_map_file_restart(struct vp_map_file *file)
{
    file->taken = file->open.text.count = 0;
    file->restarted = true;
    file->former_lines = file->recent.entries.count;
}

void vp_map_file_forget(struct vp_map_file *file)
{
    vp_map_file_restart(file);
    index_recent(file);
}

/* Finds the last line for an address among those of a range, and how far around it that answer holds. */
struct search {
    const struct vp_line_range *range;
    uint64_t address, low, high;
    struct vp_perfmap_entry line; /* size 0: there is none */
    struct vp_buffer name;
};

static void consider_line(void *context, uint64_t offset, const char *line, size_t length)
{
    struct search *search = context;
    struct vp_perfmap_entry entry;
    size_t name_length;
    if (offset - search->range->offset > search->range->span ||
        !vp_perfmap_parse(line, length, &entry, &name_length))
        return;
    uint64_t last = entry.start + entry.size - 1;
    if (last < search->address) {
        search->low = VP_MAX(search->low, last + 1);
    } else if (entry.start > search->address) {
        search->high = VP_MIN(search->high, entry.start - 1);
    } else {
        search->low = VP_MAX(search->range->start, entry.start);
        search->high = VP_MIN(search->range->last, last);
        search->line = entry;
        search->name.count = 0;
        vp_buffer_put(&search->name, entry.name, name_length);
    }
}

static bool may_read(struct vp_map_file *file, uint64_t count)
{
    if (count <= BLOCK)
        return true;
    uint64_t now = vp_now(), until = VP_MAX(file->reading_until, now) + count * TIME_PER_BYTE;
    if (until > now + READING_CREDIT)
        return false;
    file->reading_until = until;
    return true;
}

static bool read_range(struct vp_map_file *file, struct vp_bytes content, struct search *search)
{
    uint64_t at = search->range->offset, end = VP_MIN(at + search->range->span + LONGEST_LINE, file->taken);
    if (file->restarted || !may_read(file, end - at))
        return false;
    VP_FREED char *block = vp_realloc(NULL, BLOCK, 1);
    struct vp_open_line open = {0};
    for (size_t count; at < end; at += count) {
        count = (size_t)VP_MIN(end - at, (uint64_t)BLOCK);
        if (!vp_bytes_read(&content, at, block, count))
            break;
        split_lines(&open, at, block, count, consider_line, search);
    }
    close_line(&open, consider_line, search);
    vp_buffer_free(&open.text);
    /* The file may have been rewritten since we last looked. */
    return at == end && (!search->range->name_hash ||
                         (search->line.size &&
                          search->range->name_hash == vp_line_name_hash(vp_buffer_text(&search->name))));
}

static const struct vp_perfmap_entry *remember(struct vp_map_file *file, struct search *search)
{
    if (vp_perfmap_bytes(&file->needed) > MAX_NEEDED_BYTES || file->needed.entries.count >= MAX_RECENT_LINES)
        forget_needed(file);
    if (search->line.size)
        vp_vec_push(&file->found, search->line);
    else if (search->high - search->low == UINT64_MAX) /* wider than a size can say */
        search->low = search->high = search->address;
    vp_perfmap_put(&file->needed,
                   (struct vp_perfmap_entry){search->low, search->high - search->low + 1,
                                             vp_buffer_text(&search->name),
                                             .tag = search->line.size ? (uint32_t)file->found.count : 0});
    return &file->needed.entries.at[file->needed.entries.count - 1];
}

/* False if the file cannot tell. Otherwise *out is the line, or NULL if there is none. */
static bool find_indexed(struct vp_map_file *file, struct vp_bytes content, const struct vp_line_range *range,
                         uint64_t address, const struct vp_perfmap_entry **out)
{
    const struct vp_perfmap_entry *known = vp_perfmap_find(&file->needed, address);
    struct search search = {range, address, range->start, .high = range->last};
    if (!known && read_range(file, content, &search))
        known = remember(file, &search);
    vp_buffer_free(&search.name);
    if (!known)
        return false;
    if (known->tag)
        file->found.at[known->tag - 1].name = known->name;
    *out = known->tag ? &file->found.at[known->tag - 1] : NULL;
    return true;
}

static const struct vp_perfmap_entry *find(struct vp_map_file *file, struct vp_bytes content,
                                           uint64_t address, uint64_t time)
{
    const struct vp_perfmap_entry *line = vp_perfmap_find_at(&file->recent, address, time);
    const struct vp_line_range *range = line ? NULL : vp_line_index_find(&file->index, address);
    if (range &&
        ((range->since > time && range->contested) || !find_indexed(file, content, range, address, &line)))
        return NULL;
    if (line && (!range || range->since <= time))
        return line;
    /* Any line for it came after its code had run. */
    const struct vp_perfmap_entry *first = vp_perfmap_find_first(&file->recent, address);
    if (time < file->forgot_until)
        return NULL;
    if (!line)
        return first;
    return !vp_perfmap_find(&file->recent, address) || (first && strcmp(first->name, line->name) == 0) ? line
                                                                                                       : NULL;
}

bool vp_map_file_find(struct vp_map_file *file, struct vp_bytes content, uint64_t address, uint64_t time,
                      struct vp_perfmap_entry *out)
{
    const struct vp_perfmap_entry *line = find(file, content, address, time);
    if (!line || file->given.arena.total > MAX_GIVEN_BYTES)
        return false;
    *out = (struct vp_perfmap_entry){line->start, line->size,
                                     .name = vp_intern_string(&file->given, line->name)};
    return true;
}

void vp_map_file_tidy(struct vp_map_file *file)
{
    if (file->given.arena.total > VP_MIB)
        vp_intern_free(&file->given);
}

size_t vp_map_file_bytes(const struct vp_map_file *file)
{
    return vp_perfmap_bytes(&file->recent) + file->index.count * sizeof *file->index.at +
           vp_perfmap_bytes(&file->needed) + file->found.count * sizeof *file->found.at +
           file->given.arena.total;
}

void vp_map_file_shrink(struct vp_map_file *file, size_t most_bytes)
{
    if (vp_map_file_bytes(file) <= most_bytes)
        return;
    index_recent(file);
    vp_line_index_coarsen(&file->index, most_bytes / 2 / sizeof *file->index.at);
}

void vp_map_file_free(struct vp_map_file *file)
{
    vp_buffer_free(&file->open.text);
    vp_perfmap_free(&file->recent);
    vp_vec_free(&file->index);
    forget_needed(file);
    vp_intern_free(&file->given);
    *file = (struct vp_map_file){0};
}
