/* events.h: OProfile's NAME:COUNT:MASK:KERNEL:USER. Its common names work on every CPU, and any other is left
 * to the recorder. Strings last as long as the program. */
#pragma once

#include "compat/oprofile/program.h"

#define OP_TIMER "TIMER"

struct op_known_event {
    const char *name, *generic, *description;
    uint32_t code, mask, least;
};

extern const struct op_known_event op_known_events[];
extern const size_t op_known_event_count;

struct op_event {
    const char *name, *mask;
    uint64_t count;
    bool kernel, user;
    const struct op_known_event *known; /* NULL for the recorder's own names */
};

/* A name may be a unique prefix. Without `has_count`, the text is as ocount has it. */
bool op_event_parse(const char *text, bool has_count, struct op_event *out, struct vp_err *err) VP_MUST_USE;
/* NULL unless that is one of the common names. */
const struct op_known_event *op_event_known(const char *name);
const char *op_event_text(const struct op_event *event);
const char *op_event_for_recorder(const struct op_event *event);
bool op_event_is_timer(const struct op_event *event);
/* Always false. */
bool op_event_refuse(const struct op_event *event, const char *why, struct vp_err *err);
/* Tries it out. *timer_reason is set if it works only with the timer in its place. */
bool op_event_works(const struct op_event *event, const char **timer_reason, struct vp_err *err) VP_MUST_USE;

/* These three are as OProfile has them on this kind of CPU. */
const char *op_default_event_name(void);
const char *op_default_event(void);
uint64_t op_event_code(const struct op_event *event);

double op_cpu_megahertz(void);
const char *op_cpu_name(void);
