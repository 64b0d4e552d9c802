#include "source/perf/origin.h"

#include "perfabi/records.h"

/* The id among a sample's counts follows the id, address, task, time and CPU; the data address and the
 * period, if it has them; and the count with its two times. */
enum { LEAST_WORDS_BEFORE_ID = 8, OPTIONAL_WORDS = PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD };

struct vp_perf_event *vp_perf_event_with_id(const struct vp_perf_events *events, uint64_t id)
{
    uint64_t number = vp_map_get(&events->by_id, id);
    return number ? &events->all.at[number - 1] : NULL;
}

struct vp_perf_event *vp_perf_origin_of(const struct vp_perf_events *events,
                                        const struct perf_event_header *sample)
{
    struct vp_perf_event *first = vp_perf_event_with_id(events, vp_cursor_at(vp_perf_body(sample), 0, 8));
    const struct vp_perf_counter *counter = first ? &events->counters[first->counter] : NULL;
    if (!first || !vp_perf_counters_fire_together(counter, counter))
        return first;
    for (size_t optional = 0; optional <= vp_perf_words_of(OPTIONAL_WORDS, OPTIONAL_WORDS); optional++) {
        uint64_t id = vp_cursor_at(vp_perf_body(sample), 8 * (LEAST_WORDS_BEFORE_ID + optional), 8);
        struct vp_perf_event *own = vp_perf_event_with_id(events, id);
        if (own && own->ring == first->ring && (own->sample_type & PERF_SAMPLE_READ) &&
            vp_perf_words_of(own->sample_type, OPTIONAL_WORDS) == optional &&
            vp_perf_counters_fire_together(counter, &events->counters[own->counter]))
            return own;
    }
    return first;
}
