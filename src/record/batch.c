#include "record/batch.h"

#include <pthread.h>
#include <string.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/thread.h"

#define MAX_WAIT (200 * VP_MILLISECOND)

enum {
    CAPACITY = 1024,
    SHARE = 16,                 /* samples that a thread takes at a time */
    FEWEST_FOR_A_HELPER = 64,   /* to wake one costs as much as a few dozen samples */
    MAX_STACK_BYTES = 32 << 20, /* so that deep stacks cannot fill memory with frames */
    FEWEST_FOR_A_PASS = 4,      /* new sites; fewer are learnt one by one */
    MAX_PASSES = 64,
    MAX_KEPT = 128, /* samples, and their stacks' bytes, that may outlast their source's buffers */
    MAX_KEPT_BYTES = 1 << 20,
    HELPER_STACK = 1 << 20,
    ID_BITS = 1 << 16,
};

struct job {
    struct vp_event event;
    size_t chain_at, windows_at, window_count;
    const struct worker *worker;
    size_t frames_at;
    struct vp_unwound unwound;
};

struct worker {
    struct vp_batch *batch;
    struct vp_walker *walker;
    vp_frames frames;
    pthread_t thread;
    char apart[64]; /* from the next one's cache line */
};

struct vp_batch {
    const struct vp_load *load;
    const struct vp_tracker *tracker;
    vp_batch_visitor *visit;
    void *context;
    struct job jobs[CAPACITY];
    size_t count, stack_bytes;
    struct vp_arena stacks;
    size_t kept;                  /* the first so many jobs have their stacks in there */
    VP_VEC(struct job *) pending; /* of this pass */
    VP_VEC(struct vp_place_in_file) wanted_sites;
    VP_VEC(uint64_t) chains;
    VP_VEC(struct vp_stack_window) windows;
    uint64_t
        ids[ID_BITS / 64]; /* of the waiting samples' processes and threads, and others that hash alike */

    struct worker workers[VP_MAX_UNWINDERS]; /* the first is the caller */
    unsigned worker_count;
    pthread_mutex_t lock;
    pthread_cond_t called, rested;
    unsigned wanted, working; /* helpers */
    bool ending, goes_first;
    size_t next; /* the first job that nobody has taken */
};

static void take_jobs(struct worker *worker)
{
    struct vp_batch *batch = worker->batch;
    size_t count = batch->pending.count;
    for (size_t first; (first = __atomic_fetch_add(&batch->next, SHARE, __ATOMIC_RELAXED)) < count;) {
        for (size_t i = first; i < VP_MIN(first + SHARE, count); i++) {
            struct job *job = batch->pending.at[i];
            job->worker = worker;
            job->frames_at = worker->frames.count;
            job->unwound =
                vp_tracker_walk_ahead(batch->tracker, worker->walker, &job->event, &worker->frames);
        }
    }
}

static void *help(void *argument)
{
    struct worker *worker = argument;
    struct vp_batch *batch = worker->batch;
    bool goes_first = false;
    pthread_mutex_lock(&batch->lock);
    while (!batch->ending) {
        if (batch->wanted == 0) {
            pthread_cond_wait(&batch->called, &batch->lock);
            continue;
        }
        batch->wanted--;
        batch->working++;
        bool changes = goes_first != batch->goes_first;
        pthread_mutex_unlock(&batch->lock);
        if (changes)
            vp_go_first(goes_first = !goes_first);
        take_jobs(worker);
        pthread_mutex_lock(&batch->lock);
        if (--batch->working == 0)
            pthread_cond_signal(&batch->rested);
    }
    pthread_mutex_unlock(&batch->lock);
    return NULL;
}

/* A helper that gets no CPU in time is not waited for. */
static void unwind_all(struct vp_batch *batch)
{
    unsigned helpers = (unsigned)VP_MIN(batch->pending.count / FEWEST_FOR_A_HELPER, batch->worker_count - 1u);
    pthread_mutex_lock(&batch->lock);
    batch->next = 0;
    batch->wanted = helpers;
    batch->goes_first = batch->load->goes_first;
    pthread_mutex_unlock(&batch->lock);
    for (unsigned i = 0; i < helpers; i++)
        pthread_cond_signal(&batch->called);
    take_jobs(batch->workers);
    pthread_mutex_lock(&batch->lock);
    batch->wanted = 0;
    while (batch->working > 0)
        pthread_cond_wait(&batch->rested, &batch->lock);
    pthread_mutex_unlock(&batch->lock);
}

