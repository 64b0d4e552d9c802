/* memory.h: how the evaluator reads a KVM guest. It runs on the vCPU's own thread, through the VMM's mapping
 * of the guest's RAM, and so cannot read a page that is not resident. A function that is not static is
 * verified only once, and has to check its pointers. Calls may be nested only eight deep. */
#pragma once

#include "source/kvm/bpf/kernel.h"

#include "capture/evaluate.h"
#include "source/kvm/shared.h"

enum { PAGE = VP_CAPTURE_PAGE, MAX_GUESTS = 1024 };

#define MAP(name, kind, key_type, value_type, count)                                                         \
    struct {                                                                                                 \
        __uint(type, kind);                                                                                  \
        __uint(key_size, sizeof(key_type));                                                                  \
        __uint(value_size, sizeof(value_type));                                                              \
        __uint(max_entries, count);                                                                          \
    } name SEC(".maps")

MAP(memories, BPF_MAP_TYPE_HASH, uint32_t, struct vp_ram_map, MAX_GUESTS);
MAP(processes, BPF_MAP_TYPE_LRU_HASH, struct vp_kvm_process_key, struct vp_process_program,
    VP_MAX_PROCESS_PROGRAMS);

/* For what a CPU has to read on the way to a vCPU's registers, which is too large for BPF's stack. */
struct cpu_room {
    uint64_t words[64];
};

struct capturer {
    uint32_t pid, room; /* the VMM, and how many of the snapshot's bytes may be used */
    uint64_t vcpu;      /* the address of its struct kvm_vcpu */
    /* What this capture's last walks found, in the user's half and in the kernel's. */
    struct vp_ram_region region;
    struct last_walk {
        uint64_t space, address, table, entry; /* space 0: none */
        uint64_t level;
    } last[2];
    struct cpu_room cpu_room;
    struct vp_evaluator evaluator;
    struct vp_snapshot snapshot;
    uint8_t slack[PAGE]; /* never used, but the verifier checks a copy's place and length separately */
};

struct region_search {
    const struct vp_ram_map *ram;
    struct vp_ram_region *found;
    uint64_t physical;
};

static long try_region(uint32_t number, struct region_search *search)
{
    const struct vp_ram_region *region = &search->ram->regions[number % VP_MAX_RAM_REGIONS];
    if (search->physical - region->start >= region->size)
        return 0;
    *search->found = *region;
    return 1;
}

/* Sets the capturer's region to the one that holds the address, if it is RAM. The verifier checks a bpf_loop
 * once, but each round of a plain loop. */
__noinline bool find_region(struct capturer *capturer, uint64_t physical)
{
    const struct vp_ram_map *ram =
        capturer ? bpf_map_lookup_elem(&memories, &(uint32_t){capturer->pid}) : NULL;
    if (!ram)
        return false;
    bpf_loop(ram->count, try_region, &(struct region_search){ram, &capturer->region, physical}, 0);
    return physical - capturer->region.start < capturer->region.size;
}

/* 0 if it is not RAM. */
static inline uint64_t host_address(struct capturer *capturer, uint64_t physical)
{
    const struct vp_ram_region *region = &capturer->region;
    return physical - region->start < region->size || find_region(capturer, physical)
               ? region->host_address + (physical - region->start)
               : 0;
}

/* The VMM's address for a virtual one of the guest, or 0. See walk.h. */
uint64_t translate(struct capturer *capturer, uint64_t space, uint64_t address);
/* The kernel's own address for one of the VMM's, if its page is in memory but closed to all access; or 0.
 * Each CPU defines it. NUMA balancing closes pages, to see which CPU touches them next. */
uint64_t closed_page_address(uint64_t vcpu_address, uint64_t address);

/* Within one page. */
static __always_inline bool read_vmm(struct capturer *capturer, void *out, uint32_t length, uint64_t address)
{
    if (bpf_probe_read_user(out, length, (void *)address) == 0)
        return true;
    uint64_t own = closed_page_address(capturer->vcpu, address);
    return own && bpf_probe_read_kernel(out, length, (void *)own) == 0;
}

static uint64_t capturer_read(struct capturer *capturer, uint64_t space, uint64_t address, uint32_t width)
{
    uint64_t host = translate(capturer, space, address), value = 0;
    if (host)
        read_vmm(capturer, &value, width, host);
    return value;
}

static uint64_t capturer_copy(struct capturer *capturer, uint64_t space, uint64_t address, uint64_t most)
{
    uint64_t place = vp_snapshot_place(&capturer->snapshot, address), length = PAGE - address % PAGE;
    uint64_t host = place < capturer->room ? translate(capturer, space, address) : 0;
    most = most < capturer->room - place ? most : capturer->room - place;
    length = length < most ? length : most;
    VP_CHECKED_AS_IT_IS(place);
    VP_CHECKED_AS_IT_IS(length);
    if (!host || place >= VP_SNAPSHOT_BYTES || length > PAGE ||
        !read_vmm(capturer, capturer->snapshot.bytes + place, length, host))
        return 0;
    return vp_snapshot_extend(&capturer->snapshot, place, address, length);
}

static void capturer_note(struct capturer *capturer, uint64_t address, uint64_t value)
{
    vp_snapshot_note(&capturer->snapshot, capturer->room, address, value);
}

/* Call it before each capture. */
static inline void start_capture(struct capturer *capturer, uint32_t pid)
{
    capturer->pid = pid;
    capturer->region.size = capturer->last[0].space = capturer->last[1].space = 0;
    vp_snapshot_clear(&capturer->snapshot);
}
