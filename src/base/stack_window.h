/* stack_window.h: stack memory that was copied at the moment of a sample. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A frame may lie in any window of the list. */
struct vp_stack_window {
    uint64_t address;
    const uint8_t *bytes;
    size_t length;
    const struct vp_stack_window *next;
};
