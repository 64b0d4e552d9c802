#include "source/perf/events.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "base/file.h"
#include "perfabi/access.h"
#include "perfabi/open.h"
#include "perfabi/proof.h"
#include "perfabi/records.h"

enum { LEAST_RING = 8192 };

static struct perf_event_attr dummy_attr(void)
{
    struct perf_event_attr attr = vp_perf_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    attr.exclude_kernel = attr.exclude_hv = 1;
    return attr;
}

static bool wanted_cpu(const struct vp_perf_events *events, uint32_t cpu)
{
    return !events->options->cpus || vp_cpuset_has(events->options->cpus, cpu);
}

/* A ring belongs to an event on ourselves, so that it outlives every thread that writes to it. */
static bool add_ring(struct vp_perf_events *events, uint32_t cpu, bool sideband, size_t size)
{
    struct perf_event_attr attr = dummy_attr();
    attr.disabled = attr.watermark = 1;
    /* A new mapping wakes us at once, so that its file is opened before it can go. */
    attr.wakeup_watermark = sideband ? 1 : (uint32_t)(VP_MIN(size, events->usual_ring_size) / 4);
    int fd = vp_perf_open(&attr, 0, (int)cpu, 0);
    if (fd < 0)
        return false;
    vp_vec_push(&events->ring_owners, fd);
    struct vp_ring ring = {.cpu = cpu, .sideband = sideband, .lends = !sideband};
    if (!vp_ring_map(&ring, fd, size))
        return false;
    vp_vec_push(&events->rings, ring);
    return epoll_ctl(events->poll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

static bool add_rings(struct vp_perf_events *events, uint32_t cpu)
{
    return add_ring(events, cpu, true, VP_MIN(events->ring_size / 2, 512 * VP_KIB)) &&
           (!wanted_cpu(events, cpu) || add_ring(events, cpu, false, events->ring_size));
}

bool vp_perf_events_add_cpu(struct vp_perf_events *events, uint32_t cpu)
{
    VP_EACH (event, &events->all)
        if (!event->of_task && events->rings.at[event->ring].cpu == cpu)
            vp_fd_drop(&event->fd);
    VP_EACH (ring, &events->rings)
        if (ring->cpu == cpu)
            return false;
    bool added = add_rings(events, cpu);
    if (events->ring_owners.count > events->rings.count)
        close(events->ring_owners.at[--events->ring_owners.count]);
    return added;
}

static void close_rings(struct vp_perf_events *events)
{
    VP_EACH (ring, &events->rings)
        vp_ring_unmap(ring);
    VP_EACH (fd, &events->ring_owners)
        close(*fd);
    vp_vec_free(&events->rings);
    vp_vec_free(&events->ring_owners);
}

/* Room for a part of a second, within `most` for a CPU and 256 MiB for the whole machine. */
static size_t ring_size_for(const struct vp_perf_events *events, unsigned cpus, unsigned part, uint64_t most)
{
    const struct vp_perf_options *options = events->options;
    uint64_t rate = 0;
    for (size_t i = 0; i < events->counter_count; i++)
        rate += events->counters[i].period ? 4000 : events->frequency;
    uint64_t bytes = VP_MIN(rate * (events->copier ? 1024 : options->stack_bytes + 64) / part,
                            VP_MIN(most, 256 * VP_MIB / cpus));
    size_t size = options->ring_bytes ? 128 * VP_KIB : 512 * VP_KIB;
    while (size * 3 / 2 < (options->ring_bytes ? options->ring_bytes : bytes))
        size *= 2;
    return size;
}

static bool open_rings(struct vp_perf_events *events, struct vp_err *err)
{
    struct vp_cpuset online;
    vp_cpuset_online(&online);
    for (uint32_t cpu = 0; events->options->cpus && cpu < VP_MAX_CPUS; cpu++)
        if (wanted_cpu(events, cpu) && !vp_cpuset_has(&online, cpu))
            return vp_fail(err, VP_E_USAGE, "see /sys/devices/system/cpu/online", "CPU %u is not online",
                           cpu);
    unsigned cpus = vp_cpuset_count(&online);
    events->usual_ring_size = ring_size_for(events, cpus, 8, 32 * VP_MIB);
    /* The first look at a program's file holds the recorder up for as long at any rate, so a low rate gets
     * more than an eighth of a second. */
    size_t wanted = events->copier ? 0 : ring_size_for(events, cpus, 1, 4 * VP_MIB);
    events->wanted_ring_size = VP_MAX(wanted, events->usual_ring_size);
    /* An ordinary user may lock only so much memory: halve the rings until they fit. */
    for (size_t size = events->wanted_ring_size; size >= LEAST_RING; size /= 2) {
        events->ring_size = size;
        events->short_of_memory = size < 128 * VP_KIB;
        events->stack_bytes =
            (uint32_t)VP_MIN(events->options->stack_bytes, size / (events->short_of_memory ? 16 : 1));
        bool added = true;
        for (uint32_t cpu = 0; added && cpu < VP_MAX_CPUS; cpu++)
            added = !vp_cpuset_has(&online, cpu) || add_rings(events, cpu);
        if (added)
            return true;
        if (events->ring_owners.count == events->rings.count) {
            vp_perf_explain(err, "on this machine", false);
            return false;
        }
        close_rings(events);
    }
    return vp_fail(err, VP_E_DENIED, VP_LOCKED_MEMORY_REMEDY,
                   "may not lock enough memory for the kernel's sample buffers");
}

bool vp_perf_events_have_data(const struct vp_perf_events *events, uint32_t counter)
{
    const struct vp_perf_counter *own = &events->counters[counter];
    return events->options->data_addresses &&
           (own->precision > 0 || own->class == VP_COUNTS_ON_OTHER_PMU || own->class == VP_COUNTS_FAULTS);
}

static struct perf_event_attr sampling_attr(const struct vp_perf_events *events,
                                            const struct vp_perf_counter *counter,
                                            const struct vp_perf_variant *variant)
{
    struct perf_event_attr attr = vp_perf_attr(0, 0);
    vp_perf_counter_apply(counter, variant, &attr);
    attr.disabled = 1;
    attr.freq = counter->period == 0;
    attr.sample_period = attr.freq ? events->frequency : counter->period;
    /* With the period in each sample, a software event would fire at every occurrence. */
    if (!attr.freq)
        attr.sample_type &= ~(__u64)PERF_SAMPLE_PERIOD;
    attr.exclude_callchain_kernel = events->user_only;
    attr.context_switch = counter->class == VP_COUNTS_OFF_CPU;
    attr.read_format =
        PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING | PERF_FORMAT_ID | PERF_FORMAT_LOST;
    if (events->stack_bytes)
        vp_perf_attr_add_stacks(&attr, events->copier ? 0 : events->stack_bytes);
    /* Only its callers tell whether the idle task is idle, or serves an interrupt. */
    else if (events->options->scope == VP_PERF_SYSTEM)
        vp_perf_attr_add_kernel_chain(&attr);
    return attr;
}

static struct perf_event_attr sideband_attr(bool on_exec)
{
    struct perf_event_attr attr = dummy_attr();
    attr.disabled = on_exec;
    attr.mmap = attr.mmap2 = attr.build_id = attr.comm = attr.comm_exec = attr.task = 1;
    return attr;
}

uint64_t vp_perf_clock_interval(const struct vp_perf_events *events, uint64_t period)
{
    return VP_MAX(period ? period : VP_SECOND / events->frequency, VP_SHORTEST_TIMER);
}

static void new_router(const struct vp_perf_events *events, const struct vp_perf_event *event)
{
    const struct vp_perf_options *options = events->options;
    const struct vp_perf_counter *counter = &events->counters[event->counter];
    bool is_clock = counter->class == VP_COUNTS_TIME, is_cycles = counter->class == VP_COUNTS_CYCLES;
    bool samples_guests = vp_perf_counter_sees_guests(counter) && counter->side != VP_HOST_SIDE;
    struct vp_routed_counter facts = {
        .number = event->counter,
        .side = counter->side,
        .interval = options->cpus || counter->exclude_user || counter->exclude_kernel ? 0
                    : !counter->period && (is_clock || is_cycles) ? VP_SECOND / events->frequency
                    : is_clock ? vp_perf_clock_interval(events, counter->period)
                               : 0,
        .per_nanosecond = is_cycles ? events->cycles_per_nanosecond : 1,
        .is_clock = is_clock,
        .is_hardware = vp_perf_counter_is_hardware(counter) && !event->standby,
        .follows_time = (is_clock || is_cycles) && samples_guests && !options->cpus &&
                        !counter->exclude_user && !counter->exclude_kernel,
        .misses_guests = !samples_guests,
        .delayed = counter->class == VP_COUNTS_OFF_CPU,
        .host_too = event->for_host,
    };
    options->router->attach(options->router, event->fd, &facts);
}

static bool is_task(struct vp_perf_target target)
{
    return target.pid > 0 && !target.flags;
}

/* The event has its ring and counter, and says whether it is a standby. */
static bool add_event(struct vp_perf_events *events, struct perf_event_attr attr,
                      struct vp_perf_target target, struct vp_perf_event event)
{
    uint32_t ring = event.ring;
    attr.inherit = event.of_task = is_task(target);
    attr.enable_on_exec = event.on_exec = target.on_exec && !event.standby;
    int fd = event.fd = vp_perf_open(&attr, target.pid, (int)events->rings.at[ring].cpu, target.flags);
    events->short_of_files |= fd < 0 && errno == EMFILE;
    if (fd < 0)
        return false;
    event.period = attr.freq ? 0 : attr.sample_period;
    event.sample_type = attr.sample_type;
    event.read_format = attr.read_format;
    event.for_host = !target.guests_only;
    event.for_guests = target.for_guests && !events->rings.at[ring].sideband;
    vp_vec_push(&events->all, event);
    if (event.for_guests)
        new_router(events, &event);
    if (events->copier && !events->rings.at[ring].sideband && !vp_copier_attach(events->copier, fd))
        return false;
    uint64_t id;
    if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, events->ring_owners.at[ring]) != 0 ||
        ioctl(fd, PERF_EVENT_IOC_ID, &id) != 0)
        return false;
    vp_map_put(&events->by_id, id, events->all.count);
    if (events->running && !events->paused && !event.standby)
        ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
    return true;
}

