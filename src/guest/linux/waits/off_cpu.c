#include "guest/linux/waits/off_cpu.h"

#include "base/clock.h"
#include "guest/linux/waits/task_list.h"
#include "stream/wait.h"

#define LONGEST_WINDOW (3 * VP_SECOND)
#define EMIT_INTERVAL VP_SECOND
#define IDLE_AFTER (10 * VP_SECOND) /* of one sleep; also how often such a sleep is emitted */
#define SLICE (20 * VP_MILLISECOND)
#define LONGEST_REST (2 * VP_SECOND)
enum {
    WINDOWS_IN_WAIT = 8,
    /* Each of these takes at most one part in so many of the time. */
    ROUND_SHARE = 20,
    LISTING_SHARE = 100,
    BLIND_LISTING_SHARE = 400, /* where nothing tells that there is a new task */
    MAX_HELD_BYTES = 256 << 20,
};

struct waiter {
    uint64_t address;
    struct vp_look look;
    struct vp_sleeper sleeper;
    uint64_t waited;     /* in this wait, up to `counted` */
    uint64_t counted;    /* its time is dealt out up to here, which may be ahead of the clock */
    uint64_t window_end; /* 0: its windows end at each round */
    uint64_t unemitted, emitted_at;
    bool has_run; /* since the recording began */
};

struct vp_off_cpu_tasks {
    struct vp_sleepers *sleepers;
    uint64_t period, random;
    VP_VEC(struct waiter) waiters;
    VP_VEC(uint64_t) due; /* when each is to be looked at. Apart, since each round goes through them all */
    size_t next;          /* in the round that is under way */
    uint64_t began, next_round, round_cost, rounds;
    uint64_t listed, next_listing, forks, next_complaint;
    uint64_t stopped; /* when; 0 while it records */
    uint64_t clock;   /* the scheduler's, as of the last listing */
    size_t held_bytes;
};

struct vp_off_cpu_tasks *vp_off_cpu_tasks_new(struct vp_sleepers *sleepers, uint64_t period, uint64_t since)
{
    struct vp_off_cpu_tasks *tasks = vp_new(struct vp_off_cpu_tasks);
    *tasks = (struct vp_off_cpu_tasks){sleepers, period, .began = since, .listed = since};
    return tasks;
}

static uint64_t random_below(struct vp_off_cpu_tasks *tasks, uint64_t limit)
{
    return vp_hash_mix(vp_hash_seed, ++tasks->random) % limit;
}

static bool is_idle(const struct waiter *waiter)
{
    enum vp_wait_kind kind = waiter->sleeper.sample->wait.kind;
    return kind == VP_WAIT_IDLE ||
           (kind == VP_WAIT_SLEEP && (!waiter->has_run || waiter->waited >= IDLE_AFTER));
}

static void emit(struct vp_off_cpu_tasks *tasks, struct waiter *waiter, uint64_t now, uint64_t weight)
{
    waiter->unemitted -= weight;
    waiter->emitted_at = now;
    if (!waiter->sleeper.sample || weight == 0)
        return;
    if (is_idle(waiter))
        waiter->sleeper.sample->wait.kind = VP_WAIT_IDLE;
    vp_sleeper_emit(tasks->sleepers, &waiter->sleeper, now, weight);
}

static size_t bytes_of(const struct vp_sleeper *sleeper)
{
    enum { FRAME_BYTES = 128 };
    return (sleeper->sample ? sleeper->sample->depth * FRAME_BYTES : 0) +
           (sleeper->postponed ? sleeper->postponed->bytes : 0);
}

static void end_wait(struct vp_off_cpu_tasks *tasks, struct waiter *waiter, uint64_t now)
{
    tasks->held_bytes -= bytes_of(&waiter->sleeper);
    emit(tasks, waiter, now, waiter->unemitted);
    vp_sleeper_free(&waiter->sleeper);
}

static void complain(struct vp_off_cpu_tasks *tasks, enum vp_loss cause, uint64_t now)
{
    if (now >= tasks->next_complaint) {
        vp_sleepers_count_loss(tasks->sleepers, cause);
        tasks->next_complaint = now + VP_SECOND;
    }
}

static void read_stack(struct vp_off_cpu_tasks *tasks, struct waiter *waiter, uint64_t now)
{
    tasks->held_bytes -= bytes_of(&waiter->sleeper);
    vp_sleeper_free(&waiter->sleeper);
    if (tasks->held_bytes > MAX_HELD_BYTES)
        complain(tasks, VP_LOSS_TOO_MANY_TASKS, now);
    else if (!waiter->look.on_cpu)
        waiter->sleeper = vp_sleeper_read(tasks->sleepers, waiter->address, &waiter->look, NULL);
    tasks->held_bytes += bytes_of(&waiter->sleeper);
}

static void begin_wait(struct vp_off_cpu_tasks *tasks, struct waiter *waiter, struct vp_look look,
                       uint64_t now)
{
    bool is_first = waiter->counted == tasks->began && tasks->rounds == 0;
    waiter->has_run = !is_first;
    end_wait(tasks, waiter, now);
    waiter->look = look;
    waiter->waited =
        is_first && !look.on_cpu ? vp_time_waited(tasks->sleepers->kernel, waiter->address, tasks->clock) : 0;
    read_stack(tasks, waiter, now);
}

