/* export.h: a profile in other tools' formats. The caller checks the stream for errors. */
#pragma once

#include <stdio.h>

#include "base/buffer.h"
#include "query/select.h"

void vp_export_folded(FILE *out, const struct vp_selection *selection);
/* Gzipped. */
void vp_export_pprof(FILE *out, const struct vp_selection *selection);
/* For a server, which makes a series of each set of labels: not compressed, with a task's process, and its
 * cgroup as the container, for the only labels, and with no more than the `depth` frames next to each leaf.
 * Replaces the content of *out. */
void vp_export_pprof_series(struct vp_buffer *out, const struct vp_selection *selection, size_t depth);
/* For these, the profile's samples must be sorted by time. */
void vp_export_speedscope(FILE *out, const struct vp_selection *selection);
void vp_export_firefox(FILE *out, const struct vp_selection *selection);
