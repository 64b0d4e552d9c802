#include "query/live.h"

#include "base/file.h"
#include "query/dispatch.h"
#include "query/loader.h"
#include "query/period.h"
#include "query/rewrite.h"
#include "store/chunk.h"

struct vp_live {
    uint64_t window, began;
    struct vp_profile *profile;
    struct vp_loader *loader;
    struct vp_buffer pending;
    bool native, has_header, has_segment;
};

struct vp_live *vp_live_new(uint64_t window, bool native)
{
    struct vp_live *live = vp_new(struct vp_live);
    live->window = window;
    live->native = native;
    live->profile = vp_new(struct vp_profile);
    live->loader = vp_loader_new(live->profile);
    return live;
}

static void drop_profile(struct vp_live *live)
{
    vp_loader_free(live->loader);
    vp_profile_free(live->profile);
    free(live->profile);
}

static void forget_the_past(struct vp_live *live)
{
    struct vp_profile *profile = live->profile;
    vp_loader_settle(live->loader);
    profile->finished = false;
    if (profile->end - profile->start <= live->window)
        return;
    /* Costs have no times; they are taken to have been even. */
    double share = (double)live->window / (double)(profile->end - profile->start);
    VP_EACH (cost, &profile->costs)
        *cost = (struct vp_cost){cost->machine, (uint64_t)(share * (double)cost->cpu_time),
                                 (uint64_t)(share * (double)cost->pause_time),
                                 (uint64_t)(share * (double)cost->pauses),
                                 (uint64_t)(share * (double)cost->skipped)};
    profile->start_realtime += profile->end - live->window - profile->start;
    profile->start = profile->end - live->window;
    vp_profile_keep_within(profile, profile->start, UINT64_MAX);
}

/* Each segment stands alone, so between two the definitions that no sample uses any more can go. */
static bool start_afresh(struct vp_live *live, struct vp_err *err)
{
    forget_the_past(live);
    VP_CLOSED int copy = vp_profile_copy(live->profile, false, err);
    if (copy < 0)
        return false;
    drop_profile(live);
    live->profile = vp_new(struct vp_profile);
    live->loader = vp_loader_new(live->profile);
    return vp_loader_read(live->loader, copy, err);
}

bool vp_live_feed(struct vp_live *live, const void *bytes, size_t count, struct vp_err *err)
{
    vp_buffer_put(&live->pending, bytes, count);
    while (live->pending.count >= VP_CHUNK_HEADER_SIZE) {
        struct vp_chunk_header header = {.sequence = 1};
        if (live->has_header && !vp_chunk_header_parse(live->pending.at, &header))
            return vp_fail(err, VP_E_CORRUPT, NULL, "the recorder's stream is damaged");
        size_t size = live->has_header ? VP_CHUNK_HEADER_SIZE + header.length : VP_FILE_HEADER_SIZE;
        if (live->pending.count < size)
            break;
        if ((header.sequence == 0 && live->has_segment && !start_afresh(live, err)) ||
            !vp_loader_feed(live->loader, live->pending.at, size, err))
            return false;
        vp_buffer_consume(&live->pending, size);
        live->has_segment = live->has_header;
        live->has_header = true;
        live->began = live->began ? live->began : live->profile->start;
    }
    return true;
}

uint64_t vp_live_elapsed(const struct vp_live *live)
{
    return live->profile->end - live->began;
}

const struct vp_profile *vp_live_profile(struct vp_live *live)
{
    forget_the_past(live);
    if (!live->native)
        vp_profile_hide_dispatch(live->profile);
    live->profile->finished = true;
    return live->profile;
}

void vp_live_free(struct vp_live *live)
{
    drop_profile(live);
    vp_buffer_free(&live->pending);
    free(live);
}
