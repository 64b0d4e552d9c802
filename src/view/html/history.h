/* history.h: the form by which a served page chooses its range of time. */
#pragma once

#include <stdio.h>

#include "base/error.h"

/* Untrusted text; any may be NULL. */
struct vp_range_form {
    const char *since, *until, *old_since, *old_until;
    const char *oldest; /* where the history begins */
};

/* `page` is what html.h writes. */
void vp_write_page_with_form(FILE *out, const char *page, const struct vp_range_form *form);
void vp_write_error_with_form(FILE *out, const struct vp_err *err, const struct vp_range_form *form);
