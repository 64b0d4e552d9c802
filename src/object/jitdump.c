#include "object/jitdump.h"

#include "base/cursor.h"
#include "base/jitdump_format.h"

enum { MAX_LINES = 1 << 21, MAX_FILE_BYTES = 16 << 20, LARGEST_CODE = 1 << 28 };

static bool take(struct vp_cursor *c, void *out, size_t size)
{
    const uint8_t *bytes = vp_cursor_take(c, size);
    return bytes && memcpy(out, bytes, size);
}

static uint64_t monotonic_of(const struct vp_jitdump *dump, uint64_t time, const struct vp_jit_clocks *now)
{
    if (dump->clock == VP_JITDUMP_CYCLES && !(now->cycles_per_nanosecond > 0))
        return now->ours;
    double age = dump->clock == VP_JITDUMP_CYCLES
                     ? (double)(int64_t)(now->cycles - time) / now->cycles_per_nanosecond
                 : dump->clock == VP_JITDUMP_REALTIME ? (double)(int64_t)(now->realtime - time)
                                                      : (double)(int64_t)(now->monotonic - time);
    /* What has been read is not in the future, whatever clock its writer has. */
    return !(age > 0) ? now->ours : age < (double)now->ours ? now->ours - (uint64_t)age : 0;
}

static void add_lines(struct vp_jitdump *dump, struct vp_cursor c)
{
    struct vp_jitdump_lines table;
    struct vp_jitdump_line line;
    if (!take(&c, &table, sizeof table) ||
        table.count > MAX_LINES - VP_MIN(dump->lines.count + 1, (size_t)MAX_LINES))
        return;
    size_t first = dump->lines.count;
    const char *file = "";
    for (uint64_t i = 0;
         i < table.count && take(&c, &line, sizeof line) && dump->files.arena.total < MAX_FILE_BYTES; i++) {
        const char *name = vp_cursor_string(&c);
        if (strcmp(name, "\xff") != 0) /* which stands for the one before */
            file = vp_intern_string(&dump->files, name);
        vp_vec_push(&dump->lines, (struct vp_jit_line){line.address - table.address, file, line.number});
    }
    if (dump->lines.count == first)
        return;
    qsort(dump->lines.at + first, dump->lines.count - first, sizeof *dump->lines.at, vp_compare_leading_key);
    vp_vec_push(&dump->lines, (struct vp_jit_line){.offset = UINT64_MAX});
    dump->lines_for = table.address;
    dump->lines_tag = (uint32_t)first + 1;
}

static void add_load(struct vp_jitdump *dump, struct vp_cursor c)
{
    struct vp_jitdump_load load;
    if (!take(&c, &load, sizeof load) || load.size > LARGEST_CODE)
        return;
    const char *name = vp_cursor_string(&c);
    vp_perfmap_put(&dump->names,
                   (struct vp_perfmap_entry){load.code_address, load.size, *name ? name : NULL, dump->latest,
                                             dump->lines_for == load.code_address ? dump->lines_tag : 0});
    if (dump->lines_for == load.code_address)
        dump->lines_tag = 0;
}

static void add_move(struct vp_jitdump *dump, struct vp_cursor c)
{
    struct vp_jitdump_move move;
    if (!take(&c, &move, sizeof move) || move.size > LARGEST_CODE)
        return;
    const struct vp_perfmap_entry *found = vp_perfmap_find(&dump->names, move.from);
    struct vp_perfmap_entry moved =
        found && found->start == move.from ? *found : (struct vp_perfmap_entry){.size = move.size};
    vp_perfmap_put(&dump->names, (struct vp_perfmap_entry){move.from, moved.size, .since = dump->latest});
    moved.start = move.to;
    moved.since = dump->latest;
    if (move.to)
        vp_perfmap_put(&dump->names, moved);
}

static size_t add_header(struct vp_jitdump *dump, struct vp_cursor c)
{
    struct vp_jitdump_header header;
    if (!take(&c, &header, sizeof header))
        return 0;
    dump->damaged = header.magic != VP_JITDUMP_MAGIC || header.size < sizeof header ||
                    header.size > VP_JITDUMP_MAX_RECORD;
    if (dump->damaged || header.size > c.length)
        return 0;
    dump->clock = header.flags & VP_JITDUMP_CYCLE_COUNTER ? VP_JITDUMP_CYCLES : VP_JITDUMP_MONOTONIC;
    return header.size;
}

size_t vp_jitdump_add(struct vp_jitdump *dump, const void *bytes, size_t length,
                      const struct vp_jit_clocks *now)
{
    struct vp_cursor c = vp_cursor_on(bytes, length);
    size_t done = dump->clock == VP_JITDUMP_UNREAD && !dump->damaged ? add_header(dump, c) : 0;
    vp_cursor_seek(&c, done);
    for (struct vp_jitdump_record record;
         dump->clock != VP_JITDUMP_UNREAD && !dump->damaged && take(&c, &record, sizeof record);
         done = c.offset) {
        /* Zeros are room that the writer has made and not yet filled. */
        dump->damaged =
            record.size > VP_JITDUMP_MAX_RECORD || (record.size < sizeof record && record.size > 0);
        struct vp_cursor body = vp_cursor_slice(&c, (uint64_t)record.size - sizeof record);
        if (body.bad || dump->damaged)
            break;
        /* The header has no flag for this clock, and its own time may be on yet another. */
        if (dump->clock == VP_JITDUMP_MONOTONIC && record.time > now->realtime / 2)
            dump->clock = VP_JITDUMP_REALTIME;
        dump->latest = monotonic_of(dump, record.time, now);
        if (record.kind == VP_JITDUMP_LOAD)
            add_load(dump, body);
        else if (record.kind == VP_JITDUMP_MOVE)
            add_move(dump, body);
        else if (record.kind == VP_JITDUMP_LINES)
            add_lines(dump, body);
    }
    return dump->damaged ? length : done;
}

const struct vp_jit_line *vp_jitdump_line(const struct vp_jitdump *dump, const struct vp_perfmap_entry *entry,
                                          uint64_t address)
{
    const struct vp_jit_line *found = NULL;
    for (const struct vp_jit_line *line = entry->tag ? &dump->lines.at[entry->tag - 1] : NULL;
         line && line->file && line->offset <= address - entry->start; line++)
        found = line;
    return found && found->number && *found->file ? found : NULL;
}

void vp_jitdump_free(struct vp_jitdump *dump)
{
    vp_perfmap_free(&dump->names);
    vp_vec_free(&dump->lines);
    vp_intern_free(&dump->files);
}
