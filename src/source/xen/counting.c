#include "source/xen/counting.h"

#include "base/clock.h"
#include "base/text.h"
#include "relay/relay.h"
#include "source/xen/store.h"
#include "source/xen/xenoprof.h"

#define CHECK_INTERVAL (250 * VP_MILLISECOND)
#define TRIAL (30 * VP_MILLISECOND)

struct guest {
    struct vp_source *source;
    struct vp_xen_listed domain; /* its id is 0 between two lives */
    bool refused;                /* by Xenoprof, and the user has been told */
};

struct vp_counting {
    const struct vp_xen_options *options;
    const struct vp_hypervisor_image *names;
    const struct vp_sink *sink; /* NULL until the start */
    struct vp_xenoprof xenoprof;
    struct vp_xenoprof_counter counters[VP_XENOPROF_MAX_COUNTERS];
    VP_VEC(struct guest) guests;
    uint64_t since, next_check;
    uint64_t samples;
    bool failed;

    struct vp_source *recipient; /* of the ring that is being read; NULL for dom0 */
    struct vp_buffer batch;
    uint64_t batched;
};

static void lose(const struct vp_counting *counting, uint32_t vcpu, uint64_t count, enum vp_loss cause)
{
    uint32_t machine = counting->recipient ? counting->recipient->machine : 0;
    if (count > 0)
        vp_emit_lost(counting->sink, (struct vp_lost){vp_now(), count, machine, vcpu, (uint8_t)cause});
}

static void send_batch(struct vp_counting *counting, uint32_t vcpu)
{
    if (counting->batched > 0 && !vp_relay_send_counted(counting->recipient, counting->names,
                                                        counting->batch.at, counting->batch.count))
        lose(counting, vcpu, counting->batched, VP_LOSS_READER_BEHIND);
    counting->batched = counting->batch.count = 0;
}

static void emit_for_dom0(const struct vp_counting *counting, const struct vp_counted *sample)
{
    vp_emit(counting->sink, &(struct vp_event){.kind = VP_EVENT_RAW_SAMPLE,
                                               .time = sample->time,
                                               .pid = VP_ANY_TASK,
                                               .tid = VP_ANY_TASK,
                                               .raw = {.address = sample->addresses[0],
                                                       .weight = sample->weight,
                                                       .cpu = sample->vcpu,
                                                       .counter = sample->event,
                                                       .mode = sample->mode,
                                                       .has_stacks = sample->traced,
                                                       .kernel_chain = sample->addresses,
                                                       .kernel_depth = sample->depth}});
}

static void take(void *context, struct vp_counted *sample)
{
    struct vp_counting *counting = context;
    const struct vp_xen_options *options = counting->options;
    size_t index = 0;
    while (index < options->event_count && options->events[index].counter != sample->event)
        index++;
    /* On AMD, Xen looks at the counters that are off too. */
    if (index == options->event_count)
        return;
    counting->samples++;
    if (!counting->sink || (!counting->recipient && !options->whole_host))
        return;
    sample->event = (uint8_t)(options->first_event + index);
    sample->weight = options->events[index].period;
    sample->since = counting->since;
    sample->time = vp_now();
    if (!counting->recipient) {
        emit_for_dom0(counting, sample);
        return;
    }
    if (counting->batch.count + vp_counted_size(sample) > VP_MAX_COUNTED_BYTES)
        send_batch(counting, sample->vcpu);
    vp_buffer_put(&counting->batch, sample, vp_counted_size(sample));
    counting->batched++;
}

static void read_domain(struct vp_counting *counting, const struct vp_xenoprof_domain *domain,
                        struct vp_source *recipient)
{
    counting->recipient = recipient;
    VP_EACH (reader, &domain->readers) {
        uint64_t lost = vp_xenoprof_read(reader, counting->options->callers > 0, take, counting);
        send_batch(counting, reader->ring->vcpu);
        if (counting->sink && (recipient || counting->options->whole_host))
            lose(counting, reader->ring->vcpu, lost, VP_LOSS_HYPERVISOR_RING_FULL);
    }
}

static void read_rings(struct vp_counting *counting)
{
    uint64_t now = vp_now();
    VP_EACH (domain, &counting->xenoprof.domains) {
        struct vp_source *recipient = NULL;
        VP_EACH (guest, &counting->guests)
            if (!recipient && domain->id != 0 && guest->domain.id == domain->id)
                recipient = guest->source;
        if (recipient || domain->id == 0)
            read_domain(counting, domain, recipient);
    }
    counting->since = now;
}

static bool is_running(const struct vp_counting *counting, uint16_t id)
{
    struct vp_xen_domain_info info;
    return vp_xen_get_domain(&counting->xenoprof.xen, id, &info) && vp_xen_is_alive(&info) &&
           info.online_vcpus > 0;
}

/* After a reboot, only the name is the same. */
static uint16_t present_id(const struct vp_counting *counting, struct guest *guest)
{
    struct vp_xen_listed found;
    struct vp_err err;
    if (guest->source->ended)
        return 0;
    if (guest->domain.id && is_running(counting, guest->domain.id))
        return guest->domain.id;
    const char *target = guest->domain.name[0] ? guest->domain.name : vp_relay_spec(guest->source)->target;
    if (!vp_xen_find_domain(target, &found, &err) || !is_running(counting, found.id))
        return 0;
    memcpy(guest->domain.name, found.name, sizeof found.name);
    return found.id;
}

