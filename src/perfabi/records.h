/* records.h: the layout that we ask perf for, and its records as events. */
#pragma once

#include <linux/perf_event.h>

#include "base/cursor.h"
#include "stream/event.h"

/* What all our events share: the clock, and the first fields of a record. */
struct perf_event_attr vp_perf_attr(uint32_t type, uint64_t config);
void vp_perf_attr_add_kernel_chain(struct perf_event_attr *attr);
/* Adds the kernel's call chain, the user's registers and `stack_bytes` of the user's stack. */
void vp_perf_attr_add_stacks(struct perf_event_attr *attr, uint32_t stack_bytes);

static inline size_t vp_perf_time_offset(const struct perf_event_header *record)
{
    /* A sample begins id, ip, pid and tid, time. Any other record ends time, cpu, id. */
    return record->type == PERF_RECORD_SAMPLE ? sizeof *record + 24 : (size_t)record->size - 24;
}

/* Of any record but a sample. */
static inline uint32_t vp_perf_record_tid(const struct perf_event_header *record)
{
    return (uint32_t)vp_load((const uint8_t *)record + vp_perf_time_offset(record) - 4, 4);
}

static inline struct vp_cursor vp_perf_body(const struct perf_event_header *record)
{
    return vp_cursor_on(record + 1, record->size > sizeof *record ? record->size - sizeof *record : 0);
}

/* How many of these fields of one word a record of that type has. */
static inline unsigned vp_perf_words_of(uint64_t type, uint64_t fields)
{
    return (unsigned)__builtin_popcountll(type & fields);
}

/* These fill in an event that borrows from the record, all but its machine and time. The record is 8-byte
 * aligned. A sample is laid out as `attr` asks; for `arch`, see registers.h. */
bool vp_perf_parse_sample(const char *arch, const struct perf_event_attr *attr,
                          const struct perf_event_header *record, struct vp_event *event);
/* For maps, names, forks, exits and the kernel's generated code; false for any other record. */
bool vp_perf_parse_sideband(const struct perf_event_header *record, struct vp_event *event);
