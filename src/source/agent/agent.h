/* agent.h: a guest that records itself and streams to us; docs/agent.md has the protocol. */
#pragma once

#include "relay/relay.h"

/* The host's side. All that the agent sends is read in the sandbox. */
void vp_agent_worker(const struct vp_guest_spec *spec, struct vp_relay_link link);
