/* cpu.h: what Linux does differently on each CPU. See unwind/arch.h for how to add one. */
#pragma once

#include "capture/builder.h"
#include "guest/linux/derive/mentions.h"
#include "guest/space.h"

struct vp_bytes;
struct vp_derivation;
struct vp_guest_task;
struct vp_kernel;
struct vp_kernel_names;
struct vp_kernel_trace;
struct vp_kernel_walk;
struct vp_payload;
struct vp_thread_steps;

enum { VP_MAX_KERNEL_ROOTS = 3 };

struct vp_linux_cpu {
    /* Sets the range of addresses in which the kernel's image may lie. */
    void (*image_range)(const struct vp_space *space, uint64_t *start, uint64_t *end);
    /* With page-table isolation, a vCPU's tables for the kernel's half may map next to nothing. Gives the
     * roots of which one maps it all, the likeliest first, and returns how many. */
    size_t (*kernel_roots)(const struct vp_space *space, uint64_t out[VP_MAX_KERNEL_ROOTS]);
    /* Fills in those of the kernel's addresses and sizes that depend on the CPU. False if the kernel has not
     * booted far enough for that. */
    bool (*learn)(struct vp_kernel *kernel, const struct vp_kernel_names *names);
    /* The address of this vCPU's pointer to its task; 0 if it is not known. *settled says that it will not
     * change while the state's `cpu_hint` stays the same. */
    uint64_t (*task_pointer)(const struct vp_kernel *kernel, const struct vp_vcpu_state *state,
                             bool *settled);
    /* Tells the encoding of the kernel's ORC entries; 0 if there are none that we know. May be NULL. */
    unsigned (*orc_encoding)(const uint8_t *entries, size_t count);
    /* The registers' ABI must be the kernel's. */
    void (*unwind)(const struct vp_kernel_walk *walk, const struct vp_registers *registers,
                   struct vp_kernel_trace *trace);
    /* Those with which a task that is on no CPU will go on. False if its stack does not look so. */
    bool (*saved_registers)(const struct vp_kernel *kernel, const struct vp_guest_task *task,
                            struct vp_registers *out);

    /* False unless the file is a boot image for this CPU. */
    bool (*find_payload)(const struct vp_bytes *file, struct vp_payload *out);
    /* If such a payload, once unpacked, is no ELF file: where its code starts, or 0 if it is no kernel. May
     * be NULL. */
    uint64_t (*code_offset)(const struct vp_bytes *kernel);

    /* Appends what that code mentions. */
    void (*mentions)(const uint8_t *code, size_t size, uint64_t address, unsigned word, vp_mentions *out);
    /* Steps of a derivation, as in derive/steps.h. They find the kernel's own page tables, where each CPU
     * keeps its task, how CPUs are counted and told apart, what else `learn` would have, and what
     * `write_thread_pointer` needs. */
    bool (*derive_root_table)(struct vp_derivation *d);
    bool (*derive_current_task)(struct vp_derivation *d);
    bool (*derive_cpus)(struct vp_derivation *d);
    bool (*derive_others)(struct vp_derivation *d);
    bool (*derive_thread_pointer)(struct vp_derivation *d);
    /* Is `table` the address of the top page table of the process with that struct mm? */
    bool (*is_process_root)(const struct vp_derivation *d, uint64_t mm, uint64_t table);

    /* The rest write steps of a capture program. In a context switch, the CPU's pointer to its task and its
     * stack change one after the other. This gives the task whose stack it may be on, if that is not the
     * pointer's. */
    struct vp_operand (*write_switching_task)(struct vp_builder *b, const struct vp_thread_steps *thread,
                                              const struct vp_kernel *kernel, uint64_t task_pointer);
    /* A CPU has one of these two. Both set `user_sp` for a vCPU that is just entering the kernel, and has not
     * saved the user's stack pointer yet. The first comes before the kernel's stack is copied, and leaves the
     * block `found` if it is not on that stack yet. The second comes after. */
    void (*write_entry)(struct vp_builder *b, const struct vp_thread_steps *thread,
                        const struct vp_kernel *kernel, uint64_t task_pointer, struct vp_operand user_sp,
                        unsigned found);
    void (*write_unsaved)(struct vp_builder *b, const struct vp_thread_steps *thread,
                          const struct vp_kernel *kernel, struct vp_operand user_sp);
    /* The address of the thread's own data; 0 if it has none. */
    struct vp_operand (*write_thread_pointer)(struct vp_builder *b, const struct vp_thread_steps *thread);
    /* What would be Go's g, if this were a Go program. Leaves the block unless the program is 64-bit.
     * Of the user's general registers it may use `goroutine_input`. */
    struct vp_operand (*write_goroutine)(struct vp_builder *b, const struct vp_thread_steps *thread);
    /* The stack pointer that a signal interrupted, from the frame at the end of an alternate stack; or 0. */
    struct vp_operand (*write_interrupted_sp)(struct vp_builder *b, const struct vp_thread_steps *thread,
                                              struct vp_operand end);
    /* In a 64-bit kernel's saved user registers: from the stack pointer to the frame pointer, and to Go's g.
     */
    int saved_fp_offset, saved_goroutine_offset;
    unsigned goroutine_input; /* 0 if Go's g is not read from a register */
    bool has_one_vdso;        /* so that no process points to a description of its own */
};

extern const struct vp_linux_cpu vp_linux_x86, vp_linux_arm64;

/* By the kernel's ABI; NULL if Linux is not supported there. */
static inline const struct vp_linux_cpu *vp_linux_cpu_of(enum vp_abi abi)
{
    return abi == VP_ABI_X86_64 || abi == VP_ABI_I386 ? &vp_linux_x86
           : abi == VP_ABI_ARM64                      ? &vp_linux_arm64
                                                      : NULL;
}
