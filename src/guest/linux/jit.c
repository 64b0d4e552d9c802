#include "guest/linux/jit.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "guest/linux/files.h"

enum { MAX_MAPS = 256, MAX_BYTES = 2 * VP_PERFMAP_MAX_BYTES, CHUNK = 64 * 1024, TAIL = 64 };
#define SEARCH_PERIOD (200 * VP_MILLISECOND)

struct vp_jit_map {
    uint64_t leader, start_time, execs; /* whose it is */
    char name[32];
    uint64_t dentry, next_search;
    struct vp_file_identity file;
    uint64_t parsed;
    uint8_t tail[TAIL]; /* the last bytes parsed: if they change, the file was not just appended to */
    struct vp_perfmap names;
};

void vp_jit_maps_free(struct vp_jit_maps *maps)
{
    VP_EACH (map, &maps->all) {
        vp_perfmap_free(&(*map)->names);
        free(*map);
    }
    vp_vec_free(&maps->all);
}

static struct vp_jit_map *entry_for(struct vp_jit_maps *maps, const struct vp_kernel *kernel,
                                    const struct vp_guest_task *task)
{
    uint64_t start_time = vp_peek(kernel, task->leader, VP_F_TASK_START);
    struct vp_jit_map *found = NULL;
    size_t bytes = 0;
    VP_EACH (map, &maps->all) {
        bytes += vp_perfmap_bytes(&(*map)->names);
        if ((*map)->leader == task->leader && (*map)->start_time == start_time &&
            (*map)->execs == task->identity.execs)
            found = *map;
    }
    if (found && bytes <= MAX_BYTES)
        return found;
    if (bytes > MAX_BYTES || maps->all.count >= MAX_MAPS)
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

static bool read_tail(const struct vp_kernel *kernel, const struct vp_jit_map *map, uint8_t out[TAIL])
{
    size_t count = (size_t)VP_MIN(map->parsed, (uint64_t)TAIL);
    memset(out, 0, TAIL);
    return vp_file_read(kernel, map->file.cache, map->parsed - count, out, count);
}

static bool catch_up(const struct vp_kernel *kernel, struct vp_jit_map *map,
                     const struct vp_file_identity *file)
{
    uint8_t tail[TAIL];
    bool appended = file->inode == map->file.inode && file->number == map->file.number &&
                    file->generation == map->file.generation && file->size > map->file.size &&
                    read_tail(kernel, map, tail) && memcmp(tail, map->tail, TAIL) == 0;
    if (!appended) {
        vp_perfmap_free(&map->names);
        map->parsed = 0;
    }
    map->file = *file;
    VP_FREED char *chunk = vp_alloc(CHUNK, 1);
    for (size_t count = CHUNK; count == CHUNK;) {
        count = (size_t)VP_MIN(file->size - map->parsed, (uint64_t)CHUNK);
        if (!vp_file_read(kernel, file->cache, map->parsed, chunk, count))
            return false;
        size_t used = vp_perfmap_add(&map->names, chunk, count);
        if (used == 0 && count == CHUNK)
            return false;
        map->parsed += used;
    }
    return read_tail(kernel, map, map->tail);
}

const struct vp_perfmap *vp_jit_map_of(struct vp_jit_maps *maps, const struct vp_kernel *kernel,
                                       const struct vp_guest_task *task, uint64_t time)
{
    struct vp_jit_map *map = entry_for(maps, kernel, task);
    uint64_t cache = vp_dentry_cache(kernel, map->dentry, map->name);
    if (!cache && time >= map->next_search) {
        map->next_search = time + SEARCH_PERIOD;
        map->dentry = vp_file_in_tmp(kernel, task->identity.address, map->name);
        cache = vp_dentry_cache(kernel, map->dentry, map->name);
    }
    struct vp_file_identity file = vp_file_identify(kernel, cache);
    if (!file.inode || file.size > VP_PERFMAP_MAX_BYTES || predates_process(kernel, map, &file))
        return NULL;
    if (memcmp(&file, &map->file, sizeof file) == 0 || catch_up(kernel, map, &file))
        return &map->names;
    map->file = (struct vp_file_identity){0};
    map->dentry = 0;
    map->next_search = time + SEARCH_PERIOD;
    return NULL;
}
