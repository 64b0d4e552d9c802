/* census.h: one sample of each thread of some processes of this machine, whose weight is how long it has
 * waited. A thread that sleeps is read as it lies. One that runs is held for the copy. */
#pragma once

#include "base/proc.h"
#include "stream/source.h"

/* With their descendants. It is machine 0, and has one event. */
struct vp_source *vp_census_source_open(const vp_ids *pids, struct vp_err *err);
