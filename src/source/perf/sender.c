#include "source/perf/sender.h"

#include "perfabi/records.h"

/* The id among a sample's counts follows the id, address, task, time and CPU; the data address and the
 * period, if it has them; and the count with its two times. */
enum { LEAST_WORDS_BEFORE_ID = 8, OPTIONAL_WORDS = PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD };

static bool fire_together(const struct vp_perf_counter *one, const struct vp_perf_counter *other)
{
    return one->class != VP_COUNTS_TIME && one->variants[0].type == PERF_TYPE_SOFTWARE &&
           other->variants[0].type == PERF_TYPE_SOFTWARE &&
           one->variants[0].config[0] == other->variants[0].config[0];
}

void vp_sender_ask(const struct vp_perf_events *events, uint32_t counter, bool inherited,
                   struct perf_event_attr *attr)
{
    const struct vp_perf_counter *own = &events->counters[counter];
    if (attr->type != PERF_TYPE_SOFTWARE || !fire_together(own, own))
        return;
    if (!inherited || events->reads_in_samples) {
        attr->sample_type |= PERF_SAMPLE_READ;
        return;
    }
    /* Before Linux 6.12. The event that was opened last fires first, and the kernel looks the id up again for
     * one that asks for it in a further place. */
    for (size_t later = counter + 1; later < events->counter_count; later++)
        if (fire_together(own, &events->counters[later]))
            attr->sample_type |= PERF_SAMPLE_ID;
}

struct vp_perf_event *vp_sender_with_id(const struct vp_perf_events *events, uint64_t id)
{
    uint64_t number = vp_map_get(&events->by_id, id);
    return number ? &events->all.at[number - 1] : NULL;
}

struct vp_perf_event *vp_sender_of(const struct vp_perf_events *events,
                                   const struct perf_event_header *sample)
{
    struct vp_perf_event *first = vp_sender_with_id(events, vp_cursor_at(vp_perf_body(sample), 0, 8));
    const struct vp_perf_counter *counter = first ? &events->counters[first->counter] : NULL;
    if (!first || !fire_together(counter, counter))
        return first;
    for (size_t optional = 0; optional <= vp_perf_words_of(OPTIONAL_WORDS, OPTIONAL_WORDS); optional++) {
        uint64_t id = vp_cursor_at(vp_perf_body(sample), 8 * (LEAST_WORDS_BEFORE_ID + optional), 8);
        struct vp_perf_event *own = vp_sender_with_id(events, id);
        if (own && own->ring == first->ring && (own->sample_type & PERF_SAMPLE_READ) &&
            vp_perf_words_of(own->sample_type, OPTIONAL_WORDS) == optional &&
            fire_together(counter, &events->counters[own->counter]))
            return own;
    }
    return first;
}
