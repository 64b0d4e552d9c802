/* pmu.h: the events that the kernel describes itself, in sysfs and tracefs. They need no tables of ours. */
#pragma once

#include "perfabi/counter.h"

/* The three that find an event set its class and variants. `terms` is cut up. */
bool vp_pmu_parse(const char *pmu, char *terms, struct vp_perf_counter *out, struct vp_err *err) VP_MUST_USE;
/* Gives the names in PMU/TERMS/ the case that sysfs has, in place. */
void vp_pmu_respell(char *event);
/* By its name alone, in whichever PMUs have it. */
bool vp_pmu_find_event(const char *name, struct vp_perf_counter *out);
bool vp_tracepoint_find(const char *name, struct vp_perf_counter *out);

/* The name of the first core's PMU, for the caller to free; NULL unless that tells the model, as Arm's do. */
char *vp_pmu_model(void);
/* Would the kernel take a request for precise samples, and give plain ones? */
bool vp_pmu_ignores_precision(void);

/* On a hybrid CPU, turns the one generic or raw variant into one for each kind of core. */
void vp_pmu_spread_over_cores(struct vp_perf_counter *counter);
/* Limits the variant to the CPUs of the PMU of its type. True if that is a core's. */
bool vp_pmu_place(struct vp_perf_variant *variant);

/* The kernel's description of a tracepoint such as "kvm/kvm_exit", for the caller to free; or NULL. For root,
 * tracefs need not be mounted. */
char *vp_tracepoint_format(const char *name);

bool vp_tracepoints_readable(struct vp_err *err) VP_MUST_USE;
void vp_pmu_names(vp_name_visitor *visit, void *context);
void vp_tracepoint_names(vp_name_visitor *visit, void *context);

/* Puts the value where a format such as "config:0-7,32-35" says. False if it is malformed or too narrow. */
bool vp_pmu_deposit(const char *format, uint64_t value, uint64_t config[3]);
