#include "process/live_cache.h"

#include "base/clock.h"

enum { LINE = 512, LINES = 2048 };

struct vp_live_line {
    uint64_t owner, address, time;
    uint8_t bytes[LINE];
};

bool vp_live_cache_read(struct vp_live_cache *cache, struct vp_address_space *space,
                        struct vp_runtime_sample *sample, uint64_t owner, uint64_t address, void *out,
                        size_t count)
{
    if (count > (size_t)2 * LINE)
        return space->ops->read_data(space, address, out, count, false);
    if (!cache->lines)
        cache->lines = vp_alloc(LINES, sizeof *cache->lines);
    for (size_t done = 0, part; done < count; done += part) {
        size_t into = (size_t)((address + done) % LINE);
        uint64_t start = address + done - into;
        struct vp_live_line *line = &cache->lines[vp_hash_mix(owner, start) % LINES];
        if (line->owner != owner || line->address != start || line->time < space->time) {
            line->address = start;
            line->time = space->reads_at_once ? vp_now() : space->time;
            line->owner = space->ops->read_data(space, start, line->bytes, LINE, false) ? owner : 0;
            if (!line->owner)
                return false;
        }
        sample->read_time = VP_MIN(sample->read_time, line->time);
        sample->now = VP_MAX(sample->now, line->time);
        part = VP_MIN(count - done, LINE - into);
        memcpy((char *)out + done, line->bytes + into, part);
    }
    return true;
}

void vp_live_cache_free(struct vp_live_cache *cache)
{
    free(cache->lines);
    cache->lines = NULL;
}
