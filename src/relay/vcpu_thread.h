/* vcpu_thread.h: why the host's thread of a vCPU does not run. */
#pragma once

#include "relay/neighbours.h"
#include "relay/quotas.h"

/* For that much of its wait on a CPU's run queue: steal or throttled, and by whom. */
struct vp_standstill vp_explain_wait(struct vp_quotas *quotas, struct vp_host_neighbours *neighbours,
                                     uint32_t tid, uint32_t cpu, uint64_t wait);
/* For one that sleeps, though its vCPU has not halted. */
struct vp_standstill vp_explain_sleep(uint32_t pid, uint32_t tid);
