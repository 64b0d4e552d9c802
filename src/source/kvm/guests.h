/* guests.h: what is usual for one CPU's guests. It is all that there is to go by where KVM does not tell a
 * guest's RAM or its page tables: see roots.h. */
#pragma once

#include "source/kvm/layout.h"

/* What a guest's Linux notes for crash dumps. */
struct vp_kernel_note {
    uint64_t table, root; /* the top page table's virtual address, and the root of a vp_space for it */
    uint64_t sections;    /* the address of its table of memory sections; 0 if it has none */
    uint32_t paging;
};

#define VP_KERNEL_NOTE_HEADING "OSRELEASE="

struct vp_kvm_guests {
    /* `text` has the heading, and ends in a NUL. Only a 64-bit kernel's note is understood. */
    bool (*parse_note)(const char *text, struct vp_kernel_note *out);
    /* Could a 64-bit Linux have its own code there? */
    bool (*may_be_kernel_code)(uint64_t address);
    /* For a sample that has only these two. */
    bool (*is_user_code)(uint64_t pc, bool perf_says_so);
    /* Appends the ways in which VMMs make RAM out of the mapping at `index`, or of that much of it, the
     * likeliest first. */
    void (*add_layouts)(const vp_kvm_mappings *mappings, size_t index, struct vp_ram_region part,
                        vp_kvm_layouts *out);
    /* How much of the low part lies below any VMM's hole, given that this address does. */
    uint64_t (*sure_low_ram)(const struct vp_kvm_layout *layout, uint64_t known);
};

extern const struct vp_kvm_guests vp_kvm_x86_guests, vp_kvm_arm64_guests;

/* The number after that key of a note, up to the end of its line. */
bool vp_kernel_note_field(const char *text, const char *key, int base, uint64_t *out);