/* Only now do the copies have their final places. */
static void link_copies(struct vp_batch *batch, struct job *job)
{
    job->event.raw.kernel_chain = batch->chains.at + job->chain_at;
    const struct vp_stack_window **link = &job->event.raw.more_stack;
    for (size_t i = job->windows_at; i < job->windows_at + job->window_count; i++) {
        *link = &batch->windows.at[i];
        link = &batch->windows.at[i].next;
    }
}

/* Learns the sites at which walks stopped, and leaves those walks pending. False if that is not worth it. */
static bool learn_wanted_sites(struct vp_batch *batch)
{
    VP_SCOPED(vp_map_free) struct vp_map seen = {0};
    size_t kept = 0;
    batch->wanted_sites.count = 0;
    VP_EACH (job, &batch->pending) {
        struct vp_place_in_file place = (*job)->unwound.wanted;
        if (!place.file)
            continue;
        batch->pending.at[kept++] = *job;
        uint64_t key = vp_hash_mix(place.file->image.serial, place.offset);
        if (!vp_map_get(&seen, key))
            vp_vec_push(&batch->wanted_sites, place);
        vp_map_put(&seen, key, 1);
    }
    batch->pending.count = kept;
    vp_sites_learn(vp_tracker_sites(batch->tracker), batch->wanted_sites.at, batch->wanted_sites.count);
    return batch->wanted_sites.count >= FEWEST_FOR_A_PASS;
}

void vp_batch_finish(struct vp_batch *batch)
{
    if (batch->count == 0)
        return;
    batch->pending.count = 0;
    for (size_t i = 0; i < batch->count; i++)
        link_copies(batch, vp_vec_push(&batch->pending, &batch->jobs[i]));
    unsigned passes = 0;
    do
        unwind_all(batch);
    while (learn_wanted_sites(batch) && ++passes < MAX_PASSES);
    for (struct job *job = batch->jobs; job < batch->jobs + batch->count; job++) {
        job->unwound.frames = job->unwound.depth ? job->worker->frames.at + job->frames_at : NULL;
        batch->visit(batch->context, &job->event, job->unwound.depth ? &job->unwound : NULL);
    }
    for (unsigned i = 0; i < batch->worker_count; i++)
        batch->workers[i].frames.count = 0;
    vp_arena_free(&batch->stacks);
    batch->count = batch->kept = batch->stack_bytes = batch->chains.count = batch->windows.count = 0;
    memset(batch->ids, 0, sizeof batch->ids);
}

uint64_t vp_batch_due(const struct vp_batch *batch)
{
    return batch->count > 0 ? batch->jobs[0].event.time + MAX_WAIT : UINT64_MAX;
}

void vp_batch_keep_or_finish(struct vp_batch *batch)
{
    if (batch->count > MAX_KEPT || batch->stack_bytes > MAX_KEPT_BYTES ||
        vp_now() + MAX_WAIT / 2 >= vp_batch_due(batch))
        vp_batch_finish(batch);
    for (; batch->kept < batch->count; batch->kept++) {
        struct job *job = &batch->jobs[batch->kept];
        struct vp_raw_sample *raw = &job->event.raw;
        if (raw->stack_length > 0)
            raw->stack = vp_arena_copy(&batch->stacks, raw->stack, raw->stack_length);
        for (size_t i = job->windows_at; i < job->windows_at + job->window_count; i++) {
            struct vp_stack_window *window = &batch->windows.at[i];
            window->bytes = vp_arena_copy(&batch->stacks, window->bytes, window->length);
        }
    }
}

static void mark_id(struct vp_batch *batch, uint32_t id)
{
    batch->ids[id % ID_BITS / 64] |= UINT64_C(1) << id % 64;
}

static bool has_id(const struct vp_batch *batch, uint32_t id)
{
    return batch->ids[id % ID_BITS / 64] >> id % 64 & 1;
}

