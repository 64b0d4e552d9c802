/* load.h: gets the recorder the CPU time that it needs to keep up. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct vp_load {
    uint64_t since, cpu;
    bool heavy;
};

struct vp_load vp_load_start(uint64_t now);
/* Threads cost more than they save, unless one alone might fall behind. Call it after each round. */
bool vp_load_is_heavy(struct vp_load *load, uint64_t now);
unsigned vp_usual_threads(void);

/* Among a thousand busy threads, a fair share of the CPU does not empty the buffers. Where it is permitted,
 * and the user has chosen no priority, the calling thread goes first; what it starts later does not. */
void vp_go_first(void);
bool vp_goes_first(void);
