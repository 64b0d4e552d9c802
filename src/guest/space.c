#include "guest/space.h"

#include <string.h>

#include "base/memory.h"

static bool walk_none(const struct vp_space *space, uint64_t address, struct vp_translation *out, bool *large)
{
    (void)out;
    *large = false;
    return space->paging == VP_PAGING_OFF && address <= UINT32_MAX;
}

const struct vp_paging_format *vp_paging_format(uint32_t paging)
{
    static const struct vp_paging_format none = {.word = 4, .walk = walk_none, .page_size = VP_PAGE};
    static const struct vp_paging_format *const formats[] = {
        [VP_PAGING_OFF] = &none,
        [VP_PAGING_32] = &vp_paging_32,
        [VP_PAGING_PAE] = &vp_paging_pae,
        [VP_PAGING_4_LEVEL] = &vp_paging_4_level,
        [VP_PAGING_5_LEVEL] = &vp_paging_5_level,
    };
    if (paging >= VP_PAGING_ARM64 && paging < VP_PAGING_END)
        return &vp_paging_arm64[(paging - VP_PAGING_ARM64) / VP_PAGING_WIDTHS];
    return paging < VP_COUNT(formats) ? formats[paging] : &none;
}

uint64_t vp_space_entry(const struct vp_space *space, uint64_t place, unsigned width,
                        bool (*lasts)(uint64_t entry))
{
    struct vp_lasting *lasting = space->ram->lasting;
    bool may_last = lasts && place && lasting && lasting->root && lasting->root == space->root;
    struct vp_lasting_entry *kept = may_last ? &lasting->entries[place % VP_LASTING_ENTRIES] : NULL;
    uint64_t entry = 0;
    if (kept && kept->place == place)
        return kept->value;
    if (!vp_ram_read(space->ram, place, &entry, width))
        return 0;
    if (kept && lasts(entry))
        *kept = (struct vp_lasting_entry){place, entry};
    return entry;
}

uint64_t vp_space_table(const struct vp_space *space)
{
    return space->root & vp_paging_format(space->paging)->root_mask;
}

static bool walk(const struct vp_space *space, bool *large, uint64_t address, struct vp_translation *out)
{
    *out = (struct vp_translation){address, VP_PAGE - address % VP_PAGE, true, true, true, false};
    return vp_paging_format(space->paging)->walk(space, address, out, large);
}

bool vp_space_translate(const struct vp_space *space, uint64_t address, struct vp_translation *out)
{
    struct vp_lasting *lasting = space->ram->lasting;
    uint64_t within = address % VP_LARGE_PAGE, start = address - within;
    bool large = false;
    if (!lasting || !lasting->root || lasting->root != space->root || start == 0)
        return walk(space, &large, address, out);
    struct vp_lasting_page *page =
        &lasting->pages[(start * UINT64_C(0x9e3779b97f4a7c15) >> 56) % VP_LASTING_PAGES];
    if (page->address == start) {
        *out = (struct vp_translation){page->physical + within, VP_LARGE_PAGE - within, false,
                                       page->writable,          page->executable,       false};
        return true;
    }
    bool mapped = walk(space, &large, address, out);
    if (large && !out->user)
        *page = (struct vp_lasting_page){start, out->physical - within, out->writable, out->executable};
    return mapped;
}

/* Reads a run of adjacent pages at once; if RAM ends within it, what there is. */
static size_t copy_run(struct vp_ram *ram, uint64_t physical, uint8_t *out, size_t count)
{
    if (count == 0 || vp_ram_read(ram, physical, out, count))
        return count;
    size_t done = 0, part = (size_t)(VP_PAGE - physical % VP_PAGE);
    for (; part < count - done && vp_ram_read(ram, physical + done, out + done, part); part = VP_PAGE)
        done += part;
    return done;
}

size_t vp_space_copy(const struct vp_space *space, uint64_t address, void *out, size_t count)
{
    uint8_t *bytes = out;
    size_t done = 0, run = 0;
    uint64_t run_start = 0;
    struct vp_translation page;
    while (done + run < count && address + done + run >= address &&
           vp_space_translate(space, address + done + run, &page)) {
        if (page.physical != run_start + run) {
            size_t copied = copy_run(space->ram, run_start, bytes + done, run);
            done += copied;
            if (copied < run)
                return done;
            run_start = page.physical;
            run = 0;
        }
        run += (size_t)VP_MIN(page.span, count - done - run);
    }
    return done + copy_run(space->ram, run_start, bytes + done, run);
}

bool vp_space_number(const struct vp_space *space, uint64_t address, unsigned width, uint64_t *out)
{
    uint64_t value = 0;
    bool read = width <= sizeof value && vp_space_read(space, address, &value, width);
    *out = read ? value : 0;
    return read;
}

bool vp_space_string(const struct vp_space *space, uint64_t address, char *out, size_t size)
{
    size_t done = 0;
    bool read = true, ended = false;
    while (read && !ended && done < size - 1) {
        size_t part = VP_MIN(size - 1 - done, (size_t)(VP_RAM_LINE - (address + done) % VP_RAM_LINE));
        read = vp_space_read(space, address + done, out + done, part);
        ended = read && memchr(out + done, 0, part);
        done += read ? part : 0;
    }
    out[done] = 0;
    return read;
}
