#include "source/perf/targets.h"

#include <sys/resource.h>

#include "base/clock.h"
#include "base/file.h"
#include "perfabi/access.h"

enum { MAX_ATTACH_ROUNDS = 8, MAX_UNCLONED = 256 };
#define CGROUP_CHECK_INTERVAL VP_SECOND
#define SINCE_EVER 1

static struct vp_perf_target whole_cgroup(const struct vp_cgroup *cgroup, unsigned parts)
{
    return (struct vp_perf_target){cgroup->fd, cgroup->fd < 0 ? 0 : PERF_FLAG_PID_CGROUP, .parts = parts};
}

/* Beside a router the sideband is of every process: any may become a VMM. */
static unsigned parts_of_task(const struct vp_targets *targets, bool by_task)
{
    return (targets->events->options->router ? 0 : VP_SIDEBAND) | VP_EXACT | (by_task ? VP_PERIODIC : 0);
}

/* One that has gone needs no events of its own. */
static bool is_in_our_cgroups(const struct vp_targets *targets, uint32_t pid)
{
    if (targets->cgroups.count == 0)
        return false;
    VP_FREED char *path = vp_cgroup_path_of(pid);
    bool within = !path;
    VP_EACH (cgroup, &targets->cgroups)
        within = within || vp_cgroup_path_within(path, cgroup->path);
    return within;
}

static bool can_sample(const struct vp_targets *targets, const struct vp_cgroup *cgroup)
{
    return vp_perf_events_may_attach(targets->events, whole_cgroup(cgroup, 0));
}

/* A cgroup of our own spares the neighbours the cost of samples that we would drop. */
static void choose_cgroup(struct vp_targets *targets, uint32_t pid)
{
    VP_FREED char *path = vp_cgroup_path_of(pid);
    struct vp_cgroup shared, own;
    if (!path || !vp_cgroup_find(path, &shared))
        return;
    bool overlaps = false, running = targets->events->options->scope == VP_PERF_PROCESSES;
    VP_EACH (chosen, &targets->cgroups) {
        if (chosen->is_ours && strcmp(path, "/") == 0)
            vp_cgroup_take(chosen, pid);
        overlaps |= vp_cgroup_path_within(path, chosen->path) || vp_cgroup_path_within(chosen->path, path);
    }
    if (overlaps || !can_sample(targets, &shared)) {
        vp_cgroup_close(&shared);
        return;
    }
    bool made = vp_cgroup_make(&shared, running, &own);
    bool moved = made && can_sample(targets, &own) && vp_cgroup_take(&own, pid);
    vp_vec_push(&targets->cgroups, moved ? own : shared);
    if (made)
        vp_cgroup_close(moved ? &shared : &own);
}

static bool attach_new_threads(struct vp_targets *targets, size_t index, struct vp_map *seen,
                               struct vp_err *err)
{
    uint32_t pid = targets->processes.at[index];
    bool asked_for = index < targets->events->options->pids.count, fine = true;
    if (!vp_map_get(seen, pid) && targets->events->has_periodic)
        choose_cgroup(targets, pid);
    bool by_task = !is_in_our_cgroups(targets, pid);
    targets->any_by_task |= by_task;
    VP_FREED vp_ids threads = {0};
    vp_proc_threads(pid, &threads);
    for (size_t i = 0; fine && i < threads.count; i++) {
        if (vp_map_get(seen, threads.at[i]))
            continue;
        vp_map_put(seen, threads.at[i], 1);
        vp_family_add(&targets->family, pid, threads.at[i])->sampled_by_task = by_task ? SINCE_EVER : 0;
        struct vp_perf_target thread = {(pid_t)threads.at[i], .parts = parts_of_task(targets, by_task)};
        if (vp_perf_events_attach(targets->events, thread) || errno == ESRCH)
            continue;
        if (!asked_for && (errno == EACCES || errno == EPERM)) {
            targets->denied_child = pid;
            break;
        }
        VP_FREED char *what = vp_format("process %u", pid);
        vp_perf_explain(err, what, false);
        fine = false;
    }
    return fine;
}

/* A thread that is born while we attach may or may not have inherited our events, so look again until no
 * new one turns up. */
static bool attach_processes(struct vp_targets *targets, struct vp_err *err)
{
    struct vp_proc_status status;
    VP_EACH (pid, &targets->events->options->pids) {
        if (!vp_proc_status(*pid, *pid, &status) || (status.state == 'Z' && status.threads <= 1))
            return vp_fail(err, VP_E_GONE, "see what is running with ps", "there is no process %u", *pid);
        vp_vec_push(&targets->processes, vp_proc_process_of(*pid));
    }
    VP_SCOPED(vp_map_free) struct vp_map seen = {0};
    bool fine = true;
    for (size_t round = 0, before = SIZE_MAX; fine && round < MAX_ATTACH_ROUNDS && before != seen.count;
         round++) {
        before = seen.count;
        vp_proc_add_descendants(&targets->processes);
        for (size_t i = 0; fine && i < targets->processes.count; i++)
            fine = attach_new_threads(targets, i, &seen, err);
        targets->may_overlap |= round > 0 && before != seen.count;
    }
    return fine;
}

