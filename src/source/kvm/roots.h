/* roots.h: a guest kernel's own page tables, for when no vCPU's are to be had. Linux leaves a page of text
 * for crash dumps that says where they are. That page is not trusted: what it says is borne out by the
 * tables themselves, and by each address at which the kernel is sampled. */
#pragma once

#include "source/kvm/guests.h"

/* All zero after the first five members knows nothing. */
struct vp_kvm_roots {
    const struct vp_kvm_guests *guests;
    struct vp_hv *hv; /* its RAM is searched, and widened if `guesses_layout` */
    int pagemap;      /* the VMM's: pages that it has never touched are not read */
    bool guesses_layout;
    vp_kvm_mappings mappings; /* if so, those that may be RAM */
    uint64_t root;            /* 0 while none is known */
    uint32_t paging;
    uint64_t lowest, highest; /* the kernel's addresses that have been sampled, and are code under `root` */
    uint64_t searched, rest_until, pass_time;
};

/* Searches on for at most that long, if no root is known and it is not resting. */
void vp_kvm_roots_search(struct vp_kvm_roots *roots, uint64_t time);
/* Drops the root, and is false, if this sampled address shows that another kernel runs now. */
bool vp_kvm_roots_check(struct vp_kvm_roots *roots, uint64_t pc);
