/* convert.h: turns the kernel's records, in order of time, into events. Set `job` in a zeroed struct. */
#pragma once

#include "source/perfdata/identity.h"
#include "source/perfdata/kernel.h"

struct vp_perfdata {
    struct vp_import_job *job;
    struct vp_perfdata_facts facts;
    struct vp_perfdata_kernel kernel;
    struct vp_buffer vdso;
    struct vp_given_files given;
    struct vp_map throttled_since; /* by stream */
    uint32_t counters;
    uint64_t lost, lost_in_totals, unknown_records;
    uint64_t packed_bytes, expanded_bytes, expanded_records;
    bool is_bomb, described, kernel_sought, has_chains, has_foreign_stacks;
};

/* The signature is that of vp_record_order's `deliver`. */
void vp_perfdata_convert(void *perfdata, const struct perf_event_header *record);
/* Emits what remains to be said, and frees all. */
void vp_perfdata_finish(struct vp_perfdata *perfdata);
