#include "guest/linux/waits/census.h"

#include "base/clock.h"
#include "guest/linux/waits/object.h"
#include "guest/linux/waits/task_list.h"

#define SLICE (50 * VP_MILLISECOND)
#define RETRY (5 * VP_MILLISECOND)
#define LONGEST_CHASE (2 * VP_SECOND) /* of tasks that run, or keep moving */
#define LONGEST_READING (20 * VP_SECOND)
#define LONGEST_CENSUS (90 * VP_SECOND) /* with the wait for files */
enum { MAX_HELD_FRAMES = 4 << 20, MAX_POSTPONED_BYTES = 128 << 20, SNAPSHOTS_TRIED = 8 };

struct member {
    uint64_t address, waited;
    struct vp_look look;
    struct vp_sleeper sleeper;
    unsigned snapshots;
    bool settled, is_read, lacks_file;
};

struct vp_census {
    struct vp_sleepers *sleepers;
    VP_VEC(struct member) members;
    struct vp_map places, threads; /* by address, an index + 1; as in vp_waiter */
    size_t next, frames, postponed_bytes;
    uint64_t began, spent, chase_end, clock;
};

struct vp_census *vp_census_new(struct vp_sleepers *sleepers)
{
    const struct vp_kernel *kernel = sleepers->kernel;
    struct vp_census *census = vp_new(struct vp_census);
    VP_FREED vp_task_addresses listed = {0};
    enum vp_loss result = vp_list_tasks(kernel, &listed);
    *census = (struct vp_census){sleepers, .began = vp_now()};
    if (result != VP_LIST_WHOLE)
        vp_sleepers_count_loss(sleepers, result);
    VP_EACH (address, &listed) {
        kernel->space.ram->allowance = VP_READS_PER_SAMPLE;
        vp_vec_push(&census->members, (struct member){.address = *address});
        vp_map_put(&census->places, *address, census->members.count);
        if (*address)
            vp_map_put(&census->threads, vp_thread_key(kernel, *address), *address);
    }
    census->clock = vp_scheduler_clock(kernel);
    return census;
}

/* A listed task may have ended, and a fork be filling its place with a copy of the parent. That has no saved
 * registers yet, so its sample is the mark alone. */
static bool has_no_stack(const struct vp_sleeper *sleeper)
{
    const struct vp_sample *sample = sleeper->sample;
    return sample && (sample->end == VP_END_TASK_RUNS || sample->end == VP_END_TASK_MOVED ||
                      (sample->end == VP_END_GUEST_UNKNOWN && sample->depth == 1));
}

static void replace(struct vp_census *census, struct member *member, struct vp_sleeper sleeper,
                    uint64_t waited)
{
    member->is_read = true;
    /* A stack from a moment ago is better than none. */
    if (member->sleeper.sample && has_no_stack(&sleeper) && !has_no_stack(&member->sleeper)) {
        vp_sleeper_free(&sleeper);
        return;
    }
    census->frames -= member->sleeper.sample ? member->sleeper.sample->depth : 0;
    census->postponed_bytes -= member->sleeper.postponed ? member->sleeper.postponed->bytes : 0;
    vp_sleeper_free(&member->sleeper);
    member->lacks_file = sleeper.postponed != NULL;
    if (sleeper.postponed && census->postponed_bytes > MAX_POSTPONED_BYTES) {
        sleeper.postponed->free(sleeper.postponed);
        sleeper.postponed = NULL;
    }
    member->sleeper = sleeper;
    member->waited = waited;
    member->settled = !member->lacks_file && !has_no_stack(&sleeper);
    census->frames += sleeper.sample ? sleeper.sample->depth : 0;
    census->postponed_bytes += sleeper.postponed ? sleeper.postponed->bytes : 0;
}

