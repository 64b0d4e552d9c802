/* maps.h: the programs' maps. The loader sizes those that have no size here. */
#pragma once

#include "source/kvm/bpf/kernel.h"
#include "source/kvm/shared.h"

enum { PAGE = 4096, MOST_LEVELS = 5, MAX_GUESTS = 1024, SCRATCH_BYTES = 128 * 1024 };

#define MAP(name, kind, key_type, value_type, count)                                                         \
    struct {                                                                                                 \
        __uint(type, kind);                                                                                  \
        __uint(key_size, sizeof(key_type));                                                                  \
        __uint(value_size, sizeof(value_type));                                                              \
        __uint(max_entries, count);                                                                          \
    } name SEC(".maps")

/* Where a record is put together. A sample may interrupt the exit hook, so each CPU has two. */
enum { SAMPLE_SCRATCH, EXIT_SCRATCH, SCRATCHES_PER_CPU };
struct scratch {
    struct vmcb_parts vmcb;
    uint32_t pid, user_page;
    uint64_t physical;
    /* What the last walk of this capture found, since the next is usually for the next page. */
    struct vp_ram_region region;
    struct last_table {
        uint64_t root, address, table;
        uint32_t level; /* of the table that held the page; MOST_LEVELS if there is none */
    } last;
    struct vp_snapshot snapshot; /* the map holds only the first SCRATCH_BYTES of its bytes, and a page */
};
typedef uint8_t scratch_room[offsetof(struct scratch, snapshot.bytes) + SCRATCH_BYTES + PAGE];

MAP(scratches, BPF_MAP_TYPE_ARRAY, uint32_t, scratch_room, 0);
struct survey_room {
    struct vmcb_parts vmcb;
};
MAP(survey_rooms, BPF_MAP_TYPE_PERCPU_ARRAY, uint32_t, struct survey_room, 1);
MAP(claims, BPF_MAP_TYPE_HASH, uint32_t, struct vp_kvm_claim, MAX_GUESTS);
MAP(newcomers, BPF_MAP_TYPE_LRU_HASH, uint32_t, uint32_t, MAX_GUESTS); /* VMMs seen before their claim */
MAP(intercepted, BPF_MAP_TYPE_ARRAY, uint32_t, struct vp_kvm_intercepted, 0);
MAP(vcpus, BPF_MAP_TYPE_HASH, uint32_t, struct vp_kvm_vcpu, 0);
MAP(memories, BPF_MAP_TYPE_HASH, uint32_t, struct vp_ram_map, MAX_GUESTS);
MAP(plans, BPF_MAP_TYPE_HASH, uint64_t, struct vp_kvm_plan, 0);
MAP(pokes, BPF_MAP_TYPE_PERF_EVENT_ARRAY, uint32_t, uint32_t, 0);

struct ring {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, PAGE);
};

/* A ring for each guest, so that one that floods loses only its own samples. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
    __uint(key_size, sizeof(uint32_t));
    __uint(max_entries, MAX_GUESTS);
    __array(values, struct ring);
} rings SEC(".maps");

const volatile struct vp_kvm_settings settings SEC(".rodata.settings");

static inline struct scratch *scratch_at(uint32_t index)
{
    return bpf_map_lookup_elem(&scratches, &index);
}
