#include "source/kvm/intake.h"

#include "base/clock.h"

#define DISORDER (20 * VP_MILLISECOND) /* among the snapshots of different vCPUs */
#define READER_PATIENCE (5 * VP_SECOND)
#define PERF_LAG (1500 * VP_MILLISECOND) /* at most, of what comes through perf's rings */

void vp_kvm_intake_open(struct vp_kvm_intake *intake, const struct vp_kvm_host *host,
                        const struct vp_kvm_orders *orders, struct vp_kvm_threads *threads)
{
    uint32_t machine = threads->machine, rate = orders->spec.frequency;
    *intake = (struct vp_kvm_intake){
        .host = host,
        .orders = orders,
        .threads = threads,
        .join = {.pool = &intake->pool, .machine = machine, .host_machine = host->is_recorded ? 0 : machine},
        /* An eighth of a second's samples, or those of four holds. */
        .pool.most_givers = VP_MAX(VP_MAX(rate / 8, 4 * rate / orders->spec.hold_frequency), 8u),
    };
}

/* Holds miss KVM's way into the guest, which ticks count for it, and so favour code that seldom exits. Each
 * program therefore keeps its own samples. Kicks are taken at the samples themselves, and favour nothing. */
static uint32_t stratum_of(const struct vp_kvm_intake *intake, const struct vp_sample *sample,
                           uint32_t region)
{
    if (intake->orders->method == VP_KVM_BY_HOLDS)
        return sample->task.tid;
    return intake->orders->method == VP_KVM_BY_HOLDS_ALONE && sample->mode == VP_MODE_USER ? region + 1 : 0;
}

static void take_held(struct vp_kvm_intake *intake, struct vp_sample *sample, uint64_t value)
{
    uint32_t tid = value % (1 << VP_KVM_THREAD_BITS);
    if (!intake->orders->has_programs && vp_kvm_thread_find(intake->threads, tid))
        vp_kvm_thread_meet(intake->threads, tid, sample->cpu);
    sample->event = intake->threads->event;
    vp_kvm_pool_put(&intake->pool, sample, VP_KVM_ONLY_TAKES,
                    stratum_of(intake, sample, (uint32_t)(value >> VP_KVM_THREAD_BITS)));
}

static void take_cause(struct vp_kvm_intake *intake, struct vp_sample *sample, uint8_t counter, uint64_t tag)
{
    uint64_t value = tag & VP_KVM_VALUE_MASK;
    sample->time -= VP_MIN((value >> VP_KVM_DELAY_AT) * VP_KVM_DELAY_UNIT, sample->time);
    if (!sample->frames[0].image && !sample->frames[0].address) { /* not even that was to be had */
        sample->depth = 0;
        sample->end = VP_END_NO_VCPU_STATE;
    }
    vp_kvm_join_cause(&intake->join, sample, counter, value % (1 << VP_KVM_THREAD_BITS),
                      vp_kvm_exit_name(vp_kvm_variant(), (uint8_t)(value >> VP_KVM_THREAD_BITS)),
                      tag & VP_KVM_STOPPED       ? VP_KVM_TAKES
                      : tag & VP_KVM_PASSED_OVER ? VP_KVM_GIVES
                                                 : VP_KVM_ALONE);
}

void vp_kvm_intake_take(struct vp_kvm_intake *intake, struct vp_sample sample)
{
    uint64_t tag = sample.weight, value = tag & VP_KVM_VALUE_MASK;
    uint8_t detail = (uint8_t)(tag >> VP_KVM_VALUE_BITS);
    enum vp_kvm_purpose purpose = vp_kvm_purpose_of(tag);
    if (purpose == VP_KVM_HELD) {
        take_held(intake, &sample, value);
        return;
    }
    if (purpose == VP_KVM_ASLEEP) {
        vp_kvm_threads_see_sleep(intake->threads, (uint32_t)value, &sample);
        return;
    }
    intake->read_until = VP_MAX(intake->read_until, VP_MIN(sample.time, vp_now()));
    if (purpose == VP_KVM_CAUSE) {
        take_cause(intake, &sample, detail, tag);
    } else if (purpose == VP_KVM_EXIT_SITE && sample.time >= intake->started) {
        vp_emit(intake->pool.sink,
                &(struct vp_event){.kind = VP_EVENT_EXITS,
                                   .machine = intake->threads->machine,
                                   .exits = {.time = sample.time,
                                             .machine = intake->threads->machine,
                                             .reason = vp_kvm_exit_name(vp_kvm_variant(), detail),
                                             .count = value,
                                             .task = &sample.task,
                                             .site = sample.frames}});
    } else if (purpose == VP_KVM_SAMPLE && detail < intake->host->counters.count) {
        intake->received++;
        sample.event = detail;
        sample.weight = value;
        if (detail == intake->threads->event)
            vp_kvm_threads_see(intake->threads, sample.time, value);
        intake->main_samples += detail == intake->threads->event;
        vp_kvm_pool_put(&intake->pool, &sample,
                        !intake->orders->may_stop ? VP_KVM_ALONE
                        : tag & VP_KVM_STOPPED    ? VP_KVM_TAKES
                                                  : VP_KVM_GIVES,
                        stratum_of(intake, &sample, vp_kvm_region(sample.frames[0].address)));
    }
}

static uint64_t earlier(uint64_t time, uint64_t by)
{
    return time - VP_MIN(time, by);
}

void vp_kvm_intake_settle(struct vp_kvm_intake *intake, bool at_end)
{
    uint64_t given_up = earlier(vp_now(), READER_PATIENCE), read = earlier(intake->read_until, DISORDER);
    vp_kvm_join_settle(&intake->join, at_end ? UINT64_MAX : VP_MAX(read, given_up));
    vp_kvm_pool_settle(&intake->pool, at_end ? UINT64_MAX : earlier(VP_MAX(read, given_up), PERF_LAG));
}

void vp_kvm_intake_free(struct vp_kvm_intake *intake)
{
    vp_kvm_join_free(&intake->join);
    vp_kvm_pool_free(&intake->pool);
}
