/* load.h: gets the recorder the CPU time that it needs to keep up, and no more. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct vp_load {
    uint64_t since, cpu;
    bool heavy; /* one thread might fall behind; else threads cost more than they save */
    uint64_t heavy_for;
    bool may_go_first, goes_first;
};

/* Among a thousand busy threads, a fair share of the CPU does not empty the buffers. So if `urgent`, if it is
 * permitted, and if the user has chosen no priority, the calling thread goes first. What it starts does not.
 */
struct vp_load vp_load_start(uint64_t now, bool urgent);
/* Call it after each round. */
void vp_load_update(struct vp_load *load, uint64_t now);
/* What that decides from the process's CPU time: true if it should go first. Under a lasting heavy load it
 * does so only in a crowd, so as to starve nobody. */
bool vp_load_judge(struct vp_load *load, uint64_t now, uint64_t cpu, bool (*is_crowded)(void));
unsigned vp_usual_threads(void);

/* For a helper, which is to keep step with the recorder. */
bool vp_go_first(bool first);
