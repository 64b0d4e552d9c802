/* checks.h: what stands between a user and a profile on this machine. `doctor` prints these findings.
 * The checks change nothing. */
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