/* True if Xenoprof's list of domains is out of date. It is then stopped, and its rings are empty. */
static bool update_guests(struct vp_counting *counting)
{
    VP_EACH (guest, &counting->guests)
        guest->source->pinned = !guest->source->ended || guest->domain.id;
    vp_vec_filter(guest, &counting->guests, guest->source->pinned);
    const struct vp_xen_options *options = counting->options;
    VP_EACH (source, options->sources) {
        const struct vp_guest_spec *spec = vp_relay_spec(*source);
        if (!spec || spec->kind != options->kind || (*source)->pinned || (*source)->ended)
            continue;
        (*source)->pinned = true;
        vp_vec_push(&counting->guests, (struct guest){.source = *source});
    }
    bool changed = false;
    VP_EACH (guest, &counting->guests) {
        uint16_t id = present_id(counting, guest);
        if (id != guest->domain.id && !changed) {
            changed = true;
            vp_xenoprof_stop(&counting->xenoprof);
            read_rings(counting);
        }
        guest->domain.id = id;
    }
    return changed;
}

static bool has_domain(const struct vp_xenoprof *xenoprof, uint16_t id)
{
    VP_EACH (domain, &xenoprof->domains)
        if (domain->id == id)
            return true;
    return false;
}

/* A domain that Xenoprof refuses is an error before the start if the user named it, and else a note. */
static bool set_up(struct vp_counting *counting, struct vp_err *err)
{
    vp_xenoprof_end(&counting->xenoprof);
    if (!vp_xenoprof_begin(&counting->xenoprof, err))
        return false;
    VP_EACH (guest, &counting->guests) {
        if (has_domain(&counting->xenoprof, guest->domain.id) ||
            vp_xenoprof_add(&counting->xenoprof, guest->domain.id, err) || guest->refused)
            continue;
        if (!counting->sink && !vp_relay_spec(guest->source)->discovered)
            return false;
        guest->refused = counting->sink != NULL;
        if (guest->refused)
            vp_emit_notef(counting->sink, guest->source->machine, err->remedy,
                          "it has no samples from Xen's counters: %s", err->cause);
    }
    return vp_xenoprof_arm(&counting->xenoprof, counting->counters, counting->options->callers, err);
}

/* Under emulation, or under another hypervisor, counters can be set up and yet never count. */
static bool fires(struct vp_counting *counting, struct vp_err *err)
{
    if (!vp_xenoprof_start(&counting->xenoprof, err))
        return false;
    uint64_t deadline = vp_clock(CLOCK_THREAD_CPUTIME_ID) + TRIAL;
    while (counting->samples == 0 && vp_clock(CLOCK_THREAD_CPUTIME_ID) < deadline)
        read_rings(counting);
    vp_xenoprof_stop(&counting->xenoprof);
    return counting->samples > 0 ||
           vp_fail(err, VP_E_UNSUPPORTED, NULL, "Xenoprof's counters never interrupt");
}

struct vp_counting *vp_counting_open(struct vp_xen_options *options, const struct vp_hypervisor_image *names,
                                     bool must_fire, struct vp_err *err)
{
    struct vp_counting *counting = vp_new(struct vp_counting);
    *counting = (struct vp_counting){.options = options, .names = names};
    bool ready = vp_xenoprof_open(&counting->xenoprof, err) &&
                 vp_xenoprof_assign(&counting->xenoprof.cpu, options->events, options->event_count,
                                    counting->counters, err);
    if (ready)
        update_guests(counting);
    if (ready && set_up(counting, err) && (!must_fire || fires(counting, err)))
        return counting;
    vp_counting_free(counting);
    return NULL;
}

const char *vp_counting_cpu(const struct vp_counting *counting)
{
    return counting->xenoprof.cpu.cpu_type;
}

static void restart(struct vp_counting *counting)
{
    struct vp_err err;
    counting->since = vp_now();
    counting->failed = !set_up(counting, &err) || !vp_xenoprof_start(&counting->xenoprof, &err);
    if (counting->failed) {
        vp_xenoprof_end(&counting->xenoprof);
        vp_emit_notef(counting->sink, 0, err.remedy, "the samples from Xen's counters end here: %s",
                      err.cause);
    }
}

void vp_counting_start(struct vp_counting *counting, const struct vp_sink *sink)
{
    update_guests(counting);
    counting->sink = sink;
    counting->samples = 0;
    restart(counting);
}

void vp_counting_drain(struct vp_counting *counting)
{
    read_rings(counting);
    if (counting->failed || counting->since < counting->next_check)
        return;
    counting->next_check = counting->since + CHECK_INTERVAL;
    if (update_guests(counting))
        restart(counting);
}

void vp_counting_stop(struct vp_counting *counting)
{
    vp_xenoprof_stop(&counting->xenoprof);
    read_rings(counting);
    vp_xenoprof_end(&counting->xenoprof);
    if (counting->samples == 0 && !counting->failed)
        vp_emit_note(counting->sink, 0,
                     "Xenoprof's counters never interrupted, so its events have no samples",
                     "lower the period; an emulated or nested Xen has no counters");
}

void vp_counting_free(struct vp_counting *counting)
{
    if (!counting)
        return;
    vp_xenoprof_close(&counting->xenoprof);
    vp_vec_free(&counting->guests);
    vp_buffer_free(&counting->batch);
    free(counting);
}
