/* guest.h: turns snapshots into named samples, from the guest's memory alone and for any hypervisor.
 * It runs in a sandbox: it opens no file, and can only read, fstat and close the descriptors it is given.
 * The guest runs on meanwhile and may be hostile. Each step that fails leaves the one before it standing:
 * at worst a sample has its vCPU, mode and address, and the reason. */
#pragma once

#include "guest/system.h"

struct vp_guest;

/* Fails only if a file of the user's is of no kind that we can use. `systems` ends with NULL. */
struct vp_guest *vp_guest_open(const struct vp_guest_system *const *systems,
                               const struct vp_guest_options *options, struct vp_err *err);
void vp_guest_free(struct vp_guest *guest);

/* Looks for the kernel first if it is not known yet, at a bounded rate. *out is valid until the next call;
 * its event number is 0, and so is its machine's unless the guest runs a hypervisor.
 * False if the sample has to wait for a file, or behind one that does: it then goes to the options' `names`
 * later. That happens only with `wishes`. */
bool vp_guest_resolve(struct vp_guest *guest, const struct vp_snapshot *snapshot, struct vp_sample *out);
/* Says why the vCPU of the next snapshot stands still, if the host knows. */
void vp_guest_expect_standstill(struct vp_guest *guest, const struct vp_standstill *standstill);
/* For the options' `waits`, once the recording has begun. Gives when it is to be called again; 0 once all
 * tasks are listed. */
uint64_t vp_guest_tend_waits(struct vp_guest *guest, uint64_t now);
/* Call it as the recording ends, and after each later answer. It completes the waits that lacked a file. */
void vp_guest_stop_waits(struct vp_guest *guest, uint64_t deadline);
/* Passes on the waits that are under way. */
void vp_guest_finish_waits(struct vp_guest *guest);
/* Call it when the socket of the options' `wishes` is readable. */
void vp_guest_take_answer(struct vp_guest *guest);
/* Call it a few times a second. It passes on the samples that have their files, or have waited too long. */
void vp_guest_catch_up(struct vp_guest *guest);
/* As vp_guest_resolve, but it never waits. Call it once a snapshot of that vCPU from after the sample has
 * been resolved, if there is to be one. Frames in the hypervisor are left unnamed. */
void vp_guest_resolve_counted(struct vp_guest *guest, const struct vp_counted *counted,
                              struct vp_sample *out);
/* The machine was reset: forget its kernel. */
void vp_guest_reset(struct vp_guest *guest);
/* If page tables were searched for a kernel in vain, has the next snapshot's searched at once. */
bool vp_guest_search_again(struct vp_guest *guest);

/* These change as vp_guest_resolve learns. */
void vp_guest_write_capture(const struct vp_guest *guest, uint32_t vcpu, struct vp_builder *b);
/* Never 0. While it stays the same, so does that vCPU's capture program. */
uint64_t vp_guest_capture_version(const struct vp_guest *guest, uint32_t vcpu);
/* As `uname -r` gives it; "" while no Linux kernel is known. */
const char *vp_guest_release(const struct vp_guest *guest);
/* Why kernel= was found not to be the running kernel, and is not used; NULL if it was not. */
const struct vp_err *vp_guest_kernel_refused(const struct vp_guest *guest);