static bool is_periodic(const struct vp_perf_counter *counter)
{
    return counter->period != 1;
}

/* So that origin.h can tell its samples from those of an event that fires with it. */
static void ask_for_own_id(const struct vp_perf_events *events, uint32_t counter, bool inherited,
                           struct perf_event_attr *attr)
{
    const struct vp_perf_counter *own = &events->counters[counter];
    if (attr->type != PERF_TYPE_SOFTWARE || !vp_perf_counters_fire_together(own, own))
        return;
    if (!inherited || events->reads_in_samples) {
        attr->sample_type |= PERF_SAMPLE_READ;
        return;
    }
    /* Before Linux 6.12. The event that was opened last fires first, and the kernel looks the id up again for
     * one that asks for it in a further place. */
    for (size_t later = counter + 1; later < events->counter_count; later++)
        if (vp_perf_counters_fire_together(own, &events->counters[later]))
            attr->sample_type |= PERF_SAMPLE_ID;
}

static bool add_counter(struct vp_perf_events *events, struct vp_perf_target target,
                        struct vp_perf_event event)
{
    const struct vp_perf_counter *counter = &events->counters[event.counter];
    if (!(target.parts & (is_periodic(counter) ? VP_PERIODIC : VP_EXACT)))
        return true;
    struct vp_perf_counter clock;
    if (event.standby) {
        if (counter->class != VP_COUNTS_CYCLES || events->options->strict || events->short_of_files)
            return true;
        clock = vp_perf_stand_in(counter, "");
        counter = &clock;
    }
    const struct vp_perf_variant *variant = vp_perf_counter_on(counter, events->rings.at[event.ring].cpu);
    if (!variant)
        return true;
    struct perf_event_attr attr = sampling_attr(events, counter, variant);
    if (!event.standby && vp_perf_events_have_data(events, event.counter))
        attr.sample_type |= PERF_SAMPLE_ADDR;
    bool inherited = is_task(target);
    if (events->reads_in_samples && is_periodic(counter) && inherited)
        attr.sample_type |= PERF_SAMPLE_READ;
    ask_for_own_id(events, event.counter, inherited, &attr);
    return add_event(events, attr, target, event);
}

