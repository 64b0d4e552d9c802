#include "guest/linux/jit.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "guest/linux/files.h"
#include "object/map_file.h"

enum {
    MAX_MAPS = 256,
    MAX_BYTES = 256 << 20,
    MOST_FOR_A_SAMPLE = 64 << 20,
    TAIL = 64,
    MAX_OPTION_BYTES = 1 << 20
};
#define RETRY_PERIOD (5 * VP_SECOND)
#define SEARCH_PERIOD (200 * VP_MILLISECOND)

struct vp_jit_map {
    uint64_t leader, start_time, execs; /* whose it is */
    char name[32];
    uint64_t dentry, next_search;
    struct vp_file_identity file;
    const struct vp_kernel *kernel;
    uint64_t parsed, next_retry;
    uint8_t tail[TAIL]; /* the last bytes parsed: if they change, the file was not just appended to */
    bool is_current;
    uint64_t known_from; /* the end of the last page that was not cached */
    bool mid_line;       /* the line that began there goes on */
    struct vp_map_file names;
    bool read_options, keeps_frame_pointers;
};

void vp_jit_maps_free(struct vp_jit_maps *maps)
{
    VP_EACH (map, &maps->all) {
        vp_map_file_free(&(*map)->names);
        free(*map);
    }
    vp_vec_free(&maps->all);
}

static size_t bytes_of(const struct vp_jit_maps *maps)
{
    size_t bytes = 0;
    VP_EACH (map, &maps->all)
        bytes += vp_map_file_bytes(&(*map)->names);
    return bytes;
}

static struct vp_jit_map *entry_for(struct vp_jit_maps *maps, const struct vp_kernel *kernel,
                                    const struct vp_guest_task *task)
{
    uint64_t start_time = vp_peek(kernel, task->leader, VP_F_TASK_START);
    struct vp_jit_map *found = NULL;
    if (bytes_of(maps) > MAX_BYTES) {
        VP_EACH (map, &maps->all) {
            vp_map_file_tidy(&(*map)->names);
            vp_map_file_shrink(&(*map)->names, vp_map_file_bytes(&(*map)->names) / 2);
        }
    }
    if (bytes_of(maps) > MAX_BYTES)
        vp_jit_maps_free(maps);
    VP_EACH (map, &maps->all) {
        if ((*map)->leader == task->leader && (*map)->start_time == start_time &&
            (*map)->execs == task->identity.execs)
            found = *map;
    }
    if (found)
        return found;
    if (maps->all.count >= MAX_MAPS)
        vp_jit_maps_free(maps);
    found = vp_new(struct vp_jit_map);
    *found =
        (struct vp_jit_map){.leader = task->leader, .start_time = start_time, .execs = task->identity.execs};
    snprintf(found->name, sizeof found->name, "perf-%" PRIu32 ".map", vp_task_own_pid(kernel, task));
    vp_vec_push(&maps->all, found);
    return found;
}

/* Nobody removes these files, so one may be left from an earlier process with the same pid. */
static bool predates_process(const struct vp_kernel *kernel, const struct vp_jit_map *map,
                             const struct vp_file_identity *file)
{
    uint64_t to_wall_clock = vp_peek(kernel, kernel->at.timekeeper, VP_F_CLOCK_OFFSET);
    uint64_t coarseness = file->nanoseconds ? 20 * VP_MILLISECOND : VP_SECOND;
    return to_wall_clock &&
           file->seconds * VP_SECOND + file->nanoseconds + coarseness < map->start_time + to_wall_clock;
}

static bool read_content(void *context, uint64_t offset, void *out, size_t count)
{
    const struct vp_jit_map *map = context;
    return vp_file_read(map->kernel, map->file.cache, offset, out, count);
}

static bool read_tail(struct vp_jit_map *map, uint8_t out[TAIL])
{
    size_t count = (size_t)VP_MIN(map->parsed - map->known_from, (uint64_t)TAIL);
    memset(out, 0, TAIL);
    return read_content(map, map->parsed - count, out, count);
}

static bool is_appended_to(struct vp_jit_map *map, const struct vp_file_identity *file)
{
    uint8_t tail[TAIL];
    return file->inode == map->file.inode && file->number == map->file.number &&
           file->generation == map->file.generation && file->size > map->file.size && read_tail(map, tail) &&
           memcmp(tail, map->tail, TAIL) == 0;
}

