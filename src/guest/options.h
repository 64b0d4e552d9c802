/* options.h: what the reader of a guest is given. */
#pragma once

#include "capture/pieces.h"
#include "capture/process_programs.h"
#include "guest/ram.h"
#include "guest/wishes.h"
#include "object/object.h"
#include "stream/event.h"

enum vp_waits {
    VP_WAITS_UNWANTED,
    VP_WAITS_RECORDED, /* as samples whose weights are the time waited since the last */
    VP_WAITS_LISTED,   /* one sample of each task, even if it runs */
};

struct vp_guest_options {
    struct vp_guest_memory memory;
    struct vp_file_finder finder; /* other copies of the guest's files */
    struct vp_wishes *wishes;     /* for those on its disks; may be NULL */
    int kernel_fd;                /* the user's kernel= file, or -1 */
    const char *kernel_path;      /* its name, for messages */
    bool stacks;
    uint32_t stack_limit; /* the most bytes to copy of a user stack; 0 for all of it */
    struct vp_sink names; /* for samples that have waited, late names and notes, up to vp_guest_free */
    struct vp_program_sink programs; /* for those of its processes, by the address of their struct mm */
    /* Something that the user should know. Each thing is said once. */
    void (*note)(void *context, const char *text, const char *remedy);
    void *context;
    /* A hypervisor that the guest runs, and the user's file of its symbols; or NULL. Its own guests are then
     * machines too, numbered from 1. Each is described to `names` before its first sample, and again as more
     * is learnt. */
    const struct vp_guest_system *hypervisor;
    int hypervisor_fd;
    const char *hypervisor_path;
    enum vp_waits waits;  /* their samples go to `names` */
    uint64_t wait_period; /* between two looks at a task that has run */
};

/* The word under the stack pointer is copied too, since a return may just have left its address there. */
static inline struct vp_stack_limits vp_guest_stack_limits(const struct vp_guest_options *options)
{
    return options->stacks ? vp_stack_limits(options->stack_limit, sizeof(uint64_t))
                           : (struct vp_stack_limits){0};
}

enum { VP_MAX_INNER_MACHINES = 256 };
