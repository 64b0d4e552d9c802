/* stack.h: reads words from the copies of a stack. */
#pragma once

#include "base/cursor.h"
#include "base/stack_window.h"

/* Reads a little-endian integer, if this one window holds all of it. */
static inline bool vp_window_read(const struct vp_stack_window *stack, uint64_t address, unsigned width,
                                  uint64_t *out)
{
    uint64_t offset = stack ? address - stack->address : 0;
    if (!stack || offset >= stack->length || width > stack->length - offset)
        return false;
    *out = width == 8 ? vp_load(stack->bytes + offset, 8) : vp_load(stack->bytes + offset, width);
    return true;
}

/* The same, from any window of the list. */
static inline bool vp_stack_read(const struct vp_stack_window *stack, uint64_t address, unsigned width,
                                 uint64_t *out)
{
    for (; stack; stack = stack->next)
        if (vp_window_read(stack, address, width, out))
            return true;
    return false;
}
