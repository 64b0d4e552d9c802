#include "source/kvm/pool.h"

#include "stream/held.h"

#define MOST_WAITING (256 * VP_MIB)

void vp_kvm_pool_put(struct vp_kvm_pool *pool, const struct vp_sample *sample, enum vp_kvm_role role,
                     uint32_t stratum)
{
    /* A function's code comes with only one of its samples. */
    if (role == VP_KVM_ALONE || (role == VP_KVM_GIVES && sample->code.length > 0) ||
        pool->bytes >= MOST_WAITING) {
        if (role != VP_KVM_ONLY_TAKES)
            vp_emit_sample(pool->sink, sample);
        return;
    }
    struct vp_kvm_pooled pooled = {.lane = (uint64_t)stratum << 32 | sample->cpu << 9 | sample->event << 1 |
                                           (sample->mode == VP_MODE_HOST),
                                   .role = role};
    pooled.sample = vp_sample_hold(sample, &pooled.size);
    pooled.sample->weight = role == VP_KVM_ONLY_TAKES ? 0 : sample->weight;
    pool->bytes += pooled.size;
    vp_vec_push(&pool->waiting, pooled);
}

static void drop(struct vp_kvm_pool *pool, struct vp_kvm_pooled *pooled)
{
    pool->bytes -= pooled->size;
    free(pooled->sample);
    pooled->sample = NULL;
}

static void emit(struct vp_kvm_pool *pool, struct vp_kvm_pooled *pooled)
{
    /* Here its weight is the sum, and in a profile that of each sample that it stands for. */
    struct vp_sample *sample = pooled->sample;
    uint64_t count = sample->repeats + 1;
    sample->weight = (sample->weight + count / 2) / count;
    if (sample->weight > 0 || pooled->role != VP_KVM_ONLY_TAKES)
        vp_emit_sample(pool->sink, sample);
    drop(pool, pooled);
}

static int compare_pooled(const void *left, const void *right)
{
    const struct vp_kvm_pooled *a = left, *b = right;
    return a->lane != b->lane ? VP_COMPARE(a->lane, b->lane) : VP_COMPARE(a->sample->time, b->sample->time);
}

/* Either neighbour may be NULL. The lane is complete up to `horizon`. */
static void give(struct vp_kvm_pool *pool, struct vp_kvm_pooled *giver, struct vp_kvm_pooled *before,
                 struct vp_kvm_pooled *after, uint64_t horizon)
{
    uint64_t time = giver->sample->time;
    uint64_t back = before ? time - before->sample->time : UINT64_MAX,
             on = after ? after->sample->time - time : UINT64_MAX;
    if (time + VP_MIN(VP_MIN(back, on), VP_KVM_POOL_REACH) > horizon)
        return;
    struct vp_kvm_pooled *nearest = back <= on ? before : after;
    if (!nearest || VP_MIN(back, on) > VP_KVM_POOL_REACH ||
        (nearest < giver ? ++nearest->later_givers : (size_t)(nearest - giver)) > pool->most_givers) {
        emit(pool, giver);
        return;
    }
    struct vp_sample *taker = nearest->sample;
    taker->repeats += taker->weight > 0;
    taker->inferred = taker->repeats;
    taker->weight += giver->sample->weight;
    drop(pool, giver);
}

static void settle_lane(struct vp_kvm_pool *pool, struct vp_kvm_pooled *first, struct vp_kvm_pooled *end,
                        uint64_t horizon)
{
    for (const struct vp_kvm_pooled *pooled = first; pooled < end; pooled++)
        horizon = pooled->role == VP_KVM_ONLY_TAKES ? horizon : VP_MAX(horizon, pooled->sample->time);
    for (struct vp_kvm_pooled *before = NULL, *after = first; before != end; before = after++) {
        struct vp_kvm_pooled *giver = after;
        while (after < end && after->role == VP_KVM_GIVES)
            after++;
        for (; giver < after; giver++)
            give(pool, giver, before, after < end ? after : NULL, horizon);
        if (before && VP_MIN(after < end ? after->sample->time : UINT64_MAX,
                             before->sample->time + 2 * VP_KVM_POOL_REACH) <= horizon)
            emit(pool, before);
    }
}

void vp_kvm_pool_settle(struct vp_kvm_pool *pool, uint64_t time)
{
    vp_vec_sort(&pool->waiting, compare_pooled);
    struct vp_kvm_pooled *all = pool->waiting.at;
    for (size_t first = 0, end = 0; first < pool->waiting.count; first = end) {
        while (end < pool->waiting.count && all[end].lane == all[first].lane)
            end++;
        settle_lane(pool, all + first, all + end, time);
    }
    vp_vec_filter(pooled, &pool->waiting, pooled->sample != NULL);
}

void vp_kvm_pool_free(struct vp_kvm_pool *pool)
{
    VP_EACH (pooled, &pool->waiting)
        drop(pool, pooled);
    vp_vec_free(&pool->waiting);
}
