/* perfmap.h: names for ranges of generated code, over time, and the lines of "START SIZE NAME" that a JIT
 * compiler writes to /tmp/perf-PID.map. Where entries overlap the later wins, since code is replaced.
 * All zero is empty. */
#pragma once

#include "base/arena.h"
#include "base/map.h"
#include "base/memory.h"

enum { VP_PERFMAP_MAX_LINE = 4096, VP_PERFMAP_MAX_BYTES = 64 << 20 };
enum { VP_PERFMAP_MAX_SEARCHED = 1 << 16 }; /* entries near one address, from the newest */

struct vp_perfmap_entry {
    uint64_t start, size;
    const char *name; /* lives as long as the map; NULL: the code there is gone */
    uint64_t since;
    uint32_t tag; /* the caller's own */
};

struct vp_perfmap_link {
    uint32_t entry, older; /* older: a link's number + 1 */
};

struct vp_perfmap {
    VP_VEC(struct vp_perfmap_entry) entries;
    VP_VEC(struct vp_perfmap_link) links;
    struct vp_map newest; /* from a block of addresses to the number + 1 of its newest link */
    struct vp_arena names;
    bool full; /* it has given up, as it does past VP_PERFMAP_MAX_BYTES */
};

/* Copies the name. */
void vp_perfmap_put(struct vp_perfmap *map, struct vp_perfmap_entry entry);
void vp_perfmap_put_counted(struct vp_perfmap *map, struct vp_perfmap_entry entry, size_t name_length);
/* One line, without its end. The name points into it. */
bool vp_perfmap_parse(const char *line, size_t length, struct vp_perfmap_entry *out, size_t *name_length);
/* Adds the whole lines among the bytes, skipping those that are malformed, and returns how many bytes that
 * was: offer the rest again when the file has grown. */
size_t vp_perfmap_add(struct vp_perfmap *map, const char *bytes, size_t length);

/* Valid until the map grows. */
const struct vp_perfmap_entry *vp_perfmap_find_at(const struct vp_perfmap *map, uint64_t address,
                                                  uint64_t time);
static inline const struct vp_perfmap_entry *vp_perfmap_find(const struct vp_perfmap *map, uint64_t address)
{
    return vp_perfmap_find_at(map, address, UINT64_MAX);
}
/* For lines that may be written after their code has run: the first for this address, unless another of the
 * same time gives it another name. */
const struct vp_perfmap_entry *vp_perfmap_find_first(const struct vp_perfmap *map, uint64_t address);

/* It takes no more entries, and names nothing: one that is left out may replace any other. Its index is
 * freed; the names that it has given stay valid. */
void vp_perfmap_give_up(struct vp_perfmap *map);
size_t vp_perfmap_bytes(const struct vp_perfmap *map);
void vp_perfmap_free(struct vp_perfmap *map);
