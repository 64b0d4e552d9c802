/* maps.h: the programs' maps. The loader sizes those that have no size here. */
#pragma once

#include "source/kvm/bpf/memory.h"

/* Where each CPU puts its records together. A sample may interrupt the exit hook, so each has a capturer of
 * its own. The exit hook copies no stacks, so its snapshot is cut short by the sample's capturer. */
enum { EXIT_ROOM = 32 * 1024 };
struct scratch {
    uint8_t for_exit[offsetof(struct capturer, snapshot.bytes) + EXIT_ROOM];
    struct capturer for_sample;
};

struct survey_room {
    struct cpu_room cpu;
    struct vp_kvm_finding finding;
};

MAP(scratches, BPF_MAP_TYPE_ARRAY, uint32_t, struct scratch, 0);
MAP(kick_scratches, BPF_MAP_TYPE_ARRAY, uint32_t, struct capturer, 0);
MAP(survey_rooms, BPF_MAP_TYPE_PERCPU_ARRAY, uint32_t, struct survey_room, 1);
MAP(claims, BPF_MAP_TYPE_HASH, uint32_t, struct vp_kvm_claim, MAX_GUESTS);
MAP(kicks, BPF_MAP_TYPE_HASH, uint32_t, struct vp_kvm_kicks, MAX_GUESTS);
MAP(newcomers, BPF_MAP_TYPE_LRU_HASH, uint32_t, uint32_t, MAX_GUESTS); /* VMMs seen before their claim */
MAP(intercepted, BPF_MAP_TYPE_ARRAY, uint32_t, struct vp_kvm_intercepted, 0);
MAP(vcpus, BPF_MAP_TYPE_HASH, uint32_t, struct vp_kvm_vcpu, 0);
MAP(captures, BPF_MAP_TYPE_HASH, uint64_t, struct vp_capture_program, 0);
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

static inline struct capturer *own_capturer(bool for_exit)
{
    struct scratch *scratch = bpf_map_lookup_elem(&scratches, &(uint32_t){bpf_get_smp_processor_id()});
    if (!scratch)
        return NULL;
    struct capturer *capturer = for_exit ? (struct capturer *)scratch->for_exit : &scratch->for_sample;
    capturer->room = for_exit ? EXIT_ROOM : VP_SNAPSHOT_BYTES;
    return capturer;
}
