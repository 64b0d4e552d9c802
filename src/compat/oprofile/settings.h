/* settings.h: how to record, as opcontrol's options and its daemonrc have it. Strings last as long as the
 * program. All zero is the defaults. */
#pragma once

#include "compat/oprofile/program.h"

enum op_key {
    OP_CALLGRAPH,
    OP_IMAGE_FILTER,
    OP_VMLINUX,
    OP_KERNEL_RANGE,
    OP_SESSION,
    OP_BUFFER,
    OP_WATERSHED,
    OP_CPU_BUFFER,
    OP_XEN,
    OP_XEN_RANGE,
    /* These are not stored. */
    OP_ACTIVE,
    OP_PASSIVE,
    OP_PASSIVE_IMAGES,
    OP_VERBOSE,
    OP_IGNORED,
    OP_KEYS
};

enum { OP_SEPARATE_LIB = 1, OP_SEPARATE_KERNEL = 2, OP_SEPARATE_THREAD = 4, OP_SEPARATE_CPU = 8 };
enum { OP_MAX_EVENTS = 16, OP_MAX_CPU_BUFFER = 262144 };

struct op_settings {
    const char *values[OP_KEYS];       /* NULL: not set */
    const char *events[OP_MAX_EVENTS]; /* with all five fields */
    size_t event_count;
    bool events_given; /* by this command, so the next adds to them */
    unsigned separate;
};

/* Does this option, with its dashes, take part in the settings? */
bool op_is_setting(const char *option);
/* `value` may be NULL. */
bool op_settings_set(struct op_settings *settings, const char *option, const char *value, struct vp_err *err)
    VP_MUST_USE;
/* Appends the options that give these settings. */
void op_settings_options(const struct op_settings *settings, op_words *out);

/* False if there is no such file. A bad value is reported and skipped; an unknown key is ignored. */
bool op_settings_read(struct op_settings *settings, const char *path);
/* Replaces the file in one step. */
bool op_settings_write(const struct op_settings *settings, const char *path, struct vp_err *err) VP_MUST_USE;

/* NULL for "none", and for what is not set. */
const char *op_setting(const struct op_settings *settings, enum op_key key);
uint64_t op_setting_number(const struct op_settings *settings, enum op_key key);
const char *op_session_dir(const struct op_settings *settings);