static void unclone(struct vp_targets *targets, uint32_t tid)
{
    struct vp_member *member = vp_family_find(&targets->family, tid);
    if (targets->events->reads_in_samples || !member || member->exited || member->unclones[0] >= 0 ||
        targets->family.uncloned >= MAX_UNCLONED)
        return;
    vp_perf_events_unclone(targets->events, (pid_t)tid, member->unclones);
    targets->family.uncloned += member->unclones[0] >= 0;
}

static bool attach_command(struct vp_targets *targets, struct vp_err *err)
{
    uint32_t pid = targets->events->options->pids.at[0];
    vp_vec_push(&targets->processes, pid);
    if (targets->events->has_periodic)
        choose_cgroup(targets, pid);
    targets->any_by_task = targets->cgroups.count == 0;
    struct vp_member *member = vp_family_add(&targets->family, pid, pid);
    member->awaits_exec = true;
    member->sampled_by_task = targets->any_by_task ? SINCE_EVER : 0;
    struct vp_perf_target command = {(pid_t)pid, .parts = parts_of_task(targets, targets->any_by_task),
                                     .on_exec = true};
    if (vp_perf_events_attach(targets->events, command))
        return true;
    vp_perf_explain(err, "the command", false);
    return false;
}

/* All the events that belong to CPUs: on one, or with NULL on all. */
static bool attach_cpus(struct vp_targets *targets, const uint32_t *cpu)
{
    const struct vp_perf_options *options = targets->events->options;
    bool system = options->scope == VP_PERF_SYSTEM, fine = true;
    struct vp_perf_target all = {.pid = -1, .parts = VP_SIDEBAND, .cpu = cpu};
    if (system || options->router) {
        all.parts |= VP_EXACT | VP_PERIODIC;
        all.guests_only = !system;
        all.for_guests = options->router;
    }
    /* A process may join a cgroup long after it mapped its code: follow them all. */
    if (system || options->router || options->scope == VP_PERF_CGROUP)
        fine = vp_perf_events_attach(targets->events, all);
    for (size_t i = 0; fine && i < targets->cgroups.count; i++) {
        struct vp_perf_target cgroup =
            whole_cgroup(&targets->cgroups.at[i],
                         vp_scope_is_family(options->scope) ? VP_PERIODIC : VP_EXACT | VP_PERIODIC);
        cgroup.cpu = cpu;
        fine = vp_perf_events_attach(targets->events, cgroup);
    }
    /* Whoever loads a BPF program, it may run in our targets. */
    if (fine && !targets->events->user_only)
        targets->follows_kernel_symbols = vp_perf_events_attach(
            targets->events, (struct vp_perf_target){.pid = -1, .parts = VP_KERNEL_SYMBOLS, .cpu = cpu});
    return fine;
}

static bool attach_all(struct vp_targets *targets, struct vp_err *err)
{
    const struct vp_perf_options *options = targets->events->options;
    if ((options->scope == VP_PERF_COMMAND && !attach_command(targets, err)) ||
        (options->scope == VP_PERF_PROCESSES && !attach_processes(targets, err)))
        return false;
    bool of_cgroup = options->scope == VP_PERF_CGROUP;
    if (of_cgroup &&
        vp_vec_push(&targets->cgroups, (struct vp_cgroup){.fd = vp_cgroup_open(options->cgroup)}).fd < 0)
        return vp_fail(err, VP_E_GONE, "give a folder under /sys/fs/cgroup, or a path from /proc/PID/cgroup",
                       "there is no cgroup '%s'", options->cgroup);
    if (attach_cpus(targets, NULL))
        return true;
    /* The kernel sets up perf's part of the top-level cgroups only when their controllers first change. */
    if (of_cgroup && errno == ENOENT)
        return vp_fail(err, VP_E_UNSUPPORTED,
                       "enable any controller, as in: echo +pids >/sys/fs/cgroup/cgroup.subtree_control",
                       "the cgroup '%s' has no perf_event controller", options->cgroup);
    vp_perf_explain(err,
                    options->scope == VP_PERF_SYSTEM ? "the whole system"
                    : options->router && !of_cgroup  ? "the guests' processes"
                                                     : "a cgroup",
                    true);
    return false;
}

static bool attach_afresh(struct vp_targets *targets, struct vp_perf_events *events, struct vp_err *err)
{
    *targets = (struct vp_targets){.events = events, .family.sees_strangers = events->options->router};
    VP_EACH (ring, &events->rings)
        vp_cpuset_add(&targets->hotplug.online, ring->cpu);
    if (!attach_all(targets, err))
        return false;
    vp_hotplug_start(&targets->hotplug);
    for (size_t i = 0; targets->any_by_task && i < events->options->pids.count; i++)
        unclone(targets, targets->processes.at[i]);
    return true;
}

