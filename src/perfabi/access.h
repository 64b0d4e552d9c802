/* access.h: whether this process may use perf events, and what to do if it may not. */
#pragma once

#include "base/error.h"
#include "base/remedy.h"

#define VP_LOCKED_MEMORY_REMEDY                                                                              \
    VP_WITH_SUDO("raise ulimit -Hl, or: ", "sysctl kernel.perf_event_mlock_kb=8192")
#define VP_SAMPLE_RATE_REMEDY VP_WITH_SUDO("", "sysctl kernel.perf_event_max_sample_rate=100000")
/* These two are followed by a number. */
#define VP_SET_LOCKED_MEMORY VP_WITH_SUDO("raise ulimit -Hl, or: ", "sysctl kernel.perf_event_mlock_kb=")
#define VP_SET_SAMPLE_RATE VP_WITH_SUDO("", "sysctl kernel.perf_event_max_sample_rate=")
#define VP_OPEN_FILES_REMEDY "raise the limit on open files (ulimit -Hn), or record fewer CPUs with -C"
#define VP_SECCOMP_REMEDY                                                                                    \
    "allow perf_event_open in the seccomp profile (Docker: --cap-add PERFMON; systemd: "                     \
    "SystemCallFilter=@debug), or profile this from the host with -a or --cgroup"

bool vp_has_capability(unsigned number);
bool vp_perf_is_privileged(void);
/* Does a seccomp filter forbid perf_event_open? */
bool vp_perf_is_filtered(void);
/* Opens an event that counts nothing, and closes it. Returns 0 or the errno. */
int vp_perf_try_open(bool with_kernel, bool system_wide);

/* May we open any event at all? */
bool vp_perf_allowed(struct vp_err *err) VP_MUST_USE;
bool vp_perf_may_see_kernel(void);
/* Turns the errno of a failed open into cause and remedy. `what`: "process 12", "every CPU". */
void vp_perf_explain(struct vp_err *err, const char *what, bool system_wide);

/* How to get what that level of kernel.perf_event_paranoid allows: 0, 1 or 2. */
const char *vp_paranoid_remedy(int level);
