/* export.h: a profile in other tools' formats. The caller checks the stream for errors. */
#pragma once

#include <stdio.h>

#include "query/select.h"

void vp_export_folded(FILE *out, const struct vp_selection *selection);
/* Gzipped. */
void vp_export_pprof(FILE *out, const struct vp_selection *selection);
/* For these, the profile's samples must be sorted by time. */
void vp_export_speedscope(FILE *out, const struct vp_selection *selection);
void vp_export_firefox(FILE *out, const struct vp_selection *selection);