static bool attach_to_ring(struct vp_perf_events *events, struct vp_perf_target target, uint32_t ring)
{
    struct vp_perf_event event = {.ring = ring};
    if (events->rings.at[ring].sideband) {
        struct perf_event_attr symbols = dummy_attr();
        symbols.ksymbol = 1; /* Linux 5.1 */
        return (!(target.parts & VP_SIDEBAND) ||
                add_event(events, sideband_attr(target.on_exec), target, event)) &&
               (!(target.parts & VP_KERNEL_SYMBOLS) || add_event(events, symbols, target, event));
    }
    for (; event.counter < events->counter_count; event.counter++) {
        struct vp_perf_event standby = event;
        standby.standby = true;
        if (!add_counter(events, target, event) || !add_counter(events, target, standby))
            return false;
    }
    return true;
}

bool vp_perf_events_attach(struct vp_perf_events *events, struct vp_perf_target target)
{
    for (uint32_t ring = 0; ring < events->rings.count; ring++)
        if ((!target.cpu || *target.cpu == events->rings.at[ring].cpu) &&
            !attach_to_ring(events, target, ring))
            return false;
    return true;
}

bool vp_perf_events_may_attach(const struct vp_perf_events *events, struct vp_perf_target target)
{
    struct perf_event_attr attr = dummy_attr();
    attr.disabled = 1;
    VP_CLOSED int fd = vp_perf_open(&attr, target.pid, (int)events->rings.at[0].cpu, target.flags);
    return fd >= 0;
}

