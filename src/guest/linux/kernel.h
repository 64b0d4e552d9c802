/* kernel.h: one running Linux kernel: where things are in it, and how to read its structures. */
#pragma once

#include "guest/linux/discover.h"
#include "guest/linux/layout.h"
#include "unwind/orc.h"

enum { VP_LANDMARK_BYTES = 192 };

/* Addresses of the kernel's variables; 0 where it has none, or does not say. */
struct vp_kernel_addresses {
    uint64_t root_table, per_cpu_offsets, current_task, init_cgroups, timekeeper;
    uint64_t run_queues, first_task, forks;
    uint64_t cpu_count, hardware_id;
    uint64_t modules, bpf_tree, tracers, tracer, tracer_with_registers;
    uint64_t page_array, direct_map; /* each holds an address */
    uint64_t entry_code, entry_code_end, task_segment;
    uint64_t call_entry, call_entry_end, compat_entry, compat_entry_end;
    uint64_t orc_addresses, orc_addresses_end, orc_entries;
    uint64_t btf, btf_end;
    uint64_t vdso, vdso_end; /* where all programs have the same */
};

struct vp_kernel {
    struct vp_space space;
    bool root_is_own; /* the root is the kernel's, which stays; if not, it is borrowed from each sample */
    const struct vp_linux_cpu *cpu;
    const struct vp_guest_system *const *hosts; /* it may run under any hypervisor among these; or NULL */
    unsigned word;
    char release[65];

    uint64_t landmark, landmark_physical;
    uint8_t landmark_bytes[VP_LANDMARK_BYTES];

    struct vp_symbols functions;
    struct vp_kernel_addresses at;
    uint64_t init_task; /* 0 if the symbols do not say */
    struct vp_layout layout;
    uint64_t fixed_page_array, fixed_direct_map; /* of a 64-bit kernel that has no variables for them */
    bool frames_are_physical;                    /* its page frames' numbers are the guest's physical ones */
    bool maps_entry_twice;                       /* it may, for page-table isolation */
    uint32_t stack_size;
    uint32_t user_registers_at, user_sp_at, call_number_at; /* where they are saved in a task's stack */
    uint32_t saved_registers_size,
        frame_record_at; /* where an exception's saved registers have such a record */
    struct vp_build_id build_id;
};

struct vp_kernel_names;
/* The address of the first of these names, which spaces separate, that the kernel has; or 0. */
uint64_t vp_kernel_symbol(const struct vp_kernel_names *names, const char *choices);

/* `space` is where it was found. `extra` holds more symbols, to be moved by `slide`; `layout` is used
 * if the kernel has no BTF. Either may be NULL. Returns NULL if the kernel is no longer there, or
 * not ready. */
struct vp_kernel *vp_kernel_new(const struct vp_space *space, const struct vp_discovery *found,
                                const struct vp_ksyms *extra, uint64_t slide, const struct vp_layout *layout);
/* Replaces its addresses and layout by those that the same arguments give. False if it is not ready. */
bool vp_kernel_learn(struct vp_kernel *kernel, const struct vp_discovery *found, const struct vp_ksyms *extra,
                     uint64_t slide, const struct vp_layout *layout);
void vp_kernel_free(struct vp_kernel *kernel);

/* Is that the address of a top-level page table that maps the kernel? */
bool vp_kernel_is_root(const struct vp_kernel *kernel, uint64_t table);
/* If so, the kernel is read through it from now on. It must be the kernel's own, which is never freed. */
bool vp_kernel_adopt_root(struct vp_kernel *kernel, uint64_t table);

enum vp_presence {
    VP_KERNEL_RUNNING,
    VP_KERNEL_UNCONFIRMED, /* still in memory, but these tables do not show it */
    VP_KERNEL_UNTOLD,      /* nor do they show the pc: they have been freed since */
    VP_KERNEL_ELSEWHERE,   /* this vCPU runs something else */
    VP_KERNEL_GONE,
};
/* Call it first for each sample: it also settles which page tables the kernel is read through. */
enum vp_presence vp_kernel_check(struct vp_kernel *kernel, const struct vp_vcpu_state *state, uint64_t pc);

static inline bool vp_has(const struct vp_kernel *kernel, enum vp_field field)
{
    return kernel->layout.of[field].present;
}

static inline uint32_t vp_offset(const struct vp_kernel *kernel, enum vp_field field)
{
    return kernel->layout.of[field].offset;
}

static inline uint64_t vp_page_size(const struct vp_kernel *kernel)
{
    return vp_paging_format(kernel->space.paging)->page_size;
}

/* The address in the kernel's image of a physical one. The image is one piece in RAM. */
static inline uint64_t vp_image_address(const struct vp_kernel *kernel, uint64_t physical)
{
    return physical - kernel->landmark_physical + kernel->landmark;
}

/* These give 0 for what is absent or unreadable, and for any member of the structure at 0. A chain of
 * them therefore needs one check, at its end. */
uint64_t vp_peek(const struct vp_kernel *kernel, uint64_t structure, enum vp_field field);
uint64_t vp_peek_word(const struct vp_kernel *kernel, uint64_t address);
bool vp_peek_bit(const struct vp_kernel *kernel, uint64_t structure, enum vp_field field);
/* The address of that CPU's own copy of a variable. */
uint64_t vp_per_cpu(const struct vp_kernel *kernel, uint64_t cpu, uint64_t variable);
/* Where a 64-bit kernel has all of RAM mapped. */
static inline uint64_t vp_direct_map(const struct vp_kernel *kernel)
{
    return kernel->at.direct_map ? vp_peek_word(kernel, kernel->at.direct_map) : kernel->fixed_direct_map;
}

/* For the caller to free; NULL if unreadable or over `limit` bytes. A NUL follows it. */
uint8_t *vp_kernel_copy(const struct vp_kernel *kernel, uint64_t address, uint64_t size, size_t limit);

/* A walk along a list_head or hlist, of at most `left` steps. */
struct vp_list {
    uint64_t head, link;
    uint32_t left;
};
/* The next structure, whose link is the member `field`; 0 at the end. */
uint64_t vp_list_next(const struct vp_kernel *kernel, struct vp_list *list, enum vp_field field);
