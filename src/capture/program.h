/* program.h: a capture program says what to copy at the moment of a sample. It is plain data: steps over a
 * set of registers. No step writes to the sampled machine, and every run is bounded, so a program need not
 * be trusted: any bytes are a valid program. builder.h writes programs, and evaluate.h runs them. */
#pragma once

#include <stddef.h>

#include "base/registers.h"

enum {
    VP_MAX_STEPS = 384,
    VP_MAX_STEPS_RUN = 4096,
    VP_MAX_PROCESS_STEPS = 127,
    VP_MAX_PROCESS_STEPS_RUN = 16384,
    VP_MAX_SPAN = 9 << 20,          /* of all copies together, with the pages that they skip */
    VP_MAX_PROCESS_PROGRAMS = 1024, /* at one time */
    VP_MAX_PROCESS_SPAN = 384 << 10,
    VP_CAPTURE_REGISTERS = 128,
    VP_CAPTURE_PAGE = 4096, /* no CPU has smaller pages */
};

enum { VP_THREAD_REACH = 4096 };

/* The registers that have a value at the start. One that is not known is 0, and so are all the others. */
enum vp_capture_input {
    VP_IN_ZERO,
    VP_IN_SPACE, /* the address space that the CPU was in */
    VP_IN_TASK,  /* the kernel's current task. A guest's program sets it, for the snapshot */
    VP_IN_FLAGS, /* enum vp_vcpu_flag. A program may correct VP_VCPU_USER */
    VP_IN_PC,
    VP_IN_SP,
    VP_IN_FP,
    /* A system's program sets these two, and leaves VP_IN_SPACE, VP_IN_SP and VP_IN_FP as they are in the
     * thread's user code. The process's own program then runs, if it has one. */
    VP_IN_PROCESS, /* the key of that program */
    VP_IN_THREAD,  /* within VP_THREAD_REACH of the thread's pthread_t; 0 for a main thread, if not known */
    /* These two are a guest's only. */
    VP_IN_UPPER_SPACE, /* as VP_IN_SPACE, for the upper half of the addresses */
    VP_IN_PARKED_SP,   /* see vp_parked_registers */
    VP_IN_CPU,         /* the first of the CPU's own, by their DWARF numbers */
    VP_INPUTS = VP_IN_CPU + VP_MAX_REGISTERS,
};

/* `result` and `left` stand for those registers, and `right` for that register plus the step's constant. */
enum vp_capture_op {
    VP_OP_STOP,
    VP_OP_ADD,      /* result = left + right */
    VP_OP_SUBTRACT, /* result = left - right */
    VP_OP_MASK,     /* result = left & right */
    /* result = the `width` bytes at address `right` in space `left`; 0 if no one readable page has them. */
    VP_OP_LOAD,
    /* These copy `result` bytes from that address to the snapshot, and set `result` to how many were copied.
     * The first ends at a page that cannot be read, and the second skips it. */
    VP_OP_COPY,
    VP_OP_COPY_SPARSE,
    /* These go to `target` unless left and right compare so, as unsigned numbers. */
    VP_OP_SKIP_UNLESS_EQUAL,
    VP_OP_SKIP_UNLESS_DIFFERENT,
    VP_OP_SKIP_UNLESS_BELOW,
    VP_OP_REPEAT, /* adds 1 to result, and goes back to `target` while it is below right */
    VP_OP_NOTE,   /* puts `left` in the snapshot, at vp_note_address(`right`) */
    VP_OP_COUNT,
};

struct vp_capture_step {
    uint8_t op, result, left, right;
    uint16_t width, target;
    uint64_t constant;
};

/* All zero copies nothing. */
struct vp_capture_program {
    uint64_t kernel_space; /* a guest kernel's own page tables, which outlast any task's; 0 if not known */
    uint64_t count;
    struct vp_capture_step steps[VP_MAX_STEPS];
};

/* For one process: it copies what a runtime keeps outside the thread's stack. */
struct vp_process_program {
    uint64_t count;
    struct vp_capture_step steps[VP_MAX_PROCESS_STEPS];
};

/* Where a program's notes go. No CPU has memory there. */
static inline uint64_t vp_note_address(uint8_t number)
{
    return (UINT64_C(1) << 63) + number * sizeof(uint64_t);
}

/* A program names an address space by a number. The host has these two. */
enum { VP_HOST_USER_SPACE, VP_HOST_KERNEL_SPACE };

/* In a guest, the number holds the root of the page tables, and their kind (enum vp_paging). */
enum { VP_SPACE_PAGING_SHIFT = 56 };
#define VP_SPACE_ROOT_MASK ((UINT64_C(1) << VP_SPACE_PAGING_SHIFT) - 1)

static inline uint64_t vp_guest_space(uint64_t root, uint64_t paging)
{
    return paging << VP_SPACE_PAGING_SHIFT | (root & VP_SPACE_ROOT_MASK);
}