void vp_perf_events_detach_all(struct vp_perf_events *events)
{
    VP_EACH (event, &events->all)
        vp_fd_drop(&event->fd);
    events->all.count = 0;
    vp_map_free(&events->by_id);
}

/* Before Linux 6.2 a task has one context for software events and another for the PMU's. */
void vp_perf_events_unclone(const struct vp_perf_events *events, pid_t tid, int fds[static 2])
{
    struct perf_event_attr attr = dummy_attr();
    attr.disabled = 1;
    fds[0] = vp_perf_open(&attr, tid, -1, 0);
    for (size_t i = 0; fds[0] >= 0 && fds[1] < 0 && i < events->counter_count; i++) {
        if (!vp_perf_counter_is_on_core(&events->counters[i]))
            continue;
        vp_perf_counter_apply(&events->counters[i], events->counters[i].variants, &attr);
        attr.precise_ip = 0;
        fds[1] = vp_perf_open(&attr, tid, -1, 0);
    }
}

static bool inherited_events_may_read(void)
{
    struct perf_event_attr attr = dummy_attr();
    attr.disabled = attr.inherit = 1;
    attr.sample_type |= PERF_SAMPLE_READ;
    VP_CLOSED int fd = vp_perf_open(&attr, 0, -1, 0);
    return fd >= 0;
}

static bool may_have_copier(const struct vp_perf_events *events, struct vp_err *err)
{
    if (!events->options->use_bpf)
        return vp_fail(err, VP_E_USAGE, NULL, "--no-bpf was given");
    /* A perf event takes one BPF program, and a KVM guest's needs the place. */
    if (events->options->router)
        return vp_fail(err, VP_E_UNSUPPORTED, "record the host apart from them",
                       "KVM guests are recorded too");
    /* A tracepoint takes another kind of program, and a precise sample's registers are not the task's. */
    for (size_t i = 0; i < events->counter_count; i++)
        if (events->counters[i].class == VP_COUNTS_TRACEPOINT || events->counters[i].precision > 0)
            return vp_fail(err, VP_E_UNSUPPORTED, "leave that event out",
                           "%s is a tracepoint or a precise event", events->counters[i].name);
    return true;
}