bool vp_batch_add(struct vp_batch *batch, const struct vp_event *raw)
{
    /* A new thread may take another's id, and so end its process. */
    bool known = vp_tracker_knows_thread(batch->tracker, raw);
    bool waits = known && raw->raw.lasting && !raw->raw.owner && raw->raw.user_depth == 0 &&
                 !vp_tracker_follows(batch->tracker, raw->pid);
    /* A sample can change how the next of its process is read, so it does not overtake those that wait. One
     * with an owner is not of their series. */
    if (!known || (!waits && !raw->raw.owner && has_id(batch, raw->pid)))
        vp_batch_finish(batch);
    if (!waits)
        return false;
    struct job *job = &batch->jobs[batch->count++];
    job->event = *raw;
    job->chain_at = batch->chains.count;
    for (size_t i = 0; i < raw->raw.kernel_depth; i++)
        vp_vec_push(&batch->chains, raw->raw.kernel_chain[i]);
    job->windows_at = batch->windows.count;
    batch->stack_bytes += raw->raw.stack_length;
    for (const struct vp_stack_window *window = raw->raw.more_stack; window; window = window->next) {
        vp_vec_push(&batch->windows, *window);
        batch->stack_bytes += window->length;
    }
    job->window_count = batch->windows.count - job->windows_at;
    mark_id(batch, raw->pid);
    mark_id(batch, raw->tid);
    if (batch->count == CAPACITY || batch->stack_bytes > MAX_STACK_BYTES)
        vp_batch_finish(batch);
    return true;
}

void vp_batch_make_way(struct vp_batch *batch, const struct vp_event *event)
{
    bool of_one_task = event->kind >= VP_EVENT_MAP && event->kind <= VP_EVENT_NAME;
    bool concerns = of_one_task ? has_id(batch, event->pid) || has_id(batch, event->tid)
                                : event->kind != VP_EVENT_KERNEL_FUNCTION;
    /* An exit also makes the tracker forget the threads that ended long before it. */
    if ((concerns && !vp_tracker_keeps_past(batch->tracker, event)) ||
        (event->kind == VP_EVENT_EXIT && event->time > vp_batch_due(batch)))
        vp_batch_finish(batch);
}

static void start_helpers(struct vp_batch *batch, unsigned threads)
{
    for (; batch->worker_count < threads; batch->worker_count++) {
        struct worker *worker = &batch->workers[batch->worker_count];
        worker->batch = batch;
        if (batch->worker_count > 0 && !vp_thread_start(&worker->thread, HELPER_STACK, help, worker))
            break;
        worker->walker = vp_walker_new(vp_tracker_sites(batch->tracker));
    }
}

struct vp_batch *vp_batch_new(unsigned threads, const struct vp_load *load, const struct vp_tracker *tracker,
                              vp_batch_visitor *visit, void *context)
{
    struct vp_batch *batch = vp_new(struct vp_batch);
    batch->load = load;
    batch->tracker = tracker;
    batch->visit = visit;
    batch->context = context;
    pthread_mutex_init(&batch->lock, NULL);
    pthread_cond_init(&batch->called, NULL);
    pthread_cond_init(&batch->rested, NULL);
    vp_vec_reserve(&batch->chains, 1);
    start_helpers(batch, VP_MIN(threads, (unsigned)VP_MAX_UNWINDERS));
    return batch;
}

void vp_batch_free(struct vp_batch *batch)
{
    if (!batch)
        return;
    pthread_mutex_lock(&batch->lock);
    batch->ending = true;
    pthread_cond_broadcast(&batch->called);
    pthread_mutex_unlock(&batch->lock);
    for (unsigned i = 0; i < batch->worker_count; i++) {
        if (i > 0)
            pthread_join(batch->workers[i].thread, NULL);
        vp_walker_free(batch->workers[i].walker);
        vp_vec_free(&batch->workers[i].frames);
    }
    vp_arena_free(&batch->stacks);
    vp_vec_free(&batch->pending);
    vp_vec_free(&batch->wanted_sites);
    vp_vec_free(&batch->chains);
    vp_vec_free(&batch->windows);
    free(batch);
}
