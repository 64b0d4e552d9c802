#include "source/kvm/chains.h"

#include <string.h>

#include "base/clock.h"
#include "base/cpuset.h"

/* Which of the two is stamped first depends on the kernel. Between them the guest's stacks are copied. */
#define WIDEST_GAP (10 * VP_MILLISECOND)

static void take_in(struct vp_kvm_chains *chains)
{
    size_t length;
    for (const struct vp_kvm_chain *chain; (chain = vp_bpf_ring_next(&chains->ring, &length));) {
        if (chain->cpu >= VP_MAX_CPUS)
            continue;
        while (chains->by_cpu.count <= chain->cpu)
            vp_vec_push(&chains->by_cpu, (struct vp_kvm_chain_queue){0});
        vp_vec_push(&chains->by_cpu.at[chain->cpu].all, memcpy(vp_alloc(length, 1), chain, length));
    }
}

/* And those that are used, or whose samples perf has lost. */
static void drop_before(struct vp_kvm_chain_queue *queue, uint64_t time)
{
    struct vp_kvm_chain **all = queue->all.at;
    while (queue->first < queue->all.count && (!all[queue->first] || all[queue->first]->time < time))
        free(all[queue->first++]);
    if (queue->first > queue->all.count / 2) {
        queue->all.count -= queue->first;
        memmove(all, all + queue->first,
                queue->all.count * sizeof *all); // NOLINT(bugprone-sizeof-expression)
        queue->first = 0;
    }
}

/* Newer kernels give an event that leaves guests out the host's address, but still no stack. */
static bool fits(const struct vp_kvm_chain *chain, const struct vp_event *sample)
{
    const struct vp_raw_sample *raw = &sample->raw;
    return chain && chain->tid == sample->tid && chain->counter == raw->counter &&
           (raw->in_guest ? chain->guest_pc == raw->address
                          : chain->depth > 0 && chain->addresses[0] == raw->address);
}

void vp_kvm_chains_restore(struct vp_kvm_chains *chains, struct vp_event *sample)
{
    struct vp_raw_sample *raw = &sample->raw;
    if (!raw->in_guest && (raw->mode != VP_MODE_KERNEL || raw->kernel_depth > 0))
        return;
    take_in(chains);
    if (raw->cpu >= chains->by_cpu.count)
        return;
    struct vp_kvm_chain_queue *queue = &chains->by_cpu.at[raw->cpu];
    drop_before(queue, sample->time - VP_MIN(sample->time, WIDEST_GAP));
    struct vp_kvm_chain **nearest = NULL;
    uint64_t least = WIDEST_GAP;
    for (size_t i = queue->first; i < queue->all.count; i++) {
        struct vp_kvm_chain *chain = queue->all.at[i];
        if (chain && chain->time > sample->time + least)
            break;
        uint64_t gap = fits(chain, sample)
                           ? VP_MAX(chain->time, sample->time) - VP_MIN(chain->time, sample->time)
                           : UINT64_MAX;
        nearest = gap < least ? &queue->all.at[i] : nearest;
        least = VP_MIN(least, gap);
    }
    if (!nearest)
        return;
    free(chains->lent);
    const struct vp_kvm_chain *chain = chains->lent = *nearest;
    *nearest = NULL;
    if (chain->depth == 0)
        return;
    raw->in_guest = false;
    raw->mode = VP_MODE_KERNEL;
    raw->address = chain->addresses[0];
    raw->kernel_chain = chain->addresses;
    raw->kernel_depth = chain->depth;
    raw->kernel_chain_cut = chain->depth == VP_KVM_LONGEST_CHAIN;
}

void vp_kvm_chains_free(struct vp_kvm_chains *chains)
{
    VP_EACH (queue, &chains->by_cpu) {
        drop_before(queue, UINT64_MAX);
        vp_vec_free(&queue->all);
    }
    vp_vec_free(&chains->by_cpu);
    vp_bpf_ring_unmap(&chains->ring);
    free(chains->lent);
    chains->lent = NULL;
}
