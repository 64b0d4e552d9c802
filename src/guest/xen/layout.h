/* layout.h: how to get from one of Xen's CPUs to the domain that it runs. xen-syms seldom has types, so each
 * offset is found in the running Xen, from what its idle domain must look like. */
#pragma once

#include "guest/space.h"
#include "object/elf.h"

enum { VP_XEN_IDLE_DOMAIN = 0x7fff, VP_XEN_FIRST_SPECIAL_DOMAIN = 0x7ff0 };

/* All zero is empty. */
struct vp_xen_layout {
    uint64_t root_table, stacks, per_cpu_offsets, idle_vcpus; /* its variables */
    uint64_t note;                                            /* where its build id lies */
    uint32_t note_size;

    uint64_t root;      /* its own page tables; 0 until the rest is known */
    uint32_t current;   /* in a CPU's stack: the pointer to the vCPU that it runs */
    uint32_t registers; /* there too: that vCPU's registers, which end the frames */
    uint32_t domain;    /* in a vCPU: the pointer to its domain */
};

void vp_xen_layout_from_file(struct vp_xen_layout *layout, const struct vp_elf *elf);
/* The build id of the Xen that these page tables map; of length 0 if there is none where the file has it. */
struct vp_build_id vp_xen_layout_build_id(const struct vp_xen_layout *layout, const struct vp_space *space);
/* Fails until Xen has booted far enough. */
bool vp_xen_layout_learn(struct vp_xen_layout *layout, const struct vp_space *space);

/* These take the space of layout->root. The lowest address of that CPU's stack, or 0. */
uint64_t vp_xen_stack_of(const struct vp_xen_layout *layout, const struct vp_space *space, uint32_t cpu);
bool vp_xen_identify(const struct vp_xen_layout *layout, const struct vp_space *space, uint64_t vcpu,
                     uint16_t *domain_id, uint32_t *vcpu_id);
