/* memory.h: a process's memory, for one sample. What was copied is of the sample's moment. What is live is of
 * some time after it: use that only for what does not change, or with a proof that it has not. */
#pragma once

#include <stdbool.h>

#include "base/stack_window.h"

enum {
    VP_READS_PER_STACK = 1 << 16, /* live ones; a long read counts once for each 256 bytes */
    VP_MAX_NAME = 1024,
};

struct vp_memory {
    const struct vp_stack_window *copied;
    /* It may give bytes that it read for an earlier call, but after the sample, unless `anew`. */
    bool (*read)(void *context, uint64_t address, void *out, size_t count, bool anew);
    void *context;
    uint32_t allowance;                 /* once it is spent, live reads fail */
    const struct vp_stack_window *last; /* readers tend to go in the order of their capture program */
};

bool vp_read_copied(struct vp_memory *memory, uint64_t address, void *out, size_t count);
bool vp_read_live(struct vp_memory *memory, uint64_t address, void *out, size_t count);
/* Later than all reads so far: it shows that an object was still there while its parts were read. */
bool vp_read_anew(struct vp_memory *memory, uint64_t address, void *out, size_t count);

/* Little-endian integers of up to 8 bytes; 0 if they cannot be read. */
uint64_t vp_copied_number(struct vp_memory *memory, uint64_t address, unsigned width);
uint64_t vp_live_number(struct vp_memory *memory, uint64_t address, unsigned width);

static inline uint64_t vp_copied_word(struct vp_memory *memory, uint64_t address)
{
    return vp_copied_number(memory, address, sizeof(uint64_t));
}

static inline uint64_t vp_live_word(struct vp_memory *memory, uint64_t address)
{
    return vp_live_number(memory, address, sizeof(uint64_t));
}

/* What the capture program gave vp_step_note. False if it did not run, or not that far. */
bool vp_read_note(struct vp_memory *memory, unsigned number, uint64_t *out);
/* A live string that ends with a NUL. False if it does not fit. */
bool vp_live_string(struct vp_memory *memory, uint64_t address, char *out, size_t size);
/* `count` live bytes, for the caller to free; NULL if they cannot be read or are more than `most`. */
uint8_t *vp_live_bytes(struct vp_memory *memory, uint64_t address, uint64_t count, size_t most);
