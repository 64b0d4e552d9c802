/* options.h: the options that record, top and daemon share, and the plan that they make. */
#pragma once

#include "base/arena.h"
#include "cli/command.h"
#include "cli/mappings.h"
#include "session/session.h"

/* Do not move one that has been parsed: its plan points into it. */
struct vp_record_settings {
    struct vp_plan plan;
    bool everything_by_default; /* set before parsing: no target then means -a --all-guests */
    const char *output;         /* may be set before parsing, in place of virtprof.data */
    const char *save_events;

    /* As typed, where the plan wants another form. */
    const char *cpu_list;
    vp_words pid_lists, event_lists, guest_specs;
    bool all, off_cpu;
    struct vp_mappings mappings;

    struct vp_cpuset cpus;
    struct vp_arena copies; /* of the texts that the plan points into */
};

extern const struct vp_option vp_record_options[];

/* `settings` must be the first member of the command's own. */
bool vp_record_settings_parse(struct vp_record_settings *settings, const struct vp_command *command,
                              char **arguments, struct vp_err *err) VP_MUST_USE;
/* Its second half, for a command that has parsed the options itself. */
bool vp_record_settings_settle(struct vp_record_settings *settings, struct vp_err *err) VP_MUST_USE;
void vp_record_settings_free(struct vp_record_settings *settings);

/* For a profile: the program and about `most` bytes of its arguments, for the caller to free. */
char *vp_command_line(const char *program, char **arguments, size_t most);
