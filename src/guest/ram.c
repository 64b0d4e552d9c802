#include "guest/ram.h"

#include <string.h>

#include "base/clock.h"

void vp_ram_start(struct vp_ram *ram, const struct vp_guest_memory *memory, uint32_t allowance)
{
    ram->memory = *memory;
    ram->allowance = allowance;
    ram->lasting = NULL;
    ram->shared = NULL;
    ram->checking = false;
    vp_ram_forget(ram);
}

void vp_ram_forget(struct vp_ram *ram)
{
    memset(ram->tags, 0, sizeof ram->tags);
    if (ram->shared)
        ram->shared->void_to = ram->shared->reads;
}

void vp_ram_check_again(struct vp_ram *ram)
{
    memset(ram->tags, 0, sizeof ram->tags);
    ram->checking = true;
}

void vp_ram_keep_pages(struct vp_ram *ram, struct vp_lasting *lasting, uint64_t root, uint64_t now)
{
    if (now > lasting->until || root != lasting->root)
        *lasting = (struct vp_lasting){.root = root, .until = now + VP_SECOND};
    ram->lasting = lasting;
}

void vp_ram_share(struct vp_ram *ram, struct vp_shared_lines *shared, uint64_t time, uint64_t now)
{
    ram->shared = shared;
    if (time >= shared->since) {
        shared->since = now;
        shared->void_to = shared->reads;
    }
}

static bool read_afresh(struct vp_ram *ram, uint64_t address, void *out, size_t count)
{
    if (ram->shared) {
        ram->shared->reads++;
        ram->shared->last_use = ram->checking ? ram->shared->last_use : ram->shared->reads;
    }
    return ram->memory.read(ram->memory.context, address, out, count);
}

static bool read_line(struct vp_ram *ram, uint64_t line, uint8_t out[VP_RAM_LINE])
{
    struct vp_shared_lines *shared = ram->shared;
    if (!shared)
        return read_afresh(ram, line, out, VP_RAM_LINE);
    struct vp_shared_line *kept =
        &shared->lines[(line * UINT64_C(0x9e3779b97f4a7c15)) >> 32 & (VP_SHARED_LINES - 1)];
    if (kept->tag != line + 1 || kept->read <= shared->void_to ||
        (ram->checking && kept->read <= shared->last_use)) {
        kept->tag = 0;
        if (!read_afresh(ram, line, kept->bytes, VP_RAM_LINE))
            return false;
        kept->tag = line + 1;
        kept->read = shared->reads;
    }
    memcpy(out, kept->bytes, VP_RAM_LINE);
    return true;
}

bool vp_ram_read(struct vp_ram *ram, uint64_t address, void *out, size_t count)
{
    if (ram->allowance == 0)
        return false;
    ram->allowance--;
    size_t within = (size_t)(address % VP_RAM_LINE);
    if (count > VP_RAM_LINE - within)
        return read_afresh(ram, address, out, count);

    uint64_t line = address - within;
    size_t index = (size_t)((line * UINT64_C(0x9e3779b97f4a7c15)) >> 58) % VP_RAM_LINES;
    if (ram->tags[index] != line + 1) {
        ram->tags[index] = 0;
        if (!read_line(ram, line, ram->lines[index]))
            return false;
        ram->tags[index] = line + 1;
    }
    memcpy(out, ram->lines[index] + within, count);
    return true;
}