/* Gives when it is to be looked at again. */
static uint64_t look_again(struct vp_off_cpu_tasks *tasks, struct waiter *waiter, uint64_t now)
{
    tasks->sleepers->guest->ram.allowance = VP_READS_PER_SAMPLE;
    struct vp_look look = vp_look_at(tasks->sleepers->kernel, waiter->address);
    bool lacks_file = waiter->sleeper.postponed != NULL;
    if (memcmp(&look, &waiter->look, sizeof look) != 0)
        begin_wait(tasks, waiter, look, now);
    else if (lacks_file && !vp_sleepers_await_files(tasks->sleepers))
        read_stack(tasks, waiter, now);
    if (!look.state)
        return UINT64_MAX;
    uint64_t until = VP_MAX(now, waiter->window_end), length = until - waiter->counted;
    waiter->counted = until;
    if (!waiter->sleeper.sample) {
        waiter->window_end = 0;
        return until;
    }
    waiter->waited += length;
    waiter->unemitted += length;
    if (!waiter->sleeper.postponed &&
        now - waiter->emitted_at >= (is_idle(waiter) ? IDLE_AFTER : EMIT_INTERVAL))
        emit(tasks, waiter, now, waiter->unemitted - VP_MIN(until - now, waiter->unemitted));
    uint64_t window = VP_MIN(waiter->waited / WINDOWS_IN_WAIT, LONGEST_WINDOW);
    /* One that lacks a file is read again as soon as that has come. */
    waiter->window_end = window > 2 * tasks->period && !waiter->sleeper.postponed ? until + window : 0;
    return until + (waiter->window_end ? random_below(tasks, window) : 0);
}

/* A task that has ended is found out by its look, and its address may be a new task's by now. */
static void add_new_tasks(struct vp_off_cpu_tasks *tasks, const vp_task_addresses *listed)
{
    VP_SCOPED(vp_map_free) struct vp_map known = {0};
    size_t kept = 0;
    for (size_t i = 0; i < tasks->waiters.count; i++) {
        if (tasks->due.at[i] == UINT64_MAX)
            continue;
        vp_map_put(&known, tasks->waiters.at[i].address, true);
        tasks->waiters.at[kept] = tasks->waiters.at[i];
        tasks->due.at[kept++] = tasks->due.at[i];
    }
    tasks->waiters.count = tasks->due.count = kept;
    VP_EACH (address, listed) {
        if (vp_map_get(&known, *address) || tasks->waiters.count == VP_MAX_TASKS)
            continue;
        vp_vec_push(&tasks->waiters, (struct waiter){*address, .counted = tasks->listed});
        vp_vec_push(&tasks->due, 0);
    }
}

static void list_if_due(struct vp_off_cpu_tasks *tasks, uint64_t now)
{
    const struct vp_kernel *kernel = tasks->sleepers->kernel;
    if (now < tasks->next_listing)
        return;
    uint64_t forks = vp_peek_word(kernel, kernel->at.forks);
    if (!forks || forks != tasks->forks) {
        VP_FREED vp_task_addresses listed = {0};
        enum vp_loss result = vp_list_tasks(kernel, &listed);
        if (result != VP_LIST_WHOLE)
            complain(tasks, result, now);
        add_new_tasks(tasks, &listed);
        tasks->forks = result == VP_LIST_WHOLE ? forks : 0;
        tasks->clock = vp_scheduler_clock(kernel);
        tasks->next_listing = now + (vp_now() - now) * (forks ? LISTING_SHARE : BLIND_LISTING_SHARE);
    }
    tasks->listed = now;
}

uint64_t vp_off_cpu_tasks_tend(struct vp_off_cpu_tasks *tasks, uint64_t now)
{
    if (now < tasks->next_round)
        return tasks->next_round;
    uint64_t cpu_time = vp_clock(CLOCK_THREAD_CPUTIME_ID), start = now;
    if (tasks->next == 0) {
        list_if_due(tasks, now);
        now = start = vp_now();
    }
    for (; tasks->next < tasks->due.count && now - start < SLICE; tasks->next++) {
        if (tasks->due.at[tasks->next] > start)
            continue;
        tasks->due.at[tasks->next] = look_again(tasks, &tasks->waiters.at[tasks->next], now);
        now = vp_now();
    }
    tasks->round_cost += vp_clock(CLOCK_THREAD_CPUTIME_ID) - cpu_time;
    if (tasks->next < tasks->due.count)
        return now;
    /* At random, so that rounds cannot fall in step with the guest's timers. The first reads every stack. */
    uint64_t rest = tasks->rounds++ == 0 ? 0 : VP_MIN(tasks->round_cost * ROUND_SHARE, LONGEST_REST);
    rest = VP_MAX(rest, tasks->period);
    tasks->next = tasks->round_cost = 0;
    return tasks->next_round = now + rest / 2 + random_below(tasks, rest);
}

void vp_off_cpu_tasks_stop(struct vp_off_cpu_tasks *tasks, uint64_t deadline)
{
    tasks->stopped = tasks->stopped ? tasks->stopped : vp_now();
    VP_EACH (waiter, &tasks->waiters) {
        if (vp_sleepers_await_files(tasks->sleepers) || vp_now() >= deadline)
            return;
        tasks->sleepers->guest->ram.allowance = VP_READS_PER_SAMPLE;
        if (waiter->sleeper.postponed &&
            vp_has_stood_still(tasks->sleepers->kernel, waiter->address, &waiter->look))
            read_stack(tasks, waiter, tasks->stopped);
    }
}

void vp_off_cpu_tasks_finish(struct vp_off_cpu_tasks *tasks, uint64_t now)
{
    if (!tasks)
        return;
    now = tasks->stopped ? tasks->stopped : now;
    VP_EACH (waiter, &tasks->waiters) {
        uint64_t reach = waiter->unemitted + now;
        waiter->unemitted = reach - VP_MIN(reach, waiter->counted);
        end_wait(tasks, waiter, now);
    }
    vp_vec_free(&tasks->waiters);
    vp_vec_free(&tasks->due);
    free(tasks);
}
