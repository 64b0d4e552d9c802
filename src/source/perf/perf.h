/* perf.h: this machine as a source, through perf_event_open. */
#pragma once

#include "source/perf/options.h"
#include "stream/source.h"

/* Borrows the options. */
struct vp_source *vp_perf_source_open(const struct vp_perf_options *options, uint32_t machine,
                                      struct vp_err *err);
