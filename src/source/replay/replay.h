/* replay.h: an event log of raw events as a source. The files that it maps are looked for on this machine. */
#pragma once

#include "stream/source.h"

struct vp_source *vp_replay_source_open(const char *path, struct vp_err *err);