void vp_census_see(struct vp_census *census, const struct vp_moment *moment, uint64_t task_pointer)
{
    const struct vp_vcpu_state *state = moment->state;
    uint64_t place = vp_map_get(&census->places, moment->task);
    struct member *member = place ? &census->members.at[place - 1] : NULL;
    if (!member || member->settled || (state->flags & (VP_VCPU_HELD | VP_VCPU_NO_STACKS)) != VP_VCPU_HELD ||
        (member->lacks_file && vp_sleepers_await_files(census->sleepers)) ||
        (!(state->flags & VP_VCPU_USER) &&
         !vp_register_known(&state->registers, vp_arch_of(state->registers.abi)->sp)))
        return;
    struct vp_sleeper sleeper = vp_sleeper_of_vcpu(census->sleepers, moment, task_pointer);
    if (!sleeper.sample)
        return;
    replace(census, member, sleeper, 0);
    /* The next may be luckier, and will have the frames of a runtime that this one has shown. */
    member->settled &= sleeper.sample->end == VP_END_COMPLETE || ++member->snapshots >= SNAPSHOTS_TRIED;
}

static void read_member(struct vp_census *census, struct member *member)
{
    const struct vp_kernel *kernel = census->sleepers->kernel;
    kernel->space.ram->allowance = VP_READS_PER_SAMPLE;
    vp_ram_forget(kernel->space.ram);
    struct vp_look look = member->look = vp_look_at(kernel, member->address);
    uint64_t waited = look.on_cpu ? 0 : vp_time_waited(kernel, member->address, census->clock);
    replace(census, member, vp_sleeper_read(census->sleepers, member->address, &look, &census->threads),
            waited);
}

/* Tasks are read one after another, so a lock that changes hands could seem to close a ring of waiters. Those
 * that have not run since were all waiting at one time. Gives 0. */
static uint64_t drop_old_owners(struct vp_census *census)
{
    const struct vp_kernel *kernel = census->sleepers->kernel;
    VP_EACH (member, &census->members) {
        struct vp_sample *sample = member->sleeper.sample;
        kernel->space.ram->allowance = VP_READS_PER_SAMPLE;
        if (sample && sample->wait.owner && !vp_has_stood_still(kernel, member->address, &member->look))
            sample->wait.owner = 0;
    }
    return 0;
}

uint64_t vp_census_tend(struct vp_census *census, uint64_t now)
{
    bool awaits_files = vp_sleepers_await_files(census->sleepers), unsettled = false, lacks_files = false;
    uint64_t start = now;
    for (; census->next < census->members.count && now - start < SLICE; census->next++) {
        struct member *member = &census->members.at[census->next];
        if (!member->settled && !(member->lacks_file && awaits_files)) {
            read_member(census, member);
            now = vp_now();
        }
    }
    census->spent += now - start;
    if (census->spent > LONGEST_READING || census->frames > MAX_HELD_FRAMES ||
        now - census->began > LONGEST_CENSUS)
        return drop_old_owners(census);
    if (census->next < census->members.count)
        return now;
    census->next = 0;
    VP_EACH (member, &census->members) {
        unsettled |= !member->settled;
        lacks_files |= member->lacks_file;
    }
    if (!census->chase_end || (lacks_files && vp_sleepers_await_files(census->sleepers)))
        census->chase_end = now + LONGEST_CHASE;
    return unsettled && now < census->chase_end ? now + RETRY : drop_old_owners(census);
}

void vp_census_finish(struct vp_census *census, uint64_t now)
{
    if (!census)
        return;
    bool all_read = true;
    VP_EACH (member, &census->members) {
        all_read &= member->is_read;
        if (member->sleeper.sample)
            vp_sleeper_emit(census->sleepers, &member->sleeper, now, member->waited);
        vp_sleeper_free(&member->sleeper);
    }
    if (!all_read)
        vp_sleepers_count_loss(census->sleepers, VP_LOSS_TOO_MANY_TASKS);
    vp_vec_free(&census->members);
    vp_map_free(&census->places);
    vp_map_free(&census->threads);
    free(census);
}
