/* vmm.h: the processes that run KVM guests, as /proc shows them. Any VMM is known by its descriptors. */
#pragma once

#include <signal.h>

#include "base/proc.h"

struct vp_vmm {
    uint32_t pid, vcpus;
    uint32_t machines; /* how many it runs */
    uint32_t id_limit; /* the highest id of a vCPU, plus one */
    char name[64];     /* what its command line calls the guest, or PROGRAM-PID */
    char uuid[40];     /* "" if it gives none */
    bool of_libvirt;
    bool is_encrypted; /* as far as its descriptors tell */
    bool is_refused;   /* as far as its command line tells: see vp_kvm_cpu */
};

typedef VP_VEC(struct vp_vmm) vp_vmms;

bool vp_kvm_is_loaded(void);
/* Sets what the descriptors of its `pid` tell, which must be 0 before. Leaves errno on failure. */
bool vp_vmm_count(struct vp_vmm *vmm);
bool vp_vmm_read(uint32_t pid, struct vp_vmm *out, struct vp_err *err) VP_MUST_USE;
/* Fails, for a guest of the kind that this CPU refuses. */
bool vp_vmm_refuse(uint32_t pid, struct vp_err *err) VP_MUST_USE;
/* Appends those that we may look into. */
void vp_vmm_find_all(vp_vmms *out);
/* Sets the name, uuid, of_libvirt and is_refused from arguments that each end in a NUL; the name is "" if
 * none is given.
 */
void vp_vmm_read_arguments(struct vp_vmm *vmm, const char *arguments, size_t length);
/* The same from the command line of its `pid`; the name is never "". */
void vp_vmm_find_name(struct vp_vmm *vmm);
/* Is that the name of a vCPU's descriptor or mapping? */
bool vp_vmm_is_vcpu_file(const char *name, uint32_t *id);
/* By the code that it runs, since a loader may have started it. */
bool vp_vmm_is_qemu(uint32_t pid);
enum { VP_VMM_KICK = SIGUSR1 };
/* Is it known for sure that this signal calls a vCPU's thread back from KVM, at any time and to no other
 * effect? */
bool vp_vmm_takes_kicks(uint32_t pid);
/* The process that this kernel thread works for; or 0. */
uint32_t vp_vmm_served_by(uint32_t pid);
/* The vCPU that this thread sleeps in; false if it is running, or does something else. */
bool vp_vmm_sleeping_vcpu(uint32_t pid, uint32_t tid, uint32_t *vcpu);
