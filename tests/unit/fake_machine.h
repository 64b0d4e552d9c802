/* fake_machine.h: RAM and page tables for tests, built from the processor manuals' formats. */
#pragma once

#include "base/cursor.h"
#include "base/memory.h"
#include "guest/space.h"

enum { FAKE_RAM = 16 << 20, PAGE_WRITE = 2, PAGE_USER = 4 };
#define PAGE_NO_EXECUTE (UINT64_C(1) << 63)

struct machine {
    uint8_t *bytes;
    uint64_t used;
    unsigned reads;
    struct vp_guest_memory memory;
    struct vp_ram ram;
    struct vp_space space;
};

static inline bool machine_read(void *context, uint64_t address, void *out, size_t count)
{
    struct machine *machine = context;
    machine->reads++;
    if (address > FAKE_RAM || count > FAKE_RAM - address)
        return false;
    memcpy(out, machine->bytes + address, count);
    return true;
}

static inline uint64_t machine_pages(struct machine *machine, size_t bytes)
{
    uint64_t first = machine->used;
    machine->used += (bytes + VP_PAGE - 1) / VP_PAGE * VP_PAGE;
    return first;
}

/* Call it after changing memory that has been read. */
static inline void machine_refresh(struct machine *machine)
{
    vp_ram_start(&machine->ram, &machine->memory, 1 << 20);
}

static inline struct machine *machine_new(enum vp_paging paging)
{
    struct machine *machine = vp_new(struct machine);
    machine->bytes = vp_alloc(FAKE_RAM, 1);
    machine->used = 2 * VP_PAGE;
    machine->memory = (struct vp_guest_memory){machine_read, machine};
    machine->space = (struct vp_space){&machine->ram, machine_pages(machine, 2 * VP_PAGE), paging};
    machine_refresh(machine);
    return machine;
}

static inline void machine_free(struct machine *machine)
{
    free(machine->bytes);
    free(machine);
}

/* Level 0 is a page of 4 KiB; higher ones are large. */
static inline void machine_map(struct machine *machine, uint64_t address, uint64_t physical,
                               unsigned leaf_level, uint64_t flags)
{
    uint32_t paging = machine->space.paging;
    unsigned width = paging == VP_PAGING_32 ? 4 : 8, bits = paging == VP_PAGING_32 ? 10 : 9;
    uint64_t table = machine->space.root;
    for (unsigned level = paging; level <= paging; level--) {
        uint64_t at = paging == VP_PAGING_PAE ? (uint32_t)address : address;
        uint8_t *slot = machine->bytes + table + (at >> (12 + level * bits)) % (1u << bits) * width;
        uint64_t entry = vp_load(slot, width);
        if (level == leaf_level)
            entry = physical | flags | 1 | (level > 0 ? 0x80 : 0);
        else if (!entry)
            entry = machine_pages(machine, VP_PAGE) | (paging == VP_PAGING_PAE && level == 2 ? 1 : 7);
        memcpy(slot, &entry, width);
        if (level == leaf_level)
            break;
        table = entry & ~(uint64_t)0xfff;
    }
    machine_refresh(machine);
}

/* Maps a copy of the bytes, and returns where they are in RAM. */
static inline uint8_t *machine_place(struct machine *machine, uint64_t address, const void *bytes,
                                     size_t count, uint64_t flags)
{
    uint64_t physical = machine_pages(machine, count);
    for (size_t done = 0; done < count; done += VP_PAGE)
        machine_map(machine, address + done, physical + done, 0, flags);
    return bytes ? memcpy(machine->bytes + physical, bytes, count) : machine->bytes + physical;
}
