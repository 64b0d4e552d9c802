#include "source/xen/hypervisor.h"

#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "source/xen/names.h"

#define VPMU_MODE "/sys/hypervisor/pmu/pmu_mode"
#define DRAIN_INTERVAL (10 * VP_MILLISECOND)

struct hypervisor {
    struct vp_source source;
    struct vp_xen_options options;
    const struct vp_sink *sink;
    enum vp_xen_vpmu vpmu;
    struct vp_counting *counting;
    struct vp_err no_counting, no_names;
    char *list;
    struct vp_hypervisor_image names;
};

enum vp_xen_vpmu vp_xen_vpmu(void)
{
    static const char *const modes[] = {[VP_VPMU_SELF] = "self", [VP_VPMU_HV] = "hv", [VP_VPMU_ALL] = "all"};
    VP_FREED char *text = vp_read_text(VPMU_MODE, 64);
    for (unsigned mode = VP_VPMU_SELF; text && mode < VP_COUNT(modes); mode++)
        if (vp_starts_with(text, modes[mode]))
            return mode;
    return VP_VPMU_OFF;
}

static bool uses_vpmu(const struct hypervisor *xen)
{
    return !xen->counting && xen->vpmu >= VP_VPMU_HV && xen->options.host_has_counters;
}

static void read_names(struct hypervisor *xen)
{
    struct vp_build_id build_id;
    if ((xen->list = vp_xen_read_names(xen->options.symbols, &build_id, &xen->no_names)))
        vp_xen_image_load(&xen->names, xen->list, &build_id);
}

static bool prepare(struct vp_source *source, struct vp_err *err)
{
    struct hypervisor *xen = (struct hypervisor *)source;
    struct vp_xen_options *options = &xen->options;
    if (options->event_count == 0)
        vp_err_set(&xen->no_counting, VP_E_USAGE, NULL, "Xenoprof was not asked for");
    else if (xen->vpmu != VP_VPMU_OFF)
        vp_err_set(&xen->no_counting, VP_E_UNSUPPORTED, "boot Xen without vpmu=, or use the events of perf",
                   "Xenoprof cannot have the counters while the vPMU is on");
    else
        xen->counting = vp_counting_open(options, &xen->names, options->optional, &xen->no_counting);
    if (!xen->counting && options->event_count > 0 && !options->optional) {
        *err = xen->no_counting;
        return false;
    }
    if (!xen->list && (xen->counting || uses_vpmu(xen)))
        read_names(xen);
    source->ended = !xen->counting;
    return true;
}

static void describe(struct vp_source *source, const struct vp_sink *sink)
{
    struct hypervisor *xen = (struct hypervisor *)source;
    const struct vp_xen_options *options = &xen->options;
    xen->sink = sink;
    if (!xen->list)
        vp_xen_image_load(&xen->names, "", &(struct vp_build_id){0});
    vp_hypervisor_image_emit(&xen->names, uses_vpmu(xen) && xen->vpmu == VP_VPMU_ALL, sink);
    for (uint32_t i = 0; xen->counting && i < options->event_count; i++) {
        const struct vp_xenoprof_event *event = &options->events[i];
        vp_emit(sink,
                &(struct vp_event){.kind = VP_EVENT_COUNTER,
                                   .counter = {options->first_event + i,
                                               {event->name, event->name, "", .period = event->period}}});
    }
}

static void say_xenoprof(const struct hypervisor *xen)
{
    const struct vp_xen_options *options = &xen->options;
    VP_FREED char *remedy = vp_format("see it with report --event %s%s", options->events[0].name,
                                      options->callers ? "" : "; --xen-backtrace would add call graphs");
    vp_emit_notef(
        xen->sink, 0, remedy,
        "Xen's own time is sampled through Xenoprof (%s), and charged to the domain that it works for",
        vp_counting_cpu(xen->counting));
}

static void say_vpmu(const struct hypervisor *xen)
{
    if (xen->vpmu == VP_VPMU_HV)
        vp_emit_note(xen->sink, 0,
                     "Xen's work for dom0 is sampled through the vPMU; its work for guests is billed to them",
                     "Xenoprof would show that too: boot Xen without vpmu=");
    else
        vp_emit_note(
            xen->sink, 0,
            "Xen's own time is sampled through the vPMU, which does not tell for which domain it works",
            "Xenoprof would tell: boot Xen without vpmu=");
}

static void say_billed(const struct hypervisor *xen)
{
    const char *remedy = xen->vpmu == VP_VPMU_SELF  ? "to see it, write hv to " VPMU_MODE
                         : xen->vpmu != VP_VPMU_OFF ? "to see it, record dom0 with -a on a hardware event"
                         : *xen->no_counting.remedy
                             ? xen->no_counting.remedy
                             : "to see it, boot Xen with vpmu=on and write hv to " VPMU_MODE
                               ", or if Xen runs in QEMU, record that with xen=FILE";
    vp_emit_notef(xen->sink, 0, remedy, "Xen's own time is billed to the guests and dom0: %s",
                  xen->no_counting.cause);
}

static void start(struct vp_source *source)
{
    struct hypervisor *xen = (struct hypervisor *)source;
    (xen->counting ? say_xenoprof : uses_vpmu(xen) ? say_vpmu : say_billed)(xen);
    if (xen->no_names.kind != VP_E_NONE)
        vp_emit_notef(xen->sink, 0, xen->no_names.remedy, "Xen's functions have no names: %s",
                      xen->no_names.cause);
    if (!xen->counting)
        return;
    vp_counting_start(xen->counting, xen->sink);
    timerfd_settime(source->fd, 0,
                    &(struct itimerspec){vp_timespec(DRAIN_INTERVAL), vp_timespec(DRAIN_INTERVAL)}, NULL);
}

static void stop(struct vp_source *source, const struct vp_sink *sink)
{
    (void)sink;
    vp_counting_stop(((struct hypervisor *)source)->counting);
    source->ended = true;
}

static void drain(struct vp_source *source, const struct vp_sink *sink)
{
    (void)sink;
    uint64_t ticks;
    if (read(source->fd, &ticks, sizeof ticks) == sizeof ticks)
        vp_counting_drain(((struct hypervisor *)source)->counting);
}

static void free_source(struct vp_source *source)
{
    struct hypervisor *xen = (struct hypervisor *)source;
    vp_counting_free(xen->counting);
    vp_hypervisor_image_free(&xen->names);
    vp_fd_drop(&source->fd);
    free(xen->list);
    free(xen);
}

struct vp_source *vp_xen_source_open(const struct vp_xen_options *options, struct vp_err *err)
{
    static const struct vp_source_ops ops = {prepare, describe, start, drain, stop, free_source};
    struct hypervisor *xen = vp_new(struct hypervisor);
    xen->source = (struct vp_source){
        .ops = &ops, .fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), .serves = true};
    xen->options = *options;
    xen->vpmu = vp_xen_vpmu();
    if (xen->source.fd < 0)
        vp_err_set_errno(&xen->no_names, "raise the limit on open files (ulimit -n)", "cannot set a timer");
    else if (options->symbols)
        read_names(xen);
    if (xen->no_names.kind == VP_E_NONE)
        return &xen->source;
    *err = xen->no_names;
    free_source(&xen->source);
    return NULL;
}
