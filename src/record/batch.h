/* batch.h: raw samples that wait, so that the parser is asked about all their new sites at once, and several
 * threads can unwind them. Those threads only read the address spaces: all else is done by the caller's
 * thread, in the samples' order. The result is the same as if each sample had been resolved as it came. */
#pragma once

#include "host/tracker.h"
#include "record/load.h"

enum { VP_MAX_UNWINDERS = 64 };

struct vp_batch;

typedef void vp_batch_visitor(void *context, const struct vp_event *raw, const struct vp_unwound *unwound);

/* `threads` counts the caller's. It makes do with fewer if no more can be started. They take the priority
 * that `load` has given the caller. */
struct vp_batch *vp_batch_new(unsigned threads, const struct vp_load *load, const struct vp_tracker *tracker,
                              vp_batch_visitor *visit, void *context);
void vp_batch_free(struct vp_batch *batch);

/* False if the sample cannot wait. A full batch is finished. */
bool vp_batch_add(struct vp_batch *batch, const struct vp_event *raw);
/* Call it before the tracker is given the event: finishes the batch if that could change one of its samples.
 */
void vp_batch_make_way(struct vp_batch *batch, const struct vp_event *event);
/* Call it before a source takes its buffers back. Short-lived programs wake us for every few samples, and to
 * ask the parser that often is costly: so a few young samples wait on, with copies of their stacks. */
void vp_batch_keep_or_finish(struct vp_batch *batch);
/* When that must be called again at the latest. */
uint64_t vp_batch_due(const struct vp_batch *batch);
/* Unwinds and visits all that wait. */
void vp_batch_finish(struct vp_batch *batch);
