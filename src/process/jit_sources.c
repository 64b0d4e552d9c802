#include "process/jit_sources.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"

#define CLOCK_SLACK (20 * VP_MILLISECOND)
#define READING_SLICE (10 * VP_MILLISECOND) /* then the samples have their turn */
#define PROMPT (250 * VP_MILLISECOND)
enum { MAX_NOTES = 20, MAX_BYTES_OF_ALL = 512 << 20, ALWAYS_KEPT = 1 << 20, MAX_DUMP_BYTES = 1 << 30 };

void vp_jit_sources_free(struct vp_jit_sources *sources)
{
    sources->context->bytes -= sources->bytes;
    vp_tail_close(&sources->map_file);
    vp_tail_close(&sources->dump_file);
    sources->generator->ops->free(sources->generator);
    vp_map_file_free(&sources->map);
    vp_jitdump_free(&sources->dump);
    vp_perfmap_free(&sources->listed[0]);
    vp_perfmap_free(&sources->listed[1]);
}

void vp_jit_note(struct vp_jit_sources *sources, const char *remedy, const char *format, ...)
{
    char text[400];
    int start = snprintf(text, sizeof text, "process %u: ", sources->generator->pid);
    va_list args;
    va_start(args, format);
    vsnprintf(text + start, sizeof text - (size_t)start, format, args);
    va_end(args);
    if (sources->context->notes++ < MAX_NOTES)
        vp_emit_note(&sources->context->sink, 0, text, remedy);
}

static bool uses_jvm(const struct vp_jit_sources *sources)
{
    return sources->generator->jvm && sources->generator->jvm != VP_JVM_REFUSED && !sources->dump_file.file;
}

static void say_refused(struct vp_jit_sources *sources, bool *said, const char *folder, const char *name)
{
    if (!*said)
        vp_jit_note(sources, "remove it", "%s%s is not read: it is no regular file of that process's user",
                    folder, name);
    *said = true;
}

void vp_jit_take_dump(struct vp_jit_sources *sources, struct vp_growing_file *file)
{
    if (!file) {
        say_refused(sources, &sources->said_dump_refused, "", "the jitdump file that it mapped");
    } else if (vp_tail_open(&sources->dump_file, file)) {
        sources->dump.clock = VP_JITDUMP_UNREAD;
        sources->dump_lags = true;
    }
}

/* Nobody removes these files, so one may be left from an earlier process with the same pid. */
static bool is_from_before(const struct vp_jit_sources *sources, const struct vp_tail *file)
{
    return file->status.written + CLOCK_SLACK < VP_MAX(sources->generator->born, sources->generator->started);
}

static struct vp_growing_file *open_in_tmp(struct vp_jit_sources *sources, const char *format,
                                           bool *said_refused)
{
    VP_FREED char *name = vp_format(format, sources->generator->inner_pid);
    bool refused = false;
    struct vp_growing_file *file = sources->generator->ops->open_in_tmp(sources->generator, name, &refused);
    if (refused)
        say_refused(sources, said_refused, "/tmp/", name);
    return file;
}

void vp_jit_look_for_map(struct vp_jit_sources *sources)
{
    if (uses_jvm(sources))
        return;
    sources->generator->ops->refresh(sources->generator);
    struct vp_growing_file *file = sources->dump_file.file ? NULL
                                                           : open_in_tmp(sources, ".oprofile/jitdump/%u.dump",
                                                                         &sources->said_dump_refused);
    if (file)
        vp_jit_take_dump(sources, file);
    if (file && is_from_before(sources, &sources->dump_file))
        vp_tail_close(&sources->dump_file);
    file = open_in_tmp(sources, "perf-%u.map", &sources->said_refused);
    if (file && vp_tail_open(&sources->map_file, file) && is_from_before(sources, &sources->map_file))
        vp_tail_skip(&sources->map_file);
}

