#include "guest/ram.h"

#include <string.h>

void vp_ram_start(struct vp_ram *ram, const struct vp_guest_memory *memory, uint32_t allowance)
{
    ram->memory = *memory;
    ram->allowance = allowance;
    ram->lasting = NULL;
    vp_ram_forget(ram);
}

void vp_ram_forget(struct vp_ram *ram)
{
    memset(ram->tags, 0, sizeof ram->tags);
}

bool vp_ram_read(struct vp_ram *ram, uint64_t address, void *out, size_t count)
{
    if (ram->allowance == 0)
        return false;
    ram->allowance--;
    size_t within = (size_t)(address % VP_RAM_LINE);
    if (count > VP_RAM_LINE - within)
        return ram->memory.read(ram->memory.context, address, out, count);

    uint64_t line = address - within;
    size_t index = (size_t)((line * UINT64_C(0x9e3779b97f4a7c15)) >> 58) % VP_RAM_LINES;
    if (ram->tags[index] != line + 1) {
        ram->tags[index] = 0;
        if (!ram->memory.read(ram->memory.context, line, ram->lines[index], VP_RAM_LINE))
            return false;
        ram->tags[index] = line + 1;
    }
    memcpy(out, ram->lines[index] + within, count);
    return true;
}
