#include "guest/x86/paging.h"

#include "base/cursor.h"
#include "base/memory.h"

enum { PRESENT = 1, WRITABLE = 2, USER = 4, LARGE = 0x80, PAGE_SHIFT = 12, LARGE_PAGE = 2 << 20 };
#define NO_EXECUTE (UINT64_C(1) << 63)
#define FRAME UINT64_C(0x000ffffffffff000)

struct format {
    unsigned levels, index_bits, entry_bytes;
    unsigned largest_page; /* the highest level, from 0, whose entries can be pages */
    uint64_t root_mask;
};

static const struct format formats[] = {
    [VP_PAGING_32] = {2, 10, 4, 1, 0xfffff000},
    [VP_PAGING_PAE] = {3, 9, 8, 1, 0xffffffe0},
    [VP_PAGING_4_LEVEL] = {4, 9, 8, 2, FRAME},
    [VP_PAGING_5_LEVEL] = {5, 9, 8, 2, FRAME},
};

uint64_t vp_space_table(const struct vp_space *space)
{
    return space->paging < VP_COUNT(formats) ? space->root & formats[space->paging].root_mask : 0;
}

static bool is_canonical(uint32_t paging, uint64_t address)
{
    if (vp_paging_word(paging) == 4)
        return address <= UINT32_MAX;
    return (uint64_t)vp_sign_extend(address, paging == VP_PAGING_5_LEVEL ? 57 : 48) == address;
}

static bool walk(const struct vp_space *space, bool *large, uint64_t address, struct vp_translation *out)
{
    *out = (struct vp_translation){address, VP_PAGE - address % VP_PAGE, true, true, true};
    if (space->paging >= VP_COUNT(formats) || !is_canonical(space->paging, address))
        return false;
    const struct format *format = &formats[space->paging];
    uint64_t table = vp_space_table(space);
    for (unsigned level = format->levels; level-- > 0;) {
        unsigned shift = PAGE_SHIFT + level * format->index_bits;
        uint64_t size = UINT64_C(1) << shift, entry = 0;
        uint64_t index = (address >> shift) & ((1u << format->index_bits) - 1);
        out->span = size - address % size;
        if (!vp_ram_read(space->ram, table + index * format->entry_bytes, &entry, format->entry_bytes) ||
            !(entry & PRESENT))
            return false;
        if (space->paging != VP_PAGING_PAE || level != 2) { /* PAE's top entries hold no rights */
            out->user &= (entry & USER) != 0;
            out->writable &= (entry & WRITABLE) != 0;
            out->executable &= !(entry & NO_EXECUTE);
        }
        table = entry & FRAME;
        if (level == 0 || (level <= format->largest_page && (entry & LARGE))) {
            *large = level > 0;
            out->physical = (table & ~(size - 1)) | address % size;
            if (space->paging == VP_PAGING_32 && level == 1)
                out->physical |= (entry >> 13 & 0xff) << 32; /* PSE-36 */
            break;
        }
    }
    return true;
}

bool vp_space_translate(const struct vp_space *space, uint64_t address, struct vp_translation *out)
{
    struct vp_lasting *lasting = space->ram->lasting;
    uint64_t within = address % LARGE_PAGE, start = address - within;
    bool large = false;
    if (!lasting || !lasting->root || lasting->root != space->root || start == 0)
        return walk(space, &large, address, out);
    struct vp_lasting_page *page =
        &lasting->pages[(start * UINT64_C(0x9e3779b97f4a7c15) >> 56) % VP_LASTING_PAGES];
    if (page->address == start) {
        *out = (struct vp_translation){page->physical + within, LARGE_PAGE - within, false, page->writable,
                                       page->executable};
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
