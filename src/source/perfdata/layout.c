#include "source/perfdata/layout.h"

#include "perfabi/records.h"

/* Counted from the start of a sample, and from the end of any other record. */
static uint64_t word_at(const struct perf_event_header *record, unsigned index)
{
    struct vp_cursor c = vp_perf_body(record);
    return vp_cursor_at(
        c, record->type == PERF_RECORD_SAMPLE ? index * 8 : c.length - (index + 1) * UINT64_C(8), 8);
}

struct vp_perfdata_stamp vp_perfdata_stamp(const struct vp_perfdata_facts *facts,
                                           const struct perf_event_header *record)
{
    /* The fields that lie between each of these and the place from which words are counted. */
    static const uint64_t before_time[] = {PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_CPU | PERF_SAMPLE_STREAM_ID |
                                               PERF_SAMPLE_ID,
                                           PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID};
    static const uint64_t before_id[] = {PERF_SAMPLE_CPU | PERF_SAMPLE_STREAM_ID,
                                         PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                             PERF_SAMPLE_ADDR};
    static const uint64_t before_cpu[] = {
        PERF_SAMPLE_IDENTIFIER, PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                    PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID};
    bool sample = record->type == PERF_RECORD_SAMPLE;
    struct vp_perfdata_stamp stamp = {facts->events.count ? facts->events.at : NULL, 0, VP_NO_CPU};
    if (!stamp.event || (!sample && !stamp.event->attr.sample_id_all))
        return stamp;
    /* perf sees to it that all events have their id in the same place. */
    uint64_t type = stamp.event->attr.sample_type;
    if (facts->events.count > 1 && (type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID))) {
        uint64_t id =
            word_at(record, type & PERF_SAMPLE_IDENTIFIER ? 0 : vp_perf_words_of(type, before_id[sample]));
        uint64_t number = id ? vp_map_get(&facts->ids, id) : 1;
        stamp.event = number ? &facts->events.at[number - 1] : NULL;
        type = number ? stamp.event->attr.sample_type : 0;
    }
    if (type & PERF_SAMPLE_TIME)
        stamp.time = word_at(record, vp_perf_words_of(type, before_time[sample]));
    if (type & PERF_SAMPLE_CPU)
        stamp.cpu = (uint32_t)word_at(record, vp_perf_words_of(type, before_cpu[sample]));
    return stamp;
}
