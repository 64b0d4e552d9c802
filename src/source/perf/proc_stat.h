/* proc_stat.h: how the CPUs have spent their time since boot, from /proc/stat. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define VP_ALL_CPUS UINT64_MAX

struct vp_stat_line {
    uint64_t cpu;                                  /* VP_ALL_CPUS for their sum */
    uint64_t user, kernel, soft_interrupts, steal; /* in nanoseconds; `user` includes nice */
};

/* The text of the file, for the caller to free; NULL if unreadable. */
char *vp_proc_stat(void);
/* Cuts the next CPU's line off that text. */
bool vp_proc_stat_next(char **text, struct vp_stat_line *out);
/* Cuts a number of clock ticks off the text, and gives it in nanoseconds. */
uint64_t vp_next_ticks(char **text);
