/* KVM's build of the evaluator, run by the test on its own memory. */
#include "source/kvm/x86/memory.h"

MAP(capturers, BPF_MAP_TYPE_ARRAY, uint32_t, struct capturer, 1);
MAP(snapshots, BPF_MAP_TYPE_ARRAY, uint32_t, struct vp_snapshot, 1);
MAP(states, BPF_MAP_TYPE_ARRAY, uint32_t, struct vp_vcpu_state, 1);
MAP(programs, BPF_MAP_TYPE_ARRAY, uint32_t, struct vp_capture_program, 1);

/* The test has no vCPU, and closes no page. */
__noinline uint64_t closed_page_address(uint64_t vcpu_address, uint64_t address __attribute__((unused)))
{
    return vcpu_address;
}

SEC("syscall")
int run(void *context __attribute__((unused)))
{
    uint32_t first = 0;
    struct capturer *capturer = bpf_map_lookup_elem(&capturers, &first);
    const struct vp_vcpu_state *state = bpf_map_lookup_elem(&states, &first);
    if (!capturer || !state)
        return 1;
    capturer->snapshot.state = *state;
    capturer->room = VP_SNAPSHOT_BYTES;
    start_capture(capturer, 0);
    capture(capturer, bpf_map_lookup_elem(&programs, &first));
    return bpf_map_update_elem(&snapshots, &first, &capturer->snapshot, BPF_ANY) != 0;
}

char licence[] SEC("license") = "GPL";
