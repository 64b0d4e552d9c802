/* html.h: the flame graph page, one file that needs no network. The caller checks the stream for errors. */
#pragma once

#include <stdio.h>

#include "query/calls.h"

/* The page knows these numbers. */
enum vp_range_field { VP_FIELD_SINCE, VP_FIELD_UNTIL, VP_FIELD_OLD_SINCE, VP_FIELD_OLD_UNTIL, VP_FIELDS };

/* The form by which a served page chooses its range of time. */
struct vp_range_form {
    const char *values[VP_FIELDS];
    const char *oldest;         /* where the history begins */
    const struct vp_err *fault; /* why there is nothing to show */
    enum vp_range_field faulty_field;
};

/* Here and in the form, any text may be NULL, and none need be printable. */
struct vp_page {
    const char *title;
    const char *filters;               /* as they were typed */
    struct vp_calls_source sources[2]; /* one profile, the old and the new, or none */
    size_t count;
    bool native;   /* it opens with an interpreter's own frames */
    bool by_clock; /* its timeline has times of day, however short it is */
    const struct vp_range_form *form;
};

void vp_write_page(FILE *out, const struct vp_page *page);
