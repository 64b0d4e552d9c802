/* checks.h: what stands between a user and a profile on this machine. `doctor` prints these findings, and
 * the errors of `record` are made of them. They change nothing. */
#pragma once

#include "base/memory.h"

enum vp_status { VP_STATUS_OK, VP_STATUS_WARN, VP_STATUS_FAIL };

struct vp_finding {
    char name[80];
    enum vp_status status;
    char detail[400];
    char remedy[sizeof((struct vp_err *)0)->remedy]; /* "" if all is well */
};

typedef VP_VEC(struct vp_finding) vp_findings;

struct vp_finding vp_finding(const char *name, enum vp_status status, const char *remedy, const char *format,
                             ...) VP_PRINTF(4);
void vp_check_machine(vp_findings *out);

/* May we open any event at all? */
bool vp_perf_allowed(struct vp_err *err) VP_MUST_USE;
bool vp_perf_may_see_kernel(void);
/* Turns the errno of a failed open into cause and remedy. `what`: "process 12", "every CPU". */
void vp_perf_explain(struct vp_err *err, const char *what, bool system_wide);

/* How to get working counters on this kind of machine. */
const char *vp_pmu_remedy(void);
/* How to get what that level of kernel.perf_event_paranoid allows: 0, 1 or 2. */
const char *vp_paranoid_remedy(int level);
extern const char vp_locked_memory_remedy[], vp_sample_rate_remedy[];
