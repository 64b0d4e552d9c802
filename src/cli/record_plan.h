/* record_plan.h: from record's options to open, prepared sources. */
#pragma once

#include "cli/command.h"
#include "cli/mappings.h"
#include "record/control.h"
#include "record/recorder.h"
#include "record/workload.h"
#include "relay/kind.h"
#include "source/perf/perf.h"
#include "source/xen/hypervisor.h"

struct vp_planned_guest {
    const struct vp_guest_kind *kind;
    struct vp_guest_spec spec;
    struct vp_found_guest found; /* what --all-guests knows it as */
    struct vp_source *source;
    bool gone;
    char name[64];               /* that its last source had */
    uint64_t retry_at, patience; /* once that has been freed */
};

struct vp_record_plan {
    /* As typed. */
    const char *output, *cgroup, *cpu_list, *save_events, *replay, *control_path;
    vp_words pid_lists, event_lists, guest_specs;
    bool all, all_guests, no_stacks, no_exits, no_xenoprof, no_bpf, no_jvm_attach;
    bool strict, off_cpu, data_addresses, verbose;
    struct vp_mappings mappings;
    uint64_t frequency, period, duration, guest_frequency, pause_percent, stack_bytes, buffer_bytes, threads;
    char **command;

    bool everything_by_default; /* with no target, -a --all-guests; set it and `output` before parsing */
    uint32_t default_frequency; /* for the host and all guests, unless it is 0; set it before parsing */
    bool awaits_guests;         /* a named guest that is not there is no error */
    bool has_host;
    struct vp_perf_options host;
    struct vp_xen_options xen;
    struct vp_cpuset cpus;
    VP_VEC(struct vp_planned_guest *) guests;
    VP_VEC(char *) copies; /* what the above point into */

    struct vp_control control;
    struct vp_workload workload;
    vp_sources sources;
    uint32_t machines; /* one for each source, but for one that only serves others */
};

extern const struct vp_option vp_record_options[];

bool vp_record_plan_parse(struct vp_record_plan *plan, const struct vp_command *command, char **arguments,
                          struct vp_err *err) VP_MUST_USE;
/* Is there an -e or a -c that only perf can serve? */
bool vp_record_plan_needs_events(const struct vp_record_plan *plan);
/* With the rate and stack size that the options give. */
struct vp_planned_guest *vp_record_plan_add_guest(struct vp_record_plan *plan,
                                                  const struct vp_guest_kind *kind);
/* Forks the command, held, and opens every source. */
bool vp_record_plan_open(struct vp_record_plan *plan, struct vp_err *err) VP_MUST_USE;
/* Opens the running guests that the plan does not have yet. */
void vp_record_plan_find_guests(void *plan);
/* Frees the sources of guests that have ended, after telling `forget` of their machines. Opens again the
 * named ones that may be back, and with --all-guests, those that are new. */
void vp_record_plan_renew_guests(struct vp_record_plan *plan, void (*forget)(void *context, uint32_t machine),
                                 void *context);
/* For an open plan: all but where it goes and what is shown. */
struct vp_recorder_options vp_record_plan_recorder_options(struct vp_record_plan *plan);
/* Records an open plan to the descriptor, which it closes, and gives the exit status. */
int vp_record_to_stream(struct vp_record_plan *plan, char **arguments, int stream);
void vp_record_plan_close_sources(struct vp_record_plan *plan);
void vp_record_plan_free(struct vp_record_plan *plan);
