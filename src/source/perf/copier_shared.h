/* copier_shared.h: what the stack copier's BPF program and its reader share. Each CPU has a ring of slots; a
 * slot is a page and its label, and a copy is one slot or more. */
#pragma once

#include <stdint.h>

enum { VP_COPIER_PAGE = 4096 };

/* Offsets in the kernel's structures. For libbpf to find them, by CO-RE, would take ten times as long. */
struct vp_copier_members {
    uint32_t pid, tgid, mm, sas_ss_sp, sas_ss_size, tls_array, fsbase; /* of a task */
    uint32_t start_stack, vm_end, sp;
};

struct vp_copier_settings {
    uint32_t slots; /* for each CPU; a power of two */
    uint32_t most;  /* bytes of one stack, */
    uint32_t guess; /* and of one whose end is not known */
    struct vp_copier_members members;
};

struct vp_copier_label {
    uint64_t address; /* of the page, or within it where the stack starts; 0 if it holds nothing */
    /* In a copy's first slot. */
    uint64_t began, ended, sp;
    uint32_t slots, unused;
};

struct vp_copier_cursor {
    uint64_t head, lost, padding[6];
    uint64_t tail, more_padding[7];
};