static void open_copier(struct vp_perf_events *events)
{
    const struct vp_perf_options *options = events->options;
    if (options->stack_bytes && may_have_copier(events, &events->why_no_copier))
        events->copier = vp_copier_open(options->copier_bytes, options->ring_bytes, &events->why_no_copier);
    if (events->copier)
        epoll_ctl(events->poll_fd, EPOLL_CTL_ADD, vp_copier_fd(events->copier),
                  &(struct epoll_event){.events = EPOLLIN});
}

static bool choose_counter(struct vp_perf_events *events, size_t index, struct vp_err *err)
{
    const struct vp_perf_options *options = events->options;
    struct vp_perf_counter *counter = &events->counters[index];
    bool whole_cpus = options->scope == VP_PERF_SYSTEM || options->scope == VP_PERF_GUESTS_ONLY;
    if (!vp_perf_counter_choose(
            options->counter_count ? options->counters[index] : "cycles",
            (struct vp_choice){options->period, options->strict, whole_cpus, options->router != NULL},
            counter, &events->asked_precision[index], err))
        return false;
    if (counter->class == VP_COUNTS_OFF_CPU ||
        (counter->class == VP_COUNTS_TRACEPOINT && !counter->period && options->rate_is_default))
        counter->period = 1;
    for (size_t i = 0; i < index; i++)
        if (counter->class == VP_COUNTS_OFF_CPU && events->counters[i].class == VP_COUNTS_OFF_CPU)
            return vp_fail(err, VP_E_USAGE, "give it once", "off-cpu is asked for twice");
    return true;
}

/* Unless the user has asked for the host's side alone, guests are not left without samples. */
static bool add_clock_for_guests(struct vp_perf_events *events, struct vp_err *err)
{
    bool wanted = false;
    for (size_t i = 0; i < events->counter_count; i++) {
        const struct vp_perf_counter *counter = &events->counters[i];
        if (counter->side != VP_HOST_SIDE && counter->class != VP_COUNTS_OFF_CPU &&
            vp_perf_counter_sees_guests(counter))
            return true;
        wanted |= counter->side != VP_HOST_SIDE && !vp_perf_counter_sees_guests(counter);
    }
    if (!events->options->router || !wanted)
        return true;
    if (events->counter_count == VP_MAX_COUNTERS)
        return vp_fail(err, VP_E_USAGE, "give cpu-clock in the place of one",
                       "none of these events can sample KVM's guests");
    events->has_clock_for_guests = events->has_periodic = true;
    return vp_perf_counter_choose("cpu-clock", (struct vp_choice){0},
                                  &events->counters[events->counter_count++], NULL, err);
}

bool vp_perf_events_open(struct vp_perf_events *events, const struct vp_perf_options *options,
                         struct vp_err *err)
{
    *events = (struct vp_perf_events){.options = options, .poll_fd = epoll_create1(EPOLL_CLOEXEC)};
    if (events->poll_fd < 0)
        return vp_fail_errno(err, NULL, "cannot wait for samples");
    vp_raise_file_limit();
    vp_raise_locked_memory_limit();
    events->counter_count = VP_MAX(options->counter_count, 1u);
    for (size_t i = 0; i < events->counter_count; i++) {
        if (!choose_counter(events, i, err))
            return false;
        events->has_periodic |= is_periodic(&events->counters[i]);
        if (events->counters[i].class == VP_COUNTS_CYCLES)
            events->cycles_per_nanosecond = vp_nominal_cycles_per_nanosecond();
    }
    if (!add_clock_for_guests(events, err))
        return false;
    events->reads_in_samples = inherited_events_may_read();
    int64_t most = vp_read_number("/proc/sys/kernel/perf_event_max_sample_rate", INT32_MAX);
    events->frequency = VP_MIN(options->frequency, (uint64_t)most);
    events->user_only = !vp_perf_may_see_kernel();
    open_copier(events);
    return open_rings(events, err);
}

