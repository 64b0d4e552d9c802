/* agent.h: a guest that records itself and streams to us (docs/internals/agent-protocol.md). */
#pragma once

#include "relay/kind.h"

/* The host's side. All that the agent sends is read in the sandbox. Unless the spec has a `via`, its target
 * must be unix:PATH or vsock:PORT. */
extern const struct vp_guest_kind vp_agent_kind;
