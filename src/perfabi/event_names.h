/* event_names.h: an event, from any of its usual names (docs/events.md). */
#pragma once

#include "perfabi/counter.h"

/* Borrows the text. */
bool vp_perf_counter_parse(const char *text, struct vp_perf_counter *out, struct vp_err *err) VP_MUST_USE;
/* Gives an event that was typed in another case its usual spelling, in place. */
void vp_perf_counter_respell(char *event);
/* Cuts the next event off a list, at a comma or a blank that is not among a PMU's terms, and respells it.
 * NULL at the end. */
char *vp_perf_counter_next(char **list);

/* Every name that this machine knows, whether or not it works, in the order of their kinds. */
void vp_perf_counter_names(vp_name_visitor *visit, void *context);
