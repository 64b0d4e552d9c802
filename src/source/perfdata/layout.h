/* layout.h: the kernel's records in whatever layout their event asked for. Records are 8-byte aligned. */
#pragma once

#include "source/perfdata/facts.h"

struct vp_perfdata_stamp {
    struct vp_perfdata_event *event; /* NULL if the record names none that is known */
    uint64_t time;                   /* 0 if it has none */
    uint32_t cpu;
};

struct vp_perfdata_stamp vp_perfdata_stamp(const struct vp_perfdata_facts *facts,
                                           const struct perf_event_header *record);
/* Fills in all of a raw sample but its time, CPU and counter. It borrows from the record. */
bool vp_perfdata_parse_sample(const struct vp_perfdata_facts *facts, const struct perf_event_attr *attr,
                              const struct perf_event_header *record, struct vp_event *event);