void vp_perf_events_enable(struct vp_perf_events *events, bool enable)
{
    events->running = enable;
    VP_EACH (event, &events->all)
        if (!events->rings.at[event->ring].sideband && !(enable && (event->standby || event->on_exec)))
            ioctl(event->fd, enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

void vp_perf_events_pause(struct vp_perf_events *events, bool paused)
{
    events->paused = paused;
    VP_EACH (event, &events->all)
        if (!events->rings.at[event->ring].sideband && !event->standby)
            ioctl(event->fd, paused ? PERF_EVENT_IOC_DISABLE : PERF_EVENT_IOC_ENABLE, 0);
}

struct read_format {
    struct vp_perf_reading reading;
    uint64_t id, lost;
};

static struct read_format read_event(const struct vp_perf_event *event)
{
    struct read_format values = {0};
    return read(event->fd, &values, sizeof values) > 0 ? values : (struct read_format){0};
}

uint64_t vp_perf_events_lost(const struct vp_perf_events *events, uint32_t ring)
{
    uint64_t total = 0;
    VP_EACH (event, &events->all)
        total += event->ring == ring ? read_event(event).lost : 0;
    return total;
}

struct vp_perf_reading vp_perf_events_read(const struct vp_perf_events *events, uint32_t ring,
                                           uint32_t counter)
{
    /* A task's event on one CPU is enabled, but does not run, while the task is on another. Sharing shows
     * only in the sum over all CPUs. */
    uint64_t cpus = 0, own_cpus = 0;
    VP_EACH (other, &events->rings) {
        cpus += other->sideband;
        own_cpus += !other->sideband && vp_perf_counter_on(&events->counters[counter], other->cpu);
    }
    bool on_all = ring == UINT32_MAX && cpus > 0 && own_cpus == cpus;
    struct vp_perf_reading sum = {0};
    VP_EACH (event, &events->all) {
        if (event->counter != counter || event->standby || events->rings.at[event->ring].sideband ||
            (ring != UINT32_MAX && event->ring != ring) ||
            (!event->for_host && events->options->scope != VP_PERF_GUESTS_ONLY))
            continue;
        struct vp_perf_reading own = read_event(event).reading;
        sum.count += own.count;
        sum.running += own.running;
        sum.enabled += !event->of_task ? own.enabled : on_all ? own.enabled / cpus : own.running;
    }
    /* A task that ends may add no time to the events of CPUs on which it never ran. */
    sum.enabled = VP_MAX(sum.enabled, sum.running);
    return sum;
}

static bool is_of_counter(const struct vp_perf_events *events, const struct vp_perf_event *event,
                          uint32_t counter)
{
    return event->counter == counter && !events->rings.at[event->ring].sideband;
}

uint64_t vp_perf_events_fall_back(struct vp_perf_events *events, uint32_t counter, const char *reason)
{
    bool any = false;
    VP_EACH (event, &events->all)
        any |= event->counter == counter && event->standby;
    if (!any)
        return 0;
    VP_EACH (event, &events->all)
        if (is_of_counter(events, event, counter) && (event->standby = !event->standby))
            ioctl(event->fd, PERF_EVENT_IOC_DISABLE, 0);
    uint64_t switched = vp_now();
    VP_EACH (event, &events->all)
        if (is_of_counter(events, event, counter) && !event->standby && !events->paused)
            ioctl(event->fd, PERF_EVENT_IOC_ENABLE, 0);
    events->counters[counter] = vp_perf_stand_in(&events->counters[counter], reason);
    if (events->options->router)
        events->options->router->replace(events->options->router, counter);
    return switched;
}

void vp_perf_events_close(struct vp_perf_events *events)
{
    vp_perf_events_detach_all(events);
    close_rings(events);
    vp_copier_free(events->copier);
    vp_fd_drop(&events->poll_fd);
    vp_vec_free(&events->all);
}