static void start_at(struct vp_jit_map *map, uint64_t offset)
{
    vp_map_file_free(&map->names);
    map->parsed = map->known_from = offset;
    map->mid_line = offset > 0;
}

/* A page that is not cached may replace any line before it, but none after it. */
static void read_on(struct vp_jit_map *map)
{
    char page[VP_PAGE];
    for (uint64_t end = VP_MIN(map->file.size, map->parsed + MOST_FOR_A_SAMPLE); map->parsed < end;) {
        size_t count = (size_t)VP_MIN(end - map->parsed, VP_PAGE - map->parsed % VP_PAGE), first = 0;
        if (!read_content(map, map->parsed, page, count)) {
            if (map->kernel->space.ram->allowance == 0)
                break;
            start_at(map, map->parsed + count);
            continue;
        }
        for (; map->mid_line && first < count; first++)
            map->mid_line = page[first] != '\n';
        vp_map_file_add(&map->names, map->parsed + first, page + first, count - first, 0);
        map->parsed += count;
    }
    read_tail(map, map->tail);
}

static void catch_up(struct vp_jit_map *map, const struct vp_file_identity *file, uint64_t time)
{
    bool retry = map->known_from > 0 && map->parsed == map->file.size && time >= map->next_retry &&
                 vp_peek(map->kernel, file->cache, VP_F_CACHE_PAGES) * VP_PAGE >= file->size;
    if (retry)
        map->next_retry = time + RETRY_PERIOD;
    if (retry || (memcmp(file, &map->file, sizeof *file) != 0 && !is_appended_to(map, file)))
        start_at(map, 0);
    map->file = *file;
    if (map->parsed < file->size)
        read_on(map);
    map->is_current = map->parsed == file->size;
}

struct vp_jit_map *vp_jit_map_of(struct vp_jit_maps *maps, const struct vp_kernel *kernel,
                                 const struct vp_guest_task *task, uint64_t time)
{
    struct vp_jit_map *map = entry_for(maps, kernel, task);
    map->kernel = kernel;
    map->is_current = false;
    vp_map_file_tidy(&map->names);
    uint64_t cache = vp_dentry_cache(kernel, map->dentry, map->name);
    if (!cache && time >= map->next_search) {
        map->next_search = time + SEARCH_PERIOD;
        map->dentry = vp_file_in_tmp(kernel, task->identity.address, map->name);
        cache = vp_dentry_cache(kernel, map->dentry, map->name);
    }
    struct vp_file_identity file = vp_file_identify(kernel, cache);
    if (file.inode && file.size < VP_MAP_FILE_MAX_SIZE && !predates_process(kernel, map, &file))
        catch_up(map, &file, time);
    return map;
}

bool vp_jit_map_find(struct vp_jit_map *map, uint64_t address, struct vp_perfmap_entry *out)
{
    return map->is_current &&
           vp_map_file_find(&map->names, (struct vp_bytes){read_content, map, map->parsed}, address, 0, out);
}

/* The environment follows the arguments, and may hold options too. */
bool vp_jit_map_keeps_frame_pointers(struct vp_jit_map *map, const struct vp_guest_task *task,
                                     const struct vp_space *space)
{
    static const char on[] = "-XX:+PreserveFramePointer", off[] = "-XX:-PreserveFramePointer";
    if (map->read_options)
        return map->keeps_frame_pointers;
    map->read_options = true;
    uint64_t start = vp_peek(map->kernel, task->identity.mm, VP_F_MM_ARGUMENTS);
    uint64_t end = vp_peek(map->kernel, task->identity.mm, VP_F_MM_ENVIRONMENT_END);
    size_t count = (size_t)VP_MIN(end - start, (uint64_t)MAX_OPTION_BYTES);
    VP_FREED char *text = vp_alloc(count + 1, 1);
    map->keeps_frame_pointers = vp_space_read(space, start, text, count) &&
                                memmem(text, count, on, strlen(on)) && !memmem(text, count, off, strlen(off));
    return map->keeps_frame_pointers;
}
