/* layout.h: a record's event, time and CPU, in whatever layout that event asked for. */
#pragma once

#include "source/perfdata/facts.h"

struct vp_perfdata_stamp {
    struct vp_perfdata_event *event; /* NULL if the record names none that is known */
    uint64_t time;                   /* 0 if it has none */
    uint32_t cpu;
};

struct vp_perfdata_stamp vp_perfdata_stamp(const struct vp_perfdata_facts *facts,
                                           const struct perf_event_header *record);
