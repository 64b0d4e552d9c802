/* copier_shared.h: what the stack copier's BPF program and its reader share. Each CPU has a ring of slots; a
 * slot is a page and its label, and a copy is one slot or more. */
#pragma once

#include "capture/program.h"

enum { VP_COPIER_PAGE = VP_CAPTURE_PAGE };

struct vp_copier_settings {
    uint32_t slots; /* for each CPU; a power of two */
    /* Offsets in the kernel's structures. For libbpf to find them, by CO-RE, would take ten times as long. */
    uint32_t task_mm, saved_sp, saved_fp, saved_goroutine;
    uint32_t goroutine_input; /* where the program wants that register; 0 if it does not */
    struct vp_capture_program program;
};

/* A process's own program makes many small copies. They share slots, as the ranges in a snapshot do. */
#define VP_COPIER_PACKED UINT64_MAX

struct vp_copier_label {
    uint64_t address; /* of what the slot holds, which has the same place in its page; or VP_COPIER_PACKED */
    uint32_t length;
    /* In a copy's first slot. */
    uint32_t slots;
    uint64_t began, ended, sp;
};

struct vp_copier_cursor {
    uint64_t head, lost, padding[6];
    uint64_t tail, more_padding[7];
};
