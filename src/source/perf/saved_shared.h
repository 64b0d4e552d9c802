/* saved_shared.h: what saved.bpf.c writes about each thread. Plain data. */
#pragma once

#include <stdint.h>

struct vp_saved_thread {
    uint32_t pid, tid;
    uint64_t switches; /* as of before the registers were read */
    uint64_t length;
    uint8_t registers[336]; /* its struct pt_regs */
};
