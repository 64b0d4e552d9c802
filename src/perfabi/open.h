/* open.h: opening perf events, on kernels from 4.18 on. */
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

#include "base/error.h"

/* perf_event_open(2). If the kernel is too old for an optional feature in *attr (build ids, the count of
 * lost samples), that is cleared and the call made again. Leaves errno on failure. */
int vp_perf_open(struct perf_event_attr *attr, pid_t pid, int cpu, unsigned long flags);

/* Turns the errno of a failed open into cause and remedy. `what`: "process 12", "every CPU". */
void vp_perf_explain(struct vp_err *err, const char *what, bool system_wide);

int vp_perf_paranoid_level(void);
