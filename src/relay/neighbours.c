#include "relay/neighbours.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/proc.h"

#define FIRST_INTERVAL (10 * VP_MILLISECOND)
#define LEAST_INTERVAL (100 * VP_MILLISECOND)
#define LONGEST_INTERVAL (3 * VP_SECOND)
#define STEAL_WORTH_A_SCAN (20 * VP_MILLISECOND)
enum { SCAN_SHARE = 200 }; /* scans take at most one part in this many of the time */

bool vp_neighbours_are_stale(struct vp_neighbours *neighbours, uint64_t steal, uint64_t now)
{
    uint64_t age = now - neighbours->scanned;
    neighbours->steal += steal;
    if (!neighbours->has_compared)
        return age >= FIRST_INTERVAL;
    return age >= VP_MAX(LEAST_INTERVAL, neighbours->cost * SCAN_SHARE) &&
           (neighbours->steal >= STEAL_WORTH_A_SCAN || age >= LONGEST_INTERVAL);
}

void vp_neighbours_scanned(struct vp_neighbours *neighbours, uint64_t began)
{
    vp_vec_sort(&neighbours->uses, vp_compare_leading_key);
    neighbours->has_compared = neighbours->scanned != 0;
    neighbours->scanned = vp_now();
    neighbours->cost = vp_clock(CLOCK_THREAD_CPUTIME_ID) - began;
    neighbours->steal = 0;
}

const struct vp_neighbour_use *vp_neighbours_draw(struct vp_neighbours *neighbours, uint32_t cpu, uint64_t id)
{
    size_t end = vp_vec_upper_bound(&neighbours->uses, cpu), first = end;
    uint64_t ran = 0, waited = 0;
    for (; first > 0 && neighbours->uses.at[first - 1].cpu == cpu; first--) {
        const struct vp_neighbour_use *use = &neighbours->uses.at[first - 1];
        *(use->id == id ? &waited : &ran) += use->id == id ? use->waited : use->ran;
    }
    /* Steps of the golden ratio spread evenly, so that a few draws give the right shares already. */
    double place =
        (double)(++neighbours->draws * UINT64_C(0x9e3779b97f4a7c15)) / 0x1p64 * (double)VP_MAX(ran, waited);
    for (; first < end; first++) {
        const struct vp_neighbour_use *use = &neighbours->uses.at[first];
        if (use->id != id && (place -= (double)use->ran) < 0)
            return use;
    }
    return NULL;
}

/* Notes the value, and gives its growth since the last time; UINT64_MAX if there was none. */
static uint64_t growth(struct vp_map *last, uint32_t id, uint64_t value)
{
    uint64_t before = vp_map_get(last, id);
    vp_map_put(last, id, value + 1);
    return before && before <= value + 1 ? value + 1 - before : UINT64_MAX;
}

/* Threads are read only once their process has run. The first time, its time goes to those that run now. */
static void scan_threads(struct vp_host_neighbours *neighbours, uint32_t pid, uint64_t ran)
{
    VP_FREED vp_ids tids = {0};
    vp_proc_threads(pid, &tids);
    size_t first = neighbours->all.uses.count, newcomers = 0;
    VP_EACH (tid, &tids) {
        struct vp_schedstat account;
        struct vp_proc_status status;
        if (!vp_proc_schedstat(pid, *tid, &account))
            continue;
        uint64_t own = growth(&neighbours->thread_times, *tid, account.ran);
        uint64_t waited = growth(&neighbours->thread_waits, *tid, account.waited);
        own = tids.count == 1 ? ran : own;
        if (own == 0 || !vp_proc_status(pid, *tid, &status) || (own == UINT64_MAX && status.state != 'R'))
            continue;
        vp_vec_push(&neighbours->all.uses,
                    (struct vp_neighbour_use){status.cpu, *tid, own, waited == UINT64_MAX ? 0 : waited, pid});
        newcomers += own == UINT64_MAX;
        ran -= own == UINT64_MAX ? 0 : VP_MIN(own, ran);
    }
    for (size_t i = first; newcomers > 0 && i < neighbours->all.uses.count; i++)
        if (neighbours->all.uses.at[i].ran == UINT64_MAX)
            neighbours->all.uses.at[i].ran = ran / newcomers;
}

static void forget_names(struct vp_host_neighbours *neighbours)
{
    size_t position = 0;
    for (char *name; (name = vp_map_next_pointer(&neighbours->names, &position));)
        free(name);
    vp_map_free(&neighbours->names);
}

static void scan(struct vp_host_neighbours *neighbours)
{
    enum { MOST_THREADS = 1 << 16 };
    uint64_t began = vp_clock(CLOCK_THREAD_CPUTIME_ID);
    VP_FREED vp_ids pids = {0};
    VP_SCOPED(vp_map_free) struct vp_map before = neighbours->process_times;
    neighbours->process_times = (struct vp_map){0};
    neighbours->all.uses.count = 0;
    forget_names(neighbours);
    if (neighbours->thread_times.count > MOST_THREADS) {
        vp_map_free(&neighbours->thread_times);
        vp_map_free(&neighbours->thread_waits);
    }
    vp_proc_processes(&pids);
    VP_EACH (pid, &pids) {
        clockid_t clock;
        struct timespec used;
        if (clock_getcpuclockid((pid_t)*pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
            continue;
        uint64_t time = (uint64_t)used.tv_sec * VP_SECOND + (uint64_t)used.tv_nsec + 1,
                 last = vp_map_get(&before, *pid);
        vp_map_put(&neighbours->process_times, *pid, time);
        if (neighbours->all.scanned && time != last)
            scan_threads(neighbours, *pid, time - (last < time ? last : 0));
    }
    vp_neighbours_scanned(&neighbours->all, began);
}

void vp_host_neighbours_start(struct vp_host_neighbours *neighbours)
{
    if (!neighbours->all.scanned)
        scan(neighbours);
}

static const char *name_of(struct vp_host_neighbours *neighbours, uint32_t pid)
{
    char *name = vp_map_get_pointer(&neighbours->names, pid), guest[64];
    struct vp_proc_status status;
    if (name)
        return name;
    if (neighbours->namer.of && neighbours->namer.of(neighbours->namer.context, pid, guest))
        name = vp_format("[guest %s]", guest);
    else
        name = vp_proc_status(pid, pid, &status) ? vp_format("[process %s (%u)]", status.name, pid)
                                                 : vp_strdup("");
    vp_map_put_pointer(&neighbours->names, pid, name);
    return name;
}

void vp_host_neighbours_blame(struct vp_host_neighbours *neighbours, uint32_t pid, uint32_t tid, uint32_t cpu,
                              uint64_t steal, char cause[static VP_MAX_CAUSE])
{
    if (vp_neighbours_are_stale(&neighbours->all, steal, vp_now()))
        scan(neighbours);
    const struct vp_neighbour_use *use = vp_neighbours_draw(&neighbours->all, cpu, tid);
    snprintf(cause, VP_MAX_CAUSE, "%s",
             !use                ? ""
             : use->owner == pid ? "[its VMM's other threads]"
                                 : name_of(neighbours, use->owner));
}

void vp_host_neighbours_free(struct vp_host_neighbours *neighbours)
{
    forget_names(neighbours);
    vp_vec_free(&neighbours->all.uses);
    vp_map_free(&neighbours->process_times);
    vp_map_free(&neighbours->thread_times);
    vp_map_free(&neighbours->thread_waits);
}
