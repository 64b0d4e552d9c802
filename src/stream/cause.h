/* cause.h: why a vCPU stands still. Plain data, for headers that BPF programs include too. */
#pragma once

#include <stdint.h>

enum { VP_MAX_CAUSE = 128 };

struct vp_standstill {
    uint8_t mode;             /* enum vp_mode; VP_MODE_USER if it does not stand still */
    char cause[VP_MAX_CAUSE]; /* in brackets; or "" */
};