static void recount(struct vp_jit_sources *sources)
{
    uint64_t bytes = vp_map_file_bytes(&sources->map) + vp_perfmap_bytes(&sources->dump.names) +
                     vp_perfmap_bytes(&sources->listed[0]) + vp_perfmap_bytes(&sources->listed[1]) +
                     sources->dump.lines.count * sizeof *sources->dump.lines.at +
                     sources->dump.files.arena.total;
    sources->context->bytes += bytes - sources->bytes;
    sources->bytes = bytes;
}

/* Many processes, each within its own limit, must not exhaust the recorder between them. */
static void count_bytes(struct vp_jit_sources *sources, struct vp_perfmap *growing)
{
    recount(sources);
    if (sources->bytes > ALWAYS_KEPT && sources->context->bytes > MAX_BYTES_OF_ALL) {
        vp_perfmap_give_up(growing);
        recount(sources);
    }
}

static void count_map_bytes(struct vp_jit_sources *sources)
{
    recount(sources);
    /* By halves, since a finer index is quicker. */
    if (sources->context->bytes > MAX_BYTES_OF_ALL) {
        vp_map_file_shrink(&sources->map, VP_MAX(vp_map_file_bytes(&sources->map) / 2, (size_t)ALWAYS_KEPT));
        recount(sources);
    }
}

/* False at the end of the file. */
static bool read_piece_of_map(struct vp_jit_sources *sources)
{
    struct vp_tail *file = &sources->map_file;
    vp_tail_skip_hole(file);
    bool read = !sources->map_too_large && vp_tail_read(file);
    if (file->restarted)
        vp_map_file_restart(&sources->map);
    if (file->skipped)
        vp_map_file_forget(&sources->map);
    sources->mid_line = file->skipped || (sources->mid_line && !file->restarted);
    file->restarted = file->skipped = false;
    size_t first = 0;
    for (; sources->mid_line && first < file->unread.count; first++)
        sources->mid_line = file->unread.at[first] != '\n';
    if (read && file->offset >= VP_MAP_FILE_MAX_SIZE) {
        vp_jit_note(sources, VP_SMALLER_MAP, "its perf map is over 1 TiB, so it is not used");
        vp_map_file_forget(&sources->map);
        sources->map_too_large = true;
    } else if (read) {
        vp_map_file_add(&sources->map, file->offset - file->unread.count + first,
                        (char *)file->unread.at + first, file->unread.count - first, file->status.written);
        count_map_bytes(sources);
    }
    file->unread.count = 0;
    return read;
}

static bool read_map(struct vp_jit_sources *sources, bool end)
{
    uint64_t before = sources->map.lines, now = vp_now();
    struct vp_jit_context *context = sources->context;
    if (now > context->slice_end + READING_SLICE)
        context->slice_end = now + READING_SLICE;
    bool lagged = sources->map_lags, more;
    unsigned ends = 0;
    /* After the last piece, one more call finds the end. */
    do
        more = read_piece_of_map(sources);
    while (more && (vp_now() < context->slice_end ||
                    (sources->map_file.offset == sources->map_file.status.size && ++ends == 1)));
    sources->map_lags = more || (sources->map_file.stalled && !sources->map_too_large);
    if (end && !sources->map_lags)
        vp_map_file_end(&sources->map);
    return !sources->map_lags && (lagged || sources->map.lines > before);
}

static bool read_dump(struct vp_jit_sources *sources)
{
    struct vp_tail *file = &sources->dump_file;
    struct vp_jitdump *dump = &sources->dump;
    size_t before = dump->names.entries.count;
    bool was_damaged = dump->damaged;
    while (!dump->damaged && !dump->names.full && vp_tail_read(file)) {
        struct vp_jit_clocks now = sources->generator->ops->clocks(sources->generator);
        dump->damaged = file->skipped;
        vp_buffer_consume(&file->unread, vp_jitdump_add(dump, file->unread.at, file->unread.count, &now));
        count_bytes(sources, &dump->names);
        dump->damaged |= file->offset >= MAX_DUMP_BYTES;
    }
    /* A buffer is written when it is full, which is hardly ever at the end of a record. */
    bool grew = dump->names.entries.count > before;
    if (grew)
        sources->dump_lags = file->unread.count > 0 ||
                             VP_MAX(dump->names.entries.at[before].since, sources->context->began) + PROMPT <
                                 file->status.written;
    if (dump->damaged && !was_damaged)
        vp_jit_note(sources, "start the process again, or have it write a perf map instead",
                    "its jitdump file is damaged, partly out of reach or over 1 GiB, so it names no code "
                    "from here on");
    return grew;
}

