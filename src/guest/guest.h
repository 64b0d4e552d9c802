/* guest.h: turns snapshots into named samples, from the guest's memory alone and for any hypervisor.
 * It runs in a sandbox: it opens no file, and can only read, fstat and close the descriptors it is given.
 * The guest runs on meanwhile and may be hostile. Each step that fails leaves the one before it standing:
 * at worst a sample has its vCPU, mode and address, and the reason. */
#pragma once

#include "base/error.h"
#include "capture/pieces.h"
#include "guest/counted.h"
#include "guest/ram.h"
#include "object/object.h"
#include "stream/event.h"

struct vp_guest_options {
    struct vp_guest_memory memory;
    struct vp_file_finder finder; /* other copies of the guest's files */
    int kernel_fd;                /* the user's kernel= file, or -1 */
    const char *kernel_path;      /* its name, for messages */
    bool stacks;
    uint32_t stack_limit; /* the most bytes to copy of a user stack; 0 for all of it */
    struct vp_sink names; /* for late names of generated code, and notes about it, up to vp_guest_free */
    /* Something that the user should know. Each thing is said once. */
    void (*note)(void *context, const char *text, const char *remedy);
    void *context;
    /* The user's xen= file, if the path is set. The guest's domains are then machines too, numbered from 1,
     * and each is described before its first sample, and again as more is learnt. */
    int xen_fd;
    const char *xen_path;
    void (*machine)(void *context, uint32_t number, const struct vp_machine *machine);
};

/* The word under the stack pointer is copied too, since a return may just have left its address there. */
static inline struct vp_stack_limits vp_guest_stack_limits(const struct vp_guest_options *options)
{
    return options->stacks ? vp_stack_limits(options->stack_limit, sizeof(uint64_t))
                           : (struct vp_stack_limits){0};
}

enum { VP_MAX_INNER_MACHINES = 256 };

struct vp_guest;

/* Fails only if kernel= or xen= is no kind of file that we can use. */
struct vp_guest *vp_guest_new(const struct vp_guest_options *options, struct vp_err *err);
void vp_guest_free(struct vp_guest *guest);

/* Looks for the kernel first if it is not known yet, at a bounded rate. *out is valid until the next call;
 * its event number is 0, and so is its machine's unless there is a xen= file. */
void vp_guest_resolve(struct vp_guest *guest, const struct vp_snapshot *snapshot, struct vp_sample *out);
/* The same, once a snapshot of that vCPU from after the sample has been resolved, if there is to be one.
 * Frames in the hypervisor are left unnamed. */
void vp_guest_resolve_counted(struct vp_guest *guest, const struct vp_counted *counted,
                              struct vp_sample *out);
/* The machine was reset: forget its kernel. */
void vp_guest_reset(struct vp_guest *guest);

/* These change as vp_guest_resolve learns. */
void vp_guest_write_capture(const struct vp_guest *guest, uint32_t vcpu, struct vp_builder *b);
/* Never 0. While it stays the same, so does that vCPU's capture program. */
uint64_t vp_guest_capture_version(const struct vp_guest *guest, uint32_t vcpu);
/* As `uname -r` gives it; "" while no Linux kernel is known. */
const char *vp_guest_release(const struct vp_guest *guest);
/* Why kernel= was found not to be the running kernel, and is not used; NULL if it was not. */
const struct vp_err *vp_guest_kernel_refused(const struct vp_guest *guest);