bool vp_targets_attach(struct vp_targets *targets, struct vp_perf_events *events, struct vp_err *err)
{
    if (attach_afresh(targets, events, err))
        return true;
    if (!events->short_of_files || events->options->router)
        return false;
    /* Short of descriptors, it does without the standby clocks. */
    vp_perf_events_detach_all(events);
    vp_targets_close(targets);
    return attach_afresh(targets, events, err);
}

bool vp_targets_own(struct vp_targets *targets, const struct vp_perf_event *event,
                    const struct vp_event *sample)
{
    if (event->of_task || !vp_scope_is_family(targets->events->options->scope))
        return true;
    const struct vp_member *member = vp_family_owner(&targets->family, sample);
    /* A thread loses its own events as it exits. */
    return member && (!member->sampled_by_task || sample->time < member->sampled_by_task || member->exited);
}

/* Leaves half of the descriptors for the files that name the samples. */
static bool has_descriptors_to_spare(const struct vp_perf_events *events)
{
    struct rlimit files;
    return getrlimit(RLIMIT_NOFILE, &files) == 0 &&
           events->all.count + events->rings.count < files.rlim_cur / 2;
}

/* sudo, systemd-run and container runtimes move a process to another cgroup. */
static void follow_if_strayed(struct vp_targets *targets, uint32_t pid)
{
    const struct vp_member *first = vp_family_find(&targets->family, pid);
    if (!first || (first->sampled_by_task && !first->exited) || is_in_our_cgroups(targets, pid))
        return;
    VP_FREED vp_ids threads = {0};
    vp_proc_threads(pid, &threads);
    VP_EACH (tid, &threads) {
        struct vp_member *member = vp_family_add(&targets->family, pid, *tid);
        if (member->sampled_by_task || !has_descriptors_to_spare(targets->events))
            continue;
        struct vp_perf_target thread = {(pid_t)*tid, .parts = VP_PERIODIC};
        if (!vp_perf_events_attach(targets->events, thread) && errno == ESRCH)
            continue;
        member->sampled_by_task = vp_now();
        targets->any_by_task = targets->may_overlap = true;
    }
}

static void follow_family(struct vp_targets *targets, uint64_t now)
{
    struct vp_family *family = &targets->family;
    if (now - targets->cgroups_checked >= CGROUP_CHECK_INTERVAL) {
        targets->cgroups_checked = now;
        vp_vec_free(&family->new_programs);
        family->new_programs = vp_family_processes(family, now);
    }
    for (size_t i = 0; targets->cgroups.count > 0 && i < family->new_programs.count; i++)
        follow_if_strayed(targets, family->new_programs.at[i]);
    VP_EACH (tid, &family->forkers)
        unclone(targets, *tid);
    family->new_programs.count = family->forkers.count = 0;
}

vp_ids vp_targets_find_family(struct vp_targets *targets)
{
    vp_ids pids = vp_family_processes(&targets->family, vp_now());
    vp_proc_add_descendants(&pids);
    VP_EACH (pid, &pids) {
        VP_FREED vp_ids threads = {0};
        vp_proc_threads(*pid, &threads);
        VP_EACH (tid, &threads) {
            struct vp_member *member = vp_family_add(&targets->family, *pid, *tid);
            member->sampled_by_task = targets->cgroups.count == 0 ? SINCE_EVER : member->sampled_by_task;
        }
    }
    return pids;
}

static void attach_family_on(struct vp_targets *targets, const uint32_t *cpu)
{
    VP_FREED vp_ids pids = vp_targets_find_family(targets);
    size_t position = 0;
    for (const struct vp_map_slot *slot; (slot = vp_map_next(&targets->family.members, &position));) {
        const struct vp_member *member = (const struct vp_member *)(uintptr_t)slot->value;
        struct vp_perf_target thread = {(pid_t)slot->key,
                                        .parts = parts_of_task(targets, member->sampled_by_task), .cpu = cpu};
        if (!member->exited && has_descriptors_to_spare(targets->events))
            vp_perf_events_attach(targets->events, thread);
    }
    targets->may_overlap = true;
}

vp_ids vp_targets_tend(struct vp_targets *targets, uint64_t now)
{
    follow_family(targets, now);
    vp_ids arrived = vp_hotplug_arrivals(&targets->hotplug, now);
    VP_EACH (cpu, &arrived) {
        if (vp_perf_events_add_cpu(targets->events, *cpu) &&
            vp_scope_is_family(targets->events->options->scope))
            attach_family_on(targets, cpu);
        attach_cpus(targets, cpu);
    }
    return arrived;
}

void vp_targets_close(struct vp_targets *targets)
{
    VP_EACH (cgroup, &targets->cgroups)
        vp_cgroup_close(cgroup);
    vp_vec_free(&targets->cgroups);
    vp_vec_free(&targets->processes);
    vp_family_free(&targets->family);
    vp_hotplug_close(&targets->hotplug);
}