bool vp_jit_read_files(struct vp_jit_sources *sources, bool end)
{
    bool grew = false;
    if (end || sources->map_lags || vp_tail_has_news(&sources->map_file))
        grew |= read_map(sources, end);
    if (end || vp_tail_has_news(&sources->dump_file))
        grew |= read_dump(sources);
    if (!sources->said_full && (sources->dump.names.full || sources->listed[0].full)) {
        vp_jit_note(sources, "start the process again, or record fewer such processes at once",
                    "its jitdump file or its JVM has more than 64 MiB of names, or all processes more than "
                    "512 MiB, so these are not used");
        sources->said_full = true;
    }
    return grew;
}

bool vp_jit_ask_jvm(struct vp_jit_sources *sources)
{
    struct vp_perfmap map = {0};
    if (!uses_jvm(sources))
        return false;
    if (sources->generator->ops->ask_jvm(sources->generator, &map)) {
        vp_perfmap_free(&sources->listed[1]);
        sources->listed[1] = sources->listed[0];
        sources->listed[0] = map;
        sources->listed_at = vp_now();
        count_bytes(sources, &sources->listed[0]);
        return true;
    }
    if (sources->generator->jvm == VP_JVM_REFUSED)
        vp_jit_note(sources,
                    "allow it, or start it with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
                    "the JVM cannot be asked for the names of its code: %s", sources->generator->jvm_refusal);
    return false;
}

bool vp_jit_is_current(const struct vp_jit_sources *sources, uint64_t time)
{
    if (uses_jvm(sources))
        return time < sources->listed_at;
    return !sources->map_lags &&
           (!sources->dump_file.file || !sources->dump_lags || time < sources->dump.latest);
}

/* Between two of a JVM's maps, an address that has changed hands could have been either's. */
static const struct vp_perfmap_entry *find_listed(const struct vp_jit_sources *sources, uint64_t address,
                                                  uint64_t time)
{
    if (sources->listed[0].full)
        return NULL;
    const struct vp_perfmap_entry *after = vp_perfmap_find(&sources->listed[0], address);
    const struct vp_perfmap_entry *before =
        time < sources->listed_at ? vp_perfmap_find(&sources->listed[1], address) : NULL;
    return !after ? before : !before || strcmp(before->name, after->name) == 0 ? after : NULL;
}

bool vp_jit_look_up(struct vp_jit_sources *sources, uint64_t address, uint64_t time, struct vp_late_name *out,
                    uint32_t *size)
{
    const struct vp_jitdump *dump = &sources->dump;
    const struct vp_perfmap_entry *entry =
        dump->damaged && time > dump->latest ? NULL : vp_perfmap_find_at(&dump->names, address, time);
    const struct vp_jit_line *line = entry ? vp_jitdump_line(dump, entry, address) : NULL;
    struct vp_perfmap_entry in_map;
    if (!entry && !(entry = find_listed(sources, address, time))) {
        struct vp_bytes content = vp_tail_bytes(&sources->map_file, sources->map.taken);
        if (sources->map_lags || !vp_map_file_find(&sources->map, content, address, time, &in_map))
            return false;
        entry = &in_map;
    }
    *out = (struct vp_late_name){NULL,
                                 address,
                                 1,
                                 entry->name,
                                 (uint32_t)(address - entry->start),
                                 line ? line->file : "",
                                 line ? line->number : 0};
    *size = (uint32_t)entry->size;
    return true;
}
