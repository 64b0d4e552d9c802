#include "perfabi/counting.h"

#include <stdio.h>
#include <sys/ioctl.h>

#include "base/file.h"
#include "perfabi/access.h"
#include "perfabi/event_names.h"
#include "perfabi/open.h"

static bool add_event(struct vp_counted_event *counting, const struct vp_perf_variant *variant, pid_t tid,
                      struct vp_count_source event, bool from_exec)
{
    struct perf_event_attr attr = {
        .size = PERF_ATTR_SIZE_VER5,
        .disabled = 1,
        .inherit = tid > 0,
        .enable_on_exec = from_exec && tid > 0,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
    };
    vp_perf_counter_apply(&counting->counter, variant, &attr);
    event.fd = vp_perf_open(&attr, tid, event.cpu == VP_NO_CPU ? -1 : (int)event.cpu, 0);
    if (event.fd >= 0)
        vp_vec_push(&counting->events, event);
    return event.fd >= 0 || errno == ESRCH;
}

static bool count_thread(struct vp_counted_event *counting, const struct vp_count_target *target, pid_t tid)
{
    const struct vp_perf_counter *counter = &counting->counter;
    bool fine = true;
    if (tid > 0 && !target->by_cpu && !target->cpus) {
        struct vp_count_source event = {.cpu = VP_NO_CPU, .sharers = (uint32_t)counter->variant_count};
        for (size_t i = 0; fine && i < counter->variant_count; i++)
            fine = add_event(counting, &counter->variants[i], tid, event, target->from_exec);
        return fine;
    }
    struct vp_cpuset online;
    vp_cpuset_online(&online);
    for (uint32_t cpu = 0; fine && cpu < VP_MAX_CPUS; cpu++) {
        const struct vp_perf_variant *variant =
            vp_cpuset_has(&online, cpu) ? vp_perf_counter_on(counter, cpu) : NULL;
        if (variant && (!target->cpus || vp_cpuset_has(target->cpus, cpu)))
            fine = add_event(counting, variant, tid, (struct vp_count_source){.cpu = cpu, .sharers = tid < 0},
                             target->from_exec);
    }
    return fine;
}

bool vp_counted_event_open(struct vp_counted_event *counting, const char *event,
                           const struct vp_count_target *target, struct vp_err *err)
{
    if (!vp_perf_counter_parse(event, &counting->counter, err) || !vp_perf_allowed(err))
        return false;
    const struct vp_perf_counter *counter = &counting->counter;
    counting->proof = vp_perf_prove(&counting->counter, VP_FOR_COUNTING);
    const char *unfit = counter->class == VP_COUNTS_OFF_CPU ? "it can only be recorded"
                        : counter->variants[0].shared && target->threads.count > 0
                            ? "it counts for a whole package, and needs -a"
                        : counter->side != VP_BOTH_SIDES && !vp_perf_counter_is_on_core(counter)
                            ? "only the PMU can count guest and host apart"
                            : NULL;
    if (unfit) {
        counting->proof.verdict = VP_EVENT_MISSING;
        snprintf(counting->proof.fault, sizeof counting->proof.fault, "%s", unfit);
    }
    bool fine = counting->proof.verdict != VP_EVENT_WORKS || target->threads.count > 0 ||
                count_thread(counting, target, -1);
    VP_FREED char *what = NULL;
    for (size_t i = 0; counting->proof.verdict == VP_EVENT_WORKS && fine && i < target->threads.count; i++)
        if (!(fine = count_thread(counting, target, (pid_t)target->threads.at[i])))
            what = vp_format("thread %u", target->threads.at[i]);
    if (!fine)
        vp_perf_explain(err, what ? what : "the whole system", !what);
    return fine;
}

void vp_counted_event_enable(const struct vp_counted_event *counting, bool enable)
{
    VP_EACH (event, &counting->events)
        ioctl(event->fd, enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

struct vp_count vp_counted_event_read(const struct vp_counted_event *counting, uint32_t cpu)
{
    struct vp_count sum = {0}, own;
    VP_EACH (event, &counting->events) {
        if ((cpu != VP_NO_CPU && event->cpu != cpu) || read(event->fd, &own, sizeof own) != sizeof own)
            continue;
        sum.value += own.value;
        sum.running += own.running;
        /* For a task on one CPU or one kind of core, time elsewhere looks like time without a counter. */
        bool partial = event->sharers == 0 || (event->sharers == 1 && event->cpu == VP_NO_CPU &&
                                               !counting->counter.variants[0].everywhere);
        sum.enabled += partial ? own.running : own.enabled / event->sharers;
    }
    return sum;
}

void vp_counted_event_close(struct vp_counted_event *counting)
{
    VP_EACH (event, &counting->events)
        close(event->fd);
    vp_vec_free(&counting->events);
}
