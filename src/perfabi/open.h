/* open.h: opening perf events, on kernels from 4.18 on. */
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

/* perf_event_open(2). If the kernel is too old for an optional feature in *attr (build ids, the count of
 * lost samples), that is cleared and the call made again. Leaves errno on failure. */
int vp_perf_open(struct perf_event_attr *attr, pid_t pid, int cpu, unsigned long flags);

int vp_perf_paranoid_level(void);
